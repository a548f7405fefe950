//! A host and a member that both run controllers, and the operator between them.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use confed_testbed::{ApiServer, ControllerManager, Fleet, Webhook};
use serde_json::json;

use super::catalog::Kind;
use super::{Tally, admission};

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

pub(super) struct Rig {
    /// First, so that they end before the host is given back.
    _controllers: [ControllerManager; 2],
    _webhooks: Vec<Webhook>,
    pub(super) fleet: Fleet,
    pub(super) namespace: String,
    pub(super) tally: RefCell<Tally>,
    /// The operator's time at work before its last start, and that start unless it is restarting.
    clock: Cell<(Duration, Option<Instant>)>,
}

impl Rig {
    pub(super) async fn start(kinds: &[Kind]) -> Self {
        let options = crate::federation::setup::options().members(1).own_server(0).stopped();
        let options = kinds.iter().fold(options, |all, kind| all.allow_kind(&kind.qualified()));
        let fleet = options.private().await;
        let (host, member) = (&**fleet.host, &fleet.members[0].server);
        let controllers = tokio::join!(furnish(host, "host-class"), furnish(member, "own-class"));
        let namespace = fleet.namespace("differential").await;
        let webhooks = admission::install(member, &namespace).await;
        // A DaemonSet has pods only where there is a node, and a new one is tainted as not ready.
        let node = json!({"name": "node", "labels": {"disk": "ssd"}});
        member.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": node})).await;
        member.patch("Node", "", "node", json!({"spec": {"taints": null}})).await;
        fleet.operator.restart().await;
        fleet.wait_members_ready().await;
        Self {
            _controllers: controllers.into(),
            _webhooks: webhooks,
            fleet,
            namespace,
            tally: RefCell::default(),
            clock: Cell::new((Duration::ZERO, Some(Instant::now()))),
        }
    }

    pub(super) fn host(&self) -> &ApiServer {
        &self.fleet.host
    }

    pub(super) fn member(&self) -> &ApiServer {
        &self.fleet.members[0].server
    }

    /// For how long an operator has been at work. Nothing is due from it while it restarts.
    pub(super) fn uptime(&self) -> Duration {
        let (earlier, start) = self.clock.get();
        earlier + start.map_or(Duration::ZERO, |start| start.elapsed())
    }

    pub(super) async fn restart_operator(&self, crash: bool) {
        assert!(self.fleet.operator.is_running(), "the operator ended by itself");
        let uptime = self.uptime();
        println!("{uptime:.1?}: the operator is {}", if crash { "killed" } else { "restarted" });
        self.clock.set((uptime, None));
        if crash {
            self.fleet.crash_operator().await;
        }
        self.fleet.operator.restart().await;
        self.clock.set((uptime, Some(Instant::now())));
        self.tally.borrow_mut().restarts += 1;
    }
}

/// Gives the cluster the custom kind, a default storage class of its own, and controllers.
async fn furnish(cluster: &ApiServer, class: &str) -> ControllerManager {
    cluster.apply(WIDGETS).await;
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    cluster
        .create(json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": class, "annotations": default},
            "provisioner": "example.com/none",
            "volumeBindingMode": "WaitForFirstConsumer",
        }))
        .await;
    cluster.start_controllers().await
}
