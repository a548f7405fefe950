//! Turns a request into annotations on the Propagation.

use anyhow::{anyhow, bail, ensure};
use confed_api::{Reason, RolloutPhase, RolloutStatus};
use confed_planner::rollout::{
    Commands,
    commands::{ALLOW_BROKEN_FILES, APPROVE, Command, ORDER, PAUSED, SKIP},
};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ATTEMPTS, subject::Subject};

pub(crate) enum Request {
    Promote {
        stages: Vec<String>,
        revision: Option<String>,
    },
    /// With the time at which it ends by itself.
    Pause(Option<Timestamp>),
    Resume,
    Undo(Option<String>),
    Retry,
    AllowBrokenFiles,
    Skip(Vec<String>),
}

/// A request as it was written.
pub(crate) struct Sent {
    annotations: Value,
    pub(crate) summary: String,
    /// The status before the request, if the request must change it.
    before: Option<RolloutStatus>,
}

impl Request {
    /// Sends it, unless `check` fails on the very version that would be written to.
    pub(crate) async fn send_if(
        &self,
        subject: &mut Subject,
        check: impl Fn(&Subject) -> anyhow::Result<()>,
    ) -> anyhow::Result<Sent> {
        for _ in 0..ATTEMPTS {
            check(subject)?;
            let composed = self.compose(subject);
            let sent = composed.map_err(|why| anyhow!("{}: {why}", subject.owner.describe()))?;
            if subject.annotate(&sent.annotations).await? {
                return Ok(sent);
            }
        }
        bail!("{} keeps changing; try again", subject.owner.describe())
    }

    pub(crate) fn compose(&self, subject: &Subject) -> anyhow::Result<Sent> {
        let (rollout, commands) = (&subject.rollout, Commands(&subject.annotations));
        let (revision, phase) = (rollout.assigned_revision.as_str(), rollout.phase);
        let outcome = rollout.history.iter().find(|past| past.revision == revision);
        let stopped =
            outcome.is_some_and(|it| matches!(&*it.outcome, "Failed" | "RolledBack" | "Undone"));
        let retry = || Command::Retry(revision.into()).given_at(Timestamp::now());
        let mut changes_status = false;
        let (annotations, summary) = match self {
            Self::Pause(Some(end)) => (
                json!({PAUSED: format!("{end:.0}")}),
                format!("paused until {end:.0}: no revision reaches another member"),
            ),
            Self::Pause(None) => {
                (json!({PAUSED: "true"}), "paused: no revision reaches another member".into())
            }
            Self::Resume if stopped && phase == RolloutPhase::Paused => {
                (json!({PAUSED: null, ORDER: retry()}), format!("resumed: trying {revision} again"))
            }
            Self::Resume => {
                let paused = commands.paused(Timestamp::now());
                changes_status = paused && phase == RolloutPhase::Paused;
                (json!({PAUSED: null}), if paused { "resumed" } else { "it was not paused" }.into())
            }
            _ if revision.is_empty() => {
                bail!("it has no revision yet; `confed status {}` says why", subject.owner.name())
            }
            Self::Retry => {
                let values =
                    rollout.forward.iter().filter(|it| it.phase != RolloutPhase::Progressing);
                let failed = Some(revision).filter(|_| stopped).into_iter();
                let failed = failed.chain(values.map(|it| it.source.as_str())).join(", ");
                ensure!(!failed.is_empty(), "{revision} has not failed; the rollout is {phase:?}");
                (json!({ORDER: retry()}), format!("trying {failed} again"))
            }
            Self::AllowBrokenFiles => {
                let is_stopped =
                    subject.status.problems.iter().any(|it| it.reason == Reason::BrokenFile);
                ensure!(is_stopped, "no broken file stops {revision}; the rollout is {phase:?}");
                let summary = format!("{revision} goes on with its broken files");
                changes_status = true;
                (json!({ALLOW_BROKEN_FILES: revision}), summary)
            }
            Self::Undo(to) => {
                let to = undo_target(rollout, to.as_deref())?;
                let order = Command::Undo { revision: revision.into(), to: to.into() };
                let summary =
                    format!("returning from {revision} to {to}; the sources stay as they are");
                // What was undone has to be approved anew.
                (json!({ORDER: order.given_at(Timestamp::now()), APPROVE: null}), summary)
            }
            Self::Promote { stages, revision: meant } => {
                if let Some(meant) = meant.as_ref().filter(|meant| *meant != revision) {
                    bail!("the assigned revision is {revision}, not {meant}");
                }
                let awaiting = phase == RolloutPhase::AwaitingApproval;
                let mut stages: Vec<_> = stages.iter().map(String::as_str).collect();
                if stages.is_empty() {
                    ensure!(
                        awaiting,
                        "the rollout is {phase:?}, and waits for no approval; --stage gives one ahead of time"
                    );
                    stages.push(&rollout.stage);
                }
                let known = rollout.stages.iter().map(|stage| stage.name.as_str()).collect_vec();
                if let Some(unknown) = stages.iter().find(|stage| !known.contains(stage)) {
                    bail!("there is no stage {unknown}; the stages are {}", known.join(", "));
                }
                let summary = format!("approved {revision} for stage {}", stages.join(", "));
                changes_status = awaiting && stages.contains(&rollout.stage.as_str());
                (json!({APPROVE: commands.adding(APPROVE, revision, &stages)}), summary)
            }
            Self::Skip(members) => {
                let (listed, counts) = (&subject.status.members, subject.status.member_counts);
                let all_listed =
                    counts.is_some_and(|counts| counts.placed as usize == listed.len());
                for name in members {
                    let placed = !all_listed || listed.iter().any(|member| member.name == *name);
                    ensure!(placed && !name.contains(','), "{name} is not one of its members");
                }
                let members: Vec<_> = members.iter().map(String::as_str).collect();
                let summary = format!("{revision} does not wait for {}", members.join(", "));
                (json!({SKIP: commands.adding(SKIP, revision, &members)}), summary)
            }
        };
        Ok(Sent { annotations, summary, before: changes_status.then(|| rollout.clone()) })
    }
}

