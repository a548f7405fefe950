//! Statuses, for people.

use std::collections::BTreeSet;

use confed_api::{MemberEntry, Reason, conditions::Condition};
use confed_inspect::{MemberRow, PropagationRow};
use itertools::Itertools;

use crate::{
    print::{self, Tone, one_line},
    table::Table,
};

/// The tone of a member's or a copy's state.
pub(crate) fn tone_of(state: &str) -> Tone {
    match state {
        "Synced" | "Healthy" => Tone::Good,
        "Failed" | "Conflict" | "Unreachable" | "Unhealthy" => Tone::Bad,
        _ => Tone::Warning,
    }
}

fn status(condition: Option<&Condition>) -> (Tone, &str) {
    match condition {
        Some(it) => (if it.is_true() { Tone::Good } else { Tone::Bad }, &it.status),
        None => (Tone::Warning, "Unknown"),
    }
}

fn reason(condition: Option<&Condition>) -> &str {
    condition.map_or("", |it| it.reason.as_str())
}

/// The message of a condition, unless all is well.
fn message(condition: Option<&Condition>) -> &str {
    let unseen = "the operator has not looked at it yet";
    condition.map_or(unseen, |it| if it.is_true() { "" } else { &it.message })
}

fn members_in_sync(row: &PropagationRow) -> String {
    row.status.member_counts.map(|it| format!("{}/{}", it.synced, it.placed)).unwrap_or_default()
}

fn copies_in_sync(row: &PropagationRow) -> String {
    row.status.copy_counts.map(|it| format!("{}/{}", it.synced, it.desired)).unwrap_or_default()
}

fn unless_zero(count: u32) -> String {
    if count == 0 { String::new() } else { count.to_string() }
}

fn yes(holds: bool) -> (Tone, &'static str) {
    (Tone::Warning, if holds { "yes" } else { "" })
}

pub(super) fn fleet(members: Option<&[MemberRow]>, propagations: &[PropagationRow]) {
    Table::new(members.unwrap_or_default())
        .column("MEMBER", |it| &it.name)
        .colored("READY", |it| status(it.ready()))
        .column("REASON", |it| reason(it.ready()))
        .colored("SUSPENDED", |it| yes(it.suspended))
        .column("VERSION", |it| it.status.kubernetes_version.as_deref().unwrap_or_default())
        .column("ORPHANS", |it| unless_zero(it.status.orphans))
        .column("LABELS", |it| it.labels.iter().map(|(key, it)| format!("{key}={it}")).join(","))
        .column("MESSAGE", |it| message(it.ready()))
        .print();
    match members {
        Some([]) => print::note("there are no members; add one with `confed join`"),
        Some(_) if !propagations.is_empty() => print::line(""),
        _ => {}
    }
    Table::new(propagations)
        .column("NAMESPACE", |it| it.namespace.as_deref().unwrap_or("(cluster)"))
        .column("PROPAGATION", |it| &it.name)
        .colored("READY", |it| status(it.ready()))
        .column("REASON", |it| reason(it.ready()))
        .colored("HEALTHY", |it| it.healthy().map_or((Tone::Plain, ""), |it| status(Some(it))))
        .colored("SUSPENDED", |it| yes(it.suspended))
        .column("MEMBERS", members_in_sync)
        .column("COPIES", copies_in_sync)
        .column("UNWANTED", |it| unless_zero(it.status.copy_counts.unwrap_or_default().unwanted))
        .column("ROLLOUT", |it| {
            it.status.rollout.as_ref().map_or(String::new(), |it| format!("{:?}", it.phase))
        })
        .column("MESSAGE", |it| match message(it.ready()) {
            "" if it.healthy().is_some() => message(it.healthy()),
            message => message,
        })
        .print();
    if propagations.is_empty() {
        print::note("no Propagations found");
    }
}

pub(super) fn one(row: &PropagationRow) {
    let status = &row.status;
    summary(row);
    if !status.members.is_empty() {
        print::line("");
    }
    Table::new(&status.members)
        .column("MEMBER", |it| &it.name)
        .colored("STATE", |it| (tone_of(&it.state), &it.state))
        .column("REASON", |it| &it.reason)
        .colored("HEALTH", |it| (tone_of(&it.health), &it.health))
        .column("STAGE", |it| &it.stage)
        .column("REVISION", |it| &it.revision)
        .column(
            "DUE",
            |it| if it.assigned_revision == it.revision { "" } else { &it.assigned_revision },
        )
        .column("IMAGES", images)
        .print();
    // That a copy is not there adds nothing to the problem that says why.
    let troubled: BTreeSet<_> = status.problems.iter().map(|it| &it.member).collect();
    let of_health = (status.health_problems.iter())
        .filter(|it| it.reason != Reason::NotSynced || !troubled.contains(&it.member));
    let problems: Vec<_> = status.problems.iter().chain(of_health).collect();
    if !problems.is_empty() {
        print::line("");
    }
    Table::new(&problems)
        .column("PROBLEM", |it| &it.reason)
        .column("MEMBER", |it| &it.member)
        .column("OBJECT", |it| &it.object)
        .column("MESSAGE", |it| &it.message)
        .print();
    let longest = status.problems.len().max(status.health_problems.len());
    if !row.live && (status.members.len() >= 100 || longest >= 20) {
        print::note("a stored status lists at most 100 members and 20 problems");
    }
}

fn images(member: &MemberEntry) -> String {
    let more = member.more_images.map(|count| format!(" and {count} more"));
    member.images.join(",") + &more.unwrap_or_default()
}

fn summary(row: &PropagationRow) {
    let field = |name: &str, tone, value: &str| {
        let name = format!("  {:9}", format!("{name}:"));
        print::spans(&[(Tone::Plain, &name), (tone, &one_line(value))]);
    };
    let suspended = if row.suspended { " (suspended)" } else { "" };
    print::spans(&[(Tone::Heading, &row.owner().describe()), (Tone::Warning, suspended)]);
    let healthy = row.healthy().map(|it| ("Healthy", Some(it)));
    for (name, condition) in [("Ready", row.ready())].into_iter().chain(healthy) {
        let (tone, status) = status(condition);
        let words = [status, reason(condition), message(condition)].into_iter();
        field(name, tone, &words.filter(|word| !word.is_empty() && *word != name).join(": "));
    }
    let others = |counts: &[(u32, &str)]| -> String {
        let some = counts.iter().filter(|(count, _)| *count > 0);
        some.map(|(count, state)| format!(", {count} {state}")).collect()
    };
    let (members, copies) = (members_in_sync(row), copies_in_sync(row));
    if let Some(counts) = row.status.member_counts {
        let unreachable = others(&[(counts.unreachable, "unreachable")]);
        field("Members", Tone::Plain, &format!("{members} in sync{unreachable}"));
    }
    if let Some(it) = row.status.copy_counts {
        let counts = [
            (it.failed, "failed"),
            (it.conflicts, "in conflict"),
            (it.drifted, "drifted"),
            (it.unwanted, "unwanted"),
        ];
        field("Copies", Tone::Plain, &format!("{copies} in sync{}", others(&counts)));
    }
    if let Some(rollout) = &row.status.rollout {
        let (phase, revision) = (rollout.phase, &rollout.assigned_revision);
        let colon = if rollout.message.is_empty() { "" } else { ": " };
        let text = format!("{phase:?}, revision {revision}{colon}{}", rollout.message);
        field("Rollout", Tone::Plain, &text);
    }
}
