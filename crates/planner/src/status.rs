//! A Propagation's status, from the states of its copies.

use std::collections::BTreeSet;

use confed_api::{
    CopyCounts, MemberCounts, MemberEntry, Problem, PropagationStatus, Reason, RolloutStatus,
    conditions::{self, Condition, HEALTHY, READY, RECONCILING, STALLED},
};
use confed_model::{HealthState, MemberName};
use jiff::Timestamp;

use crate::{
    Plan, Snapshot, SyncCounts, SyncState,
    budget::TOO_MANY_SPECS,
    health::summary::{self, MOST_IMAGES, MemberHealth},
    warnings::{placement_problems, stage_problems, unused_overrides},
};

const MOST_MEMBERS: usize = 100;
const MOST_PROBLEMS: usize = 20;
/// The problems with a copy that no retry can fix.
const STALLING: [Reason; 11] = [
    Reason::Conflict,
    Reason::Immutable,
    Reason::Invalid,
    Reason::KeyMissing,
    Reason::OverBudget,
    Reason::OverrideFailed,
    Reason::OverrideRefused,
    Reason::SourceMissing,
    Reason::SourceRefused,
    Reason::SubstitutionFailed,
    Reason::TooLarge,
];

/// The state of a Propagation in one member.
#[derive(Clone, Debug)]
pub struct MemberReport<'a> {
    /// The member.
    pub name: &'a MemberName,
    /// The Propagation's copies there.
    pub sync_counts: &'a SyncCounts,
    /// Why the member cannot be reached, if so.
    pub unreachable: Option<&'a Problem>,
    /// Why changes in the member go unseen, if so. Its copies then do not count as in sync.
    pub unwatched: Option<&'a Problem>,
    /// Why it is not known yet what the member should hold, if so.
    pub waiting: Option<Reason>,
    /// Its stage, under a rollout.
    pub stage: &'a str,
    /// The revision that it holds, under a rollout.
    pub revision: &'a str,
    /// The revision that it is due, under a rollout.
    pub assigned_revision: &'a str,
}

impl<'a> MemberReport<'a> {
    /// A member that can be reached, outside any rollout.
    pub fn new(name: &'a MemberName, sync_counts: &'a SyncCounts) -> Self {
        let (unreachable, unwatched, waiting, stage, revision, assigned_revision) =
            Default::default();
        Self {
            name,
            sync_counts,
            unreachable,
            unwatched,
            waiting,
            stage,
            revision,
            assigned_revision,
        }
    }

    /// Its state, and the reason for it. `stale` says why the sources may have changed unseen.
    fn state(&'a self, plan: &'a Plan, stale: Option<&'a Problem>) -> (State, &'a Reason) {
        let has = |sync_state| self.sync_counts.count(sync_state) > 0;
        let worst =
            self.sync_counts.problems().next().filter(|(sync_state, ..)| sync_state.is_wanted());
        let reason = worst.map_or(&Reason::Unspecified, |(.., problem)| &problem.reason);
        let waiting = self.unwatched.map(|problem| &problem.reason).or(self.waiting.as_ref());
        match (self.unreachable, plan.problems.first(), waiting, stale) {
            (Some(problem), ..) => (State::Unreachable, &problem.reason),
            _ if has(SyncState::Failed) => (State::Failed, reason),
            _ if has(SyncState::Conflict) => (State::Conflict, reason),
            _ if has(SyncState::Drifted) => (State::Drifted, reason),
            // A source that cannot be copied has no copy to count, and yet the member lacks it.
            (_, Some(problem), ..) => (State::Failed, &problem.reason),
            (_, _, Some(waiting), _) => (State::Progressing, waiting),
            _ if plan.loading => (State::Progressing, &Reason::ReadingSources),
            _ if !self.sync_counts.is_synced() => (State::Progressing, reason),
            (.., Some(stale)) => (State::Progressing, &stale.reason),
            _ => (State::Synced, reason),
        }
    }

    fn entry(&self, (state, reason): (State, &Reason)) -> MemberEntry {
        MemberEntry {
            name: self.name.to_string(),
            state: format!("{state:?}"),
            reason: reason.clone(),
            stage: self.stage.into(),
            revision: self.revision.into(),
            assigned_revision: self.assigned_revision.into(),
            ..MemberEntry::default()
        }
    }
}

/// A member's state, worst first. The status shows the variant's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Failed,
    Conflict,
    Unreachable,
    Drifted,
    Progressing,
    Synced,
}

/// All that goes into a status.
#[derive(Clone, Debug, Default)]
pub struct Report<'a> {
    /// Every member that is placed or has a copy.
    pub members: Vec<MemberReport<'a>>,
    /// Problems from outside the plan, such as the prune brake.
    pub problems: Vec<Problem>,
    /// Why the sources may have changed unseen, if so.
    pub stale_sources: Option<Problem>,
    /// The rollout's own status.
    pub rollout: Option<RolloutStatus>,
    /// Why the rollout keeps the Propagation from being ready, and whether it needs a person to go on.
    pub rollout_unfinished: Option<(Problem, bool)>,
    /// List every member and every problem. A stored status has capped lists.
    pub uncapped: bool,
}

