//! What `confed explain` says.

use anyhow::Result;
use confed_inspect::explain::{CopyExplanation, Explanation, MemberExplanation};
use confed_model::{ObjectKey, Owner};
use maud::{Markup, html};

use super::{
    Page,
    widgets::{alert, failure, heading, member_link, owner_link, prose, section, word},
};
use crate::{route::Route, tone::Tone};

pub(crate) fn page(
    object: &ObjectKey,
    member: Option<&str>,
    explanation: Result<Explanation>,
) -> Page {
    let title = object.to_string();
    let content = html! {
        (heading(html! { "Explain" @if let Some(member) = member { ", in " (member_link(member)) } }, &title, html! {
            @if member.is_some() {
                div.actions { a.button href=(Route::Explain { object: object.clone(), member: None }) { "In every member" } }
            }
        }))
        (body(&explanation))
    };
    Page { title, content }
}

pub(super) fn body(explanation: &Result<Explanation>) -> Markup {
    let explanation = match explanation {
        Ok(explanation) => explanation,
        Err(why) => return failure("It cannot be explained", why),
    };
    html! {
        p.lead { strong { "On the host: " } (prose(&explanation.on_host)) }
        @if !explanation.live {
            p.muted { "You may not read the members, so this is what the stored statuses tell." }
        }
        @for it in &explanation.propagations {
            section {
                h2 {
                    @match it.propagation.split_once(' ') {
                        Some((kind, name)) => { (kind) " " (owner_link(&Owner::parse(name))) }
                        None => { (it.propagation) }
                    }
                    " takes it: " (it.via)
                }
                @for blocker in &it.blockers { (alert(Tone::Bad, "Blocked", prose(blocker))) }
                @for note in &it.notes { (alert(Tone::Warning, "Note", prose(note))) }
                (members(&it.members))
            }
        }
        @if explanation.propagations.is_empty() {
            p.card.note { "No Propagation" @if !explanation.live { " that you may read" } " takes it." }
        }
        @if !explanation.passed_over.is_empty() {
            (section("Passed over by", html! { ul.card.list { @for why in &explanation.passed_over { li { (prose(why)) } } } }))
        }
        @if !explanation.leftovers.is_empty() { (section("Also in the members", members(&explanation.leftovers))) }
    }
}

fn members(members: &[MemberExplanation]) -> Markup {
    html! {
        ul.card.list {
            @for member in members {
                li {
                    p {
                        strong { (member_link(&member.name)) }
                        @if !member.why.is_empty() { " is " @if !member.chosen { "not " } "chosen: " (prose(&member.why)) }
                    }
                    @if let Some(why) = &member.unknown { (alert(Tone::Bad, "Unknown", prose(why))) }
                    @for it in &member.copies { (copy(it)) }
                }
            }
        }
    }
}

fn copy(copy: &CopyExplanation) -> Markup {
    html! {
        div.copy {
            p.line {
                (word(&copy.state)) strong { (copy.object) }
                @if copy.reason.as_str() != copy.state { span.muted { (copy.reason.as_str()) } }
            }
            @for note in &copy.notes { p { (prose(note)) } }
            dl {
                @for rule in &copy.overrides { dt { "Override" } dd { (rule) } }
                @for origin in &copy.values { dt { "Value" } dd { (origin) } }
                @if !copy.differs_in.is_empty() { dt { "Differs in" } dd { code { (copy.differs_in.join(", ")) } } }
                @if let Some(writer) = &copy.changed_by { dt { "Changed by" } dd { (writer) } }
                @if let Some(workloads) = &copy.used_by {
                    dt { "Used by" } dd { @if workloads.is_empty() { "no workload" } (workloads.join(", ")) }
                }
            }
        }
    }
}
