//! The task that drives one Propagation's rollout: observe, step, store, and only then publish.

mod diff;
mod edits;
mod fallback;
mod members;
mod publishing;
mod reads;
mod restarts;
mod revisions;
mod state;
mod stores;
#[cfg(test)]
pub(crate) mod tests;
mod values;

use std::{
    cell::RefCell,
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use confed_api::{API_VERSION, Mode, Reason, Rollout};
use confed_client::{Backoff, Cause, Event};
use confed_model::Owner;
use confed_planner::{
    Member, Policy,
    rollout::{
        Commands, LatestValue, LatestValues, Revision, RolloutMember, State, StepInput, Visibility,
        stamp_annotation, step,
    },
};
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use self::{
    edits::Edits,
    fallback::Fallback,
    members::Members,
    publishing::Publisher,
    restarts::Restarts,
    revisions::{LoadedRevisions, RevisionCache},
    state::StateStore,
    stores::{BrokenFilesCache, DriverStores},
    values::ValueStore,
};
use crate::{
    Release, RolloutInput,
    catalog::{ByName, Catalog},
    consumers::Wakeup,
    history::describe_changes,
    naming::Namer,
    rollouts::Shared,
    storage::{CheckpointStore, StorageError, Stored},
    summaries::RELIST_AFTER,
};

/// How long immediate sources wait while the state cannot be stored.
const FALLBACK_AFTER: Duration = Duration::from_secs(10);
/// Deadlines are wall-clock times. Checking a distant one this often bounds the harm of a clock jump.
const MAX_TIMER: Duration = Duration::from_secs(30);
const QUERIES_IN_FLIGHT: usize = 8;

/// Whose rollout it is, and what it works with.
struct Context {
    shared: Arc<Shared>,
    owner: Owner,
    uid: String,
    /// The pod template annotation that this Propagation stamps.
    annotation: String,
    wakeup: Arc<Wakeup>,
    /// Limits the queries to providers that have a URL.
    queries: Arc<Semaphore>,
}

impl Context {
    fn store(&self) -> CheckpointStore<'_> {
        CheckpointStore { secrets: &self.shared.secrets, owner: &self.owner, uid: &self.uid }
    }
}

pub(crate) struct DriverTask {
    context: Context,
    state: StateStore,
    /// Since when the state cannot be read or written.
    failing: Option<(Instant, Backoff)>,
    edits: Edits,
    namer: Namer,
    broken_files: BrokenFilesCache,
    revisions: RevisionCache,
    values: ValueStore,
    fallback: Fallback,
    restarts: Restarts,
    members: Members,
    publisher: Publisher,
    events: JoinSet<()>,
}

impl DriverTask {
    pub(crate) fn new(
        shared: Arc<Shared>,
        policy: &Policy,
        stale: bool,
        publish: Box<dyn Fn(Arc<Release>) + Send + Sync>,
    ) -> Self {
        let (owner, uid) = (policy.owner.clone(), policy.uid.clone());
        let annotation = stamp_annotation(&shared.federation, &owner);
        let queries = Semaphore::new(QUERIES_IN_FLIGHT).into();
        Self {
            publisher: Publisher { publish, series: shared.metrics.add_owner(&owner), last: None },
            context: Context { shared, owner, uid, annotation, wakeup: Arc::default(), queries },
            state: StateStore::new(stale),
            failing: None,
            edits: Edits::default(),
            namer: Namer::default(),
            broken_files: None,
            revisions: RevisionCache::default(),
            values: ValueStore::default(),
            fallback: Fallback::default(),
            restarts: Restarts::default(),
            members: Members::default(),
            events: JoinSet::new(),
        }
    }

    pub(crate) async fn run(mut self, mut inputs: watch::Receiver<Arc<RolloutInput>>) {
        let mut tuning = self.context.shared.tuning.clone();
        loop {
            let input = Arc::clone(&inputs.borrow_and_update());
            let started = Instant::now();
            let spec = input.sources.policy.spec.rollout.as_ref();
            let mut timer = None;
            if let Some(spec) = spec.filter(|_| !input.sources.loading) {
                match self.step(&input, spec).await {
                    Ok(next) => (timer, self.failing) = (next, None),
                    Err(error) => timer = Some(self.handle_failure(&input, spec, &error)),
                }
            }
            // Resting as long as it worked keeps a large fleet's churn from taking a whole core.
            let floor = if self.failing.is_some() { 250 } else { 5 };
            let rest =
                started.elapsed().clamp(Duration::from_millis(floor), Duration::from_secs(1));
            let wake = Instant::now() + timer.unwrap_or_default().min(MAX_TIMER);
            sleep(rest).await;
            tokio::select! {
                changed = inputs.changed() => if changed.is_err() { return },
                () = self.context.wakeup.notify.notified() => {}
                Ok(()) = tuning.changed() => {}
                () = sleep_until(wake), if timer.is_some() => {}
            }
        }
    }

