//! The decision about one key in one member.

use confed_api::{Mode, Problem};
use confed_model::{ObjectKey, Observation, Observed, Owner, ResourceVersion, Trust};
use serde_json::json;
use smallvec::SmallVec;

use crate::{
    CopyState, Live, Member, Snapshot, Standing, Step, Write,
    copy::{Body, is_copy_of},
    ownership::{Ruling, Want},
    plan::Stake,
    step::sets_replicas,
    takeover::{has_content, unwritten},
};

/// What to do about one key, and how it stands until that is done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Decision {
    /// The next step, if any. Deletes are not decided here: see [`Snapshot::pruning`].
    pub step: Option<Step>,
    /// The state for each Propagation that wants or owns the copy. Those that wait for the step are pending.
    pub states: SmallVec<[(Owner, CopyState); 1]>,
    /// It rests on an object outside the member's watch, so it holds only for a while.
    pub unwatched: bool,
}

/// The facts about one key in one member.
struct Case<'a> {
    snapshot: &'a Snapshot,
    member: &'a Member,
    key: &'a ObjectKey,
    observation: &'a Observation,
    live: Option<&'a Live>,
    heeds_bans: bool,
}

type Verdict = (CopyState, Option<Step>);

impl Snapshot {
    /// Decides about `key` in `member`. `observation` must already reflect `live`, if that is a copy.
    pub fn decide(
        &self,
        member: &Member,
        key: &ObjectKey,
        observation: &Observation,
        live: Option<&Live>,
    ) -> Decision {
        self.judge(Case { snapshot: self, member, key, observation, live, heeds_bans: true })
    }

    /// [`decide`](Self::decide), as if nothing were suspended and the member's claim were this
    /// host's. It tells what is held back, and its step must never be taken for real.
    pub fn decide_unbanned(
        &self,
        member: &Member,
        key: &ObjectKey,
        observation: &Observation,
        live: Option<&Live>,
    ) -> Decision {
        self.judge(Case { snapshot: self, member, key, observation, live, heeds_bans: false })
    }

    fn judge(&self, case: Case) -> Decision {
        let Case { member, key, live, .. } = case;
        let wants = self.wants(member, key);
        let present = case.copy().map(|copy| &copy.owner);
        let ruling = self.rule(member, key, &wants, present);
        let mut decision = Decision::default();
        let won = match ruling {
            Ruling::To(winner, body) => {
                let (state, step) = case.enforce(winner, body);
                decision.step = step;
                Some(state)
            }
            Ruling::Stays(_) | Ruling::Free => None,
        };
        for want in &wants {
            let state = match (&want.body, &ruling, &won) {
                (Err(problem), ..) => Standing::Failed.because(problem.clone()),
                (Ok(body), ..) if want.only_observes() => {
                    let (state, step) = case.compare(want, body);
                    decision.step = decision.step.take().or(step);
                    state
                }
                (_, Ruling::To(winner, _), Some(state))
                    if want.owner() == winner.owner() || case.serves_both(winner, want) =>
                {
                    state.clone()
                }
                (_, Ruling::To(winner, _), _) => lost_to(winner.owner()),
                (_, Ruling::Stays(holder), _)
                    if self.plan(holder).is_some_and(|plan| plan.loading) =>
                {
                    Standing::Pending.into()
                }
                (_, Ruling::Stays(holder), _) => lost_to(holder),
                (_, Ruling::Free, _) => Standing::Pending.into(),
            };
            decision.states.push((want.owner().clone(), state));
        }
        if let Some(copy) = case
            .copy()
            .filter(|copy| won.is_none() && !wants.iter().any(|want| *want.owner() == copy.owner))
        {
            decision.states.push((copy.owner.clone(), case.stray(copy)));
        }
        decision.unwatched = live.is_some() && case.copy().is_none() && !wants.is_empty();
        decision
    }
}

fn lost_to(winner: &Owner) -> CopyState {
    Standing::Conflict
        .because(Problem::new("Conflict", format!("it belongs to {}", winner.describe())))
}

fn is_right(copy: &Observed, body: &Body) -> bool {
    copy.requested == body.digest()
        && (copy.content == copy.requested || matches!(copy.trust, Trust::Settled | Trust::Altered))
}

fn synced(copy: &Observed) -> CopyState {
    match copy.trust {
        Trust::Altered => Standing::Synced.because(Problem::new(
            "AlteredByAdmission",
            "the member's admission changes what confed writes; `confed diff` shows how",
        )),
        _ => Standing::Synced.into(),
    }
}

fn pending(step: Option<Step>) -> Verdict {
    (Standing::Pending.into(), step)
}

fn inspect(want: &Want, autoscaler: bool) -> Verdict {
    pending(Some(Step::Inspect { version: want.item.version.clone(), autoscaler }))
}