enum Readiness {
    Ready(String),
    /// The Propagation will become ready by itself, or when a member recovers.
    Working(Problem),
    Stalled(Problem),
}

impl Report<'_> {
    /// The status, with the transition times of `previous`.
    pub fn status(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        previous: &PropagationStatus,
        now: Timestamp,
    ) -> PropagationStatus {
        let [most_members, most_problems, most_images] = if self.uncapped {
            [usize::MAX; 3]
        } else {
            [MOST_MEMBERS, MOST_PROBLEMS, MOST_IMAGES]
        };
        let stale = self.stale_sources.as_ref();
        let mut members: Vec<_> =
            self.members.iter().map(|it| (it.state(plan, stale), it)).collect();
        members.sort_by_key(|((state, _), member)| (*state, member.name));
        let placed: Vec<_> =
            members.iter().filter(|(_, member)| plan.placed(member.name).is_placed()).collect();
        let in_state =
            |wanted| placed.iter().filter(|((state, _), _)| *state == wanted).count() as u32;

        let member_counts = MemberCounts {
            placed: placed.len() as u32,
            synced: in_state(State::Synced),
            unreachable: in_state(State::Unreachable),
        };
        let copy_counts = self.copy_counts();

        let placement_problems = placement_problems(snapshot, plan);
        let reports = || placed.iter().map(|(_, member)| member);
        let unreachable =
            reports().filter_map(|it| Some(it.unreachable?.clone().in_member(it.name)));
        let unwatched = reports().filter_map(|it| Some(it.unwatched?.clone().in_member(it.name)));
        let unseen: Vec<_> = self.stale_sources.iter().cloned().chain(unwatched).collect();
        let general = [&plan.problems, &unseen, &self.problems, &placement_problems];
        let reachable = members.iter().filter(|(_, member)| member.unreachable.is_none());
        let by_member = reachable.map(|(_, member)| copy_problems(member, most_problems));
        let problems: Vec<_> = (general.into_iter().flatten().cloned())
            .chain(plan.policy.invalid_holds())
            .chain(stage_problems(snapshot, plan))
            .chain(unused_overrides(snapshot, plan))
            .chain(unreachable)
            .chain(round_robin(by_member.collect()))
            .take(most_problems)
            .collect();

        let readiness = match (plan.problems.first(), placed.first(), &self.rollout_unfinished) {
            (Some(problem), ..) => Readiness::Stalled(problem.clone()),
            _ if plan.loading => {
                Readiness::Working(Problem::new(Reason::Progressing, "reading the sources"))
            }
            (_, None, _) => Readiness::Stalled(match placement_problems.first() {
                Some(problem) => problem.clone(),
                None => Problem::new(Reason::NoMembers, "the placement chooses no member"),
            }),
            (.., Some((problem, true))) => Readiness::Stalled(problem.clone()),
            (_, Some(((state, _), member)), _) if *state < State::Progressing => {
                let problem = match (member.unreachable, copy_problems(member, 1).next()) {
                    (Some(it), _) => {
                        Problem::new(Reason::MemberUnreachable, &it.message).in_member(member.name)
                    }
                    (_, Some(problem)) => problem,
                    _ => Problem::new(Reason::SourceFailed, "a source cannot be copied"),
                };
                if STALLING.contains(&problem.reason) {
                    Readiness::Stalled(problem)
                } else {
                    Readiness::Working(problem)
                }
            }
            _ if !unseen.is_empty() => Readiness::Working(unseen[0].clone()),
            (.., Some((problem, false))) => Readiness::Working(problem.clone()),
            _ => {
                let (CopyCounts { synced, desired, .. }, count) = (copy_counts, placed.len());
                let message =
                    format!("{synced} of {desired} copies are in sync, in {count} member(s)");
                if member_counts.synced < member_counts.placed {
                    Readiness::Working(Problem::new(Reason::Progressing, message))
                } else if desired == 0 {
                    Readiness::Ready("there is nothing to copy; check any selectors".into())
                } else {
                    Readiness::Ready(message)
                }
            }
        };

        let mut status = with_conditions(previous, plan.policy.generation, readiness, now);
        status.member_counts = Some(member_counts);
        status.copy_counts = Some(copy_counts);
        let has_health = summary::applies(plan, &self.members, previous);
        let mut listed: Vec<_> = (placed.iter())
            .map(|(state, it)| (*state, *it, has_health.then(|| MemberHealth::of(it, plan))))
            .collect();
        listed.sort_by_key(|((state, _), _, health)| {
            (*state, health.as_ref().map(MemberHealth::state))
        });
        for (state, member, health) in listed.iter().take(most_members) {
            let mut entry = member.entry(*state);
            health.iter().for_each(|health| health.add_to(&mut entry, most_images));
            status.members.push(entry);
        }
        if has_health {
            let healths: Vec<_> =
                listed.iter().filter_map(|(.., health)| health.as_ref()).collect();
            summary::add_health(&mut status, &healths, most_problems, previous, now);
        }
        status.problems = problems;
        status.holds.clone_from(&plan.policy.holds);
        status.rollout = self.rollout.clone();
        status
    }

    /// What an unreachable member holds is unknown, so it counts only towards what is desired.
    fn copy_counts(&self) -> CopyCounts {
        let sum = |sync_state| {
            self.members
                .iter()
                .filter(|member| member.unreachable.is_none())
                .filter(|member| sync_state != SyncState::Synced || member.unwatched.is_none())
                .map(|member| member.sync_counts.count(sync_state))
                .sum()
        };
        CopyCounts {
            desired: self.members.iter().map(|member| member.sync_counts.wanted()).sum(),
            synced: sum(SyncState::Synced),
            failed: sum(SyncState::Failed),
            conflicts: sum(SyncState::Conflict),
            drifted: sum(SyncState::Drifted),
            unwanted: sum(SyncState::Unwanted),
        }
    }
}

