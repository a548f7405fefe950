//! The fleet: Propagations by members, worst first.

use std::collections::BTreeSet;

use confed_api::{MemberEntry, Reason, RolloutPhase};
use maud::{Markup, html};

use super::{
    Page,
    widgets::{Paged, badge, count, failure, member_link, number, owner_link, tally, word},
};
use crate::{
    matrix::{CLUSTER_SCOPE, Column, Matrix},
    route::{Filter, Route},
    snapshot::{Propagation, Snapshot, Unlisted},
    tone::{Tone, health, member_state, readiness},
};

pub(super) const TITLE: &str = "Fleet";
const ROWS: usize = 40;
const COLUMNS: usize = 6;

pub(crate) fn page(snapshot: &Snapshot, filter: &Filter) -> Page {
    let content = html! {
        h1.visually-hidden { (TITLE) }
        @if snapshot.propagations.is_empty() {
            (first_steps(snapshot))
        } @else {
            @let matrix = Matrix::new(snapshot, filter);
            div.tiles { @if let Ok(matrix) = &matrix { (summary(matrix)) } }
            (form(snapshot, filter))
            @if !filter.members.is_empty() && matrix.is_ok() {
                p.muted { "The counts and states of Propagations, copies and rollouts include the members that this filter hides." }
            }
            @match &matrix {
                Err(why) => { (failure("This filter cannot be used", why)) }
                Ok(matrix) if matrix.rows.is_empty() => {
                    div.empty { h2 { "No Propagation matches this filter" } a.button href="./" { "Show all" } }
                }
                Ok(matrix) => { (grid(matrix, filter)) }
            }
        }
    };
    Page { title: TITLE.into(), content }
}

fn first_steps(snapshot: &Snapshot) -> Markup {
    let namespace = snapshot.namespace.as_deref().unwrap_or("default");
    let sample = format!(
        "apiVersion: confed.dev/v1alpha1\nkind: Propagation\nmetadata: {{name: app, namespace: {namespace}}}\n\
         spec:\n  sources:\n    - {{kind: ConfigMap, name: app}}\n  placement: {{selector: {{}}}}"
    );
    html! {
        div.empty {
            h2 { "Nothing is propagated yet" }
            @if snapshot.members.as_ref().is_some_and(Vec::is_empty) {
                p { "First add a cluster as a member:" }
                pre { "confed join eu-1 --member-context eu-1 --label region=eu" }
            }
            p { "To copy the ConfigMap " code { "app" } " to every member, apply this to the host. It will show up here." }
            pre { (sample) }
        }
    }
}

fn tile(title: &str, well: usize, all: usize, state: &str, note: Markup) -> Markup {
    html! {
        div.card.tile {
            h2 { (title) }
            p { strong { (number(well)) } " of " (number(all)) " " (state) }
            progress value=(well) max=(all.max(1)) aria-hidden="true" {}
            p.line { (note) }
        }
    }
}

fn summary(matrix: &Matrix) -> Markup {
    let statuses = || matrix.rows.iter().map(|(_, it)| &it.row.status);
    let rows = |tone| matrix.rows.iter().filter(|(it, _)| *it == tone).count();
    let members: Vec<_> =
        matrix.columns.iter().filter_map(|it| Some(member_state(&it.member?.row).0)).collect();
    let members_in = |tone| members.iter().filter(|it| **it == tone).count();
    let copies = |of: fn(confed_api::CopyCounts) -> u32| {
        statuses().filter_map(|it| it.copy_counts).map(|it| of(it) as usize).sum::<usize>()
    };
    let phases: Vec<_> = statuses().filter_map(|it| Some(it.rollout.as_ref()?.phase)).collect();
    let rollouts = |wanted: &[RolloutPhase]| phases.iter().filter(|it| wanted.contains(it)).count();
    html! {
        (tile("Propagations", rows(Tone::Good), matrix.rows.len(), "well", tally(&[
            (Tone::Bad, rows(Tone::Bad), "failing"),
            (Tone::Warning, rows(Tone::Warning), "to look at"),
            (Tone::Busy, rows(Tone::Busy), "under way"),
        ])))
        @if !members.is_empty() {
            (tile("Members", members_in(Tone::Good), members.len(), "ready", tally(&[
                (Tone::Bad, members_in(Tone::Bad), "not ready"),
                (Tone::Warning, members_in(Tone::Warning), "to look at"),
            ])))
        }
        (tile("Copies", copies(|it| it.synced), copies(|it| it.desired), "in sync", tally(&[
            (Tone::Bad, copies(|it| it.failed), "failed"),
            (Tone::Bad, copies(|it| it.conflicts), "in conflict"),
            (Tone::Warning, copies(|it| it.drifted), "drifted"),
        ])))
        @if !phases.is_empty() {
            (tile("Rollouts", rollouts(&[RolloutPhase::Complete]), phases.len(), "complete", tally(&[
                (Tone::Bad, rollouts(&[RolloutPhase::RollingBack, RolloutPhase::RolledBack]), "rolled back"),
                (Tone::Warning, rollouts(&[RolloutPhase::AwaitingApproval]), "to approve"),
                (Tone::Warning, rollouts(&[RolloutPhase::Paused]), "paused"),
                (Tone::Busy, rollouts(&[RolloutPhase::Progressing]), "under way"),
            ])))
        }
    }
}

