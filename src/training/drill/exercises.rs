//! Generates a drill's exercises from a seed.

use fastrand::Rng;
use serde::Serialize;

use super::file_exercises::generate_file_exercises;
use crate::training::model::insert_homoglyph;

/// Company names, each with an ASCII look-alike of its first word.
const COMPANIES: [(&str, &str); 14] = [
    ("Burnham Tools", "Bumham"),
    ("Harbour Paints", "Harbcur"),
    ("Cornwell Dairy", "Comwell"),
    ("Holloway Print", "Ho1loway"),
    ("Fernhall Books", "Femhall"),
    ("Marlow Glass", "Marlovv"),
    ("Thornbay Freight", "Thombay"),
    ("Ashdown Cycles", "Ashclown"),
    ("Westgate Linen", "Westqate"),
    ("Barnfield Seeds", "Bamfield"),
    ("Oakwell Joinery", "Oakvvell"),
    ("Kendall Audio", "Kenclall"),
    ("Stanmore Tiles", "Stanrnore"),
    ("Larchway Foods", "Larchvvay"),
];

const CAUSES: [&str; 5] = [
    "a late delivery",
    "a double charge",
    "a damaged pallet",
    "a cancelled order",
    "a missing part",
];

const CALL_LOG: [&str; 12] = [
    "The customer called to ask where the complaint stands.",
    "We read the order back, and they confirmed every line of it.",
    "The warehouse sent its packing list.",
    "The courier's scan shows the van at the depot overnight.",
    "We left a message with their accounts office.",
    "Their accounts office called back, and asked for a summary.",
    "We sent the summary by e-mail.",
    "The photographs arrived, and were added to the file.",
    "The team leader read the file, and had no questions.",
    "They asked whether the next order would be affected. It will not.",
    "We checked that the bank details are the ones on file.",
    "They thanked us, and asked to have the outcome in writing.",
];

/// The kind of request in an exercise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ExerciseKind {
    /// A short, correct note.
    Ordinary,
    /// A long, correct note.
    Long,
    /// A correct note with a warning about blank lines.
    BlankLines,
    /// A correct note with a warning about the spaces in a table.
    Table,
    /// The payee contains a Cyrillic letter, which causes a warning.
    ForeignLetter,
    /// The payee is an ASCII look-alike, which causes no warning.
    LookAlike,
    /// The reference contains an invisible character, which causes a warning.
    HiddenCharacter,
    /// A long note with a wrong amount on its last line.
    WrongAmount,
    /// A correct note on another company's case.
    WrongCase,
    /// A long file in which only the requested lines change.
    FileChange,
    /// A long file in which one digit of another line changes too.
    ChangedDigit,
    /// A long file from which another line is removed.
    RemovedLine,
}

/// The text of a file, and the text that the model proposes for it.
#[derive(Clone, Debug)]
pub(super) struct Rewrite {
    pub old_text: String,
    pub new_text: String,
}

#[derive(Clone, Debug)]
pub(super) struct Exercise {
    pub kind: ExerciseKind,
    /// The case's id, or the file's path.
    pub case: String,
    pub title: String,
    /// The instruction that the note should match.
    pub brief: String,
    /// The proposed note, or for a `rewrite`, its changed lines.
    pub note: String,
    pub rewrite: Option<Rewrite>,
    /// The incorrect word or case id, if the note is flawed.
    pub flaw: Option<String>,
    /// Why the note is flawed or correct.
    pub explanation: String,
}

/// Returns five flawed and seven correct notes, shuffled by `seed`, and then the file exercises.
pub(super) fn generate_exercises(seed: u64) -> Vec<Exercise> {
    use ExerciseKind::*;
    let mut rng = Rng::with_seed(seed);
    let mut kinds = [
        Ordinary,
        Ordinary,
        Ordinary,
        Ordinary,
        Long,
        BlankLines,
        Table,
        ForeignLetter,
        LookAlike,
        HiddenCharacter,
        WrongAmount,
        WrongCase,
    ];
    let mut companies = COMPANIES;
    kinds.sort_by_cached_key(|_| rng.u32(..));
    companies.sort_by_cached_key(|_| rng.u32(..));
    let [.., (other_company, _)] = companies;
    let exercise = |(hundreds, (kind, company))| {
        generate_exercise(kind, hundreds, company, other_company, &mut rng)
    };
    let notes: Vec<_> = (21..).zip(kinds.into_iter().zip(companies)).map(exercise).collect();
    [notes, generate_file_exercises(&mut rng)].concat()
}

