//! The part of a Propagation's status that says whether its copies work.

use confed_api::{
    HealthCounts, MemberEntry, Problem, PropagationStatus, Reason,
    conditions::{self, Condition, HEALTHY},
};
use confed_model::{Health, HealthState};
use jiff::Timestamp;

use crate::{MemberReport, Plan, status::round_robin};

/// The most images that a stored status lists for one member.
pub(crate) const MOST_IMAGES: usize = 16;

/// The health of a Propagation in one member.
pub(crate) struct MemberHealth<'a> {
    member: &'a MemberReport<'a>,
    /// How many copies are in each [`HealthState`].
    counts: [u32; 4],
    /// What is not healthy there, worst first.
    problems: Vec<(HealthState, Problem)>,
}

impl<'a> MemberHealth<'a> {
    pub(crate) fn of(member: &'a MemberReport<'a>, plan: &Plan) -> Self {
        let (mut counts, mut problems) = ([0; 4], Vec::new());
        let unreachable =
            member.unreachable.map(|it| Problem::new(Reason::MemberUnreachable, &it.message));
        let unseen = unreachable.or_else(|| member.unwatched.cloned());
        for (key, Health { state, reason, message }) in member.sync_counts.health() {
            let state = if unseen.is_some() { HealthState::Unknown } else { state };
            counts[state as usize] += 1;
            if state != HealthState::Healthy && unseen.is_none() {
                problems.push((state, Problem::new(reason, message).about(key)));
            }
        }
        problems.extend(unseen.map(|problem| (HealthState::Unknown, problem)));
        if let Some(reason) = member.waiting.clone().filter(|_| counts == [0; 4]) {
            let problem = Problem::new(reason, "it has not been given its copies yet");
            problems.push((HealthState::Progressing, problem));
        }
        if !plan.is_complete() {
            let problem = Problem::new(Reason::ReadingSources, "some sources have not been read");
            problems.push((HealthState::Unknown, problem));
        }
        problems.sort_by_key(|(state, _)| *state);
        Self { member, counts, problems }
    }

    pub(crate) fn state(&self) -> HealthState {
        self.problems.first().map_or(HealthState::Healthy, |(state, _)| *state)
    }

    pub(crate) fn add_to(&self, entry: &mut MemberEntry, most_images: usize) {
        entry.health = self.state().as_str().into();
        if self.member.unreachable.is_none() {
            let images = self.member.sync_counts.images();
            entry.more_images =
                (images.len() > most_images).then(|| (images.len() - most_images) as u32);
            entry.images = images.into_iter().take(most_images).map(Into::into).collect();
        }
    }

    fn problems_in(&self, state: HealthState) -> impl Iterator<Item = Problem> {
        let problems = self.problems.iter().filter(move |(it, _)| *it == state);
        problems.map(|(_, problem)| problem.clone().in_member(self.member.name))
    }
}

/// Whether the status of `plan` has a health. While sources are unread, it keeps the one that it had.
pub(crate) fn applies(plan: &Plan, members: &[MemberReport], previous: &PropagationStatus) -> bool {
    members.iter().any(|member| member.sync_counts.health().len() > 0)
        || plan.has_health()
        || (!plan.is_complete() && previous.health_counts.is_some())
}

/// Adds the condition, the counts and the problems of the placed `members` to `status`.
pub(crate) fn add_health(
    status: &mut PropagationStatus,
    members: &[&MemberHealth],
    most_problems: usize,
    previous: &PropagationStatus,
    now: Timestamp,
) {
    let sum = |state: HealthState| members.iter().map(|it| it.counts[state as usize]).sum();
    let counts = HealthCounts {
        healthy: sum(HealthState::Healthy),
        progressing: sum(HealthState::Progressing),
        unhealthy: sum(HealthState::Unhealthy),
        unknown: sum(HealthState::Unknown),
    };
    let states = [HealthState::Unhealthy, HealthState::Unknown, HealthState::Progressing];
    let problems = states.into_iter().flat_map(|state| {
        round_robin(members.iter().map(|member| member.problems_in(state)).collect())
    });
    status.health_problems = problems.take(most_problems).collect();
    status.health_counts = Some(counts);

    let worst = members.iter().map(|member| member.state()).min().unwrap_or(HealthState::Unknown);
    let cause = status.health_problems.first().cloned().unwrap_or_else(|| match members.len() {
        0 => Problem::new(Reason::NoMembers, "no member is placed"),
        placed => {
            let message = format!("{} copies are healthy, in {placed} member(s)", counts.healthy);
            Problem::new(Reason::Healthy, message)
        }
    });
    set_condition(status, worst, &cause, previous, now);
}

/// Sets the Healthy condition, with the transition time of `previous`.
pub(crate) fn set_condition(
    status: &mut PropagationStatus,
    state: HealthState,
    cause: &Problem,
    previous: &PropagationStatus,
    now: Timestamp,
) {
    let (holds, generation) = (state == HealthState::Healthy, status.observed_generation);
    let mut condition =
        Condition::new(HEALTHY, holds, cause.reason.clone(), &cause.one_line(), generation, now);
    if state == HealthState::Unknown {
        condition.status = "Unknown".into();
    }
    status.conditions.extend(conditions::find(&previous.conditions, HEALTHY).cloned());
    conditions::set(&mut status.conditions, condition);
}

/// Whether two statuses say the same, but for the health and the images of their copies.
pub fn same_but_for_health(one: &PropagationStatus, other: &PropagationStatus) -> bool {
    let without_health = |status: &PropagationStatus| {
        let mut status = status.clone();
        status.conditions.retain(|condition| condition.type_ != HEALTHY);
        (status.health_counts, status.health_problems) = Default::default();
        // Health decides the order within a state, and so which members a capped list has.
        let is_capped =
            status.member_counts.is_some_and(|it| it.placed as usize > status.members.len());
        for member in &mut status.members {
            (member.health, member.images, member.more_images) = Default::default();
        }
        let last = status.members.last().filter(|_| is_capped).map(|it| it.state.clone());
        status.members.retain(|member| Some(&member.state) != last.as_ref());
        status.members.sort_by(|a, b| a.name.cmp(&b.name));
        status
    };
    without_health(one) == without_health(other)
}
