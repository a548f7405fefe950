//! One Propagation in one member, with the explanation of its worst copy there.

use anyhow::{Error, Result};
use confed_inspect::{PropagationRow, explain::Explanation};
use confed_model::ObjectKey;
use maud::html;

use super::{
    Page, explain,
    widgets::{
        badge, failure, heading, member_link, owner_link, problem, revisions, section,
        unknown_revisions, word,
    },
};
use crate::{
    route::Route,
    snapshot::{Unlisted, problems},
    tone::Tone,
};

/// `row` is the stored status if the member was not read, and `unread` is the error if that failed.
pub(crate) fn page(
    row: &PropagationRow,
    member: &str,
    unread: Option<&Error>,
    explained: Option<(&ObjectKey, Result<Explanation>)>,
) -> Page {
    let owner = row.owner();
    let entry = row.status.members.iter().find(|it| it.name == member);
    let own: Vec<_> =
        problems(row).filter(|it| it.member == member || it.member.is_empty()).collect();
    let title = format!("{} in {member}", owner.name());
    let content = html! {
        (heading(html! { (owner.kind_name()) " " (owner_link(&owner)) ", in " (member_link(member)) }, &title, html! {
            @match (entry, Unlisted::of(row)) {
                (Some(entry), _) => {
                    (word(&entry.state))
                    (word(&entry.health))
                    @if entry.reason.as_str() != entry.state { span.muted { (entry.reason.as_str()) } }
                    @if !entry.stage.is_empty() { span.muted { "stage " (entry.stage) } }
                    span { (revisions(entry)) }
                }
                _ if unread.is_some() => {}
                (_, Unlisted::NotPlaced) => { (badge(Tone::Neutral, "Not placed")) }
                (_, Unlisted::NoProblem) => { (badge(Tone::Neutral, "Well, or not placed")) }
                (_, Unlisted::NotKnown) => { (badge(Tone::Neutral, "Not known")) }
            }
        }))
        @if let Some(why) = unread { (failure("The member cannot be read", why)) }
        @if !row.live { p.muted { "This state is from the stored status." } }
        (unknown_revisions(row))
        @match &explained {
            Some((object, explanation)) => { (section(&format!("Explain {object}"), explain::body(explanation))) }
            None => { p.card.note { "No object of it could be read, so there is no copy to explain." } }
        }
        @if !own.is_empty() {
            (section("Problems", html! { ul.card.list { @for it in &own { (problem(it, html! {}, Route::of_problem(row, it))) } } }))
        }
    };
    Page { title, content }
}
