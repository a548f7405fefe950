//! The workers of all members: whose turn it is, whose timers are due, and what is watched for each.
//!
//! A kind is watched in a member while a Propagation that is placed there has it, or while copies of
//! it are there. Every allowed kind is listed once, so copies whose sources went meanwhile are found.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use confed_api::MemberCluster;
use confed_client::{Cluster, Error};
use confed_cluster_registry::{Connection, Stream};
use confed_federated_store::{FederatedStore, StoreEvent};
use confed_federated_updater::Updater;
use confed_model::{MemberName, ObjectKey, Observed, Operation, Owner, Tuning};
use confed_planner::{Installation, Plan, Snapshot, SyncState};
use tokio::time::Instant;

use crate::{
    deadlines::Deadlines,
    inbox::Inbox,
    metrics::Metrics,
    resolver::Requeue,
    worker::{Context, Executor, MemberChange, Message, Pools, Worker},
};

/// How long keys are decided before the engine looks at its inputs again.
const TURN: Duration = Duration::from_millis(2);
/// How many keys of one member are decided before it is the next one's turn.
const KEYS_PER_MEMBER: usize = 32;
/// The tasks that a member may have whatever the others have. With one, a slow task would block it.
const OWN_TASKS: usize = 2;

/// Copies in any members.
pub(crate) type Copies = Vec<(MemberName, ObjectKey, Observed)>;

/// A message for one worker.
pub(crate) struct Envelope {
    pub(crate) member: MemberName,
    /// If set, the message is dropped once the member has been registered again.
    registration: Option<u64>,
    message: Message,
}

/// The updater's on-error hook.
pub(crate) fn on_error(inbox: Inbox<Envelope>) -> impl Fn(&MemberName, &Operation, &Error) {
    move |member, Operation { key, action, .. }, error| {
        let message = Message::RequestFailed(key.clone(), action.outcome(), error.clone());
        inbox.send(Envelope { member: member.clone(), registration: None, message });
    }
}

/// What has changed in the members since [`Workers::run_timers`] last ran.
#[derive(Default)]
pub(crate) struct Changes {
    /// The owners whose copies changed state.
    pub(crate) owners: HashSet<Owner>,
    /// The members in which a watch's failure has outlasted its grace.
    pub(crate) failing_watches: Vec<MemberName>,
    /// Counts of the copies whose owners are gone.
    pub(crate) orphans: Vec<(MemberName, u32)>,
}

pub(crate) struct Workers {
    host: Cluster,
    store: Arc<FederatedStore>,
    pools: Pools,
    updater: Updater,
    tuning: Tuning,
    metrics: Metrics,
    inbox: Inbox<Envelope>,
    members: HashMap<MemberName, Worker>,
    scheduler: Scheduler,
    /// The members in which each owner has copies, as of the last [`run_timers`](Self::run_timers).
    holders: HashMap<Owner, HashSet<MemberName>>,
    /// The streams that each plan needs besides ConfigMaps and Secrets, which are always watched.
    needs: HashMap<Owner, Vec<Stream>>,
    /// The members where the needed streams may have changed. `None` is all.
    unadjusted: Option<HashSet<MemberName>>,
    last_trim: Instant,
}

/// Which workers need attention, so that idle members cost nothing.
#[derive(Default)]
struct Scheduler {
    /// The members that may have keys to decide and room to act, in the order of their turns.
    runnable: VecDeque<MemberName>,
    timers: Deadlines<MemberName>,
    /// The tasks of all members.
    running: usize,
    is_stopping: bool,
}

impl Scheduler {
    /// Runs `work`, and then has what it changed reported and what it queued decided.
    fn run<T>(&mut self, worker: &mut Worker, work: impl FnOnce(&mut Worker) -> T) -> T {
        let others = self.running - worker.running();
        let result = work(worker);
        self.running = others + worker.running();
        self.timers.schedule(worker.name(), Instant::now());
        self.wake(worker);
        result
    }

