//! One Propagation.

use anyhow::Result;
use confed_api::Source;
use confed_inspect::PropagationRow;
use confed_model::Owner;
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    Page, rollout,
    widgets::{
        alert, badge, count, entry_state, failure, heading, labels, member_link, number,
        owner_link, problem, prose, revision, revisions, section, table, tally, time,
        unknown_revisions, word,
    },
};
use crate::{
    route::{Filter, Route},
    snapshot::{Propagation, Snapshot, Unlisted, named_object, problems},
    tone::{Tone, health, readiness},
};

/// How many problems of each sort a stored status has room for.
const STORED_PROBLEMS: usize = 20;
/// A live status has a problem for each wrong copy. More than these are for the command line.
const MOST_PROBLEMS: usize = 100;

pub(crate) fn page(snapshot: &Snapshot, propagation: &Propagation, notice: &str) -> Page {
    let Propagation { owner, row, .. } = propagation;
    let status = &row.status;
    let (tone, ready) = readiness(row);
    let in_namespace =
        |name: &str| Route::Fleet(Filter { namespace: name.into(), ..Filter::default() });
    let kind = html! {
        (owner.kind_name())
        @if let Some(namespace) = owner.namespace() { " in " a href=(in_namespace(namespace)) { (namespace) } }
    };
    let is_cut = status.problems.len().max(status.health_problems.len()) >= STORED_PROBLEMS;
    let rollout_message =
        status.rollout.as_ref().map(|it| it.message.as_str()).filter(|it| !it.is_empty());
    let unmet = [row.ready(), row.healthy()].into_iter().flatten().filter(|it| !it.is_true());
    let unmet =
        unmet.filter(|it| rollout_message.is_none_or(|message| !it.message.contains(message)));
    let content = html! {
        (heading(kind, owner.name(), html! {
            (badge(tone, ready))
            @if let Some((tone, health)) = health(row) { (badge(tone, health)) }
            @if propagation.is_paused() && ready != "Paused" { (badge(Tone::Warning, "Paused")) }
            (labels(&propagation.labels, |labels| Route::Fleet(Filter { labels, ..Filter::default() })))
            @if snapshot.outage.is_none() { (rollout::actions(propagation)) }
        }))
        div role="status" {
            @if !notice.is_empty() {
                (alert(Tone::Good, "Request sent", html! { (prose(notice)) " " a href=(Route::propagation(owner)) { "Dismiss" } }))
            }
            @if row.ready().is_none() {
                (alert(Tone::Warning, "Out of date", html! { "The operator has not reported on the present spec yet." }))
            }
        }
        div { @for condition in unmet { p.lead { strong { "Not " (condition.type_) ": " } (prose(&condition.message)) } } }
        (facts(row))
        (rollout::progress(propagation))
        (problem_list(row))
        @if is_cut {
            p.muted {
                "A stored status lists only the first problems. "
                @if snapshot.members.is_some() {
                    a href=(Route::Status { owner: owner.clone() }) { "Read all from the members" }
                }
            }
        }
        (holds(row))
        (members(row, unlisted(snapshot, propagation)))
        (section("Sources", html! {
            ul.card.list { @for it in &propagation.sources { (source(owner, it)) } }
        }))
        (rollout::history(propagation))
    };
    Page { title: owner.to_string(), content }
}

/// The status as the members give it now, with every problem.
pub(crate) fn live_status(owner: &Owner, row: Result<PropagationRow>) -> Page {
    let content = html! {
        (heading(owner_link(owner), "Every member", html! {}))
        @match row {
            Ok(row) => {
                @if !row.live { p.lead { "What it should copy is not known, so this is its stored status." } }
                (facts(&row))
                (members(&row, unknown_revisions(&row)))
                (problem_list(&row))
            }
            Err(why) => { (failure("The members cannot be read", &why)) }
        }
    };
    Page { title: format!("Members of {owner}"), content }
}

fn facts(row: &PropagationRow) -> Markup {
    let status = &row.status;
    let share =
        |some: u32, all: u32| format!("{} of {}", number(some as usize), number(all as usize));
    html! {
        dl.card.facts {
            @if let Some(it) = status.member_counts { div { dt { "Members in sync" } dd { (share(it.synced, it.placed)) } } }
            @if let Some(it) = status.member_counts.filter(|it| it.unreachable > 0) {
                div { dt { "Unreachable" } dd { (count(it.unreachable as usize, "member")) } }
            }
            @if let Some(it) = status.copy_counts { div { dt { "Copies in sync" } dd { (share(it.synced, it.desired)) } } }
            @if let Some(it) = status.health_counts {
                div { dt { "Healthy copies" } dd { (share(it.healthy, it.healthy + it.progressing + it.unhealthy + it.unknown)) } }
            }
            @if let Some(rollout) = status.rollout.as_ref().filter(|it| !it.assigned_revision.is_empty()) {
                div { dt { "Assigned revision" } dd { (revision(&rollout.assigned_revision)) } }
                div {
                    dt { "Last known good" }
                    dd { @if rollout.last_known_good_revision.is_empty() { "none yet" } (revision(&rollout.last_known_good_revision)) }
                }
            }
        }
    }
}