fn form(snapshot: &Snapshot, filter: &Filter) -> Markup {
    let owners = snapshot.propagations.iter().map(|it| &it.owner);
    let namespaces: BTreeSet<_> =
        owners.map(|it| it.namespace().unwrap_or(CLUSTER_SCOPE)).collect();
    html! {
        form.filter action="./" role="search" {
            label { "Name" input name="search" value=(filter.search) placeholder="any part of it"; }
            label { "Namespace" input name="namespace" value=(filter.namespace) list="namespaces" placeholder="all"; }
            datalist id="namespaces" { @for namespace in namespaces { option value=(namespace) {} } }
            label { "Labels" input name="labels" value=(filter.labels) placeholder="team=web"; }
            @if snapshot.members.is_some() {
                label { "Member labels" input name="members" value=(filter.members) placeholder="region in (eu,us)"; }
            }
            button { "Filter" }
            @if filter.narrows() { a.button href="./" { "Clear" } }
        }
    }
}

fn grid(matrix: &Matrix, filter: &Filter) -> Markup {
    let unwell = matrix.rows.partition_point(|(tone, _)| !tone.is_well());
    let listed = if filter.all || matrix.rows.len() <= ROWS { matrix.rows.len() } else { unwell };
    let summed = matrix.rows.len() - listed;
    let rows = Paged::new(&matrix.rows[..listed], ROWS, filter.page);
    let columns = Paged::new(&matrix.columns, COLUMNS, filter.columns);
    let members = |wanted: fn(&Column) -> bool| match matrix.columns.len() > COLUMNS {
        true => matrix.columns.iter().filter(|it| wanted(it)).count(),
        false => 0,
    };
    let well_members = members(|it| it.is_well());
    let unknown_members = members(|it| it.tone.is_well() && !it.is_well());
    let are_well = |amount, noun| {
        let verb = if amount == 1 { "is" } else { "are" };
        badge(Tone::Good, &format!("{} {verb} well", count(amount, noun)))
    };
    html! {
        @if summed + well_members + unknown_members > 0 {
            p.card.note.line {
                @if well_members > 0 { (are_well(well_members, "member")) }
                @if unknown_members > 0 {
                    (badge(Tone::Neutral, &format!("{} not fully reported", count(unknown_members, "member"))))
                }
                @if summed > 0 {
                    (are_well(summed, "Propagation"))
                    a href=(Route::Fleet(Filter { all: true, ..filter.clone() })) { "List all" }
                }
            }
        }
        @if listed > 0 {
            div.pagers {
                (rows.pager("Propagations", |page| Route::Fleet(Filter { page, ..filter.clone() })))
                (columns.pager("Members", |columns| Route::Fleet(Filter { columns, ..filter.clone() })))
            }
            div.card.scroll role="region" aria-label="Propagations by members, worst first" tabindex="0" {
                table.matrix {
                    thead { tr {
                        th scope="col" { "Propagation" }
                        th scope="col" { "In sync" }
                        @for column in columns.items { (column_heading(column)) }
                    } }
                    tbody { @for (tone, propagation) in rows.items { (row(*tone, propagation, columns.items)) } }
                }
            }
        }
    }
}

