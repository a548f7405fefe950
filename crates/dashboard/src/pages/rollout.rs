//! The parts of a Propagation's page that are about its rollout.

use confed_api::{
    ApprovalPolicy, Check, Reason, Rollout, RolloutPhase, RolloutStatus, StageStatus,
};
use itertools::Itertools;
use maud::{Markup, html};
use strum::IntoEnumIterator;

use super::widgets::{
    badge, count, embedded, member_link, number, prose, revision, section, table, time, word,
};
use crate::{Action, RolloutRequest, route::Route, snapshot::Propagation, tone::Tone};

/// How many members the card of a stage names.
const MEMBERS_IN_CARD: usize = 6;

fn parts(propagation: &Propagation) -> Option<(&Rollout, &RolloutStatus)> {
    propagation.rollout.as_ref().zip(propagation.row.status.rollout.as_ref())
}

/// The links to the confirmations. Whether a request can be sent is for the confirmation to say.
pub(super) fn actions(propagation: &Propagation) -> Markup {
    let Some((_, status)) = parts(propagation) else { return html! {} };
    let is_paused = propagation.is_paused() || status.phase == RolloutPhase::Paused;
    let is_undone = matches!(status.phase, RolloutPhase::RollingBack | RolloutPhase::RolledBack);
    let is_offered = |action: &Action| match action {
        Action::Promote => status.phase == RolloutPhase::AwaitingApproval,
        Action::Pause => !is_paused,
        Action::Resume => is_paused,
        Action::Undo => !is_undone && status.history.len() > 1,
    };
    html! {
        div.actions {
            @for action in Action::iter().filter(is_offered) {
                @let route = Route::Confirm(RolloutRequest { owner: propagation.owner.clone(), action, revision: status.assigned_revision.clone() });
                a.button.primary[action == Action::Promote] href=(route) { (action) "…" }
            }
        }
    }
}

pub(super) fn progress(propagation: &Propagation) -> Markup {
    let Some((spec, status)) = parts(propagation) else { return html! {} };
    let (good, assigned) = (&status.last_known_good_revision, &status.assigned_revision);
    let from = Some(good.clone()).filter(|it| !it.is_empty());
    let diff = Route::Diff { owner: propagation.owner.clone(), from, to: assigned.clone() };
    html! {
        (section("Rollout", html! {
            p.lead { (badge(Tone::of_phase(status.phase), &format!("{:?}", status.phase))) " " (prose(&status.message)) }
            ol.pipeline {
                @for it in &status.stages { (stage(propagation, spec, status, it)) }
                @if !spec.bake.get().is_zero() { (bake(spec, status)) }
            }
        }))
        @if !spec.checks.is_empty() { (section("Checks", checks(spec, status))) }
        @if !status.forward.is_empty() {
            (section("Forward sources", table("Forward sources", &["Source", "State", "Stage", "Message"], html! {
                @for it in &status.forward {
                    tr {
                        th scope="row" { (it.source) }
                        td { (badge(Tone::of_phase(it.phase), &format!("{:?}", it.phase))) }
                        td { (it.stage) }
                        td.wide { (prose(&it.message)) }
                    }
                }
            })))
        }
        @if !assigned.is_empty() && assigned != good {
            @let title = match status.phase {
                RolloutPhase::AwaitingApproval => "The change that waits for approval",
                _ => "What the assigned revision changes",
            };
            (section(title, embedded(&diff, "", "Show the differences")))
        }
    }
}

