//! Text for a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use unicode_width::UnicodeWidthStr;

/// The text with whatever could steer a terminal spelled out. Names and metadata come from untrusted files.
pub fn inert(text: impl Display) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// At most `limit` characters of the text.
pub fn shortened(text: &str, limit: usize) -> String {
    match text.chars().count() <= limit {
        true => text.into(),
        false => text.chars().take(limit - 1).chain(['…']).collect(),
    }
}

/// Writes a line to standard error, which may be closed.
pub fn report(kind: &str, message: impl Display) {
    _ = writeln!(io::stderr(), "{kind}: {}", inert(message));
}

/// The context for an error about a file.
pub fn named(path: &Path) -> impl FnOnce() -> String {
    || path.display().to_string()
}

/// A time in milliseconds, for JSON.
pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// A time in the unit that suits it.
pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 1e-3 => format!("{:.1} µs", seconds * 1e6),
        seconds if seconds < 1.0 => format!("{:.2} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

/// A size in the unit that suits it.
pub fn bytes(count: usize) -> String {
    match count as f64 {
        count if count < 1e3 => format!("{count} bytes"),
        count if count < 1e6 => format!("{:.1} kB", count / 1e3),
        count => format!("{:.1} MB", count / 1e6),
    }
}

/// `1 step`, `2 steps`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The items, separated by commas.
pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Indented rows with aligned columns.
pub struct Table {
    /// `<` or `>` for each column.
    alignments: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A longer cell pushes the rest of its own row along, not every row.
    const WIDEST: usize = 56;

    pub fn new(alignments: &'static str) -> Self {
        Self { alignments, rows: Vec::new() }
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        self.rows.push(cells.iter().map(inert).collect());
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.alignments.len()).map(|column| width(column).min(Self::WIDEST)).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &width), alignment) in
                row.iter().zip(&widths).zip(self.alignments.chars()).filter(|c| *c.0.1 > 0)
            {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line += &if alignment == '<' { format!("  {cell}{padding}") } else { format!("  {padding}{cell}") };
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
