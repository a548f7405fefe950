//! Setting a fleet up.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::{join, join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Fleet, Member};
use crate::NAMESPACE;
use crate::cli::Cli;
use crate::janitor::unique;
use crate::operator::Operator;
use crate::proxy::Proxy;
use crate::server::{ApiServer, Host};

/// What a [`Fleet`] should be like.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FleetOptions {
    binary: PathBuf,
    kinds: Vec<String>,
    members: usize,
    own_servers: Vec<usize>,
    proxied: bool,
    registered: bool,
    running: bool,
}

impl FleetOptions {
    pub(super) fn new(binary: PathBuf) -> Self {
        Self {
            binary,
            kinds: Vec::new(),
            members: 3,
            own_servers: Vec::new(),
            proxied: false,
            registered: true,
            running: true,
        }
    }

    /// Lets the operator federate another kind, such as `Deployment.apps`.
    pub fn allow_kind(mut self, kind: &str) -> Self {
        self.kinds.push(kind.to_owned());
        self
    }

    /// So many members instead of three.
    pub fn members(self, members: usize) -> Self {
        Self { members, ..self }
    }

    /// Gives that member a server of its own, which the test may stop or freeze. That is slow:
    /// prefer [`proxied`](Self::proxied).
    pub fn own_server(mut self, member: usize) -> Self {
        self.own_servers.push(member);
        self
    }

    /// Puts a fault proxy between the operator and each cluster, the host included.
    pub fn proxied(self) -> Self {
        Self { proxied: true, ..self }
    }

    /// Leaves it to the test to register or join the members.
    pub fn unregistered(self) -> Self {
        Self { registered: false, ..self }
    }

    /// Leaves it to the test to start the operator.
    pub fn stopped(self) -> Self {
        Self { running: false, ..self }
    }

    /// The fleet that all tests of `suite` with the same options share. Keep to a namespace of your
    /// own, and leave the operator, the servers and the MemberClusters alone.
    pub async fn shared(self, suite: &'static str) -> Fleet {
        type Key = (&'static str, FleetOptions);
        static SHARED: Mutex<BTreeMap<Key, Arc<OnceCell<Fleet>>>> = Mutex::new(BTreeMap::new());
        let cell = SHARED.lock().entry((suite, self.clone())).or_default().clone();
        cell.get_or_init(|| self.private()).await.clone()
    }

    /// A fleet with a host, an operator and a federation name of its own. Returns once the
    /// operator leads and the members are Ready, as far as they are started and registered.
    pub async fn private(self) -> Fleet {
        let members = join_all((0..self.members).map(|index| self.member(index)));
        let (host, members) = join(Host::take(), members).await;
        let host_proxy = self.proxied.then(|| Arc::new(Proxy::start(&host)));
        let route =
            host_proxy.as_ref().map_or_else(|| host.kubeconfig(), |proxy| proxy.kubeconfig());
        let federation = unique("fleet");
        let options = Operator::options(&self.binary, &route, &federation);
        let fleet = Fleet {
            operator: self
                .kinds
                .iter()
                .fold(options, |options, kind| options.allow_kind(kind))
                .build(),
            cli: Cli::new(&self.binary, &host.kubeconfig()),
            host: Arc::new(host),
            host_proxy,
            members,
            federation,
        };
        if self.registered {
            join_all(fleet.members.iter().map(|member| fleet.register(member))).await;
        }
        if self.running {
            fleet.operator.restart().await;
            if self.registered {
                fleet.wait_members_ready().await;
            }
        }
        fleet
    }

    async fn member(&self, index: usize) -> Member {
        let server = match self.own_servers.contains(&index) {
            true => ApiServer::start().await,
            false => ApiServer::shared(index).await,
        };
        if self.registered {
            server.ensure_namespace(NAMESPACE).await;
        }
        let (name, labels) = identity(index);
        Member {
            name,
            labels,
            proxy: self.proxied.then(|| Arc::new(Proxy::start(&server))),
            server,
        }
    }
}

fn identity(index: usize) -> (String, Value) {
    let (region, number) = if index < 2 { ("eu", index + 1) } else { ("us", index - 1) };
    let stage = if index == 0 { "canary" } else { "prod" };
    (format!("{region}-{number}"), json!({"region": region, "stage": stage}))
}