    /// Takes one step, and returns when the next is due if nothing changes.
    async fn step(
        &mut self,
        input: &RolloutInput,
        spec: &Rollout,
    ) -> Result<Option<Duration>, StorageError> {
        let sources = &input.sources;
        let commands = Commands(&sources.policy.annotations);
        let settling = self.edits.settling(sources, Instant::now());
        let (stored, mut state) = self.state.load(self.context.store(), sources).await?;
        let needed = state.needed(spec, commands);
        let (context, settled) = (&self.context, settling.is_none());
        let mut loaded =
            self.revisions.load(context, &stored, &state, sources, &needed, settled).await?;

        self.namer.update(sources, &stored.salt);
        self.values.load(&self.context, &stored, &self.namer).await?;
        let latest = self.name(input, &mut state, &needed, &mut loaded, settled);

        let now = (self.context.shared.clock)();
        let members = self.observe(input, spec, &stored, now);
        let profiles = state.profiles.clone();
        let (revisions, values) = (&self.revisions.contents, &self.values.contents);
        let catalog = Catalog { sources, latest: &latest, revisions, values, profiles: &profiles };
        self.members.recall_deliveries(catalog, &state);
        let providers = Arc::clone(&self.context.shared.tuning.borrow().metric_providers);
        let step_input = StepInput {
            spec,
            restarts: sources.policy.spec.mode == Mode::Enforce && spec.restart_workloads,
            commands,
            newest: loaded.offered.clone(),
            latest: &latest,
            // An edit that version 0.1 never saw has yet to go through the stages.
            values_are_out: self.fallback.values_are_out
                || (self.state.predates_values
                    && self.members.has_released_sources(catalog, &state)),
            stages_unknown: !sources.selectors_valid,
            settling: !settled,
            prune_hold: input.prune_hold.as_ref(),
            namespace: sources.policy.owner.namespace(),
            providers: &providers,
            members: &members,
            now,
        };
        let stores = DriverStores {
            catalog,
            placed: &members,
            members: &self.members.cached,
            restarts: &self.restarts,
            annotation: &self.context.annotation,
            now,
            contents: RefCell::new(&mut self.members.contents),
            digests: RefCell::new(&mut self.members.digests),
            broken_files: RefCell::new(&mut self.broken_files),
        };
        let mut output = step(&mut state, &step_input, &stores);

        if let Some(begun) = loaded.newest.as_ref().filter(|it| state.assigned() == Some(it))
            && stored.state.assigned() != Some(begun)
            && let Some(before) = stored
                .state
                .assigned()
                .map_or_else(|| Some(Arc::default()), |it| self.revisions.get(it).cloned())
        {
            let Context { shared, owner, .. } = &self.context;
            let changes = describe_changes(&*shared.host, owner, &before, &sources.staged).await;
            state.changes.insert(begun.clone(), changes);
        }
        let changed = state != *stored.state;
        let state = changed.then_some(state);
        let stored = self.state.commit(self.context.store(), sources, stored, state).await?;
        self.context.wakeup.follows_workloads.store(stored.state.follows_workloads(), SeqCst);
        self.fallback.note_state(sources, &latest, &stored.state);
        self.state.needs_trim |= self.values.save(&self.context, &stored).await;

        // Reads start first, so that a release cancels those that it makes obsolete.
        for (member, read) in output.reads.drain(..) {
            if let Some(cached) = self.members.cached.get_mut(&member) {
                cached.start_read(&self.context, &sources.immediate, read, now);
            }
        }
        let (revisions, values) = (&self.revisions.contents, &self.values.contents);
        let catalog = Catalog { sources, latest: &latest, revisions, values, profiles: &profiles };
        self.members.release(catalog, &stored.state, &output.released);
        self.restarts.update(&self.context, input, &stored.state, &output);
        for problem in std::mem::take(&mut loaded.repairs) {
            self.emit(true, problem.reason, problem.message);
        }
        for event in output.events {
            event.outcome.inspect(|outcome| self.publisher.series.count(outcome));
            self.emit(event.warning, event.reason, event.message);
        }
        let keep = stored.state.last_good().and_then(|good| self.revisions.get(good)).cloned();
        let mut problems = self.restarts.refusals(&input.outcomes);
        problems.extend(self.values.problem());
        let progress = loaded.complete_status(output.progress, spec, &stored.state, problems);
        let loading = members.iter().any(|member| member.visibility == Visibility::Loading);
        let writes = self.restarts.writes();
        self.publisher.publish(sources, &mut self.members, keep, writes, progress, loading);

        if let Some(values) = &self.values.stored
            && std::mem::take(&mut self.state.needs_trim)
            && let Err(error) = self.context.store().trim(Some((&stored, values))).await
        {
            tracing::warn!(propagation = %self.context.owner, %error, "cannot delete old checkpoints");
            self.state.needs_trim = true;
        }
        let timer = output.wake.map(|wake| wake.duration_since(now).try_into().unwrap_or_default());
        let retry =
            (self.state.needs_trim || self.values.problem().is_some()).then_some(values::RETRY);
        // A member whose workloads did not fit sends nothing that would wake the driver.
        let relist = members.iter().any(|member| {
            matches!(&member.visibility, Visibility::Partial(it) if it.reason == Reason::ServerError)
        });
        let relist = relist.then_some(RELIST_AFTER);
        let timers =
            [timer, settling, loaded.retry, retry, relist, changed.then_some(Duration::ZERO)];
        Ok(timers.into_iter().flatten().min())
    }

