//! Mirrors confed's resources on the host, and notices when the mirror is stale.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use confed_api::member_kind;
use confed_client::{Cause, Cluster, Query, Reflector, WatchEvent, WatchMetrics};
use confed_inspect::Leader;
use confed_model::{Kind, marks::GROUP};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::Value;

use crate::snapshot::{Member, Outage, Propagation, Snapshot};

/// How often the operator's Lease is read. That also shows a host that has gone silent.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

/// What the dashboard watches.
pub struct Source {
    /// The host cluster.
    pub host: Cluster,
    /// The operator's namespace.
    pub confed_namespace: String,
    /// The one namespace whose Propagations are shown, if not all are.
    pub namespace: Option<String>,
}

pub(crate) struct Store {
    source: Source,
    propagations: RefCell<Mirror<Propagation>>,
    cluster_propagations: RefCell<Mirror<Propagation>>,
    members: RefCell<Mirror<Member>>,
    /// What the Lease last said, and why the last read of it failed.
    probe: RefCell<(Leader, Option<String>)>,
    outage: RefCell<Option<Outage>>,
    version: Cell<u64>,
}

struct Mirror<T> {
    query: Query,
    reflector: Reflector<Arc<T>>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Loading,
    Loaded,
    /// The caller may not list these, or did not ask for them.
    Hidden,
}

impl<T: PartialEq + 'static> Mirror<T> {
    fn new(query: Query, project: fn(&Value) -> T) -> Self {
        let reflector = Reflector::new(query.kind.clone(), move |_, object, _| {
            Some(Arc::new(project(&object)))
        });
        Self { query, reflector, state: State::Loading }
    }

    /// Returns whether anything changed.
    fn apply(&mut self, event: WatchEvent, optional: bool) -> bool {
        let before = self.state;
        let is_refused = matches!(&event, WatchEvent::Failed(it) if it.cause() == Cause::Forbidden);
        if matches!(event, WatchEvent::Synced(_)) {
            self.state = State::Loaded;
        } else if is_refused && optional && before == State::Loading {
            self.state = State::Hidden;
        }
        !self.reflector.apply(event).is_empty() || self.state != before
    }

    fn objects(&self) -> Vec<Arc<T>> {
        self.reflector.objects().values().cloned().collect()
    }

    fn error(&self) -> Option<String> {
        let error = self.reflector.error().filter(|_| self.state != State::Hidden)?;
        Some(format!("cannot watch {}s: {error}", self.query.kind.name()))
    }
}

impl Store {
    pub(crate) fn new(source: Source) -> Self {
        let mut namespaced = Query::new(Kind::new(GROUP, "Propagation"));
        namespaced.namespace.clone_from(&source.namespace);
        let mut cluster_wide =
            Mirror::new(Query::new(Kind::new(GROUP, "ClusterPropagation")), Propagation::of);
        if source.namespace.is_some() {
            cluster_wide.state = State::Hidden;
        }
        Self {
            source,
            propagations: Mirror::new(namespaced, Propagation::of).into(),
            cluster_propagations: cluster_wide.into(),
            members: Mirror::new(Query::new(member_kind()), Member::of).into(),
            probe: (Leader::Unknown, None).into(),
            outage: None.into(),
            version: 0.into(),
        }
    }

    /// Keeps the store up to date, for as long as it is polled.
    pub(crate) async fn run(&self) {
        futures::join!(
            self.follow(&self.propagations, false),
            self.follow(&self.cluster_propagations, true),
            self.follow(&self.members, true),
            self.probe(),
        );
    }

    /// A number that changes whenever the snapshot does.
    pub(crate) fn version(&self) -> u64 {
        self.version.get()
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let (namespaced, cluster_wide, members) =
            (self.propagations.borrow(), self.cluster_propagations.borrow(), self.members.borrow());
        let server = self.source.host.server();
        let port = server.port().map(|port| format!(":{port}")).unwrap_or_default();
        Snapshot {
            host: format!("{}{port}", server.host().unwrap_or_default()),
            namespace: self.source.namespace.clone(),
            propagations: [cluster_wide.objects(), namespaced.objects()].concat(),
            members: (members.state != State::Hidden).then(|| members.objects()),
            is_loading: [namespaced.state, cluster_wide.state, members.state]
                .contains(&State::Loading),
            outage: self.outage.borrow().clone(),
            operator: self.probe.borrow().0.clone(),
        }
    }

    /// Follows one kind. If it is `optional`, a caller who may not list it does without.
    async fn follow<T: PartialEq + 'static>(&self, mirror: &RefCell<Mirror<T>>, optional: bool) {
        let query = mirror.borrow().query.clone();
        let mut events = self.source.host.watch(query, WatchMetrics::default());
        while mirror.borrow().state != State::Hidden {
            let Some(event) = events.next().await else { return };
            let changed = mirror.borrow_mut().apply(event, optional);
            self.record(changed);
        }
    }

    async fn probe(&self) {
        let host = self.source.host.with_timeout(PROBE_TIMEOUT);
        loop {
            let read = Leader::confirm(&host, &self.source.confed_namespace);
            let read = match tokio::time::timeout(PROBE_TIMEOUT, read).await {
                Ok(read) => read.map_err(|error| error.to_string()),
                Err(_) => Err(format!("the host has not answered for {PROBE_TIMEOUT:?}")),
            };
            let before = self.probe.borrow().0.clone();
            let leader = read.clone().unwrap_or_else(|_| before.clone());
            let changed = leader != before;
            self.probe.replace((leader, read.err()));
            self.record(changed);
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    /// Starts or ends an outage, and counts that or any other change.
    fn record(&self, changed: bool) {
        let cause = (self.propagations.borrow().error())
            .or_else(|| self.cluster_propagations.borrow().error())
            .or_else(|| self.members.borrow().error())
            .or_else(|| self.probe.borrow().1.clone());
        let since = self.outage.borrow().as_ref().map_or_else(Timestamp::now, |it| it.since);
        let outage = cause.map(|cause| Outage { since, cause });
        if self.outage.replace(outage.clone()) != outage || changed {
            self.version.set(self.version.get() + 1);
        }
    }
}
