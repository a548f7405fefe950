//! The decision about one key in one member.

use std::sync::Arc;

use confed_api::{Mode, OnConflict, Problem, Reason};
use confed_model::{
    ObjectKey, Observation, Observed, ObservedHealth, Owner, ResourceVersion, Verification,
};
use serde_json::{Value, json};
use smallvec::SmallVec;

use crate::{
    CopyState, Inspection, JobRecord, Live, Member, Snapshot, SyncState, Write,
    comparison::differences,
    copy::{Body, dependencies, is_copy_of},
    health::{expired_job, observe_health},
    kinds::empty_secrets::{as_filled, is_filled_by_member},
    ownership::{DesiredCopy, Ownership},
    plan::Intent,
    takeover::{marks_patch, unwritten},
};

/// What to do next about one key in one member.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// Read the object, and decide again with a [`Live`].
    Inspect(Box<Inspection>),
    /// Write it.
    Write(Box<Write>),
}

impl Step {
    /// A read of the object that this step is about.
    pub fn into_inspection(self) -> Self {
        match self {
            Self::Write(write) => Self::Inspect(Box::new(Inspection::at(write.version()))),
            inspect => inspect,
        }
    }
}

/// What to do about one key, and the copy's state until that is done.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// The next step, if any. Deletes are not decided here: see [`Snapshot::pruning`].
    pub step: Option<Step>,
    /// The state for each Propagation that wants or owns the copy. Those that wait for the step are pending.
    pub states: SmallVec<[(Owner, CopyState); 1]>,
    /// The decision depends on an object outside the member's watch, such as an autoscaler, so it has to be polled.
    pub unwatched: bool,
    /// The member's windows are closed, and this is the content that they had let through: see
    /// [`Snapshot::decide_with_admitted`].
    pub admitted: Option<Body>,
}

/// The facts about one key in one member.
struct Context<'a> {
    snapshot: &'a Snapshot,
    member: &'a Member,
    key: &'a ObjectKey,
    observation: &'a Observation,
    live: Option<&'a Live>,
    /// Whether a suspension or a missing claim withholds writes.
    gated: bool,
    admitted: Option<&'a Body>,
}

const SYNCED: CopyState = CopyState { sync_state: SyncState::Synced, problem: None, health: None };
const PENDING: CopyState =
    CopyState { sync_state: SyncState::Pending, problem: None, health: None };

/// A result, or the step that has to be taken before there is one.
type OrStep<T> = Result<T, Step>;

fn inspect<T>(inspection: Inspection) -> OrStep<T> {
    Err(Step::Inspect(Box::new(inspection)))
}

fn write(write: Write) -> OrStep<CopyState> {
    Err(Step::Write(Box::new(write)))
}

impl Decision {
    /// Keeps the first step. A copy that waits for a step is pending.
    fn record(&mut self, result: OrStep<CopyState>) -> CopyState {
        result.unwrap_or_else(|step| {
            self.step.get_or_insert(step);
            PENDING
        })
    }
}

impl Snapshot {
    /// Decides about `key` in `member`. `observation` must already reflect `live`, if that is a copy.
    pub fn decide(
        &self,
        member: &Member,
        key: &ObjectKey,
        observation: &Observation,
        live: Option<&Live>,
    ) -> Decision {
        self.decide_with_admitted(member, key, observation, live, None)
    }

    /// [`decide`](Self::decide), with the last [`Decision::admitted`] for this key. While the member's
    /// windows are closed, drift is repaired to that, whatever the source has become.
    pub fn decide_with_admitted(
        &self,
        member: &Member,
        key: &ObjectKey,
        observation: &Observation,
        live: Option<&Live>,
        admitted: Option<&Body>,
    ) -> Decision {
        Context { snapshot: self, member, key, observation, live, gated: true, admitted }.decide()
    }

    /// [`decide`](Self::decide), as if nothing were suspended and the member's claim were this
    /// host's. It shows which write is withheld. Its step must only ever be sent as a dry run.
    pub fn decide_ungated(
        &self,
        member: &Member,
        key: &ObjectKey,
        observation: &Observation,
        live: Option<&Live>,
    ) -> Decision {
        let (gated, admitted) = (false, None);
        Context { snapshot: self, member, key, observation, live, gated, admitted }.decide()
    }
}

fn lost_to(winner: &Owner) -> CopyState {
    SyncState::Conflict
        .because(Problem::new(Reason::Conflict, format!("it belongs to {}", winner.describe())))
}

