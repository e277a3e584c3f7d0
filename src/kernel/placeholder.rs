//! The `{name}` syntax of operation files.

/// One piece of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplateToken<'a> {
    /// Non-empty text. An escaped brace is a token of its own.
    Literal(&'a str),
    /// The name between the braces.
    Placeholder(&'a str),
}

/// Returns `name` if `text` has the form `{name}`.
pub fn parse_placeholder(text: &str) -> Option<&str> {
    text.strip_circumfix('{', '}')
}

/// Splits `template` into literals and placeholders. `{{` and `}}` are literal braces.
pub fn tokenize_template(template: &str) -> Result<Vec<TemplateToken<'_>>, &'static str> {
    let (mut tokens, mut rest) = (Vec::new(), template);
    while !rest.is_empty() {
        let (token, length) = match rest.find(['{', '}']).unwrap_or(rest.len()) {
            0 if rest.starts_with("{{") => (TemplateToken::Literal("{"), 2),
            0 if rest.starts_with("}}") => (TemplateToken::Literal("}"), 2),
            0 => {
                let text = rest.split_inclusive('}').next().unwrap_or_default();
                let name = parse_placeholder(text)
                    .ok_or("a brace is unmatched; write {name}, or {{ and }} for a brace itself")?;
                (TemplateToken::Placeholder(name), text.len())
            }
            length => (TemplateToken::Literal(rest.split_at(length).0), length),
        };
        tokens.push(token);
        rest = rest.split_at(length).1;
    }
    Ok(tokens)
}
