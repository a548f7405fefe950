//! Sending the queries of checks to the providers that the settings name.

mod connection;
mod reply;

use std::{collections::HashMap, sync::Arc, time::Duration};

use confed_client::{Cluster, Error, RawReply};
use confed_model::{MetricProvider, ProviderService};
use confed_planner::rollout::{MetricQuery, Reading};
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use self::connection::connect;
use crate::{MemberClient, clients::HostClient};

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 256 << 10;
/// How long a connection is used before its Secret is read again.
const LIFETIME: Duration = Duration::from_secs(60);

struct Connection {
    provider: MetricProvider,
    made: Instant,
    client: OnceCell<Cluster>,
}

/// The connections to the providers that have a URL, which all rollouts share.
pub(crate) struct ProviderClients {
    host: Arc<dyn HostClient>,
    /// The operator's, where the credentials are.
    namespace: String,
    connections: Mutex<HashMap<String, Arc<Connection>>>,
}

impl ProviderClients {
    pub(crate) fn new(host: Arc<dyn HostClient>, namespace: String) -> Self {
        Self { host, namespace, connections: Mutex::default() }
    }

    /// Runs `query` on `provider`, for `member`.
    pub(crate) async fn query(
        &self,
        query: &MetricQuery,
        provider: &MetricProvider,
        member: &dyn MemberClient,
    ) -> Reading {
        let name = &query.provider;
        let query: String = form_urlencoded::byte_serialize(query.text.as_bytes()).collect();
        let path = format!("/api/v1/query?query={query}&timeout={}s", QUERY_TIMEOUT.as_secs());
        let request = async {
            match &provider.service {
                Some(service) => ask_service(member, service, &path).await,
                None => self.ask_url(name, provider, &path).await,
            }
        };
        let late = |_| Reading::Unavailable("it did not answer in time".into());
        timeout(QUERY_TIMEOUT, request).await.unwrap_or_else(late)
    }

    async fn ask_url(&self, name: &str, provider: &MetricProvider, path: &str) -> Reading {
        let connection = {
            let mut connections = self.connections.lock();
            connections.retain(|known, it| {
                it.made.elapsed() < LIFETIME && (known != name || it.provider == *provider)
            });
            let (made, client) = (Instant::now(), OnceCell::new());
            let new = || Arc::new(Connection { provider: provider.clone(), made, client });
            Arc::clone(connections.entry(name.into()).or_insert_with(new))
        };
        let connect = || connect(provider, &*self.host, &self.namespace);
        let client = match connection.client.get_or_try_init(connect).await {
            Ok(client) => client,
            Err(why) => return Reading::Unavailable(why.into()),
        };
        let reply = client.get_raw(path, LARGEST_REPLY).await;
        // The Secret may have been replaced.
        if matches!(reply, Err(_) | Ok(RawReply { code: 401 | 403, .. })) {
            self.connections.lock().remove(name);
        }
        reading(name, reply)
    }
}

async fn ask_service(member: &dyn MemberClient, service: &ProviderService, path: &str) -> Reading {
    let (namespace, name) = (&service.namespace, service.proxy_name());
    let prefix = service.path.as_deref().unwrap_or_default().trim_end_matches('/');
    let path = format!("/api/v1/namespaces/{namespace}/services/{name}/proxy{prefix}{path}");
    match member.get_raw(&path, LARGEST_REPLY).await {
        Ok(RawReply { code: 403, .. }) => Reading::Unavailable(format!(
            "the member forbids it (403); confed needs get on services/proxy {name} in {namespace} there"
        )),
        reply => reading(&name, reply),
    }
}

fn reading(provider: &str, reply: Result<RawReply, Error>) -> Reading {
    match reply {
        Ok(RawReply { code, body: Some(body) }) => reply::read(code, &body),
        Ok(RawReply { body: None, .. }) => Reading::Unavailable(format!(
            "its answer is over {} KiB; aggregate the query",
            LARGEST_REPLY >> 10
        )),
        Err(error) => {
            tracing::debug!(provider, %error, "a check's query failed");
            reply::failure(&error)
        }
    }
}
