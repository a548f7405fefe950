//! All that the command line prints.
//!
//! Text is cleaned on its way out, so nothing read from a cluster can drive the terminal. Colour is
//! used only on a terminal. A closed pipe is not an error, and never stops a command half way.

use std::{
    fmt::Display,
    io::{ErrorKind, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use anstyle::{AnsiColor, Style};
use confed_manifest::reorders_text;

static STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);
static STDOUT_FAILED: AtomicBool = AtomicBool::new(false);

/// What a piece of text means to the reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Heading,
    Good,
    Warning,
    Bad,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Heading => Style::new().bold(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        }
    }
}

/// Prints a line of the command's result.
pub(crate) fn line(text: impl Display) {
    spans(&[(Tone::Plain, &text.to_string())]);
}

/// Prints a line of the command's result, made of pieces that each have a tone.
pub(crate) fn spans(pieces: &[(Tone, &str)]) {
    let written = anstream::stdout().lock().write_all(paint(pieces).as_bytes());
    if let Err(failure) = written
        && !STDOUT_CLOSED.swap(true, Ordering::Relaxed)
        && failure.kind() != ErrorKind::BrokenPipe
    {
        STDOUT_FAILED.store(true, Ordering::Relaxed);
        error(format_args!("cannot write to standard output: {failure}"));
    }
}

/// Whether standard output takes no more, so that a command that never ends by itself should.
pub(crate) fn is_closed() -> bool {
    STDOUT_CLOSED.load(Ordering::Relaxed)
}

/// Whether some of the result was lost, as on a full disk. That has been reported already.
pub(crate) fn has_failed() -> bool {
    STDOUT_FAILED.load(Ordering::Relaxed)
}

/// Shows `text` on a terminal until the next call. The empty text leaves the line blank.
pub(crate) fn progress(text: &str) {
    let mut stderr = std::io::stderr().lock();
    if stderr.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb") {
        let _ = write!(stderr, "\r\x1b[K{}", clean(text));
    }
}

/// Asks `question` on standard error, and leaves the line open for the answer.
pub(crate) fn prompt(question: &str) {
    let _ = write!(std::io::stderr().lock(), "{} ", clean(question));
}

/// Reports progress, on standard error.
pub(crate) fn note(text: impl Display) {
    to_stderr(&[(Tone::Plain, &text.to_string())]);
}

pub(crate) fn warning(text: impl Display) {
    to_stderr(&[(Tone::Warning, "warning: "), (Tone::Plain, &text.to_string())]);
}

pub(crate) fn error(text: impl Display) {
    to_stderr(&[(Tone::Bad, "error: "), (Tone::Plain, &text.to_string())]);
}

fn to_stderr(pieces: &[(Tone, &str)]) {
    // There is nowhere left to report a failure.
    let _ = anstream::stderr().lock().write_all(paint(pieces).as_bytes());
}

fn paint(pieces: &[(Tone, &str)]) -> String {
    let mut line = String::new();
    for (tone, text) in pieces {
        let style = tone.style();
        line += &format!("{style}{}{style:#}", clean(text));
    }
    line + "\n"
}

/// `text` with each character that a terminal would obey spelled out, as in `\u{1b}`.
///
/// Line feeds and tabs stay.
pub(crate) fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for c in text.chars() {
        if reorders_text(c) || (c.is_control() && !matches!(c, '\n' | '\t')) {
            cleaned.extend(c.escape_default());
        } else {
            cleaned.push(c);
        }
    }
    cleaned
}

/// `text` made safe to print, also from passing for a line of its own.
pub(crate) fn one_line(text: &str) -> String {
    clean(text).replace('\n', "\\n").replace('\t', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_are_spelled_out() {
        assert_eq!(clean("a\x1b[2Jb\r\u{9b}\u{202e}"), r"a\u{1b}[2Jb\r\u{9b}\u{202e}");
        assert_eq!(clean("naïve\t🙂\n"), "naïve\t🙂\n");
    }

    #[test]
    fn only_the_tone_gives_colour() {
        let painted = paint(&[(Tone::Good, "ok"), (Tone::Plain, " \x1b[31m")]);
        assert_eq!(painted, "\x1b[32mok\x1b[0m \\u{1b}[31m\n");
    }
}
