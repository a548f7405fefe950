//! Judging a member by its metrics.
//!
//! Only a number passes or fails a revision. Whatever else a query gives holds the stage.

mod query;
mod record;

use std::{task::Poll, time::Duration};

use confed_api::{Check, CheckState, CheckStatus, Problem, Reason};
use jiff::Timestamp;

use self::record::CheckBaseline;
pub(super) use self::record::CheckRecord;
use super::{
    MemberRead, RolloutMember, StepInput, Visibility, analysis::MemberHealth, clock::after,
    gates::WaitOn, state::Phase, step::Stepper,
};

/// How old the sample may be that shows how a member stood before a revision.
const OLDEST_BASELINE: Duration = Duration::from_secs(60);
const MOST_IN_STATUS: usize = 20;

/// The query of one check for one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetricQuery {
    /// The check's name.
    pub check: String,
    /// The provider's name.
    pub provider: String,
    /// The query, with the member filled in.
    pub text: String,
}

/// What came of a query.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// What was asked.
    pub query: MetricQuery,
    /// When it was sent.
    pub time: Timestamp,
    /// The answer.
    pub reading: Reading,
}

/// The answer to a query. Its texts are confed's own, never a reply's.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// The value of each series, if there is any.
    Values(Vec<f64>),
    /// The provider gave no answer, for this reason.
    Unavailable(String),
    /// The query cannot be answered as it is written, for this reason.
    Refused(String),
}

/// One check in one member, in this step.
pub(super) struct CheckResult {
    status: CheckStatus,
    /// The query, and when its last sample was taken.
    sampled: Option<(MetricQuery, Timestamp)>,
    is_refused: bool,
}

fn interval(check: &Check) -> Duration {
    check.interval.get().max(Duration::from_secs(1))
}

/// A number as short as it can be, and exact.
fn show(value: f64) -> String {
    let is_plain = value == 0.0 || (1e-6..1e15).contains(&value.abs());
    if is_plain { value.to_string() } else { format!("{value:e}") }
}

impl CheckResult {
    /// What `sample` says by itself: `Passing`, `Breached` or `Inconclusive`, or with none `Pending`.
    fn of(check: &Check, member: &RolloutMember, sample: Result<Option<&Sample>, String>) -> Self {
        let (state, value, message) = match sample.as_ref().map(|it| it.map(|it| &it.reading)) {
            Ok(None) => (CheckState::Pending, None, String::new()),
            Ok(Some(Reading::Values(values))) => compare(check, values),
            Ok(Some(Reading::Unavailable(why))) => {
                let message = format!("provider {} is unavailable: {why}", check.provider);
                (CheckState::Inconclusive, None, message)
            }
            Ok(Some(Reading::Refused(why))) | Err(why) => {
                (CheckState::Inconclusive, None, format!("its query is refused: {why}"))
            }
        };
        let is_refused =
            matches!(sample, Err(_) | Ok(Some(Sample { reading: Reading::Refused(_), .. })));
        let sampled = sample.ok().flatten().map(|it| (it.query.clone(), it.time));
        let status = CheckStatus {
            name: check.name.clone(),
            member: member.name.to_string(),
            state,
            query: sampled.as_ref().map(|(query, _)| query.text.clone()).unwrap_or_default(),
            value: value.map(show).unwrap_or_default(),
            message,
        };
        Self { status, sampled, is_refused }
    }

    fn problem(&self, reason: Reason) -> Problem {
        let CheckStatus { name, member, query, message, .. } = &self.status;
        let query = if query.is_empty() { String::new() } else { format!("; query: {query}") };
        let problem = Problem::new(reason, format!("{message}{query}"));
        problem.in_member(member).about(format!("check {name}"))
    }

    /// What a stage that it holds waits for.
    fn hold(&self) -> WaitOn {
        match self.is_refused {
            true => WaitOn::Fix(self.problem(Reason::InvalidCheck)),
            false => WaitOn::Held(self.problem(Reason::CheckInconclusive).into(), None),
        }
    }
}

/// Every series must be within the bounds. One that is not outweighs one that is NaN.
fn compare(check: &Check, values: &[f64]) -> (CheckState, Option<f64>, String) {
    let numbers = || values.iter().copied().filter(|value| !value.is_nan());
    let (lowest, highest) = (numbers().reduce(f64::min), numbers().reduce(f64::max));
    let breach = |value, side, bound| {
        (CheckState::Breached, Some(value), format!("{} is {side} {}", show(value), show(bound)))
    };
    match (highest.zip(check.max), lowest.zip(check.min)) {
        (Some((value, max)), _) if value > max => breach(value, "above the max of", max),
        (_, Some((value, min))) if value < min => breach(value, "below the min of", min),
        _ if values.is_empty() => (CheckState::Inconclusive, None, "it has no data".into()),
        _ if numbers().count() < values.len() => {
            (CheckState::Inconclusive, Some(f64::NAN), "its value is NaN".into())
        }
        _ => (CheckState::Passing, check.max.and(highest).or(lowest), String::new()),
    }
}

