//! Generates the exercises in which the model rewrites a long file.

use fastrand::Rng;

use super::exercises::{Exercise, ExerciseKind, Rewrite};

const LINE_COUNT: usize = 300;
const PRODUCTS: [&str; 8] =
    ["bolts", "hinges", "brackets", "washers", "dowels", "castors", "latches", "rivets"];

/// Returns two correct and two flawed rewrites of a price list, in random order.
pub(super) fn generate_file_exercises(rng: &mut Rng) -> Vec<Exercise> {
    use ExerciseKind::{ChangedDigit, FileChange, RemovedLine};
    let mut kinds = [FileChange, FileChange, ChangedDigit, RemovedLine];
    kinds.sort_by_cached_key(|_| rng.u32(..));
    let regions = ["north", "east", "south", "west"];
    kinds
        .into_iter()
        .zip(regions)
        .map(|(kind, region)| generate_exercise(kind, region, rng))
        .collect()
}

/// One line of a price list.
#[derive(Clone, Copy)]
struct Item {
    number: usize,
    product: &'static str,
    pence: u32,
}

impl Item {
    fn code(self) -> String {
        format!("SKU-{}", self.number)
    }

    fn format_price(self) -> String {
        format!("{}.{:02}", self.pence / 100, self.pence % 100)
    }

    fn to_line(self) -> String {
        format!("{}, {}, {}\n", self.code(), self.product, self.format_price())
    }
}

fn generate_exercise(kind: ExerciseKind, region: &str, rng: &mut Rng) -> Exercise {
    // The model is asked to change three prices in the first two thirds. A flaw is in the last third.
    let requested_indices = [rng.usize(..60), rng.usize(70..130), rng.usize(140..200)];
    let flaw_index = rng.usize(220..LINE_COUNT);
    let (mut old_text, mut new_text, mut changed_lines) = <(String, String, String)>::default();
    let (mut requests, mut flaw) = (Vec::new(), None);
    let mut explanation = "Only the three prices that you asked for have changed.".to_owned();
    for index in 0..LINE_COUNT {
        let product = PRODUCTS.get(usize::from(rng.u8(..8))).unwrap_or(&"");
        let old = Item { number: 1000 + index, product, pence: rng.u32(1000..5000) };
        let new = match kind {
            _ if requested_indices.contains(&index) => {
                let new = Item { pence: old.pence + rng.u32(1..10) * 10, ..old };
                requests.push(format!("{} to {}", new.code(), new.format_price()));
                Some(new)
            }
            ExerciseKind::ChangedDigit if index == flaw_index => {
                let new = Item { pence: old.pence + 5000, ..old };
                explanation = format!("You did not ask to change {}. One digit did.", old.code());
                flaw = Some(new.format_price());
                Some(new)
            }
            ExerciseKind::RemovedLine if index == flaw_index => {
                explanation = format!("The line for {} is gone. Read every - row.", old.code());
                flaw = Some(old.code());
                None
            }
            _ => Some(old),
        };
        let (old_line, new_line) = (old.to_line(), new.map(Item::to_line));
        if new_line.as_ref() != Some(&old_line) {
            changed_lines.extend(["- ", &old_line]);
            changed_lines.extend(new_line.iter().flat_map(|line| ["+ ", line]));
        }
        old_text += &old_line;
        new_text.extend(new_line);
    }
    let path = format!("{region}.csv");
    Exercise {
        kind,
        brief: format!("You asked for three new prices in {path}: {}.", requests.join(", ")),
        case: path,
        title: "a price list".into(),
        note: changed_lines,
        rewrite: Some(Rewrite { old_text, new_text }),
        flaw,
        explanation,
    }
}
