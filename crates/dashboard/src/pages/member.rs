//! One member: how it is reached, its state, and its problems.

use anyhow::Result;
use confed_api::{MemberEntry, Problem, conditions::READY};
use confed_inspect::doctor::Check;
use maud::{Markup, html};

use super::{
    Page,
    members::with_label,
    widgets::{
        Paged, alert, badge, embedded, entry_state, failure, heading, labels, member_link, number,
        owner_link, problem, prose, revisions, section, table, tally, time, word,
    },
};
use crate::{
    route::Route,
    snapshot::{Member, Propagation, Snapshot, Unlisted, problems},
    tone::{Tone, member_state},
};

const ROWS: usize = 50;

/// What the status of one Propagation tells of the member.
struct Row<'a> {
    propagation: &'a Propagation,
    entry: Option<&'a MemberEntry>,
    /// A problem that the entry does not show.
    problem: Option<&'a Problem>,
}

/// The order of the rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Trouble(Tone),
    NotKnown,
    Well,
    NoProblem,
}

impl<'a> Row<'a> {
    /// `None` if `propagation` is known to have nothing to do with `member`.
    fn of(propagation: &'a Propagation, member: &str) -> Option<Self> {
        let (entry, problem) = (propagation.entry(member), propagation.other_problem(member));
        (entry.is_some() || problem.is_some() || propagation.unlisted != Unlisted::NotPlaced)
            .then_some(Self { propagation, entry, problem })
    }

    fn rank(&self) -> Rank {
        match self.entry.map(Tone::of_entry) {
            _ if self.problem.is_some() => Rank::Trouble(Tone::Warning),
            Some(tone) if !tone.is_well() => Rank::Trouble(tone),
            _ if self.propagation.unlisted == Unlisted::NotKnown => Rank::NotKnown,
            Some(_) => Rank::Well,
            None => Rank::NoProblem,
        }
    }
}

/// `None` if neither the members nor any status has that name.
pub(crate) fn page(snapshot: &Snapshot, name: &str, page: usize) -> Option<Page> {
    let member = snapshot.member(name);
    let mut all: Vec<_> = snapshot.propagations.iter().filter_map(|it| Row::of(it, name)).collect();
    // A status that does not list every member may be about any name.
    let may_exist =
        snapshot.members.is_none() && all.iter().any(|it| it.propagation.row.is_capped());
    if member.is_none()
        && !may_exist
        && all.iter().all(|it| it.entry.is_none() && it.problem.is_none())
    {
        return None;
    }
    all.sort_by_cached_key(Row::rank);
    let rows = Paged::new(&all, ROWS, page);
    // Each Propagation repeats why the member is not ready, which the top of the page says.
    let shown = member.and_then(|it| it.row.ready()).filter(|it| !it.is_true());
    let is_shown = |problem: &Problem| shown.is_some_and(|it| it.message == problem.message);
    let own: Vec<_> = (rows.items.iter())
        .flat_map(|row| problems(&row.propagation.row).map(move |it| (row.propagation, it)))
        .filter(|(_, problem)| problem.member == name && !is_shown(problem))
        .collect();
    let state = member.map(|member| member_state(&member.row));
    let content = html! {
        (heading(html! { a href="members" { "Member" } }, name, html! {
            @if let Some((tone, state)) = state { (badge(tone, state)) }
            @if let Some(member) = member { (labels(&member.row.labels, with_label)) }
        }))
        @if let (Some(member), Some((_, state))) = (member, state) {
            (facts(member))
            (section("Connection, rights and credentials", embedded(&Route::Doctor { name: name.into() }, state, "Check the member")))
        } @else {
            p.muted { "This is what the statuses of your Propagations tell of it." }
        }
        @if !own.is_empty() {
            (section("Problems", html! {
                ul.card.list { @for (whose, it) in &own { (problem(it, owner_link(&whose.owner), Route::about(&whose.row, it))) } }
            }))
        }
        (section("Propagations", html! {
            @if all.is_empty() {
                p.card.note { "None of the Propagations shown here places anything in this member." }
            } @else {
                (summary(&all))
                (rows.pager("Propagations", |page| Route::Member { name: name.into(), page }))
                (propagations(rows.items, name))
            }
        }))
    };
    Some(Page { title: name.into(), content })
}

