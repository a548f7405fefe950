//! Tables, laid out as kubectl's are.

use crate::print::{self, Tone};

const GAP: usize = 3;

/// One cell, on one line.
pub(crate) struct Cell(Tone, String);

impl Cell {
    /// A cell in `tone`. An empty one is a dash, so that columns can be told apart.
    pub(crate) fn new(tone: Tone, text: impl ToString) -> Self {
        let text = one_line(&text.to_string());
        Self(tone, if text.is_empty() { "-".into() } else { text })
    }

    /// A cell without colour.
    pub(crate) fn plain(text: impl ToString) -> Self {
        Self::new(Tone::Plain, text)
    }
}

/// `text` made safe to print, also from passing for a line of its own.
pub(crate) fn one_line(text: &str) -> String {
    print::clean(text).replace('\n', "\\n").replace('\t', " ")
}

/// Rows under headings.
pub(crate) struct Table {
    headings: Vec<Cell>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub(crate) fn new(headings: &[&str]) -> Self {
        let headings = headings.iter().map(|heading| Cell::new(Tone::Heading, heading)).collect();
        Self { headings, rows: Vec::new() }
    }

    /// Adds a row, with a cell for each heading.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Prints the table, without the columns that are empty in every row.
    pub(crate) fn print(&self) {
        for line in self.lines() {
            print::spans(
                &line.iter().map(|(tone, text)| (*tone, text.as_str())).collect::<Vec<_>>(),
            );
        }
    }

    fn lines(&self) -> Vec<Vec<(Tone, String)>> {
        let all = || [&self.headings].into_iter().chain(&self.rows);
        let width = |cell: &Cell| cell.1.chars().count();
        let columns: Vec<_> = (0..self.headings.len())
            .filter(|&at| self.rows.iter().any(|row| row[at].1 != "-"))
            .map(|at| (at, all().map(|row| width(&row[at])).max().unwrap_or_default()))
            .collect();
        let line = |row: &Vec<Cell>| {
            let padded = columns.iter().flat_map(|&(at, widest)| {
                let padding = " ".repeat(widest + GAP - width(&row[at]));
                [(row[at].0, row[at].1.clone()), (Tone::Plain, padding)]
            });
            padded.take((2 * columns.len()).saturating_sub(1)).collect()
        };
        all().filter(|_| !columns.is_empty()).map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_forge_a_row_and_an_empty_column_is_left_out() {
        let mut table = Table::new(&["A", "B", "C"]);
        table.row(["x\ny", "", ""].map(Cell::plain));
        table.row(["é", "", "z"].map(Cell::plain));
        let text = |line: Vec<(Tone, String)>| line.into_iter().map(|it| it.1).collect::<String>();
        let lines: Vec<_> = table.lines().into_iter().map(text).collect();
        assert_eq!(lines, ["A      C", r"x\ny   -", "é      z"]);
    }
}