    /// The members of `input`, with what the watches, reads and restarts have shown since the last step.
    fn observe(
        &mut self,
        input: &RolloutInput,
        spec: &Rollout,
        stored: &Stored,
        now: Timestamp,
    ) -> Vec<RolloutMember> {
        // Until the step shows which workloads matter, a change to any may.
        self.context.wakeup.follows_workloads.store(true, SeqCst);
        // In the other modes, a change of content does not reach a copy that exists.
        let scopes = match input.sources.policy.spec.mode {
            Mode::Enforce => self.revisions.scopes(&input.sources, &self.values.contents),
            _ => Vec::new(),
        };
        self.members.place(input);
        let members = input.members.iter().filter_map(|member| {
            let cached = self.members.cached.get_mut(&member.name)?;
            cached.watch(&self.context, &scopes);
            let was_unreachable = cached.reads.collect(&stored.salt, &mut self.values.contents);
            cached.observe(member, spec, now);
            // Neither a refused restart nor an outage is counted against the revision.
            if self.restarts.observe(cached, input) || was_unreachable {
                cached.restart_deadlines(now);
            }
            let due = stored.state.due(&member.name).filter(|it| self.revisions.get(it).is_some());
            cached.member.holds &= cached.is_released(due, input.epoch);
            Some(cached.member.clone())
        });
        members.collect()
    }

    /// Names the newest revision and the forward values for the members as they are now. Whatever is
    /// in use, or `settled` and so about to be, keeps those members' profiles from here on.
    fn name(
        &mut self,
        input: &RolloutInput,
        state: &mut State,
        needed: &BTreeSet<Revision>,
        loaded: &mut LoadedRevisions,
        settled: bool,
    ) -> LatestValues {
        let sources = &input.sources;
        let members: Vec<&Member> = input.members.iter().map(|member| &*member.cluster).collect();
        let (revisions, values) = (&self.revisions.contents, &self.values.contents);
        let record = |state: &mut State, contents: &ByName, name: &Revision| {
            if contents.get(&name.base()).is_some_and(|content| content.depends_on_members()) {
                state.profiles.record(&members, name);
            }
        };
        needed.iter().for_each(|name| record(state, revisions, name));
        let kept: Vec<_> = state.kept_values().cloned().collect();
        kept.iter().for_each(|name| record(state, values, name));

        let preferred = [state.assigned(), state.last_good()];
        loaded.newest = (loaded.newest.as_ref())
            .map(|base| self.namer.name(base, &sources.staged, state, preferred, &members));
        loaded.offered = loaded.offered.take().and(loaded.newest.clone());
        loaded.offered.iter().for_each(|name| record(state, revisions, name));
        let latest = self.namer.latest(sources, state, revisions, &members);
        let in_use = settled || self.state.predates_values || self.fallback.values_are_out;
        for name in latest.values().filter(|_| in_use).filter_map(LatestValue::value) {
            record(state, values, name);
        }
        latest
    }

    /// Without its state the rollout stops, but a rotated credential still has to get out.
    fn handle_failure(
        &mut self,
        input: &RolloutInput,
        spec: &Rollout,
        error: &StorageError,
    ) -> Duration {
        let (since, backoff) = self.failing.get_or_insert_with(|| {
            tracing::warn!(propagation = %self.context.owner, %error, "cannot use the stored rollout");
            (Instant::now(), Backoff::default())
        });
        let (lasting, pause) = match error {
            StorageError::Host(error) => {
                let lasting = error.cause() != Cause::Withheld && since.elapsed() >= FALLBACK_AFTER;
                (lasting, backoff.after(error).min(FALLBACK_AFTER / 2))
            }
            _ => (true, FALLBACK_AFTER / 2),
        };
        if lasting {
            let overdue = since.elapsed() >= spec.progress_deadline.get();
            self.fallback.release(&mut self.members, input, overdue);
            let key = self.context.store().state_key();
            self.publisher.publish_failure(&input.sources, &mut self.members, &key, error);
        }
        pause
    }

    fn emit(&mut self, warning: bool, reason: Reason, message: String) {
        let Context { shared, owner, uid, .. } = &self.context;
        tracing::info!(propagation = %owner, %reason, "{message}");
        let (regarding, api_version, uid) = (owner.key(), API_VERSION.into(), uid.clone());
        let event = Event { regarding, api_version, uid, warning, reason, message };
        while self.events.try_join_next().is_some() {}
        let shared = Arc::clone(shared);
        self.events.spawn(async move {
            if let Err(error) = shared.host.execute(event.into_operation()).await {
                tracing::debug!(%error, "cannot publish an event");
            }
        });
    }
}
