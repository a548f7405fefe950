//! How a rollout is printed.

use std::time::Duration;

use confed_api::{RolloutPhase, RolloutStatus, conditions};
use jiff::Timestamp;

use super::subject::Subject;
use crate::{
    exit::Exit,
    print::{self, Tone},
    table::{Cell, Table},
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

/// What the rollout says of itself, or before it has begun, what the Propagation does.
fn message(subject: &Subject) -> &str {
    let ready = conditions::find(&subject.status.conditions, conditions::READY);
    match ready {
        _ if !subject.is_current => "the operator has not seen the present spec yet",
        Some(ready) if subject.rollout.assigned_revision.is_empty() => &ready.message,
        _ => &subject.rollout.message,
    }
}

pub(super) fn status(subject: &Subject) -> Exit {
    let rollout = &subject.rollout;
    let (title, phase) =
        (format!("{}: ", subject.owner.describe()), format!("{:?}", rollout.phase));
    print::spans(&[(Tone::Plain, &title), (tone(rollout.phase), &phase)]);
    print::line(message(subject));
    print::line(format_args!("\nAssigned:        {}", or_none(&rollout.assigned_revision)));
    print::line(format_args!("Last known good: {}\n", or_none(&rollout.last_known_good_revision)));

    let mut stages = Table::new(&["STAGE", "UPDATED", "STATE"]);
    for stage in &rollout.stages {
        let state = match rollout.phase {
            _ if stage.passed => "Passed",
            _ if stage.name != rollout.stage => "-",
            RolloutPhase::RollingBack | RolloutPhase::RolledBack => "Failed",
            _ => &phase,
        };
        let updated = format!("{}/{}", stage.updated, stage.members);
        stages.row([&stage.name, &updated, state].map(Cell::plain));
    }
    stages.print();

    print::line("");
    let mut members = Table::new(&["MEMBER", "STAGE", "ACTIVE", "ASSIGNED", "STATE", "REASON"]);
    for it in &subject.status.members {
        let cells =
            [&it.name, &it.stage, &it.revision, &it.assigned_revision, &it.state, &it.reason];
        members.row(cells.map(Cell::plain));
    }
    members.print();

    for (position, problem) in subject.status.problems.iter().enumerate() {
        let parts = [&problem.member, &problem.object, &problem.message];
        let text: String =
            parts.iter().filter(|it| !it.is_empty()).map(|it| format!(": {it}")).collect();
        let gap = if position == 0 { "\n" } else { "" };
        print::spans(&[(Tone::Plain, gap), (Tone::Warning, &problem.reason), (Tone::Plain, &text)]);
    }
    match rollout.phase {
        RolloutPhase::Paused | RolloutPhase::RollingBack | RolloutPhase::RolledBack => {
            Exit::Negative
        }
        _ => Exit::Success,
    }
}

pub(super) fn history(subject: &Subject) {
    let rollout = &subject.rollout;
    let mut table = Table::new(&["REVISION", "ASSIGNED AT", "OUTCOME", "ROLE"]);
    for past in &rollout.history {
        let roles = [
            (&rollout.assigned_revision, "assigned"),
            (&rollout.last_known_good_revision, "last known good"),
        ];
        let roles: Vec<_> =
            roles.iter().filter(|(it, _)| **it == past.revision).map(|(_, role)| *role).collect();
        let cells = [&past.revision, &past.time.0.to_string(), &past.outcome, &roles.join(", ")];
        table.row(cells.map(Cell::plain));
    }
    table.print();
}

/// Prints a line for each change until the rollout comes to rest. While `undoing`, a rollback is success.
pub(super) async fn watch(
    subject: &mut Subject,
    limit: Option<Duration>,
    undoing: bool,
) -> anyhow::Result<Exit> {
    use RolloutPhase::{Complete, Paused, RolledBack};
    let mut last = String::new();
    let at_rest = subject.follow(limit, |subject| {
        let phase = subject.rollout.phase;
        let (name, detail) =
            (format!("{phase:?}"), format!("{}  {}", progress(&subject.rollout), message(subject)));
        if std::mem::replace(&mut last, format!("{name}{detail}")) != last {
            let time = Timestamp::now().strftime("%TZ  ").to_string();
            print::spans(&[
                (Tone::Plain, &time),
                (tone(phase), &format!("{name:16}")),
                (Tone::Plain, &detail),
            ]);
        }
        subject.is_current && matches!(phase, Complete | Paused | RolledBack)
    });
    if !at_rest.await? {
        print::warning("the rollout has not come to rest within the timeout");
        return Ok(Exit::Negative);
    }
    let wanted = if undoing { RolledBack } else { Complete };
    Ok(if subject.rollout.phase == wanted { Exit::Success } else { Exit::Negative })
}

/// How many members of each stage hold the assigned revision.
fn progress(rollout: &RolloutStatus) -> String {
    let stages = rollout.stages.iter();
    stages.map(|stage| format!("  {} {}/{}", stage.name, stage.updated, stage.members)).collect()
}