/// The status of a Propagation that cannot be read.
pub fn undecodable_status(
    error: &str,
    generation: i64,
    previous: &PropagationStatus,
    now: Timestamp,
) -> PropagationStatus {
    let message =
        format!("the stored resource cannot be read, so its copies stay as they are: {error}");
    let problem = match error {
        TOO_MANY_SPECS => Problem::new(Reason::OverBudget, error),
        _ => Problem::new(Reason::Undecodable, message),
    };
    let mut status =
        with_conditions(previous, generation, Readiness::Stalled(problem.clone()), now);
    if conditions::find(&previous.conditions, HEALTHY).is_some() {
        summary::set_condition(&mut status, HealthState::Unknown, &problem, previous, now);
    }
    PropagationStatus { problems: vec![problem], ..status }
}

fn with_conditions(
    previous: &PropagationStatus,
    generation: i64,
    readiness: Readiness,
    now: Timestamp,
) -> PropagationStatus {
    let (abnormal, problem) = match readiness {
        Readiness::Ready(message) => (None, Problem::new(Reason::Synced, message)),
        Readiness::Working(problem) => (Some(RECONCILING), problem),
        Readiness::Stalled(problem) => (Some(STALLED), problem),
    };
    let message = problem.one_line();
    let (mut list, generation) = (Vec::new(), Some(generation));
    let abnormal = abnormal.map(|type_| (type_, true));
    for (type_, holds) in [(READY, abnormal.is_none())].into_iter().chain(abnormal) {
        list.extend(conditions::find(&previous.conditions, type_).cloned());
        let reason = problem.reason.clone();
        conditions::set(&mut list, Condition::new(type_, holds, reason, &message, generation, now));
    }
    PropagationStatus {
        observed_generation: generation,
        sources_digest: previous.sources_digest.clone(),
        observed_check: previous.observed_check.clone(),
        kinds: previous.kinds.clone(),
        proven_selectors: previous.proven_selectors.clone(),
        conditions: list,
        ..PropagationStatus::default()
    }
}

/// A fault in a source is left out: the plan reports it, once.
fn copy_problems<'a>(member: &'a MemberReport, most: usize) -> impl Iterator<Item = Problem> + 'a {
    let own = || member.sync_counts.problems().filter(|(.., problem)| problem.object.is_empty());
    let is_refused = |problem: &Problem| problem.message == NOT_GRANTED;
    let refused = own().filter(|(.., problem)| is_refused(problem));
    let kinds = Vec::from_iter(BTreeSet::from_iter(refused.map(|(_, key, _)| key.kind().as_str())));
    let summary = (!kinds.is_empty()).then(|| {
        let message = format!("{NOT_GRANTED}: {}", kinds.join(", "));
        Problem::new(Reason::Forbidden, message).in_member(member.name)
    });
    // The copies that wait for the refused ones add nothing.
    let hides_waiting = summary.is_some();
    let others = own().filter(move |(.., problem)| {
        !(is_refused(problem) || (hides_waiting && problem.reason == Reason::WaitingForDependency))
    });
    let others = others.map(|(_, key, problem)| problem.clone().in_member(member.name).about(key));
    summary.into_iter().chain(others).take(most)
}

const NOT_GRANTED: &str =
    "confed lacks the rights to these kinds in the member; `confed grant` adds them";

/// The problem of a copy whose kind the member does not let confed watch or write. A status says it once for each member.
pub fn not_granted() -> Problem {
    Problem::new(Reason::Forbidden, NOT_GRANTED)
}

/// One from each list in turn, so that one member's many problems do not hide another's.
pub(crate) fn round_robin<I: Iterator>(lists: Vec<I>) -> impl Iterator<Item = I::Item> {
    let mut lists = std::collections::VecDeque::from(lists);
    std::iter::from_fn(move || {
        loop {
            let mut list = lists.pop_front()?;
            if let Some(item) = list.next() {
                lists.push_back(list);
                return Some(item);
            }
        }
    })
}
