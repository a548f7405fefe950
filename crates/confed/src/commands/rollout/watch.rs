//! `--watch`: follows a rollout until it comes to rest.

use std::time::{Duration, Instant};

use confed_api::{
    Reason,
    RolloutPhase::{AwaitingApproval, Complete, Paused, RolledBack},
    conditions::{self, Condition},
};

use super::{Target, show, subject::Subject};
use crate::{commands::status::warn_of_outdated, exit::Exit, print};

/// How long a watch with no timeout waits for an operator to report. It outlasts a failover.
const REPORT: Duration = Duration::from_secs(25);

/// What a watch waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// The sources as they are now, complete and Ready.
    Delivered,
    /// The assigned revision, complete.
    Complete,
    /// A finished rollback.
    RolledBack,
}

/// Prints a line for each change, unless it `is_quiet`, and tells if the rollout ends at `goal`.
pub(super) async fn run(
    subject: &mut Subject,
    target: &Target,
    goal: Goal,
    is_quiet: bool,
) -> anyhow::Result<Exit> {
    let mut last = String::new();
    let mut report = |subject: &Subject| {
        if !is_quiet {
            show::progress(subject, &mut last, target.stop_at_approval);
        }
    };
    let start = Instant::now();
    let left = || target.timeout.map(|limit| limit.get().saturating_sub(start.elapsed()));
    let is_delivered =
        |it: &Subject| goal != Goal::Delivered || it.ready().is_some_and(Condition::is_true);
    let is_at_rest = |it: &Subject| {
        let has_reason = |reason| it.ready().is_some_and(|ready| ready.reason == reason);
        let stalled = conditions::find(&it.status.conditions, conditions::STALLED);
        match it.rollout.phase {
            _ if !it.is_current => false,
            Complete => is_delivered(it) || stalled.is_some_and(Condition::is_true),
            // Progressing means that the edit that mends it is about to be rolled out.
            Paused | RolledBack => goal != Goal::Delivered || !has_reason(Reason::Progressing),
            AwaitingApproval if target.stop_at_approval => true,
            // The stage waits for a removal that only `confed prune` or another edit ends.
            _ if has_reason(Reason::PruneBraked) => goal != Goal::RolledBack,
            _ => {
                goal == Goal::Delivered
                    && it.rollout.forward.iter().any(|it| it.phase == RolledBack)
            }
        }
    };
    // Checked first, to fail soon if no operator runs, and last, as a source may have changed meanwhile.
    loop {
        if goal == Goal::Delivered && !subject.catch_up(left().unwrap_or(REPORT)).await? {
            warn_of_outdated(&subject.owner);
            return Ok(Exit::Negative);
        }
        report(subject);
        if is_at_rest(subject) {
            break;
        }
        let following = subject.follow(left(), |subject| {
            report(subject);
            is_at_rest(subject)
        });
        if !following.await? {
            print::warning("the rollout was not seen to come to rest within the timeout");
            return Ok(Exit::Negative);
        }
    }
    if target.stop_at_approval && subject.rollout.phase == AwaitingApproval {
        return Ok(Exit::AwaitingApproval);
    }
    let wanted = if goal == Goal::RolledBack { RolledBack } else { Complete };
    let is_reached = subject.rollout.phase == wanted && is_delivered(subject);
    Ok(if is_reached { Exit::Success } else { Exit::Negative })
}
