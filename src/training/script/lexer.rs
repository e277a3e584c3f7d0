//! Splits a script into commands, and each command into tokens.

use std::iter::Peekable;
use std::str::Chars;

use super::ScriptError;
use crate::text::show;

const TRIPLE_QUOTE: &str = "\"\"\"";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// An unquoted token. Whitespace and newlines inside brackets do not end it.
    Bare(String),
    /// The contents of a quoted string or a triple-quoted block.
    Quoted(String),
}

pub(super) struct Lexer<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
}

impl<'a> Lexer<'a> {
    /// `source` must use LF line endings.
    pub fn new(source: &'a str) -> Self {
        Self { chars: source.chars().peekable(), line: 1 }
    }

    fn next_char(&mut self) -> Option<char> {
        self.chars.next().inspect(|character| self.line += usize::from(*character == '\n'))
    }

    fn consume_if(&mut self, text: &str) -> bool {
        let is_match = self.chars.clone().take(text.len()).eq(text.chars());
        if is_match {
            text.chars().for_each(|_| _ = self.next_char());
        }
        is_match
    }

    fn read_command(&mut self) -> Result<Vec<Token>, String> {
        let mut tokens = Vec::new();
        loop {
            match self.chars.peek().copied() {
                None | Some('\n') => {
                    self.next_char();
                    return Ok(tokens);
                }
                Some('#') => while self.chars.next_if(|next| *next != '\n').is_some() {},
                Some('“' | '”') => {
                    return Err("Expected a plain quote (\"), but found a curly one.".into());
                }
                Some(space) if space.is_whitespace() => _ = self.next_char(),
                Some('"') if self.chars.clone().take(3).eq(TRIPLE_QUOTE.chars()) => {
                    tokens.push(self.read_block()?)
                }
                Some('"') => tokens.push(self.read_quoted()?),
                Some(_) => tokens.push(self.read_bare()?),
            }
        }
    }

    /// Reads the text between triple quotes, without the newlines adjacent to the quotes.
    fn read_block(&mut self) -> Result<Token, String> {
        self.consume_if(TRIPLE_QUOTE);
        self.consume_if("\n");
        let mut text = String::new();
        while !(self.consume_if("\n\"\"\"") || self.consume_if(TRIPLE_QUOTE)) {
            text.push(self.next_char().ok_or("Expected a closing \"\"\", but the script ends.")?);
        }
        Ok(Token::Quoted(text))
    }

    fn read_quoted(&mut self) -> Result<Token, String> {
        self.next_char();
        let mut text = String::new();
        loop {
            match self.next_char() {
                None | Some('\n') => {
                    return Err("Expected a closing quote on the same line.".into());
                }
                Some('"') => return Ok(Token::Quoted(text)),
                Some('\\') => text.push(self.read_escape()?),
                Some(character) => text.push(character),
            }
        }
    }

    fn read_escape(&mut self) -> Result<char, String> {
        let letter = self.next_char().unwrap_or(' ');
        let character = match letter {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            '"' | '\\' => Some(letter),
            'u' if self.consume_if("{") => {
                let digits: String =
                    std::iter::from_fn(|| self.chars.next_if(char::is_ascii_hexdigit)).collect();
                u32::from_str_radix(&digits, 16)
                    .ok()
                    .and_then(char::from_u32)
                    .filter(|_| self.consume_if("}"))
            }
            _ => None,
        };
        character.ok_or_else(|| {
            let found = show(&format!("\\{letter}"));
            format!("Expected \\n, \\r, \\t, \\\", \\\\ or a code point such as \\u{{200B}}, but found `{found}`.")
        })
    }

    fn read_bare(&mut self) -> Result<Token, String> {
        let (mut text, mut depth, mut is_quoted) = (String::new(), 0_usize, false);
        while let Some(&next) = self.chars.peek() {
            if (is_quoted && next == '\n') || (!is_quoted && depth == 0 && next.is_whitespace()) {
                break;
            }
            text.extend(self.next_char());
            match next {
                '\\' if is_quoted => text.extend(self.next_char()),
                '"' => is_quoted = !is_quoted,
                '{' | '[' if !is_quoted => depth += 1,
                '}' | ']' if !is_quoted => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        match (is_quoted, depth) {
            (true, _) => Err("Expected a closing quote on the same line.".into()),
            (_, 1..) => Err("Expected a closing bracket, but the script ends.".into()),
            _ => Ok(Token::Bare(text)),
        }
    }
}

/// Yields the starting line number and the tokens of each non-empty command.
impl Iterator for Lexer<'_> {
    type Item = Result<(usize, Vec<Token>), ScriptError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.chars.peek().is_some() {
            let line = self.line;
            match self.read_command() {
                Ok(tokens) if tokens.is_empty() => {}
                Ok(tokens) => return Some(Ok((line, tokens))),
                Err(message) => return Some(Err(ScriptError::new(line, message))),
            }
        }
        None
    }
}

impl Token {
    pub fn as_str(&self) -> &str {
        let (Self::Bare(text) | Self::Quoted(text)) = self;
        text
    }
}