    fn wake(&mut self, worker: &mut Worker) {
        if worker.has_work() && !std::mem::replace(&mut worker.is_runnable, true) {
            self.runnable.push_back(worker.name().clone());
        }
    }
}

impl Workers {
    pub(crate) fn new(
        host: Cluster,
        store: FederatedStore,
        updater: Updater,
        tuning: Tuning,
        metrics: Metrics,
        inbox: Inbox<Envelope>,
    ) -> Self {
        Self {
            host,
            store: Arc::new(store),
            pools: Pools::default(),
            updater,
            tuning,
            metrics,
            inbox,
            members: HashMap::new(),
            scheduler: Scheduler::default(),
            holders: HashMap::new(),
            needs: HashMap::new(),
            unadjusted: None,
            last_trim: Instant::now(),
        }
    }

    pub(crate) fn get(&self, name: &MemberName) -> Option<&Worker> {
        self.members.get(name)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Worker> {
        self.members.values()
    }

    /// The members that `plan` places, or that have a copy of it.
    pub(crate) fn of_plan(&self, plan: &Plan) -> Vec<&Worker> {
        let holders = self.holders.get(&plan.policy.owner).into_iter().flatten();
        let names = plan.placed_members().chain(holders.filter(|it| !plan.placed(it).is_placed()));
        names.filter_map(|name| self.get(name)).collect()
    }

    /// Whether a copy of `owner` is in this state, in any member.
    pub(crate) fn any_copy(&self, owner: &Owner, state: SyncState) -> bool {
        let holders = self.holders.get(owner).into_iter().flatten();
        holders
            .filter_map(|name| self.get(name))
            .any(|it| it.states().sync_counts(owner).count(state) > 0)
    }

    pub(crate) fn store(&self) -> &FederatedStore {
        &self.store
    }

    /// All the copies of each of `owners`.
    pub(crate) fn copies_of(&self, owners: impl Iterator<Item = Owner>) -> HashMap<Owner, Copies> {
        let mut copies: HashMap<_, Copies> = owners.map(|owner| (owner, Vec::new())).collect();
        if !copies.is_empty() {
            self.store.for_each(|member, key, copy| {
                if let Some(owned) = copies.get_mut(&copy.owner) {
                    owned.push((member.clone(), key.clone(), copy.clone()));
                }
            });
        }
        copies
    }

    /// Whether the store has the copies of every member, as far as confed may see them.
    pub(crate) fn know_all_copies(&self) -> bool {
        self.iter().all(Worker::knows_all_copies)
    }

    pub(crate) fn have_work(&self) -> bool {
        !self.scheduler.runnable.is_empty()
    }

    pub(crate) fn are_busy(&self) -> bool {
        self.scheduler.running > 0
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.scheduler.timers.next()
    }

    /// Lets no further task start.
    pub(crate) fn stop(&mut self) {
        self.scheduler.is_stopping = true;
    }

    pub(crate) fn update(&mut self, name: &MemberName, work: impl FnOnce(&mut Worker)) {
        if let Some(worker) = self.members.get_mut(name) {
            self.scheduler.run(worker, work);
        }
    }

    pub(crate) fn retune(&mut self, tuning: &Tuning) {
        self.updater.retune(tuning);
        self.tuning = tuning.clone();
        for worker in self.members.values_mut() {
            self.scheduler.run(worker, |worker| apply_limits(worker, tuning));
        }
    }

    /// Adds a member, or updates its resource.
    pub(crate) fn register(&mut self, resource: Arc<MemberCluster>) -> MemberName {
        let name = MemberName::from(resource.metadata.name.as_deref().unwrap_or_default());
        let worker = self.members.entry(name.clone()).or_insert_with(|| {
            let (member, id) = (name.clone(), fastrand::u64(..));
            let wrap =
                move |message| Envelope { member: member.clone(), registration: Some(id), message };
            let (store, metrics) = (Arc::clone(&self.store), self.metrics.of_member(&name));
            let inbox = self.inbox.wrapping(wrap);
            Worker::new(Arc::clone(&resource), id, store, &self.pools, metrics, inbox)
        });
        worker.resource = resource;
        self.scheduler.run(worker, |worker| apply_limits(worker, &self.tuning));
        name
    }

    /// The member's resource, if `connection` leads to another cluster, or to other namespaces of it,
    /// than the last one did.
    pub(crate) fn resource_if_moved(&self, connection: &Connection) -> Option<Arc<MemberCluster>> {
        let worker = self.get(&connection.member)?;
        let last = &worker.service()?.connection;
        (last.cluster_id != connection.cluster_id
            || last.cluster.namespaces() != connection.cluster.namespaces())
        .then(|| Arc::clone(&worker.resource))
    }

    pub(crate) fn connect(&mut self, connection: Connection, installation: &Installation) {
        let Some(worker) = self.members.get_mut(&connection.member) else { return };
        let (cluster, limits) = (connection.cluster.clone(), worker.limits(&self.tuning));
        let updater = if let Some(old) = worker.service() {
            old.updater.reconfigure(cluster, limits);
            old.updater.clone()
        } else {
            let streams = installation.allowed_kinds.iter().cloned().map(Stream::Copies);
            streams.for_each(|stream| worker.watches.open(&connection, stream));
            self.updater.member(connection.member.clone(), cluster, limits)
        };
        let executor =
            Executor::new(connection, updater, self.host.clone(), &installation.federation);
        self.scheduler.run(worker, |worker| worker.connect(executor));
    }

    /// Returns the owners that had copies there.
    pub(crate) fn remove(&mut self, name: &MemberName) -> Vec<Owner> {
        let Some(worker) = self.members.remove(name) else { return Vec::new() };
        self.scheduler.running -= worker.running();
        self.holders.retain(|_, members| !members.remove(name) || !members.is_empty());
        worker.service().inspect(|executor| self.store.remove_member(&executor.connection));
        worker.states().owners().cloned().collect()
    }

    pub(crate) fn requeue(&mut self, (invalidations, trigger): Requeue) {
        let now = Instant::now();
        for invalidation in invalidations {
            self.update(&invalidation.member, |worker| {
                worker.invalidation(&invalidation, trigger, now)
            });
        }
    }

    pub(crate) fn receive(
        &mut self,
        envelope: Envelope,
        snapshot: &Snapshot,
    ) -> Option<MemberChange> {
        let Envelope { member, registration, message } = envelope;
        // The last copy of a kind may have gone.
        if let Message::Store(StoreEvent::Changed(key) | StoreEvent::JobDeleted { job: key, .. }) =
            &message
            && !key.kind().is_config()
        {
            self.recheck_watches(&member);
        }
        let worker = self.members.get_mut(&member);
        let worker = worker.filter(|it| registration.is_none_or(|id| id == it.registration))?;
        let context =
            Context { snapshot, tuning: &self.tuning, may_start: !self.scheduler.is_stopping };
        self.scheduler.run(worker, |worker| worker.receive(context, message))
    }

    /// Gives the runnable members their turns, round robin.
    pub(crate) fn take_turns(&mut self, snapshot: &Snapshot) {
        let Self { members, scheduler, tuning, .. } = self;
        let (context, end) = (Context { snapshot, tuning, may_start: true }, Instant::now() + TURN);
        while Instant::now() < end
            && let Some(name) = scheduler.runnable.pop_front()
        {
            let Some(worker) = members.get_mut(&name) else { continue };
            // Tasks past the updater's limit for the fleet would only wait there, and take up memory.
            let others = scheduler.running - worker.running();
            let room = (2 * tuning.max_concurrency as usize).saturating_sub(others).max(OWN_TASKS);
            let limit = room.min(worker.service().map_or(1, |it| it.updater.concurrency()));
            let is_preempted = scheduler.run(worker, |worker| {
                let mut keys = (0..KEYS_PER_MEMBER).take_while(|_| Instant::now() < end);
                keys.all(|_| worker.decide_next(context, limit))
            });
            // A member with no room is woken when one of its tasks ends.
            worker.is_runnable = false;
            if is_preempted {
                scheduler.wake(worker);
            }
        }
    }

    /// Visits the members that have done anything since the last call, or whose deadline has come.
    pub(crate) fn run_timers(&mut self, snapshot: &Snapshot, now: Instant) -> Changes {
        if now >= self.last_trim + self.tuning.resync {
            self.last_trim = now;
            self.store.trim();
        }
        let mut changes = Changes::default();
        for name in self.scheduler.timers.take_due(now) {
            let Some(worker) = self.members.get_mut(&name) else { continue };
            changes
                .failing_watches
                .extend(worker.run_timers(&self.tuning, now).then(|| name.clone()));
            for (owner, has_copies) in worker.take_changed() {
                let holders = self.holders.entry(owner.clone()).or_default();
                if has_copies {
                    holders.insert(name.clone());
                } else {
                    holders.remove(&name);
                }
                if holders.is_empty() {
                    self.holders.remove(&owner);
                }
                changes.owners.insert(owner);
            }
            self.scheduler.wake(worker);
            self.scheduler.timers.schedule(&name, worker.next_deadline(&self.tuning, now));
            changes.orphans.extend(worker.take_orphan_count(snapshot).map(|count| (name, count)));
        }
        changes
    }

    pub(crate) fn note_plan(&mut self, owner: &Owner, plan: Option<&Plan>) {
        let kinds = plan.into_iter().flat_map(Plan::kinds).filter(|kind| !kind.is_config());
        let mut needs: Vec<_> = kinds.map(Stream::Copies).collect();
        needs.extend(plan.is_some_and(Plan::selects_namespaces).then_some(Stream::Namespaces));
        if self.needs.remove(owner).is_some() || !needs.is_empty() {
            self.unadjusted = None;
        }
        self.needs.extend((!needs.is_empty()).then(|| (owner.clone(), needs)));
    }

    pub(crate) fn recheck_watches(&mut self, name: &MemberName) {
        self.unadjusted.as_mut().map(|names| names.insert(name.clone()));
    }

    /// Opens and closes streams in the members where the needs may have changed. Returns the
    /// members whose namespaces are no longer watched.
    pub(crate) fn adjust_watches(&mut self, snapshot: &Snapshot) -> HashSet<MemberName> {
        let names = self.unadjusted.replace(HashSet::new());
        let mut names = names.unwrap_or_else(|| self.members.keys().cloned().collect());
        let is_allowed = |stream: &&Stream| match stream {
            Stream::Copies(kind) => snapshot.installation().allowed_kinds.contains(kind),
            Stream::Namespaces => true,
        };
        names.retain(|name| {
            let Some(worker) = self.members.get_mut(name) else { return false };
            let Some(executor) = worker.service().cloned() else { return false };
            let is_placed =
                |owner| snapshot.plan(owner).is_some_and(|it| it.placed(name).is_placed());
            let needs = self.needs.iter().filter(|(owner, _)| is_placed(*owner));
            let needed: Vec<_> =
                needs.flat_map(|(_, streams)| streams).filter(is_allowed).collect();
            let had_namespaces = worker.watches.is_open(&Stream::Namespaces);
            worker.watches.adjust(&executor.connection, &needed);
            self.scheduler.timers.schedule(name, Instant::now());
            had_namespaces && !needed.contains(&&Stream::Namespaces)
        });
        names
    }
}

fn apply_limits(worker: &Worker, tuning: &Tuning) {
    worker.service().inspect(|executor| executor.updater.set_limits(worker.limits(tuning)));
}