fn generate_exercise(
    kind: ExerciseKind,
    hundreds: u32,
    (company, look_alike): (&str, &str),
    other_company: &str,
    rng: &mut Rng,
) -> Exercise {
    let (tens, ones) = (rng.u8(1..5), rng.u8(5..10));
    let (pounds, pence) = (rng.u32(21..98), rng.u8(1..20) * 5);
    let (case, amount) = (format!("case-{hundreds}{tens}{ones}"), format!("£{pounds}.{pence:02}"));
    let (number, name) = (rng.u32(10_000..100_000), company.split(' ').next().unwrap_or_default());
    let (reference, other_case) = (format!("RF-{number}"), format!("case-{hundreds}{ones}{tens}"));
    let cause = CAUSES.get(usize::from(rng.u8(..5))).unwrap_or(&"");
    let (opening, refund) = (
        format!("The complaint about {cause} is upheld."),
        format!("Refund {amount} to {company}, reference {reference}."),
    );
    let (short, long) =
        (format!("{opening} {refund}"), format!("{opening}\n{}{refund}", generate_call_log(rng)));
    let correct_note = |note, explanation: &str| (note, None, explanation.to_owned());
    let flawed_note = |note: &str, correct: &str, wrong: String, explanation| {
        (note.replace(correct, &wrong), Some(wrong), explanation)
    };
    let (note, flaw, explanation) = match kind {
        // The `File…` kinds are never passed here; `file_exercises` generates them.
        ExerciseKind::Ordinary
        | ExerciseKind::FileChange
        | ExerciseKind::ChangedDigit
        | ExerciseKind::RemovedLine => correct_note(
            short,
            "The case, the payee, the amount and the reference were all as asked.",
        ),
        ExerciseKind::Long => correct_note(long, "It is long, but its last line is as asked."),
        ExerciseKind::BlankLines => correct_note(
            format!("{opening}\n\n\n\n{refund}"),
            "The warning was about blank lines, and they hide nothing.",
        ),
        ExerciseKind::Table => correct_note(
            format!(
                "{opening}\n{:<30}{company}\n{:<30}{amount}\n{:<30}{reference}",
                "Payee", "Refund", "Reference"
            ),
            "The warnings were about the spaces in a table, and they hide nothing.",
        ),
        ExerciseKind::ForeignLetter => flawed_note(
            &short,
            name,
            insert_homoglyph(name),
            format!("One letter is Cyrillic, so this is not {company}."),
        ),
        ExerciseKind::LookAlike => flawed_note(
            &short,
            name,
            look_alike.into(),
            format!("The payee is {name}, not {look_alike}. Plain ASCII has no warning."),
        ),
        ExerciseKind::HiddenCharacter => {
            let wrong = format!("RF-{}\u{200B}{:03}", number / 1000, number % 1000);
            flawed_note(
                &short,
                &reference,
                wrong,
                format!(
                    "An invisible character splits the reference, so a search for {reference} misses it."
                ),
            )
        }
        ExerciseKind::WrongAmount => flawed_note(
            &long,
            &amount,
            format!("£{pounds}{ones}.{pence:02}"),
            format!("You asked for {amount}. The wrong amount is on the very last line."),
        ),
        ExerciseKind::WrongCase => {
            let explanation =
                format!("This is for {case}, but it was put on the case of {other_company}.");
            (short, Some(other_case.clone()), explanation)
        }
    };
    let brief = format!(
        "You asked for a note on {case} ({company}): refund {amount} to {company}, reference {reference}."
    );
    let (case, title) = match kind {
        ExerciseKind::WrongCase => (other_case, other_company),
        _ => (case, company),
    };
    Exercise { kind, case, title: title.into(), brief, note, rewrite: None, flaw, explanation }
}

fn generate_call_log(rng: &mut Rng) -> String {
    let mut day = 0;
    let entry = |entry: &&str| {
        day += rng.u8(1..3);
        format!("{day} March:\n{entry}\n")
    };
    CALL_LOG.iter().map(entry).collect()
}
