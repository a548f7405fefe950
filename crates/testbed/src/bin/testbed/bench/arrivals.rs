//! Which version of each object each member holds, and when a set of copies was complete.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A wait fails after this long without any arrival.
const STALL: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Arrivals(Arc<Mutex<State>>);

struct State {
    versions: Vec<Vec<u32>>,
    goals: Vec<Goal>,
    latest: Instant,
    failure: Option<String>,
}

struct Goal {
    members: Range<usize>,
    objects: Range<usize>,
    version: u32,
    missing: usize,
    reached: oneshot::Sender<Instant>,
}

/// Copies that are awaited.
pub(super) struct Expectation {
    arrivals: Arrivals,
    since: Instant,
    reached: oneshot::Receiver<Instant>,
}

impl Arrivals {
    pub(super) fn new(members: usize, objects: usize) -> Self {
        let versions = vec![vec![0; objects]; members];
        Self(Arc::new(Mutex::new(State {
            versions,
            goals: Vec::new(),
            latest: Instant::now(),
            failure: None,
        })))
    }

    pub(super) fn record(&self, member: usize, object: usize, version: u32) {
        let state = &mut *self.0.lock();
        let before = state.versions[member][object];
        state.versions[member][object] = before.max(version);
        state.latest = Instant::now();
        for goal in &mut state.goals {
            let awaited = goal.members.contains(&member) && goal.objects.contains(&object);
            if awaited && before < goal.version && goal.version <= version {
                goal.missing -= 1;
            }
        }
        state.settle();
    }

    /// Fails every wait, because the measurement can no longer be trusted.
    pub(super) fn fail(&self, error: &anyhow::Error) {
        self.0.lock().failure.get_or_insert_with(|| format!("{error:#}"));
    }

    /// How many objects the member holds.
    pub(super) fn held(&self, member: usize) -> usize {
        self.0.lock().versions[member].iter().filter(|&&version| version > 0).count()
    }

    /// Awaits these objects, at this version or a later one, in all of these members.
    pub(super) fn expect(
        &self,
        members: Range<usize>,
        objects: Range<usize>,
        version: u32,
    ) -> Expectation {
        let (sender, reached) = oneshot::channel();
        let mut state = self.0.lock();
        let held = state.versions[members.clone()].iter().flat_map(|held| &held[objects.clone()]);
        let missing = held.filter(|&&held| held < version).count();
        state.goals.push(Goal { members, objects, version, missing, reached: sender });
        state.settle();
        Expectation { arrivals: self.clone(), since: Instant::now(), reached }
    }
}

impl State {
    fn settle(&mut self) {
        for goal in self.goals.extract_if(.., |goal| goal.missing == 0) {
            goal.reached.send(Instant::now()).ok();
        }
    }
}

impl Expectation {
    /// When the last of them arrived.
    pub(super) async fn last(mut self) -> Result<Instant> {
        loop {
            let reached = tokio::time::timeout(Duration::from_secs(1), &mut self.reached).await;
            let state = self.arrivals.0.lock();
            match (&state.failure, reached) {
                (Some(failure), _) => bail!("{failure}"),
                (None, Ok(reached)) => return Ok(reached?),
                (None, Err(_)) if state.latest.max(self.since).elapsed() > STALL => {
                    let missing: usize = state.goals.iter().map(|goal| goal.missing).sum();
                    bail!("nothing has arrived for {STALL:?}, and {missing} copies are missing");
                }
                (None, Err(_)) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_awaited_members_objects_and_version_count_and_each_only_once() {
        let arrivals = Arrivals::new(3, 2);
        let mut expected = arrivals.expect(0..2, 0..1, 2);
        for (member, object, version) in [(0, 0, 2), (0, 0, 3), (1, 0, 1), (1, 1, 2), (2, 0, 2)] {
            arrivals.record(member, object, version);
            assert!(expected.reached.try_recv().is_err());
        }
        arrivals.record(1, 0, 2);
        assert!(expected.reached.try_recv().is_ok());
    }
}
