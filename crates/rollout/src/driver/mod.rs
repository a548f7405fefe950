//! The task that drives one Propagation's rollout: look, step, store, and only then act.

mod changes;
mod edits;
mod fleet;
mod library;
mod publishing;
mod pulse;
mod stamping;
mod view;

use std::{sync::Arc, time::Duration};

use confed_api::{API_VERSION, Mode, Rollout};
use confed_client::{Backoff, Cause, Event};
use confed_model::Owner;
use confed_planner::{
    Policy,
    rollout::{Facts, Orders, State, stamp_annotation, step},
};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use self::{edits::Edits, fleet::Fleet, library::Library, publishing::Publisher, view::View};
use crate::{
    Release, Situation,
    bell::Bell,
    rollouts::Shared,
    storage::{Archive, StorageError, Stored},
};

/// How long immediate sources wait for their consumers to be put on record, while that fails.
const PATIENCE: Duration = Duration::from_secs(10);
/// The longest sleep. It bounds the harm of a wall clock that jumps.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Whose rollout it is, and what it works with.
struct Context {
    shared: Arc<Shared>,
    owner: Owner,
    uid: String,
    /// The pod template annotation that this Propagation stamps.
    annotation: String,
    bell: Arc<Bell>,
}

impl Context {
    fn archive(&self) -> Archive<'_> {
        Archive { vault: &self.shared.vault, owner: &self.owner, uid: &self.uid }
    }
}

pub(crate) struct Task {
    context: Context,
    /// `None` until it is read, and after a write that may have gone either way.
    stored: Option<Stored>,
    /// What is stored dates from before a time without a rollout.
    stale: bool,
    /// Some of the Secrets may be of no use any more.
    untidy: bool,
    failing: Option<(Instant, Backoff)>,
    edits: Edits,
    library: Library,
    fleet: Fleet,
    publisher: Publisher,
    events: JoinSet<()>,
}

impl Task {
    pub(crate) fn new(
        shared: Arc<Shared>,
        policy: &Policy,
        stale: bool,
        publish: Box<dyn Fn(Arc<Release>) + Send + Sync>,
    ) -> Self {
        let (owner, uid) = (policy.owner.clone(), policy.uid.clone());
        let annotation = stamp_annotation(&shared.federation, &owner);
        Self {
            publisher: Publisher::new(publish, shared.metrics.add_owner(&owner)),
            context: Context { shared, owner, uid, annotation, bell: Arc::default() },
            stored: None,
            stale,
            untidy: true,
            failing: None,
            edits: Edits::default(),
            library: Library::default(),
            fleet: Fleet::default(),
            events: JoinSet::new(),
        }
    }

    pub(crate) async fn run(mut self, mut situations: watch::Receiver<Arc<Situation>>) {
        loop {
            let situation = Arc::clone(&situations.borrow_and_update());
            let started = Instant::now();
            let pause = match &situation.sources.policy.spec.rollout {
                Some(spec) if !situation.sources.loading => match self.turn(&situation, spec).await
                {
                    Ok(pause) => {
                        self.failing = None;
                        pause
                    }
                    Err(error) => self.falter(&situation, &error),
                },
                _ => LONGEST_SLEEP,
            };
            // Resting as long as it worked keeps a large fleet's churn from taking a whole core.
            let floor = if self.failing.is_some() { 250 } else { 5 };
            let rest =
                started.elapsed().clamp(Duration::from_millis(floor), Duration::from_secs(1));
            let wake = Instant::now() + pause.min(LONGEST_SLEEP);
            sleep(rest).await;
            tokio::select! {
                changed = situations.changed() => if changed.is_err() { return },
                () = self.context.bell.rung() => {}
                () = sleep_until(wake) => {}
            }
        }
    }

