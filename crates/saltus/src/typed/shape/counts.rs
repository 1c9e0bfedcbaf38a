//! Arithmetic on constant sizes, which bounds cannot express on stable Rust.
//!
//! Each check gives the message of a misfit, for a `const` block to panic with. That stops `cargo build`, but not
//! `cargo check`.

use super::Size;

/// Text that can be put together at compile time. It is cut short if it outgrows its room.
pub struct Message {
    bytes: [u8; 240],
    len: usize,
}

impl Message {
    const fn new(text: &str) -> Self {
        Self { bytes: [0; _], len: 0 }.text(text)
    }

    const fn byte(mut self, byte: u8) -> Self {
        if self.len < self.bytes.len() {
            self.bytes[self.len] = byte;
            self.len += 1;
        }
        self
    }

    const fn text(mut self, text: &str) -> Self {
        let mut at = 0;
        while at < text.len() {
            self = self.byte(text.as_bytes()[at]);
            at += 1;
        }
        self
    }

    const fn number(self, number: usize) -> Self {
        let leading = if number < 10 { self } else { self.number(number / 10) };
        leading.byte(b'0' + (number % 10) as u8)
    }

    pub const fn as_str(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => "the sizes do not fit",
        }
    }
}

/// The product of the constant sizes, and whether there are no others.
const fn constant_part(sizes: &[Size]) -> (usize, bool) {
    let [first, rest @ ..] = sizes else { return (1, true) };
    let (product, whole) = constant_part(rest);
    match first.fixed() {
        Some(size) => (product.saturating_mul(size), whole),
        None => (product, false),
    }
}

pub const fn reshape(from: &[Size], to: &[Size]) -> Option<Message> {
    let (len, factor, wanted) = match (constant_part(from), constant_part(to)) {
        ((len, true), (other, true)) if len != other => (len, other, " elements to a shape of "),
        ((len, true), (other, false)) if !len.is_multiple_of(other) => (len, other, " elements to a multiple of "),
        _ => return None,
    };
    Some(Message::new("cannot reshape ").number(len).text(wanted).number(factor).text(" elements"))
}

pub const fn concat(first: Size, second: Size, total: Size) -> Option<Message> {
    match (first.fixed(), second.fixed(), total.fixed()) {
        (Some(first), Some(second), Some(total)) if first + second != total => {
            let parts = Message::new("concatenating sizes ").number(first).text(" and ").number(second);
            Some(parts.text(" gives ").number(first + second).text(", not ").number(total))
        }
        _ => None,
    }
}

pub const fn part(taken: Size, available: Size) -> Option<Message> {
    match (taken.fixed(), available.fixed()) {
        (Some(taken), Some(available)) if taken > available => {
            Some(Message::new("cannot take ").number(taken).text(" entries from an axis of size ").number(available))
        }
        _ => None,
    }
}

pub const fn permutation(mut axes: &[usize]) -> Option<Message> {
    let mut seen = 0u32;
    while let [axis, rest @ ..] = axes {
        if seen >> *axis & 1 == 1 {
            return Some(Message::new("the permutation names axis ").number(*axis).text(" twice"));
        }
        (seen, axes) = (seen | 1 << *axis, rest);
    }
    None
}

/// Fails the build if one of the checks above finds a misfit.
macro_rules! require {
    ($check:expr) => {
        const {
            if let Some(misfit) = $check {
                panic!("{}", misfit.as_str())
            }
        }
    };
}
pub(in crate::typed) use require;