fn problem_list(row: &PropagationRow) -> Markup {
    html! {
        @if problems(row).next().is_some() {
            (section("Problems", html! {
                ul.card.list { @for it in problems(row).take(MOST_PROBLEMS) { (problem(it, member_link(&it.member), Route::about(row, it))) } }
                @if problems(row).count() > MOST_PROBLEMS {
                    p.muted {
                        "These are " (MOST_PROBLEMS) " of " (count(problems(row).count(), "problem")) ". "
                        code { "confed status" } " prints all."
                    }
                }
            }))
        }
    }
}

fn holds(row: &PropagationRow) -> Markup {
    html! {
        @if !row.status.holds.is_empty() {
            (section("Held copies", table("Held copies", &["Copy", "Member", "Hold ends"], html! {
                @for hold in &row.status.holds {
                    tr {
                        th scope="row" {
                            @if let Some(object) = hold.key() {
                                a href=(Route::Explain { object: object.clone(), member: Some(hold.member.clone()) }) { (object) }
                            }
                        }
                        td { (member_link(&hold.member)) }
                        td { (time(hold.until.0)) }
                    }
                }
            })))
        }
    }
}

/// What the counts tell of the members that a capped status leaves out, and the ways to read them.
fn unlisted(snapshot: &Snapshot, Propagation { owner, row, unlisted, .. }: &Propagation) -> Markup {
    let Some(counts) = row.status.member_counts.filter(|_| row.is_capped()) else {
        return html! {};
    };
    let listed = &row.status.members;
    let beyond = |all: u32, state: &str| {
        (all as usize).saturating_sub(listed.iter().filter(|it| it.state == state).count())
    };
    let all = counts.placed as usize - listed.len();
    let (synced, unreachable) =
        (beyond(counts.synced, "Synced"), beyond(counts.unreachable, "Unreachable"));
    let (tone, state) = match unlisted {
        Unlisted::NoProblem => (Tone::Good, "well"),
        _ => (Tone::Neutral, "in sync"),
    };
    html! {
        p.lead.line {
            span { "The status lists the worst " (number(listed.len())) ". Of the other " (number(all)) ":" }
            (tally(&[
                (Tone::Bad, unreachable, "unreachable"),
                (Tone::Warning, all.saturating_sub(synced + unreachable), "not in sync"),
                (tone, synced, state),
            ]))
        }
        form.filter action="cause" {
            input type="hidden" name="name" value=(owner);
            label { "Member" input name="member" required placeholder="its whole name"; }
            button { "Look up" }
            @if snapshot.members.is_some() {
                a.button href=(Route::Status { owner: owner.clone() }) { "Read every member" }
            }
        }
    }
}

fn members(row: &PropagationRow, lead: Markup) -> Markup {
    if row.status.members.is_empty() {
        return html! {};
    }
    let entries = row.status.members.iter().sorted_by_key(|it| Tone::of_entry(it)).collect_vec();
    let has_health = entries.iter().any(|it| !it.health.is_empty());
    let has_rollout = row.status.rollout.is_some();
    let mut columns = vec!["Member", "State"];
    columns.extend(has_health.then_some("Health"));
    columns.extend(["Stage", "Revision"].into_iter().filter(|_| has_rollout));
    columns.extend(has_health.then_some("Images"));
    let rows = html! {
        @for entry in entries {
            tr {
                th scope="row" { (member_link(&entry.name)) }
                td { (entry_state(row, entry)) }
                @if has_health { td { (word(&entry.health)) } }
                @if has_rollout { td { (entry.stage) } td { (revisions(entry)) } }
                @if has_health {
                    td.wide {
                        @for image in &entry.images { code { (image) } " " }
                        @if let Some(more) = entry.more_images { "and " (count(more as usize, "other")) }
                    }
                }
            }
        }
    };
    section("Members", html! { (lead) (table("Members", &columns, rows)) })
}

fn source(owner: &Owner, source: &Source) -> Markup {
    let kind = source.group_kind();
    let object = named_object(owner, source);
    html! {
        li.problem {
            p {
                @match (&object, source.selector.as_ref().map(ToString::to_string)) {
                    (Some(object), _) => { (object) }
                    (None, Some(selector)) if !selector.is_empty() => { "Each " (kind.as_str()) " with " code { (selector) } }
                    (None, _) => { "Each " (kind.as_str()) }
                }
            }
            @if let Some(route) = object.as_ref().and_then(|it| Route::explain(it, "")) { a.button href=(route) { "Explain" } }
        }
    }
}
