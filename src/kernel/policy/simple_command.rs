//! Parses a shell command line into the words that its program receives, if the text alone
//! determines them.

use brush_parser::ast::{Command, CompoundListItem, SimpleCommand as CommandNode};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};
use brush_parser::{ParserOptions, Token};

/// A longer command line is not simple.
const MAX_BYTES: usize = 8192;
/// The parser recurses on these, so a command line that contains one is not parsed, even if it is
/// quoted.
const SUBSTITUTION_OPENERS: [&str; 4] = ["$(", "${", "$[", "`"];
/// Unquoted, these start a pathname, brace, parameter or history expansion in Bash or Zsh.
const EXPANSION_CHARACTERS: [char; 8] = ['*', '?', '[', ']', '{', '}', '$', '!'];
const BLANKS: [char; 2] = [' ', '\t'];

/// One program with literal arguments.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct SimpleCommand {
    pub program: String,
    pub arguments: Vec<String>,
}

impl SimpleCommand {
    /// Returns `None` if `source` has an operator, a redirection, an expansion, an assignment, a
    /// keyword, a comment or a second line.
    pub fn parse(source: &str) -> Option<Self> {
        if source.len() > MAX_BYTES
            || source.contains(|character: char| character.is_control() && character != '\t')
            || SUBSTITUTION_OPENERS.iter().any(|opener| source.contains(opener))
        {
            return None;
        }
        // The parser calls `unwrap`, and a panic would stop the engine.
        let mut words = std::panic::catch_unwind(|| parse_words(source)).ok()??.into_iter();
        Some(Self { program: words.next()?, arguments: words.collect() })
    }

    /// Joins the words with single spaces. A word that is empty or has a special character is
    /// single-quoted, so that different word lists give different lines.
    pub fn format_line(&self) -> String {
        let words = [&self.program].into_iter().chain(&self.arguments);
        words.map(|word| quote_shell_word(word)).collect::<Vec<_>>().join(" ")
    }
}

/// Quotes `word` for a POSIX shell, unless it has only characters that need no quoting.
pub(crate) fn quote_shell_word(word: &str) -> String {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "_-+=.,/:@%".contains(character);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

fn parse_words(source: &str) -> Option<Vec<String>> {
    let options = ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() };
    let tokens = brush_parser::uncached_tokenize_str(source, &options.tokenizer_options()).ok()?;
    let (mut remainder, mut words) = (source, Vec::new());
    for token in &tokens {
        let Token::Word(text, _) = token else { return None };
        // The words must cover `source`, since the tokenizer drops a comment.
        remainder = remainder.trim_start_matches(BLANKS).strip_prefix(text)?;
        let pieces = word::parse(text, &options).ok()?;
        let word = brush_parser::unquote_str(text);
        // Zsh replaces `=name` with the path of the program `name`, also after empty quotes.
        if word.starts_with('=') || !pieces.iter().all(is_literal) {
            return None;
        }
        words.push(word);
    }
    let is_covered = remainder.trim_start_matches(BLANKS).is_empty();
    (is_covered && is_program_name(tokens.get(..1)?, &options)).then_some(words)
}

/// Whether `first_token` is neither a keyword nor an assignment. Every word after such a token is
/// an argument, so the rest need not go through the recursive grammar.
fn is_program_name(first_token: &[Token], options: &ParserOptions) -> bool {
    let Ok(program) = brush_parser::parse_tokens(first_token, options) else { return false };
    let first_item = program.complete_commands.first().and_then(|list| list.0.first());
    first_item.is_some_and(|CompoundListItem(list, _)| {
        matches!(
            list.first.seq.as_slice(),
            [Command::Simple(CommandNode { prefix: None, word_or_name: Some(_), .. })]
        )
    })
}

