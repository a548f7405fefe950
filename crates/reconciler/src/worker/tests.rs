//! A worker against a member that is a list of answers, in paused time.

use std::sync::Mutex;

use confed_client::{Cause, Error, WatchEvent};
use confed_federated_store::Writer;
use confed_model::{Action, Kind, Verification};
use confed_planner::{
    Found, Host, Installation, JobEnd, Live, Lookup, Member, Policy, Step, SyncState,
    copy::observe, resolve,
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout_at};

use super::{
    task::{Done, Task},
    *,
};
use crate::metrics::Metrics;

/// Stores what it is sent, unless it is told to refuse.
#[derive(Default)]
struct FakeMember {
    refusal: Mutex<Option<Cause>>,
    requests: Mutex<Vec<&'static str>>,
}

impl MemberService for FakeMember {
    async fn run(&self, key: &ObjectKey, task: Task) -> Result<Done, Error> {
        let write = match task {
            Task::Step(Step::Write(write)) => write,
            Task::Step(_) => return Ok(Done::Read(Live::new(None, None))),
            Task::Prune(_) => {
                self.requests.lock().unwrap().push("delete");
                return Ok(Done::Deleted);
            }
        };
        let (mut requests, outcome) =
            (self.requests.lock().unwrap(), write.operation.action.outcome());
        requests.push(outcome.verb());
        if let Some(cause) = *self.refusal.lock().unwrap() {
            return Err(Error::new(cause, "refused"));
        }
        let (Action::Create(body) | Action::Replace(body)) = &write.operation.action else {
            panic!("{write:?}")
        };
        let mut object: Value = serde_json::from_slice(body).unwrap();
        object["metadata"]["resourceVersion"] = (requests.len() + 1).to_string().into();
        Ok(Done::Wrote {
            outcome,
            copy: observe("test", key, object),
            verification: Some(Verification::Settled),
        })
    }

    fn forget_namespaces(&self) {}

    fn probe(&self) {}

    fn note_deleted_job(&self, _: &ObjectKey, _: JobEnd) {}
}