fn stage(
    propagation: &Propagation,
    spec: &Rollout,
    status: &RolloutStatus,
    stage: &StageStatus,
) -> Markup {
    let is_current = stage.name == status.stage && status.reason != Reason::Baking;
    let (tone, state) = match status.phase {
        _ if is_current && !status.reason.is_empty() => (Tone::Warning, status.reason.to_string()),
        _ if stage.passed => (Tone::Good, "Passed".into()),
        _ if !is_current => (Tone::Neutral, "Not reached".into()),
        RolloutPhase::RollingBack | RolloutPhase::RolledBack => (Tone::Bad, "Failed".into()),
        phase => (Tone::of_phase(phase), format!("{phase:?}")),
    };
    let awaited = match (status.phase, &status.reason) {
        (RolloutPhase::Paused, _) => "Pause ends",
        (_, Reason::WindowClosed) => "Window opens",
        (_, Reason::Unspecified) => "Soak ends",
        _ => "Wait ends",
    };
    let members = propagation.row.status.members.iter().filter(|it| it.stage == stage.name);
    let members =
        members.sorted_by_key(|it| Tone::of_entry(it)).take(MEMBERS_IN_CARD).collect_vec();
    let others = (stage.members as usize).saturating_sub(members.len());
    let rules = spec.stages.iter().find(|it| it.name == stage.name).map(|it| {
        let rules = [
            (it.approval == ApprovalPolicy::Manual).then(|| "manual approval".to_owned()),
            it.share.map(String::from),
            (!it.soak.get().is_zero()).then(|| format!("soak {}", it.soak)),
            (!it.windows.is_empty()).then(|| count(it.windows.len(), "window")),
        ];
        rules.iter().flatten().join(" · ")
    });
    html! {
        li class={ "card stage " (tone) } aria-current=[is_current.then_some("step")] {
            div.line { h3 { (stage.name) } (badge(tone, &state)) }
            progress value=(stage.updated) max=(stage.members.max(1)) aria-hidden="true" {}
            small { (number(stage.updated as usize)) " of " (number(stage.members as usize)) " updated" }
            @if let Some(until) = status.waiting_until.as_ref().filter(|_| is_current) {
                p.countdown { (awaited) " " (time(until.0)) }
            }
            ul {
                @for entry in &members {
                    @let (tone, state) = match Tone::of_entry(entry) {
                        Tone::Busy if entry.reason == Reason::AwaitingStage => (Tone::Neutral, "Waiting"),
                        tone if !Tone::of_word(&entry.state).is_well() => (tone, entry.state.as_str()),
                        tone if !tone.is_well() => (tone, entry.health.as_str()),
                        tone if entry.revision == status.assigned_revision => (tone, "Updated"),
                        _ if entry.revision == status.last_known_good_revision => (Tone::Neutral, "On last good"),
                        _ => (Tone::Neutral, "Not updated"),
                    };
                    li { (member_link(&entry.name)) (badge(tone, state)) }
                }
                @if others > 0 && !members.is_empty() { li.muted { "and " (count(others, "other")) } }
            }
            @if let Some(rules) = rules { small.muted { (rules) } }
        }
    }
}

fn bake(spec: &Rollout, status: &RolloutStatus) -> Markup {
    let is_current = status.reason == Reason::Baking;
    let has_passed = !status.assigned_revision.is_empty()
        && status.assigned_revision == status.last_known_good_revision;
    let (tone, state) = match (is_current, has_passed) {
        (true, _) => (Tone::Busy, "Baking"),
        (_, true) => (Tone::Good, "Passed"),
        _ => (Tone::Neutral, "Not passed"),
    };
    html! {
        li class={ "card stage " (tone) } aria-current=[is_current.then_some("step")] {
            div.line { h3 { "bake" } (badge(tone, state)) }
            @if let Some(until) = status.waiting_until.as_ref().filter(|_| is_current) {
                p.countdown { "Bake ends " (time(until.0)) }
            }
            small.muted { "judged in every member for " (spec.bake) }
        }
    }
}

fn checks(spec: &Rollout, status: &RolloutStatus) -> Markup {
    let limits = |check: &Check| {
        let limits = [check.min.map(|it| format!("≥ {it}")), check.max.map(|it| format!("≤ {it}"))];
        limits.iter().flatten().join(" and ")
    };
    let idle = spec.checks.iter().filter(|it| status.checks.iter().all(|run| run.name != it.name));
    let rows = html! {
        @for it in &status.checks {
            tr {
                th scope="row" { (it.name) }
                td { (member_link(&it.member)) }
                td { (badge(Tone::of_check(it.state), &format!("{:?}", it.state))) }
                td { strong { (it.value) } }
                td { (spec.checks.iter().find(|check| check.name == it.name).map(limits).unwrap_or_default()) }
                td.wide { code { (it.query) } @if !it.message.is_empty() { small { (prose(&it.message)) } } }
            }
        }
        @for check in idle {
            tr {
                th scope="row" { (check.name) }
                td {}
                td { (badge(Tone::Neutral, "No result listed")) }
                td {}
                td { (limits(check)) }
                td.wide { code { (check.query) } }
            }
        }
    };
    table("Checks", &["Check", "Member", "State", "Value", "Limit", "Query"], rows)
}

pub(super) fn history(propagation: &Propagation) -> Markup {
    let Some((_, status)) = parts(propagation).filter(|(_, it)| !it.history.is_empty()) else {
        return html! {};
    };
    let rows = html! {
        @for (position, entry) in status.history.iter().enumerate() {
            tr {
                th scope="row" {
                    (revision(&entry.revision))
                    @if entry.revision == status.assigned_revision { small.muted { "assigned" } }
                    @if entry.revision == status.last_known_good_revision { small.muted { "last known good" } }
                }
                td { (time(entry.time.0)) }
                td { (word(&entry.outcome)) }
                td.wide {
                    @for change in &entry.changes {
                        p {
                            (change.object) ": " code { (change.change) }
                            @if !change.by.is_empty() { span.muted { " by " (change.by) } }
                            @if !change.cause.is_empty() { " (" (change.cause) ")" }
                        }
                    }
                    @if let Some(earlier) = status.history.get(position + 1) {
                        @let (from, to) = (Some(earlier.revision.clone()), entry.revision.clone());
                        a href=(Route::Diff { owner: propagation.owner.clone(), from, to }) { "Compare with " (earlier.revision) }
                    }
                }
            }
        }
    };
    section("History", table("History", &["Revision", "Assigned", "Outcome", "Changes"], rows))
}