    /// Takes one step, and returns how long it may be until the next.
    async fn turn(
        &mut self,
        situation: &Situation,
        spec: &Rollout,
    ) -> Result<Duration, StorageError> {
        let sources = &situation.sources;
        let orders = Orders(&sources.policy.annotations);
        let settling = self.edits.settling(sources, Instant::now());
        let stored = self.load().await?;
        let needed = stored.state.needed(spec, orders);

        let stock = self
            .library
            .stock(&self.context, &stored, sources, &needed, settling.is_none())
            .await?;

        let (restarts, now) = (restarts(situation), now());
        self.context.bell.set_attentive(true);
        let scopes = if restarts { self.library.scopes(sources) } else { Vec::new() };
        let members =
            self.fleet.look(&self.context, situation, &scopes, &stored.state, &self.library, now);
        let mut facts = Facts::new(spec, orders, members, now);
        (facts.restarts, facts.settling) = (restarts, settling.is_some());
        facts.newest.clone_from(&stock.offered);
        let mut state = State::clone(&stored.state);
        let mut view = View {
            context: &self.context,
            fleet: &mut self.fleet,
            library: &self.library,
            sources,
            now,
        };
        let mut step = step(&mut state, &facts, &mut view);

        let changed = state != *stored.state;
        let stored = if changed { self.save(&stored, state).await? } else { stored };
        self.context.bell.set_attentive(stored.state.follows_workloads());
        self.fleet.release(sources, &stored.state, &self.library, &step.released);
        self.fleet.stamp(&self.context, &stored.state, std::mem::take(&mut step.restarts));
        for problem in &stock.repairs {
            self.announce(true, &problem.reason, &problem.message);
        }
        for notice in &step.notices {
            self.publisher.count(notice.outcome);
            self.announce(notice.warning, &notice.reason, &notice.message);
        }
        let keep = stored.state.last_good().and_then(|good| self.library.get(good)).cloned();
        let progress = stock.qualify(step.progress, spec, &stored.state, self.fleet.refusals());
        self.publisher.publish(sources, &mut self.fleet, keep, progress);

        if std::mem::take(&mut self.untidy)
            && let Err(error) = self.context.archive().trim(Some(&stored)).await
        {
            tracing::warn!(propagation = %self.context.owner, %error, "cannot delete old checkpoints");
            self.untidy = true;
        }
        let timer = step.wake.map(|wake| wake.duration_since(now).try_into().unwrap_or_default());
        let pauses = [timer, settling, stock.retry, changed.then_some(Duration::ZERO)];
        Ok(pauses.into_iter().flatten().min().unwrap_or(LONGEST_SLEEP))
    }

    async fn load(&mut self) -> Result<Stored, StorageError> {
        if self.stale {
            self.context.archive().trim(None).await?;
            self.stale = false;
        }
        if let Some(stored) = &self.stored {
            return Ok(stored.clone());
        }
        let stored = self.context.archive().load_state().await?;
        // The salt is stored before any checkpoint is named with it.
        if !stored.exists() {
            return self.save(&stored, State::default()).await;
        }
        Ok(self.stored.insert(stored).clone())
    }

    async fn save(&mut self, previous: &Stored, state: State) -> Result<Stored, StorageError> {
        self.stored = None;
        self.untidy |= previous.is_split()
            || previous.state.kept().any(|old| state.kept().all(|kept| kept != old));
        Ok(self.stored.insert(self.context.archive().save_state(previous, state).await?).clone())
    }

    /// Without its state no revision moves, but a rotated credential still has to get out.
    fn falter(&mut self, situation: &Situation, error: &StorageError) -> Duration {
        let (since, backoff) = self.failing.get_or_insert_with(|| {
            tracing::warn!(propagation = %self.context.owner, %error, "cannot use the stored rollout");
            (Instant::now(), Backoff::default())
        });
        let (lasting, pause) = match error {
            StorageError::Host(error) => {
                let lasting = error.cause() != Cause::Withheld && since.elapsed() >= PATIENCE;
                (lasting, backoff.after(error).min(PATIENCE / 2))
            }
            _ => (true, PATIENCE / 2),
        };
        if lasting {
            self.fleet.release_immediate(situation);
            let key = self.context.archive().state_key();
            self.publisher.publish_failure(&situation.sources, &mut self.fleet, &key, error);
        }
        pause
    }

    fn announce(&mut self, warning: bool, reason: &str, message: &str) {
        let Context { shared, owner, uid, .. } = &self.context;
        tracing::info!(propagation = %owner, reason, "{message}");
        let event = Event {
            regarding: owner.key(),
            api_version: API_VERSION.into(),
            uid: uid.clone(),
            warning,
            reason: reason.into(),
            message: message.into(),
        };
        while self.events.try_join_next().is_some() {}
        let shared = Arc::clone(shared);
        self.events.spawn(async move {
            if (shared.may_write)()
                && let Err(error) = shared.host.publish_event(event).await
            {
                tracing::debug!(%error, "cannot publish an event");
            }
        });
    }
}

/// In the other modes, a change of content does not reach a copy that exists.
fn restarts(situation: &Situation) -> bool {
    let spec = &situation.sources.policy.spec;
    spec.mode == Mode::Enforce && spec.rollout.as_ref().is_some_and(|it| it.restart_workloads)
}

/// To the millisecond, which keeps the stored state small.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