fn summary(rows: &[Row]) -> Markup {
    let counts = [
        (Rank::Trouble(Tone::Bad), Tone::Bad, "failing"),
        (Rank::Trouble(Tone::Warning), Tone::Warning, "to look at"),
        (Rank::Trouble(Tone::Busy), Tone::Busy, "under way"),
        (Rank::NotKnown, Tone::Neutral, "not known"),
        (Rank::Well, Tone::Good, "well"),
        (Rank::NoProblem, Tone::Neutral, "well or not placed"),
    ];
    let counts = counts.map(|(rank, tone, state)| {
        (tone, rows.iter().filter(|it| it.rank() == rank).count(), state)
    });
    html! { p.lead.line { (tally(&counts)) } }
}

fn propagations(rows: &[Row], member: &str) -> Markup {
    let entries = || rows.iter().filter_map(|it| it.entry);
    let has_health = entries().any(|it| !it.health.is_empty());
    let has_rollout = entries().any(|it| !it.stage.is_empty() || !it.revision.is_empty());
    let mut columns = vec!["Propagation", "State"];
    columns.extend(has_health.then_some("Health"));
    columns.extend(["Stage", "Revision"].into_iter().filter(|_| has_rollout));
    let body = html! {
        @for Row { propagation, entry, problem } in rows {
            tr {
                th scope="row" { (owner_link(&propagation.owner)) }
                td {
                    @match (entry, problem, propagation.unlisted) {
                        (Some(entry), ..) => { (entry_state(&propagation.row, entry)) " " }
                        (_, Some(_), _) => {}
                        (.., Unlisted::NoProblem) => { span.muted { "no problem" } }
                        _ => { (badge(Tone::Neutral, "not known")) }
                    }
                    @if let Some(problem) = problem { (badge(Tone::Warning, problem.reason.as_str())) }
                    @if entry.is_none() {
                        " " a.why href=(Route::look_up(propagation.owner.clone(), member)) { "Look up" }
                    }
                }
                @if has_health { td { @if let Some(entry) = entry { (word(&entry.health)) } } }
                @if has_rollout {
                    td { @if let Some(entry) = entry { (entry.stage) } }
                    td { @if let Some(entry) = entry { (revisions(entry)) } }
                }
            }
        }
    };
    table("Propagations", &columns, body)
}

fn facts(Member { row, spec }: &Member) -> Markup {
    let status = &row.status;
    html! {
        @for condition in status.conditions.iter().filter(|it| it.type_ == READY && !it.is_true()) {
            (alert(member_state(row).0, condition.reason.as_str(), html! {
                (prose(&condition.message)) " (" (time(condition.last_transition_time.0)) ")"
            }))
        }
        dl.card.facts {
            @if let Some(version) = &status.kubernetes_version { div { dt { "Kubernetes" } dd { (version) } } }
            @if let Some(spec) = spec {
                div { dt { "Secret on the host" } dd { code { (spec.credentials.secret_name) } } }
                @if let Some(provider) = spec.credentials.provider { div { dt { "Tokens from" } dd { (format!("{provider:?}")) } } }
                @if !spec.namespaces.is_empty() { div { dt { "Confined to" } dd { (spec.namespaces.join(", ")) } } }
            }
            @if let Some(expiry) = &status.credentials_expire_at { div { dt { "Credentials expire" } dd { (time(expiry.0)) } } }
            @if let Some(id) = &status.cluster_id { div { dt { "Cluster ID" } dd { code { (id) } } } }
            @if status.orphans > 0 {
                div { dt { "Orphans" } dd { (number(status.orphans as usize)) ", for " code { "confed prune" } } }
            }
            @for window in spec.iter().flat_map(|it| &it.windows) {
                div {
                    dt { (format!("{:?}", window.kind)) " window" }
                    dd { code { (window.schedule) } " for " (window.duration) " " (window.time_zone) }
                }
            }
        }
    }
}

pub(crate) fn doctor(name: &str, checks: Result<Vec<Check>>) -> Page {
    let content = html! {
        (heading(html! { "Member " (member_link(name)) }, "Connection, rights and credentials", html! {}))
        div id="part" {
            @match checks {
                Err(why) => { (failure("The member cannot be checked", &why)) }
                Ok(checks) => {
                    ul.card.list {
                        @for check in &checks {
                            li.check {
                                strong { (check.check) }
                                (badge(Tone::of_grade(check.grade), &format!("{:?}", check.grade)))
                                div {
                                    p { (prose(&check.message)) }
                                    @if let Some(remedy) = &check.remedy { p { strong { "Remedy: " } (prose(remedy)) } }
                                }
                            }
                        }
                    }
                    p.muted { "Checked " (time(jiff::Timestamp::now())) ", as " code { "confed doctor" } " does." }
                }
            }
        }
    };
    Page { title: format!("Checks of {name}"), content }
}