fn undo_target<'a>(rollout: &'a RolloutStatus, asked: Option<&'a str>) -> anyhow::Result<&'a str> {
    let (assigned, good) = (&rollout.assigned_revision, &rollout.last_known_good_revision);
    let mut earlier = (rollout.history.iter())
        .filter(|past| {
            past.revision != *assigned && (past.outcome == "Completed" || past.revision == *good)
        })
        .map(|past| past.revision.as_str());
    // A forward source lends its phase to a revision that is complete.
    let is_complete = !rollout.forward.is_empty() && assigned == good;
    let phase = if is_complete { RolloutPhase::Complete } else { rollout.phase };
    let target = match (asked, phase) {
        (Some(asked), _) => {
            return earlier.find(|revision| *revision == asked).ok_or_else(|| {
                anyhow!("{asked} is not an earlier revision that passed every stage; see `confed rollout history`")
            });
        }
        (None, RolloutPhase::RollingBack | RolloutPhase::RolledBack) => {
            bail!("{assigned} is already undone; --to-revision goes further back than {good}")
        }
        (None, RolloutPhase::Complete) => earlier.next(),
        (None, _) if good == assigned => bail!("a change is being taken in; try again in a moment"),
        (None, _) => earlier.find(|revision| revision == good),
    };
    target.ok_or_else(|| {
        anyhow!("no earlier revision passed every stage, so there is none to return to")
    })
}

impl Sent {
    /// Whether the operator has observed the request. One that changes no status counts at once.
    pub(crate) fn is_observed(&self, subject: &Subject) -> bool {
        let order = self.annotations[ORDER].as_str();
        order.is_none_or(|order| subject.rollout.observed_order == order)
            && self.before.as_ref() != Some(&subject.rollout)
    }

    /// Fails if the operator refused the request.
    pub(crate) fn check(&self, subject: &Subject) -> anyhow::Result<()> {
        let Some(order) = self.annotations[ORDER].as_str() else { return Ok(()) };
        let mut problems = subject.status.problems.iter();
        match problems.find(|it| it.reason == Reason::OrderRefused && it.message.contains(order)) {
            Some(refusal) => bail!("{}", refusal.message),
            None => Ok(()),
        }
    }
}
