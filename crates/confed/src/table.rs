//! Tables, laid out as kubectl's are.

use std::fmt::Display;

use crate::print::{self, Tone, one_line};

const GAP: usize = 3;

/// A table with a line for each of `rows`, built column by column.
pub(crate) struct Table<'a, T> {
    rows: &'a [T],
    /// The headings and then each row, with padding after each cell.
    lines: Vec<Vec<(Tone, String)>>,
}

impl<'a, T> Table<'a, T> {
    pub(crate) fn new(rows: &'a [T]) -> Self {
        Self { rows, lines: Vec::new() }
    }

    pub(crate) fn column<D: Display>(self, heading: &str, cell: impl Fn(&'a T) -> D) -> Self {
        self.colored(heading, |row| (Tone::Plain, cell(row)))
    }

    /// An empty cell is a dash, so that columns can be told apart. An empty column is left out.
    pub(crate) fn colored<D: Display>(
        mut self,
        heading: &str,
        cell: impl Fn(&'a T) -> (Tone, D),
    ) -> Self {
        let mut cells = vec![(Tone::Heading, heading.to_owned())];
        for (tone, text) in self.rows.iter().map(cell) {
            let text = one_line(&text.to_string());
            cells.push((tone, if text.is_empty() { "-".into() } else { text }));
        }
        if cells[1..].iter().any(|(_, text)| text != "-") {
            let widest = cells.iter().map(|(_, text)| text.chars().count()).max().unwrap_or(0);
            self.lines.resize(cells.len(), Vec::new());
            for (line, (tone, text)) in self.lines.iter_mut().zip(cells) {
                let padding = " ".repeat(widest + GAP - text.chars().count());
                line.extend([(tone, text), (Tone::Plain, padding)]);
            }
        }
        self
    }

    pub(crate) fn print(&self) {
        self.lines().for_each(|line| print::spans(&line));
    }

    fn lines(&self) -> impl Iterator<Item = Vec<(Tone, &str)>> {
        let unpadded = self.lines.iter().map(|line| &line[..line.len() - 1]);
        unpadded.map(|line| line.iter().map(|(tone, text)| (*tone, text.as_str())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_forge_a_row_and_an_empty_column_is_left_out() {
        let table = Table::new(&[["x\ny", "", ""], ["é", "", "z"]]);
        let table = table.column("A", |it| it[0]).column("B", |it| it[1]).column("C", |it| it[2]);
        let text = |line: Vec<(Tone, &str)>| line.into_iter().map(|it| it.1).collect::<String>();
        let lines: Vec<_> = table.lines().map(text).collect();
        assert_eq!(lines, ["A      C", r"x\ny   -", "é      z"]);
    }
}
