//! The differences between two revisions.

use anyhow::Result;
use confed_inspect::{Change, Diff, DiffLine};
use confed_model::Owner;
use maud::{Markup, html};

use super::{
    Page,
    widgets::{alert, failure, heading, number, owner_link, prose},
};
use crate::tone::Tone;

/// More lines than this are for the command line, since a page would stall on them.
const MOST_LINES: usize = 5000;

pub(crate) fn page(owner: &Owner, from: Option<&str>, to: &str, diff: Result<Diff>) -> Page {
    let title = match from {
        Some(from) => format!("From {from} to {to}"),
        None => format!("Revision {to}"),
    };
    let content =
        html! { (heading(owner_link(owner), &title, html! {})) div id="part" { (body(diff)) } };
    Page { title, content }
}

pub(super) fn body(diff: Result<Diff>) -> Markup {
    let diff = match diff {
        Ok(diff) => diff,
        Err(why) => return failure("The revisions cannot be compared", &why),
    };
    let unified: Vec<_> = diff.changes.iter().map(Change::lines).collect();
    let lines: usize = unified.iter().map(Vec::len).sum();
    let shown = unified.iter().scan(MOST_LINES, |left, lines| {
        let taken = lines.len().min(*left);
        *left -= taken;
        Some(&lines[..taken])
    });
    html! {
        @for why in &diff.unknown { (alert(Tone::Warning, "Not compared", prose(why))) }
        @if lines > MOST_LINES {
            (alert(Tone::Warning, "Cut short", html! {
                "Only " (number(MOST_LINES)) " of " (number(lines)) " lines are shown. " code { "confed rollout diff" } " prints all."
            }))
        }
        @for (change, lines) in diff.changes.iter().zip(shown) {
            div.card.diff {
                h3 { span.muted { (change.verb) } " " (change.object) }
                pre tabindex="0" {
                    @for line in lines {
                        @match line {
                            DiffLine::Hunk(path) => { span.hunk { "@@ " (path) } }
                            DiffLine::Context(text) => { span { "  " (text) } }
                            DiffLine::Removed(text) => { del { "- " (text) } }
                            DiffLine::Added(text) => { ins { "+ " (text) } }
                        }
                    }
                }
            }
        }
        @if diff.changes.is_empty() && diff.unknown.is_empty() { p.card.note { "There are no differences." } }
        @for note in &diff.notes { p.muted { (prose(note)) } }
    }
}
