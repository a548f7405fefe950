//! The confirmation of an action, and its refusal.

use anyhow::{Error, Result};
use confed_inspect::Diff;
use maud::html;

use super::{
    Page, diff,
    widgets::{failure, heading, owner_link, prose, section},
};
use crate::{Action, RolloutRequest, route::Route};

pub(crate) fn page(request: &RolloutRequest, effect: &str, changes: Option<Result<Diff>>) -> Page {
    let RolloutRequest { owner, action, revision } = request;
    let title = match revision.as_str() {
        "" => format!("{action} the rollout?"),
        _ => format!("{action} revision {revision}?"),
    };
    let content = html! {
        (heading(html! { (owner.kind_name()) " " (owner_link(owner)) }, &title, html! {}))
        form.card.confirm method="post" action=(Route::Confirm(request.clone())) {
            input type="hidden" name="effect" value=(effect);
            p.lead { strong { "Result: " } (prose(effect)) "." }
            p.muted { "If the rollout has moved to another revision or result by the time you confirm, nothing is done." }
            div.line {
                button.primary.danger[*action == Action::Undo] { (action) }
                a.button href=(Route::propagation(owner)) { "Cancel" }
            }
        }
        @if let Some(changes) = changes { (section("What it changes", diff::body(changes))) }
    };
    Page { title, content }
}

pub(crate) fn refusal(RolloutRequest { owner, action, .. }: &RolloutRequest, why: &Error) -> Page {
    let title = format!("Cannot {}", action.to_string().to_lowercase());
    let content = html! {
        (heading(html! { (owner.kind_name()) " " (owner_link(owner)) }, &title, html! {}))
        (failure("The request failed", why))
        a.button href=(Route::propagation(owner)) { "See where the rollout stands" }
    };
    Page { title, content }
}
