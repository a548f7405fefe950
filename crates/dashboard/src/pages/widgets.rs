//! The pieces that several pages share.

use std::fmt::Display;

use confed_api::{Labels, MemberEntry, Problem, RolloutPhase};
use confed_inspect::PropagationRow;
use confed_model::Owner;
use jiff::Timestamp;
use maud::{Markup, html};

use crate::{route::Route, tone::Tone};

/// A state as a word and a symbol, so that it does not rest on colour.
pub(super) fn badge(tone: Tone, text: &str) -> Markup {
    html! { @if !text.is_empty() { span class={ "badge " (tone) } { (text) } } }
}

/// A badge for each count that is not zero.
pub(super) fn tally(counts: &[(Tone, usize, &str)]) -> Markup {
    html! {
        @for (tone, amount, state) in counts {
            @if *amount > 0 { (badge(*tone, &format!("{} {state}", number(*amount)))) }
        }
    }
}

pub(super) fn word(word: &str) -> Markup {
    badge(Tone::of_word(word), word)
}

/// The state of a member in a table, with a link to the cause if it is not well.
pub(super) fn entry_state(row: &PropagationRow, entry: &MemberEntry) -> Markup {
    html! {
        (word(&entry.state))
        @if entry.reason.as_str() != entry.state { " " span.muted { (entry.reason.as_str()) } }
        @if row.ready().is_none() { " " span.muted { "(before the last edit)" } }
        @if let Some(route) = Route::cause(row, entry) { " " a.why href=(route) { "Explain" } }
    }
}

pub(super) fn alert(tone: Tone, title: &str, body: Markup) -> Markup {
    html! { div class={ "alert " (tone) } { strong { (badge(tone, title)) } " " span { (body) } } }
}

pub(super) fn failure(title: &str, why: &impl Display) -> Markup {
    alert(Tone::Bad, title, prose(&format!("{why:#}")))
}

/// A message of confed's, in which backticks enclose commands.
pub(super) fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (position, part) in text.split('`').enumerate() {
                @if position % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else { (text) }
    }
}

/// The script rewrites it as "3m ago" or "in 45s", and keeps it running.
pub(super) fn time(at: Timestamp) -> Markup {
    let text = format!("{at:.0}");
    html! { time datetime=(text) title=(text) { (text) } }
}

/// `1,000 members`.
pub(super) fn count(amount: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(amount), if amount == 1 { "" } else { "s" })
}

pub(super) fn number(amount: usize) -> String {
    match amount {
        ..1000 => amount.to_string(),
        _ => format!("{},{:03}", number(amount / 1000), amount % 1000),
    }
}

pub(super) fn revision(name: &str) -> Markup {
    html! { @if !name.is_empty() { code.revision { (name) } } }
}

/// The revision that a member holds, and the one that it is due if that is another.
pub(super) fn revisions(entry: &MemberEntry) -> Markup {
    html! {
        (revision(&entry.revision))
        @if !entry.assigned_revision.is_empty() && entry.assigned_revision != entry.revision {
            span.muted { " due " } (revision(&entry.assigned_revision))
        }
    }
}

/// A read of the members shows what each holds, but not how far a rollout has come there.
pub(super) fn unknown_revisions(row: &PropagationRow) -> Markup {
    let is_under_way =
        row.status.rollout.as_ref().is_some_and(|it| it.phase != RolloutPhase::Complete);
    html! {
        @if row.live && is_under_way && row.status.members.iter().any(|it| it.revision.is_empty()) {
            p.muted {
                "The rollout is not complete. Where no revision is shown, Synced means that the member holds "
                "what has been released to it, which may be an earlier revision."
            }
        }
    }
}

pub(super) fn labels(labels: &Labels, link: impl Fn(String) -> Route) -> Markup {
    html! {
        span.labels {
            @for (key, value) in labels { a.label href=(link(format!("{key}={value}"))) { (key) "=" (value) } }
        }
    }
}

pub(super) fn member_link(name: &str) -> Markup {
    html! { @if !name.is_empty() { a href=(Route::member(name)) { (name) } } }
}

pub(super) fn owner_link(owner: &Owner) -> Markup {
    html! {
        a.owner href=(Route::propagation(owner)) {
            @if let Some(namespace) = owner.namespace() { span.muted { (namespace) "/" } }
            (owner.name())
        }
    }
}

pub(super) fn heading(kind: Markup, title: &str, aside: Markup) -> Markup {
    html! { div.heading { p.kind { (kind) } div.title { h1 { (title) } (aside) } } }
}

pub(super) fn section(title: &str, content: Markup) -> Markup {
    html! { section { h2 { (title) } (content) } }
}

/// A table that scrolls sideways in a narrow window.
pub(super) fn table(label: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.card.scroll role="region" aria-label=(label) tabindex="0" {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// A slow page, whose `#part` the script loads in place: once, and again when `key` changes.
pub(super) fn embedded(route: &Route, key: &str, label: &str) -> Markup {
    html! { div data-embed=(route) data-key=(key) { p.card.note { a href=(route) { (label) } } } }
}

pub(super) fn problem(problem: &Problem, whose: Markup, explanation: Option<Route>) -> Markup {
    let reason = problem.reason.as_str();
    html! {
        li.problem {
            div {
                p.line { (badge(Tone::of_word(reason).min(Tone::Warning), reason)) (whose) strong { (problem.object) } }
                p { (prose(&problem.message)) }
            }
            @if let Some(route) = explanation { a.button href=(route) { "Explain" } }
        }
    }
}

/// One page of a list.
pub(super) struct Paged<'a, T> {
    pub(super) items: &'a [T],
    page: usize,
    start: usize,
    total: usize,
}

impl<'a, T> Paged<'a, T> {
    /// A page past the end is the last one, since the list may have shrunk.
    pub(super) fn new(all: &'a [T], size: usize, page: usize) -> Self {
        let page = page.min(all.len().saturating_sub(1) / size);
        let start = page * size;
        Self { items: &all[start..all.len().min(start + size)], page, start, total: all.len() }
    }

    pub(super) fn pager(&self, noun: &str, link: impl Fn(usize) -> Route) -> Markup {
        let end = self.start + self.items.len();
        html! {
            @if self.items.len() < self.total {
                nav.pager aria-label={ "Pages of " (noun) } {
                    span { (noun) " " (number(self.start + 1)) "–" (number(end)) " of " (number(self.total)) }
                    @if self.page > 0 { a href=(link(self.page - 1)) { "Previous" } }
                    @if end < self.total { a href=(link(self.page + 1)) { "Next" } }
                }
            }
        }
    }
}