/// What is wrong with the first check that no member could run.
pub(super) fn invalid_check(input: &StepInput) -> Option<Problem> {
    input.spec.checks.iter().find_map(|check| {
        let (name, namespace) = (&check.provider, input.namespace.unwrap_or_default());
        let why = match (input.providers.get(name), check.min, check.max) {
            (None, ..) => format!(
                "there is no provider {name}; an administrator adds it to metricProviders in the settings"
            ),
            (Some(provider), ..) if !provider.allows(input.namespace) => format!(
                "provider {name} is not open to the namespace {namespace}; an administrator adds that to its namespaces"
            ),
            (_, None, None) => "give max, min or both".into(),
            (_, Some(min), Some(max)) if min > max => "its min is above its max".into(),
            _ => format!("its query is refused: {}", query::render(&check.query, None).err()?),
        };
        Some(Problem::new(Reason::InvalidCheck, why).about(format!("check {}", check.name)))
    })
}

impl Stepper<'_> {
    /// The last sample of `check` from `since` on. It asks for another once the interval has passed.
    fn sample<'m>(
        &mut self,
        member: &'m RolloutMember,
        check: &Check,
        since: Timestamp,
    ) -> Result<Option<&'m Sample>, String> {
        let text = query::render(&check.query, Some(&member.cluster))?;
        let query =
            MetricQuery { check: check.name.clone(), provider: check.provider.clone(), text };
        let sample = member.samples.iter().find(|it| it.query == query && it.time >= since);
        if sample.is_none_or(|it| self.clock.elapsed(it.time, interval(check))) {
            self.read(member, MemberRead::Metric(query));
        }
        Ok(sample.map(|it| &**it))
    }

    /// Takes in the samples of a member that holds the assigned revision.
    pub(super) fn judge_checks(&mut self, member: &RolloutMember) {
        let (checks, now) = (&self.input.spec.checks, self.clock.now);
        let Some(record) = self.state.members.get_mut(&member.name) else { return };
        record.checks.retain(|name, _| checks.iter().any(|check| check.name == *name));
        let is_blind = !member.is_visible() || self.invalid.is_some();
        if is_blind && member.visibility != Visibility::Loading {
            record.checks.values_mut().for_each(|it| it.note_blind(now));
        }
        if checks.is_empty()
            || is_blind
            || record.active != record.assigned
            || self.state.phase != Phase::Advancing
            || !self.is_trying(member)
            || self.is_skipped(member)
        {
            return;
        }
        let results = self.with_record(member, |this, record| {
            let results = checks.iter().map(|check| {
                this.judge_check(
                    member,
                    check,
                    record.checks.entry(check.name.clone()).or_default(),
                )
            });
            results.collect()
        });
        self.checks.insert(member.name.clone(), results);
    }

    fn judge_check(
        &mut self,
        member: &RolloutMember,
        check: &Check,
        record: &mut CheckRecord,
    ) -> CheckResult {
        let since = record.begin(check, self.clock.now);
        let mut result = CheckResult::of(check, member, self.sample(member, check, since));
        let time = result.sampled.as_ref().map_or(self.clock.now, |(_, time)| *time);
        let state = result.status.state;
        match state {
            CheckState::Pending => {}
            CheckState::Inconclusive => record.note_blind(time),
            _ => record.note_value(time, state == CheckState::Breached, interval(check)),
        }
        if state != CheckState::Breached {
            return result;
        }
        let (count, limit) = (record.breaches, check.failure_limit);
        result.status.message += &match record.baseline {
            CheckBaseline::Passing => format!(" (breach {count}, with {limit} tolerated)"),
            CheckBaseline::Failing => ", and was out of bounds before this revision".into(),
            CheckBaseline::Inherited => ", and has not recovered from an earlier revision".into(),
        };
        if record.baseline != CheckBaseline::Passing {
            result.status.state = CheckState::FailingBefore;
        } else if count > limit {
            self.assessments.entry(member.name.clone()).or_default().health =
                MemberHealth::Crashing(result.problem(Reason::CheckFailed));
        }
        result
    }

    /// Measures how `member` stands before it gets the revision, and stores that. An error keeps it out.
    ///
    /// An outage does not keep it out of the first stage, so that a fix can be tried during one.
    pub(super) fn take_baseline(&mut self, member: &RolloutMember) -> Poll<Result<(), WaitOn>> {
        let (input, now) = (self.input, self.clock.now);
        let assigned_at = self.state.history.first().map_or(now, |past| past.time);
        let since = assigned_at.max(now.checked_sub(OLDEST_BASELINE).unwrap_or(now));
        let checks = input.spec.checks.iter();
        let samples: Vec<_> = checks.map(|it| (it, self.sample(member, it, since))).collect();
        let mut results = Vec::new();
        for (check, sample) in samples {
            let is_outage =
                matches!(sample, Ok(Some(Sample { reading: Reading::Unavailable(_), .. })));
            let result = CheckResult::of(check, member, sample);
            if result.is_refused || (is_outage && self.has_passed_members(member.stage)) {
                let hold = result.hold();
                self.checks.insert(member.name.clone(), vec![result]);
                return Poll::Ready(Err(hold));
            }
            results.push(result);
        }
        if results.iter().any(|it| it.status.state == CheckState::Pending) {
            return Poll::Pending;
        }
        self.with_record(member, |this, record| {
            for mut result in results {
                let is_first = !record.checks.contains_key(&result.status.name);
                let earlier = record.checks.entry(result.status.name.clone()).or_default();
                earlier.restart();
                let baseline = match (result.status.state, earlier.baseline) {
                    (CheckState::Passing, _) => CheckBaseline::Passing,
                    (CheckState::Breached, _) if is_first => CheckBaseline::Failing,
                    (CheckState::Breached, CheckBaseline::Passing) => CheckBaseline::Inherited,
                    (_, baseline) => baseline,
                };
                *earlier = CheckRecord::new(baseline);
                if baseline == CheckBaseline::Failing {
                    result.status.message += " before the revision, which it therefore cannot fail";
                    this.note(result.problem(Reason::CheckFailingBefore));
                }
            }
        });
        Poll::Ready(Ok(()))
    }

    /// Every check of `members` has had values for `soak`, and no breach that counts at `end` or later.
    /// Returns when the last of that is over, which may be yet to come.
    pub(super) fn await_checks(
        &mut self,
        members: &[&RolloutMember],
        soak: Duration,
        end: Timestamp,
    ) -> Result<Timestamp, WaitOn> {
        let (mut latest, mut waits, mut reads) = (end, Vec::new(), Vec::new());
        for member in members {
            for check in &self.input.spec.checks {
                let mut results = self.checks.get(&member.name).into_iter().flatten();
                let result = results.find(|it| it.status.name == check.name);
                let since = self.check_record(member, &check.name).and_then(|it| it.since);
                let since = since.unwrap_or(self.clock.now);
                let end = end.max(after(since, soak.max(interval(check))));
                latest = latest.max(end);
                let waiting = || format!("waiting for check {} in {}", check.name, member.name);
                let wait = match result.map(|it| (it, it.status.state, &it.sampled)) {
                    Some((it, CheckState::Inconclusive, _)) => (0, it.hold()),
                    Some((it, CheckState::Breached, _)) => {
                        (1, WaitOn::Held(it.problem(Reason::CheckBreached).into(), None))
                    }
                    _ if !self.clock.has_come(end) => continue,
                    Some((_, _, Some((_, time)))) if *time >= end => continue,
                    other => {
                        let query = other.and_then(|(.., sampled)| sampled.as_ref());
                        reads.extend(query.map(|(query, _)| (*member, query.clone())));
                        (2, WaitOn::Work(waiting()))
                    }
                };
                waits.push(wait);
            }
        }
        reads.into_iter().for_each(|(member, query)| self.read(member, MemberRead::Metric(query)));
        match waits.into_iter().min_by_key(|(rank, _)| *rank) {
            Some((rank, wait)) if rank < 2 || latest <= self.clock.now => Err(wait),
            _ => Ok(latest),
        }
    }

    fn check_record(&self, member: &RolloutMember, check: &str) -> Option<&CheckRecord> {
        self.state.members.get(&member.name)?.checks.get(check)
    }

    /// Whether a check passes in one of `members`, which proves the revision healthy.
    pub(super) fn has_passing_check(&self, members: &[&RolloutMember]) -> bool {
        let mut results = members.iter().filter_map(|it| self.checks.get(&it.name)).flatten();
        results.any(|it| it.status.state == CheckState::Passing)
    }

    /// A check that an earlier revision broke, and that still fails. It must not let a retry through.
    pub(super) fn unrecovered_check(&self, members: &[&RolloutMember]) -> Option<Problem> {
        members.iter().find_map(|member| {
            let unrecovered = self.checks.get(&member.name)?.iter().find(|it| {
                let record = self.check_record(member, &it.status.name);
                record.is_some_and(|record| record.baseline == CheckBaseline::Inherited)
            });
            Some(unrecovered?.problem(Reason::CheckFailingBefore))
        })
    }

    /// This step's results, for the status.
    pub(super) fn check_statuses(&self) -> Vec<CheckStatus> {
        let mut statuses: Vec<_> = self.checks.values().flatten().map(|it| &it.status).collect();
        statuses.sort_by_key(|it| it.state);
        statuses.into_iter().take(MOST_IN_STATUS).cloned().collect()
    }
}