impl Case<'_> {
    fn copy(&self) -> Option<&Observed> {
        match self.observation {
            Observation::Present(copy) => Some(copy),
            Observation::Absent | Observation::Unknown => None,
        }
    }

    fn federation(&self) -> &str {
        &self.snapshot.installation().federation
    }

    /// Where the host is its own member, a source that is not renamed or moved is its own copy.
    fn is_own_source(&self, want: &Want) -> bool {
        self.member.is_host && want.item.source == *self.key
    }

    /// Whether what `winner` keeps in the member is also what `other` asks for.
    fn serves_both(&self, winner: &Want, other: &Want) -> bool {
        let [keeps, asks] = [winner, other].map(|want| want.plan.policy.spec.mode == Mode::Enforce);
        let is_current = || {
            self.copy()
                .zip(other.body.as_ref().ok())
                .is_none_or(|(copy, body)| is_right(copy, body))
        };
        other.agrees_with(winner) && (keeps || !asks || is_current())
    }

    fn enforce(&self, want: &Want, body: &Body) -> Verdict {
        if self.is_own_source(want) {
            return (Standing::Synced.into(), None);
        }
        let verdict = match self.observation {
            Observation::Unknown => pending(None),
            Observation::Present(copy) => self.maintain(want, body, copy),
            Observation::Absent => match self.live.and_then(|live| live.object.as_ref()) {
                None => write(Write::create(self.federation(), self.key, want, body)),
                // The watch is behind, and will bring it.
                Some(object) if is_copy_of(self.federation(), self.key, object) => pending(None),
                Some(object) => {
                    match self.snapshot.take_over(self.member, self.key, want, body, object) {
                        Ok(mark) => write(mark),
                        Err(conflict) => (Standing::Conflict.because(conflict), None),
                    }
                }
            },
        };
        let suspended = || {
            want.plan.policy.spec.suspend.then(|| {
                Problem::new("Suspended", "the Propagation is suspended, so nothing is written")
            })
        };
        let step = verdict.1.as_ref().filter(|_| self.heeds_bans);
        match step.and_then(|_| self.member.write_ban().or_else(suspended)) {
            Some(ban) => (Standing::Drifted.because(ban), None),
            None => verdict,
        }
    }

    fn maintain(&self, want: &Want, body: &Body, copy: &Observed) -> Verdict {
        if copy.terminating {
            let message = "the copy is being deleted, and waits for a finalizer; it is created again once it is gone";
            return (Standing::Drifted.because(Problem::new("Terminating", message)), None);
        }
        let left_to_member =
            want.plan.policy.spec.mode == Mode::CreateOnce && copy.requested != unwritten();
        if left_to_member || is_right(copy, body) {
            if copy.owner != *want.owner() {
                return write(Write::mark(
                    self.federation(),
                    self.key,
                    want,
                    body,
                    copy.version,
                    json!({}),
                ));
            }
            return (synced(copy), None);
        }
        let scales = sets_replicas(self.key, body);
        let live = self.live.and_then(|live| Some((live.object.as_ref()?, live.autoscaled)));
        // The read must be of the very version that the write is conditional on.
        let live = live.filter(|(object, _)| ResourceVersion::of(object) == copy.version);
        if live.is_none() && (copy.shared || scales) {
            return inspect(want, scales);
        }
        write(Write::update(self.federation(), self.key, want, body, copy, live))
    }

    /// `mode: Observe`.
    fn compare(&self, want: &Want, body: &Body) -> Verdict {
        let drifted = |reason, message: &str| {
            (Standing::Drifted.because(Problem::new(reason, message)), None)
        };
        match (self.observation, self.live.map(|live| &live.object)) {
            _ if self.is_own_source(want) => (Standing::Synced.into(), None),
            (Observation::Unknown, _) => pending(None),
            (Observation::Present(copy), _) if is_right(copy, body) => {
                (Standing::Synced.into(), None)
            }
            (_, None) => inspect(want, false),
            (_, Some(None)) => drifted("Missing", "it does not exist in the member"),
            (_, Some(Some(object))) if has_content(self.key.kind(), object, body) => {
                (Standing::Synced.into(), None)
            }
            (_, Some(Some(_))) => {
                drifted("Differs", "its content in the member differs from the source")
            }
        }
    }

    /// The state of a copy that its owner does not ask for, and that nobody takes.
    fn stray(&self, copy: &Observed) -> CopyState {
        match self.snapshot.plan(&copy.owner) {
            _ if copy.terminating => Standing::Held.into(),
            None if self.snapshot.is_undecodable(&copy.owner) => Standing::Held.into(),
            None => Standing::Orphaned.into(),
            Some(plan) if matches!(plan.stake(self.member, self.key), Stake::Holds) => {
                Standing::Held.into()
            }
            Some(plan) => match plan.keeps(self.key, copy).filter(|_| plan.policy.spec.prune) {
                Some(why) => Standing::Unwanted.because(why),
                None => Standing::Unwanted.into(),
            },
        }
    }
}

fn write(write: Write) -> Verdict {
    pending(Some(Step::Write(Box::new(write))))
}
