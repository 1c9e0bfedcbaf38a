//! Python's literals, as Ultralytics' metadata holds them.

pub use py_literal::Value as Literal;

/// The parser's time doubles with each level, and the text is untrusted.
const DEEPEST: usize = 4;

/// `None` if the text is not a literal, or is nested more deeply than any real one.
pub fn parse(text: &str) -> Option<Literal> {
    let (mut depth, mut quote, mut letters) = (0usize, None, text.chars());
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(_), '\\') => _ = letters.next(),
            (Some(opening), _) if opening == letter => quote = None,
            (None, '\'' | '"') => quote = Some(letter),
            (None, '(' | '[' | '{') if depth == DEEPEST => return None,
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    text.trim().replace(['\r', '\n'], " ").parse().ok()
}