/// Has the ConfigMap `app` with this value, if any.
struct FakeHost(Option<&'static str>);

impl Host for FakeHost {
    fn look_up(&mut self, lookup: &Lookup) -> Found {
        let source =
            |value| json!({"metadata": {"name": "app", "namespace": "shop"}, "data": {"v": value}});
        let found = self.0.filter(|_| lookup.kind == Kind::config_map());
        Found::Objects(found.map(source).map(Arc::new).into_iter().collect())
    }

    fn holds_credentials(&self, _: &str) -> bool {
        false
    }
}

struct Rig {
    worker: Worker<FakeMember>,
    snapshot: Snapshot,
    writer: Writer,
    done: mpsc::UnboundedReceiver<Message>,
}

fn key() -> ObjectKey {
    ObjectKey::new(Kind::config_map(), "shop", "app")
}

impl Rig {
    /// The member is available, and its ConfigMaps are not listed yet.
    fn new() -> Self {
        let resource =
            json!({"metadata": {"name": "eu"}, "spec": {"credentials": {"secretName": "eu"}}});
        let resource: Arc<MemberCluster> = Arc::new(serde_json::from_value(resource).unwrap());
        let member = Member::new(&resource);
        let (sender, done) = mpsc::unbounded_channel();
        let metrics = Metrics::register(&prometheus::Registry::new()).of_member(&member.name);
        let store = Arc::new(FederatedStore::new("test"));
        let writer = store.writers(&member.name, &Kind::config_map(), None).remove(0).1;
        let inbox = Inbox::new(move |done| _ = sender.send(done));
        let mut worker = Worker::new(resource, 0, store, &Pools::default(), metrics, inbox);
        worker.connect(FakeMember::default());
        let mut snapshot = Snapshot::new(Installation::new("test", "confed-system", []));
        snapshot.set_member(member);
        Self { worker, snapshot, writer, done }
    }

    fn listed() -> Self {
        let mut rig = Self::new();
        rig.list();
        rig
    }

    fn list(&mut self) {
        self.writer.apply(WatchEvent::Listing);
        let synced = self.writer.apply(WatchEvent::Synced(1.into()));
        self.worker.on_store_event(synced.unwrap());
    }

    fn set_source(&mut self, value: Option<&'static str>) {
        let spec = json!({"sources": [{"kind": "ConfigMap", "selector": {}}], "placement": {"selector": {}}});
        let policy =
            Policy::decode(&json!({"metadata": {"name": "p", "namespace": "shop"}, "spec": spec}));
        let plan = resolve(
            self.snapshot.installation(),
            policy.unwrap().into(),
            &mut FakeHost(value),
            None,
        );
        let trigger = Trigger::from_host(Priority::High, Instant::now());
        for invalidation in self.snapshot.set_plan(plan) {
            self.worker.invalidation(&invalidation, trigger, trigger.since);
        }
    }

    /// Lets `seconds` pass, and returns the writes that the member has had in all.
    async fn run(&mut self, seconds: u32) -> Vec<&'static str> {
        let tuning = Tuning::default();
        let context = Context { snapshot: &self.snapshot, tuning: &tuning, may_start: true };
        let end = Instant::now() + Duration::from_secs(seconds.into());
        // As in the engine, only a message or the worker's own deadline wakes it.
        while Instant::now() < end {
            self.worker.run_timers(&tuning, Instant::now());
            while self.worker.decide_next(context, 16) {}
            let deadline = self.worker.next_deadline(&tuning, Instant::now());
            if let Ok(Some(message)) = timeout_at(deadline.min(end), self.done.recv()).await {
                self.worker.receive(context, message);
            }
        }
        self.member().requests.lock().unwrap().clone()
    }

    fn member(&self) -> &FakeMember {
        self.worker.service().unwrap()
    }

    fn sync_state(&self) -> Option<SyncState> {
        self.worker.states().state(&key(), &Owner::parse("shop/p")).map(|state| state.sync_state)
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_before_the_list_and_then_once_for_each_change_also_across_resyncs() {
    let mut rig = Rig::new();
    rig.set_source(Some("1"));
    assert_eq!((rig.run(5).await.len(), rig.sync_state()), (0, Some(SyncState::Pending)));
    rig.list();
    assert_eq!(rig.run(1).await, ["create"]);
    rig.set_source(Some("2"));
    rig.set_source(Some("3"));
    assert_eq!(rig.sync_state(), Some(SyncState::Pending));
    assert_eq!(
        (rig.run(1000).await, rig.sync_state()),
        (vec!["create", "update"], Some(SyncState::Synced))
    );
}

#[tokio::test(start_paused = true)]
async fn a_refused_write_is_retried_ever_less_often_until_the_source_changes() {
    let mut rig = Rig::listed();
    *rig.member().refusal.lock().unwrap() = Some(Cause::Forbidden);
    rig.set_source(Some("1"));
    let attempts = rig.run(300).await.len();
    assert!((11..=16).contains(&attempts), "{attempts}");
    assert_eq!(rig.sync_state(), Some(SyncState::Failed));

    *rig.member().refusal.lock().unwrap() = None;
    rig.set_source(Some("2"));
    assert_eq!((rig.run(1).await.len(), rig.sync_state()), (attempts + 1, Some(SyncState::Synced)));
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_deleted_only_with_a_permit_for_its_version_that_no_change_has_overtaken() {
    let mut rig = Rig::listed();
    rig.set_source(Some("1"));
    rig.run(1).await;
    rig.set_source(None);
    assert_eq!((rig.run(100).await, rig.sync_state()), (vec!["create"], Some(SyncState::Unwanted)));

    let permit = |version: u64, seconds| DeletePermit {
        version: version.into(),
        living_namespaces: Arc::default(),
        until: Instant::now() + Duration::from_secs(seconds),
    };
    for void in [permit(1, 30), permit(2, 0)] {
        rig.worker.permit_delete(&key(), void);
        assert_eq!(rig.run(1).await, ["create"]);
    }
    rig.worker.permit_delete(&key(), permit(2, 30));
    rig.set_source(Some("1"));
    rig.set_source(None);
    assert_eq!(rig.run(1).await, ["create"]);

    rig.worker.permit_delete(&key(), permit(2, 30));
    assert_eq!((rig.run(1).await, rig.sync_state()), (vec!["create", "delete"], None));
}

#[tokio::test(start_paused = true)]
async fn a_worker_with_nothing_to_do_sleeps_until_its_resync() {
    let (mut rig, tuning) = (Rig::listed(), Tuning::default());
    rig.set_source(Some("1"));
    rig.run(1).await;
    let now = Instant::now();
    assert!(rig.worker.next_deadline(&tuning, now) > now + tuning.resync / 2);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_wanted_again_is_not_offered_for_pruning_and_starts_its_grace_afresh() {
    let mut rig = Rig::listed();
    let mut ages = Vec::new();
    for (source, seconds) in [(Some("1"), 1), (None, 19), (Some("1"), 60), (None, 5)] {
        rig.set_source(source);
        assert_eq!(rig.run(seconds).await, ["create"]);
        let unwanted = rig.worker.unwanted(&key(), &Owner::parse("shop/p"), Instant::now());
        ages.push(unwanted.map(|it| it.since.elapsed().as_secs()));
    }
    assert_eq!(ages, [None, Some(19), None, Some(5)]);
}

#[tokio::test(start_paused = true)]
async fn new_content_is_pending_and_not_failed_until_its_own_write_is_refused() {
    let (mut rig, tuning) = (Rig::listed(), Tuning::default());
    *rig.member().refusal.lock().unwrap() = Some(Cause::Invalid);
    rig.set_source(Some("1"));
    rig.run(10).await;
    rig.set_source(Some("2"));
    rig.worker
        .decide_next(Context { snapshot: &rig.snapshot, tuning: &tuning, may_start: true }, 1);
    assert_eq!((rig.worker.running(), rig.sync_state()), (1, Some(SyncState::Pending)));
    rig.run(10).await;
    assert_eq!(rig.sync_state(), Some(SyncState::Failed));
}

#[tokio::test(start_paused = true)]
async fn a_resync_is_left_out_during_a_catch_up() {
    let (mut rig, tuning) = (Rig::listed(), Tuning::default());
    rig.set_source(Some("1"));
    rig.run(1).await;
    let later = |rounds| Instant::now() + tuning.resync * 2 * rounds;
    rig.worker.enqueue(&key().in_namespace("lab"), Trigger::now(Priority::Low));
    rig.worker.run_timers(&tuning, later(1));
    assert_eq!(rig.worker.queue.pop().unwrap().0.namespace(), "lab");
    assert!(!rig.worker.has_work());
    rig.worker.run_timers(&tuning, later(2));
    assert_eq!(rig.worker.queue.pop().unwrap().0, key());
}