fn is_up_to_date(copy: &Observed, body: &Body) -> bool {
    let is_explained = matches!(
        copy.verification,
        Verification::Settled | Verification::Altered | Verification::Autoscaled
    );
    copy.requested == body.digest() && (copy.content == copy.requested || is_explained)
}

fn is_autoscaled(copy: &Observed) -> bool {
    copy.verification == Verification::Autoscaled
}

/// The body to enforce on `copy`. A copy that release 0.1 wrote keeps the host's defaults, since removing
/// them on an upgrade could restart pods. A copy without pods keeps them only until the member changes it.
fn as_written(key: &ObjectKey, copy: &Observed, body: &Body) -> Body {
    let stays = copy.has_host_values
        && copy.requested != body.digest()
        && (copy.verification != Verification::Changed || dependencies(&body.to_value()).is_some());
    let earlier = stays.then(|| body.as_marked(key.kind(), copy.requested));
    earlier.flatten().unwrap_or_else(|| body.clone())
}

fn synced(copy: &Observed) -> CopyState {
    const ALTERED: &str =
        "the member's admission changes what confed writes; `confed diff` shows how";
    SyncState::Synced.because(match (&copy.warning, copy.verification) {
        (Some(warning), _) => {
            Problem::new(Reason::ServerWarning, format!("the member warns: {warning}"))
        }
        (None, Verification::Altered) => Problem::new(Reason::AlteredByAdmission, ALTERED),
        (None, _) => return SYNCED,
    })
}