fn is_literal(WordPieceWithSource { piece, .. }: &WordPieceWithSource) -> bool {
    match piece {
        WordPiece::Text(text) => {
            let has_tilde_prefix = text.split(['=', ':']).any(|part| part.starts_with('~'));
            !has_tilde_prefix && !text.contains(EXPANSION_CHARACTERS)
        }
        WordPiece::DoubleQuotedSequence(pieces) => pieces.iter().all(|inner| match &inner.piece {
            WordPiece::Text(text) => !text.contains('$'),
            other => matches!(other, WordPiece::EscapeSequence(_)),
        }),
        WordPiece::SingleQuotedText(_) | WordPiece::EscapeSequence(_) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(source: &str) -> Option<String> {
        SimpleCommand::parse(source).map(|command| command.format_line())
    }

    #[test]
    fn quotes_and_blanks_are_normalized() {
        for (source, expected) in [
            ("ls", "ls"),
            (" git\tstatus  --short ", "git status --short"),
            (r#"g"i"t 'st'at\us"#, "git status"),
            ("git 'status --short'", "git 'status --short'"),
            (r#"grep 'a|b;c$' "x > \"y\"" ''"#, r#"grep 'a|b;c$' 'x > "y"' ''"#),
            (r#"echo "it's" \*"#, r"echo 'it'\''s' '*'"),
            ("git show HEAD~1 a#b", "git show 'HEAD~1' 'a#b'"),
            ("make CC=gcc if done", "make CC=gcc if done"),
        ] {
            assert_eq!(parse_line(source).as_deref(), Some(expected), "{source}");
        }
    }

    #[test]
    fn other_syntax_is_not_simple() {
        let operators = ["ls; id", "ls;", "ls &", "ls && id", "ls || id", "ls | sh", "(ls)"];
        let redirections = ["ls > a", "ls 2>&1", "ls &> a", "cat < a", "cat <<< a", "cat <<A"];
        let substitutions = ["ls $(id)", "ls `id`", "ls <(id)", "ls $A", r#"ls "$A""#, "ls $'a'"];
        let expansions =
            ["ls *", "ls a?", "ls [a]", "ls {a,b}", "ls ~", "ls a=~/b", "ls =id", "ls ''=id"];
        let lines = ["ls\nid", "ls\n", "ls \\\n-l", "ls 'a\nb'", "ls\rid", "ls # a", "", " "];
        let prefixes = ["A=1 ls", "A+=1 ls", "time ls", "! ls", "coproc ls", "if ls", "{ ls"];
        let malformed = ["ls 'a", "ls \"a", "ls \\", "ls @(a)", "f() { ls; }", "[[ a ]]"];
        let groups: [&[&str]; 7] =
            [&operators, &redirections, &substitutions, &expansions, &lines, &prefixes, &malformed];
        for source in groups.concat() {
            assert_eq!(parse_line(source), None, "{source:?}");
        }
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        for unit in ["$(", "${a:-", "$((", "(", "{ ", "if ", "a[", "\"$", "! ", "<<a ", "{a,"] {
            assert_eq!(parse_line(&unit.repeat(MAX_BYTES / unit.len())), None, "{unit}");
        }
        assert_eq!(parse_line(&"a".repeat(MAX_BYTES + 1)), None);
    }

    #[test]
    fn bash_passes_the_same_arguments() {
        const ALPHABET: [&str; 28] = [
            "a", "b", "é", "\u{a0}", " ", " ", "\t", "'", "'", "\"", "\"", "\\", "$", "#", "~",
            "=", ":", "*", "{", ",", "}", ";", "&", "|", ">", "(", "!", "^",
        ];
        let mut rng = fastrand::Rng::with_seed(17);
        let (mut script, mut expected) = (String::new(), String::new());
        for _ in 0..20_000 {
            let suffix: String =
                (0..rng.usize(1..9)).filter_map(|_| rng.choice(ALPHABET)).collect();
            let source = format!("show {suffix}");
            if let Some(command) = SimpleCommand::parse(&source) {
                script += &format!("{source}\n");
                expected.extend(command.arguments.iter().map(|argument| format!("<{argument}>")));
                expected.push('\n');
            }
        }
        assert!(script.lines().count() > 1000);
        let directory = tempfile::tempdir().unwrap();
        let function = r#"show() { for word; do printf '<%s>' "$word"; done; echo; }"#;
        std::fs::write(directory.path().join("a"), format!("{function}\n{script}")).unwrap();
        let output = std::process::Command::new("bash").arg("a").current_dir(&directory).output();
        let actual = String::from_utf8(output.unwrap().stdout).unwrap();
        for ((source, actual), expected) in script.lines().zip(actual.lines()).zip(expected.lines())
        {
            assert_eq!(actual, expected, "{source}");
        }
        assert_eq!(actual.len(), expected.len());
    }
}
