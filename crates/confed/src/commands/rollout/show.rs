//! How a rollout is printed.

use confed_api::{RolloutPhase, RolloutStatus};
use itertools::Itertools;
use jiff::Timestamp;

use super::subject::Subject;
use crate::{
    exit::Exit,
    print::{self, Tone},
    table::Table,
};

fn tone(phase: RolloutPhase) -> Tone {
    match phase {
        RolloutPhase::Complete => Tone::Good,
        RolloutPhase::AwaitingApproval | RolloutPhase::Paused => Tone::Warning,
        RolloutPhase::RollingBack | RolloutPhase::RolledBack => Tone::Bad,
        _ => Tone::Plain,
    }
}

fn or_none(text: &str) -> &str {
    if text.is_empty() { "-" } else { text }
}

/// The rollout's message, or before it has begun, that of the Ready condition.
fn message(subject: &Subject) -> &str {
    match subject.ready() {
        _ if !subject.is_current => "the operator has not seen the present spec yet",
        Some(ready) if subject.rollout.assigned_revision.is_empty() => &ready.message,
        _ => &subject.rollout.message,
    }
}

pub(super) fn status(subject: &Subject) {
    let rollout = &subject.rollout;
    let (title, phase) =
        (format!("{}: ", subject.owner.describe()), format!("{:?}", rollout.phase));
    print::spans(&[(Tone::Plain, &title), (tone(rollout.phase), &phase)]);
    print::line(message(subject));
    print::line(format_args!("\nAssigned:        {}", or_none(&rollout.assigned_revision)));
    print::line(format_args!("Last known good: {}\n", or_none(&rollout.last_known_good_revision)));

    Table::new(&rollout.stages)
        .column("STAGE", |it| &it.name)
        .column("UPDATED", |it| format!("{}/{}", it.updated, it.members))
        .column("STATE", |it| match rollout.phase {
            _ if it.name == rollout.stage && !rollout.reason.is_empty() => rollout.reason.as_str(),
            _ if it.passed => "Passed",
            _ if it.name != rollout.stage => "-",
            RolloutPhase::RollingBack | RolloutPhase::RolledBack => "Failed",
            _ => &phase,
        })
        .print();
    if !rollout.checks.is_empty() {
        print::line("");
        Table::new(&rollout.checks)
            .column("CHECK", |it| &it.name)
            .column("MEMBER", |it| &it.member)
            .column("STATE", |it| format!("{:?}", it.state))
            .column("VALUE", |it| &it.value)
            .column("QUERY", |it| it.query.split_whitespace().join(" "))
            .print();
    }
    if !rollout.forward.is_empty() {
        print::line("");
        Table::new(&rollout.forward)
            .column("FORWARD SOURCE", |it| &it.source)
            .column("STAGE", |it| &it.stage)
            .column("STATE", |it| format!("{:?}", it.phase))
            .print();
    }
    print::line("");
    Table::new(&subject.status.members)
        .column("MEMBER", |it| &it.name)
        .column("STAGE", |it| &it.stage)
        .column("ACTIVE", |it| &it.revision)
        .column("ASSIGNED", |it| &it.assigned_revision)
        .column("STATE", |it| &it.state)
        .column("REASON", |it| &it.reason)
        .print();

    if !subject.status.problems.is_empty() {
        print::line("");
    }
    for problem in &subject.status.problems {
        let parts = [&problem.member, &problem.object, &problem.message];
        let text: String =
            parts.iter().filter(|it| !it.is_empty()).map(|it| format!(": {it}")).collect();
        print::spans(&[(Tone::Warning, problem.reason.as_str()), (Tone::Plain, &text)]);
    }
}

/// The exit code of a status that is not watched.
pub(super) fn verdict(rollout: &RolloutStatus) -> Exit {
    use RolloutPhase::{Paused, Progressing, RolledBack, RollingBack};
    let is_stopped = matches!(rollout.phase, Paused | RollingBack | RolledBack)
        || rollout.forward.iter().any(|it| it.phase != Progressing);
    if is_stopped { Exit::Negative } else { Exit::Success }
}

/// Prints the rollout's progress, unless that is what was printed `last`.
pub(super) fn progress(subject: &Subject, last: &mut String, stops_at_approval: bool) {
    let phase = subject.rollout.phase;
    let aside = match (phase, subject.ready().filter(|it| !it.is_true())) {
        (RolloutPhase::AwaitingApproval, _) if !stops_at_approval => {
            " (this watch waits until it is promoted)".into()
        }
        (RolloutPhase::Complete, Some(ready)) => format!(" (not Ready: {})", ready.message),
        _ => String::new(),
    };
    let name = format!("{phase:?}");
    let stages = subject.rollout.stages.iter();
    let stages = stages.map(|it| format!("  {} {}/{}", it.name, it.updated, it.members)).join("");
    let detail = format!("{stages}  {}{aside}", message(subject));
    if std::mem::replace(last, format!("{name}{detail}")) != *last {
        let time = Timestamp::now().strftime("%TZ  ").to_string();
        print::spans(&[
            (Tone::Plain, &time),
            (tone(phase), &format!("{name:16}")),
            (Tone::Plain, &detail),
        ]);
    }
}