impl Context<'_> {
    fn decide(&self) -> Decision {
        let Context { snapshot, member, key, live, .. } = *self;
        let wants = snapshot.wants(member, key);
        let present = self.copy().map(|copy| &copy.owner);
        let ownership = snapshot.ownership(member, key, &wants, present);
        let mut decision = Decision::default();
        let won = match ownership {
            Ownership::Won(winner, body) => {
                let result = self.enforce_within_windows(winner, body, &mut decision.admitted);
                Some(decision.record(result))
            }
            Ownership::Reserved(_) | Ownership::Free => None,
        };
        let is_loading = |owner| snapshot.plan(owner).is_some_and(|plan| plan.loading);
        for want in &wants {
            let mut state = match (&want.body, &ownership, &won) {
                (Err(problem), ..) => SyncState::Failed.because(problem.clone()),
                (Ok(body), ..) if want.only_observes() => decision.record(self.compare(want, body)),
                (_, Ownership::Won(winner, _), Some(state))
                    if want.owner() == winner.owner() || self.serves_both(winner, want) =>
                {
                    state.clone()
                }
                (_, Ownership::Won(winner, _), _) => lost_to(winner.owner()),
                (_, Ownership::Reserved(holder), _) if !is_loading(holder) => lost_to(holder),
                _ => PENDING,
            };
            state.health = self.health(want, state.sync_state);
            decision.states.push((want.owner().clone(), state));
        }
        let is_wanted = |copy: &Observed| wants.iter().any(|want| *want.owner() == copy.owner);
        if let Some(copy) = self.copy().filter(|copy| won.is_none() && !is_wanted(copy)) {
            decision.states.push((copy.owner.clone(), self.unwanted_state(copy)));
        }
        decision.unwatched =
            live.is_some() && self.copy().is_none_or(is_autoscaled) && !wants.is_empty();
        decision
    }

    fn copy(&self) -> Option<&Observed> {
        match self.observation {
            Observation::Present(copy) => Some(copy),
            Observation::Absent | Observation::Unknown => None,
        }
    }

    /// Where the host is its own member, a source that is not renamed or moved is its own copy.
    fn is_own_source(&self, want: &DesiredCopy) -> bool {
        self.member.is_host && want.item.bundle.is_none() && want.source == self.key
    }

    /// A source has no marks, so the member's watch does not show it. It is read for its health.
    fn own_source(&self, want: &DesiredCopy) -> OrStep<CopyState> {
        match self.live.is_some() || self.key.kind().is_config() {
            true => Ok(SYNCED),
            false => inspect(Inspection::at(&want.item.version)),
        }
    }

    /// The health of the object that stands for `want` in the member, if there is one.
    fn health(&self, want: &DesiredCopy, sync_state: SyncState) -> Option<Arc<ObservedHealth>> {
        let observed = match (self.copy(), self.live) {
            _ if sync_state == SyncState::Conflict => return None,
            (Some(copy), _) => copy.health.clone()?,
            (None, Some(live)) => match &live.object {
                Some(object) => observe_health(self.key.kind(), object)?,
                None if live.job_started == Some(true) => expired_job(live.job_failed),
                None => return None,
            },
            (None, None) => return None,
        };
        Some(want.plan.policy.health_of(self.key, &observed))
    }

    /// Whether what `winner` keeps in the member is also what `other` asks for.
    fn serves_both(&self, winner: &DesiredCopy, other: &DesiredCopy) -> bool {
        let [keeps, asks] = [winner, other].map(|want| want.plan.policy.spec.mode == Mode::Enforce);
        let is_current = |(copy, body)| is_up_to_date(copy, &as_written(self.key, copy, body));
        let present = self.copy().zip(other.body.as_ref().ok());
        other.agrees_with(winner) && (keeps || !asks || present.is_none_or(is_current))
    }

    /// While the member's windows are closed, a copy is kept at the content that it has.
    fn enforce_within_windows(
        &self,
        want: &DesiredCopy,
        body: &Body,
        admitted: &mut Option<Body>,
    ) -> OrStep<CopyState> {
        let result = self.enforce(want, body);
        let closed = self.member.closed.as_ref();
        let Some(closed) = closed.filter(|_| self.gated && want.waits_for_windows(self.member))
        else {
            return result;
        };
        let has_body =
            |copy: &&Observed| body.marks(self.key.kind()).any(|it| it == copy.requested);
        if let Some(copy) = self.copy().filter(has_body) {
            // A Job that has expired is not missing.
            *admitted = (!copy.expires).then(|| body.clone());
            return result;
        }
        if !matches!(result, Err(Step::Write(_))) || self.admitted == Some(body) {
            return result;
        }
        if let Some(earlier) = self.admitted {
            self.enforce(want, earlier)?;
        }
        Ok(SyncState::Drifted.because(closed.clone()))
    }

    fn enforce(&self, want: &DesiredCopy, body: &Body) -> OrStep<CopyState> {
        if self.is_own_source(want) {
            return self.own_source(want);
        }
        let result = match self.observation {
            Observation::Unknown => Ok(PENDING),
            Observation::Present(copy) => {
                self.maintain(want, &as_written(self.key, copy, body), copy)
            }
            Observation::Absent => match self.live.and_then(|live| live.object.as_ref()) {
                None if self.job_started(want, body)? => Ok(SYNCED),
                None => write(Write::create(want, body)),
                // The watch is behind, and will bring it.
                Some(object) if is_copy_of(want.federation, self.key, object) => Ok(PENDING),
                Some(object) => self.take_over(want, body, object),
            },
        };
        let hold = want.plan.policy.hold_on(&self.member.name, self.key);
        match (result, hold) {
            (Err(Step::Write(write)), hold) if self.gated => {
                match hold.or_else(|| self.why_read_only(want)) {
                    Some(why) => Ok(SyncState::Drifted.because(why)),
                    None => Err(Step::Write(write)),
                }
            }
            (Ok(state), Some(hold)) => Ok(match state.sync_state {
                SyncState::Synced => SyncState::Synced.because(hold),
                // A hot-fix that replaced the whole object has removed its marks.
                SyncState::Conflict => SyncState::Drifted.because(hold),
                _ => state,
            }),
            (result, _) => result,
        }
    }

    fn why_read_only(&self, want: &DesiredCopy) -> Option<Problem> {
        let message = "the Propagation is suspended, so nothing is written";
        let suspended =
            want.plan.policy.spec.suspend.then(|| Problem::new(Reason::Suspended, message));
        self.member.why_read_only().or(suspended)
    }

    /// Whether the copy is a Job that the member has started with this content.
    fn job_started(&self, want: &DesiredCopy, body: &Body) -> OrStep<bool> {
        let job_record = JobRecord::of(want.federation, self.key, body);
        match self.live.and_then(|live| live.job_started) {
            _ if job_record.is_none() => Ok(false),
            Some(started) => Ok(started),
            None => inspect(Inspection { job_record, ..Inspection::at(&want.item.version) }),
        }
    }

    /// The fields in which `object` is not as wanted. Only the member can tell
    /// its defaults from what someone set.
    fn differences(&self, want: &DesiredCopy, body: &Body, object: &Value) -> OrStep<Vec<String>> {
        let kind = self.key.kind();
        let found = differences(kind, object, body, None);
        match self.live.and_then(|live| live.fresh.as_ref()) {
            _ if kind.is_config() && (found.is_empty() || want.only_observes()) => Ok(found),
            // A takeover would replace a value that merely equals the host's default by the member's.
            _ if found.is_empty() && want.only_observes() => Ok(found),
            Some(Value::Null) => Ok(found),
            Some(fresh) => Ok(differences(kind, object, body, Some(fresh))),
            None => {
                let fresh = Some(Write::create(want, body));
                inspect(Inspection { fresh, ..Inspection::at(&want.item.version) })
            }
        }
    }

    fn take_over(&self, want: &DesiredCopy, body: &Body, object: &Value) -> OrStep<CopyState> {
        let found = match want.plan.policy.spec.on_conflict {
            OnConflict::Adopt => self.differences(want, body, object)?,
            _ => differences(self.key.kind(), object, body, None),
        };
        if let Some(why) = self.snapshot.takeover_conflict(self.member, want, object, &found) {
            return Ok(SyncState::Conflict.because(Problem::new(Reason::Conflict, why)));
        }
        let patch = marks_patch(self.key, body, object, found.is_empty());
        write(Write::mark(want, body, ResourceVersion::of(object), patch))
    }

    fn maintain(&self, want: &DesiredCopy, body: &Body, copy: &Observed) -> OrStep<CopyState> {
        if copy.terminating && copy.expires {
            return Ok(PENDING);
        }
        if copy.terminating {
            let message = "the copy is being deleted, and waits for a finalizer; it is created again once it is gone";
            return Ok(SyncState::Drifted.because(Problem::new(Reason::Terminating, message)));
        }
        let left_to_member =
            want.plan.policy.spec.mode == Mode::CreateOnce && copy.requested != unwritten();
        let reread = || inspect(Inspection::at(&want.item.version));
        let mut is_in_sync = left_to_member || is_up_to_date(copy, body);
        // The operator that created a Job may have stopped before it could record that.
        if copy.expires
            && copy.verification == Verification::Unverified
            && copy.requested == body.digest()
        {
            is_in_sync &= self.job_started(want, body)? || copy.content != copy.requested;
        }
        // The read must be of the very version that the write is conditional on.
        let is_current = |object: &Value| ResourceVersion::of(object) == copy.version;
        let live = self.live.filter(|live| live.object.as_ref().is_some_and(is_current));
        if !is_in_sync && is_filled_by_member(want.item, body) {
            let Some(object) = live.and_then(|it| it.object.as_ref()) else { return reread() };
            is_in_sync =
                copy.requested == body.digest() && copy.content == as_filled(body, object).digest();
        }
        if is_in_sync && !left_to_member && is_autoscaled(copy) {
            let Some(live) = self.live else { return reread() };
            is_in_sync = live.autoscaled;
        }
        if is_in_sync {
            if copy.owner != *want.owner() {
                return write(Write::mark(want, body, copy.version, json!({})));
            }
            return Ok(synced(copy));
        }
        if live.is_none() && (copy.shared || !self.key.kind().is_config()) {
            return reread();
        }
        write(Write::update(want, body, copy, live))
    }

    /// The state of a copy under `mode: Observe`.
    fn compare(&self, want: &DesiredCopy, body: &Body) -> OrStep<CopyState> {
        let drifted =
            |reason, message: &str| Ok(SyncState::Drifted.because(Problem::new(reason, message)));
        match (self.observation, self.live.map(|live| &live.object)) {
            _ if self.is_own_source(want) => self.own_source(want),
            (Observation::Unknown, _) => Ok(PENDING),
            (Observation::Present(copy), _) if is_up_to_date(copy, body) => Ok(SYNCED),
            (_, None) => inspect(Inspection::at(&want.item.version)),
            (_, Some(None)) => drifted(Reason::Missing, "it does not exist in the member"),
            (_, Some(Some(it))) if self.differences(want, body, it)?.is_empty() => Ok(SYNCED),
            _ => drifted(Reason::Differs, "its content in the member differs from the source"),
        }
    }

    /// The state of a copy that neither its owner nor another Propagation wants.
    fn unwanted_state(&self, copy: &Observed) -> CopyState {
        match self.snapshot.plan(&copy.owner) {
            _ if copy.terminating => SyncState::Held.into(),
            None if self.snapshot.is_undecodable(&copy.owner) => SyncState::Held.into(),
            None => SyncState::Orphaned.into(),
            Some(plan) if matches!(plan.intent(self.member, self.key), Intent::Holds) => {
                let hold = plan.policy.hold_on(&self.member.name, self.key);
                hold.map_or(SyncState::Held.into(), |hold| SyncState::Held.because(hold))
            }
            Some(plan) => match plan.keeps(self.key, copy).filter(|_| plan.policy.spec.prune) {
                Some(why) => SyncState::Unwanted.because(why),
                None => SyncState::Unwanted.into(),
            },
        }
    }
}