fn column_heading(column: &Column) -> Markup {
    let state = column.member.map(|member| member_state(&member.row));
    html! {
        th.member scope="col" {
            (member_link(column.name))
            @if let Some((tone, state)) = state { small { (badge(tone, state)) } }
        }
    }
}

fn row(tone: Tone, propagation: &Propagation, columns: &[Column]) -> Markup {
    let row = &propagation.row;
    let (ready_tone, ready) = readiness(row);
    let phase =
        row.status.rollout.as_ref().map(|it| (Tone::of_phase(it.phase), format!("{:?}", it.phase)));
    let phase = phase.filter(|(tone, name)| !tone.is_well() && name != ready);
    let unhealthy = health(row).filter(|(tone, _)| !tone.is_well());
    let aside = row.status.problems.first().filter(|_| row.is_ready());
    html! {
        tr class=(tone) {
            th scope="row" {
                (owner_link(&propagation.owner))
                small.line {
                    (badge(ready_tone, ready))
                    @if let Some((tone, name)) = &phase { (badge(*tone, name)) }
                    @if let Some((tone, name)) = unhealthy { (badge(tone, name)) }
                    @if let Some(problem) = aside { (badge(Tone::Warning, problem.reason.as_str())) }
                }
            }
            td.total {
                @if let Some(counts) = row.status.member_counts {
                    (number(counts.synced as usize)) span.muted { " / " (number(counts.placed as usize)) }
                    progress value=(counts.synced) max=(counts.placed.max(1)) aria-hidden="true" {}
                }
            }
            @for column in columns {
                @match propagation.entry(column.name) {
                    Some(entry) => { (cell(propagation, entry)) }
                    None => { (unlisted_cell(propagation, column.name)) }
                }
            }
        }
    }
}

fn unlisted_cell(propagation: &Propagation, member: &str) -> Markup {
    let route = Route::look_up(propagation.owner.clone(), member);
    html! {
        @match (propagation.other_problem(member), propagation.unlisted) {
            (Some(problem), _) => {
                td { a.cell.warning href=(route) { (badge(Tone::Warning, problem.reason.as_str())) } }
            }
            (_, Unlisted::NoProblem) => {
                td.absent { a href=(route) title="It is well here, or not placed. Look it up" { "no problem" } }
            }
            (_, Unlisted::NotKnown) => {
                td.absent { a href=(route) title="The status does not tell. Look it up" { (badge(Tone::Neutral, "not known")) } }
            }
            (_, Unlisted::NotPlaced) => {
                td.absent { span aria-hidden="true" { "–" } span.visually-hidden { "not placed" } }
            }
        }
    }
}

fn cell(propagation: &Propagation, entry: &MemberEntry) -> Markup {
    let problem = propagation.other_problem(&entry.name);
    let tone = problem.map_or(Tone::of_entry(entry), |_| Tone::Warning);
    let explanation = Route::cause(&propagation.row, entry)
        .or_else(|| problem.map(|_| Route::look_up(propagation.owner.clone(), &entry.name)));
    let route = explanation.unwrap_or_else(|| Route::propagation(&propagation.owner));
    let role = match &propagation.row.status.rollout {
        Some(it) if it.assigned_revision == entry.revision => "",
        Some(it) if it.last_known_good_revision == entry.revision => "last good",
        Some(_) => "old",
        None => "",
    };
    let state = match entry.reason {
        Reason::AwaitingStage => entry.reason.as_str(),
        _ => &entry.state,
    };
    html! {
        td {
            a class={ "cell " (tone) } href=(route) title=[Some(entry.reason.as_str()).filter(|it| !it.is_empty())] {
                (badge(Tone::of_word(&entry.state), state))
                @if !entry.health.is_empty() { small { (word(&entry.health)) } }
                @if let Some(problem) = problem { small { (badge(Tone::Warning, problem.reason.as_str())) } }
                @if !entry.revision.is_empty() {
                    small { code { (entry.revision) } @if !role.is_empty() { span.muted { " " (role) } } }
                }
            }
        }
    }
}
