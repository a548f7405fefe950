//! The handle on one cluster.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::Request;
use serde_json::Value;

use crate::{
    Cause, Connector, CredentialProvider, Error, Gate,
    discovery::Discovery,
    member_config,
    refusal::About,
    transport::{REQUEST_TIMEOUT, Transport},
};

/// One cluster's API. Clones share their connections, which close with the last clone and watch.
///
/// It connects on first use. It speaks HTTP/2 where the server does, and HTTP/1.1 elsewhere.
#[derive(Clone, derive_more::Debug)]
#[debug("Cluster({:?})", self.server())]
pub struct Cluster {
    inner: Arc<Inner>,
    pub(crate) gate: Option<Gate>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) namespaces: Option<Arc<[String]>>,
}

struct Inner {
    transport: Transport,
    discovery: Discovery,
}

impl Cluster {
    /// A cluster from a trusted configuration, which may read files and run an exec plugin.
    ///
    /// It blocks while a plugin gives its first credential, unless one has done so in this process.
    pub fn from_config(config: kube::Config) -> Result<Self, Error> {
        Self::new(config, None, None)
    }

    /// [`from_config`](Self::from_config), with `credentials` in place of the configuration's user,
    /// and `connector` in place of TCP and its proxy. TLS still runs over the connector's stream.
    pub fn new(
        config: kube::Config,
        credentials: Option<Arc<dyn CredentialProvider>>,
        connector: Option<Arc<dyn Connector>>,
    ) -> Result<Self, Error> {
        let transport = Transport::new(config, credentials, connector)?;
        let inner = Arc::new(Inner { transport, discovery: Discovery::default() });
        Ok(Self { inner, gate: None, timeout: None, namespaces: None })
    }

    /// [`from_config`](Self::from_config) for a command: a slow plugin holds up no other task, and
    /// the cluster is [`retrying`](Self::retrying).
    pub async fn for_command(config: kube::Config) -> Result<Self, Error> {
        let made = tokio::task::spawn_blocking(|| Self::from_config(config)).await;
        Ok(made
            .map_err(|error| Error::transport("cannot load the credentials", &error))??
            .retrying())
    }

    /// Makes it and its clones wait and try again, as kubectl does, when the server answers with
    /// `Retry-After`. The operator's own queues and rate limits need to see that answer instead.
    pub fn retrying(self) -> Self {
        self.inner.transport.obey_retry_after();
        self
    }

    /// A handle on the same connections that sends a write only if `gate` is open once a connection
    /// is ready. Otherwise the error's cause is [`Withheld`](crate::Cause::Withheld).
    pub fn gated(&self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self.clone() }
    }

    /// A handle on the same connections that runs each request about one object
    /// [`within`](Self::within) `limit`, in place of the usual 30 s.
    pub fn with_timeout(&self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self.clone() }
    }

    /// Gives `requests` to this cluster one time limit together. If it passes, later requests use a
    /// new connection, because the present one may be dead.
    pub async fn within<T, E: From<Error>>(
        &self,
        limit: Duration,
        requests: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::time::timeout(limit, requests).await.unwrap_or_else(|_| {
            self.reconnect();
            Err(Error::new(Cause::Timeout, format!("no answer within {limit:?}")).into())
        })
    }

    /// A cluster from an untrusted kubeconfig, which [`member_config`] checks first.
    pub async fn from_member_kubeconfig(kubeconfig: &[u8]) -> Result<Self, Error> {
        Self::from_config(member_config(kubeconfig)?)
    }

    /// The server's URL.
    pub fn server(&self) -> &http::Uri {
        self.inner.transport.server()
    }

    /// GETs a JSON object that is not a resource, such as `/version`. `path` is used as it is.
    pub async fn get_path(&self, path: &str) -> Result<Value, Error> {
        let request = Request::new(Bytes::new());
        let reply = self.transport().request(path, request, REQUEST_TIMEOUT, About::default());
        reply.await?.object().await
    }

    /// The time of the quickest answer in the last ten minutes, which tells how far away the server is.
    pub fn round_trip(&self) -> Option<Duration> {
        self.inner.transport.round_trip()
    }

    /// Makes later requests use a new connection, for when the present one seems dead.
    pub fn reconnect(&self) {
        self.inner.transport.reconnect();
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.inner.transport
    }

    pub(crate) fn discovery(&self) -> &Discovery {
        &self.inner.discovery
    }
}

#[cfg(test)]
mod tests {
    use futures::future::BoxFuture;
    use k8s_openapi::api::core::v1::Namespace;
    use parking_lot::Mutex;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;
    use crate::{Credential, Io};

    /// Hands out one in-memory stream, and closes the gate while doing so.
    struct Pipe(Mutex<Option<DuplexStream>>, Gate);

    impl Connector for Pipe {
        fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Io>, Error>> {
            self.1.close();
            let stream = self.0.lock().take().ok_or(Error::new(Cause::Connect, "used up"));
            Box::pin(async { Ok(Box::new(stream?) as _) })
        }
    }

    /// A cluster whose leader gate closes as it connects, and the server's end of its stream.
    fn piped() -> (Cluster, DuplexStream) {
        let ((client, server), gate) = (duplex(4096), Gate::always_open());
        let authorization = Some("Bearer provided".try_into().unwrap());
        let credential = Arc::new(Credential { authorization, certificate: None });
        let pipe = Arc::new(Pipe(Mutex::new(Some(client)), gate.clone()));
        let config = kube::Config::new("http://127.0.0.1".parse().unwrap());
        (Cluster::new(config, Some(credential), Some(pipe)).unwrap().gated(&gate), server)
    }

    async fn read_request(server: &mut DuplexStream) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(server.read_u8().await.unwrap().into());
        }
        head
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_uses_the_given_provider_and_connector() {
        let (cluster, mut server) = piped();
        let serve = async {
            let head = read_request(&mut server).await;
            server.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").await.unwrap();
            head
        };
        let (reply, head) = tokio::join!(cluster.get_path("/version"), serve);
        assert!(reply.is_ok() && head.contains("authorization: Bearer provided"), "{head}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_is_not_polled_holds_up_no_other() {
        struct Slow;
        impl Connector for Slow {
            fn connect(&self) -> BoxFuture<'_, Result<Box<dyn Io>, Error>> {
                Box::pin(async {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    Err(Error::new(Cause::Connect, "refused"))
                })
            }
        }
        let config = kube::Config::new("http://127.0.0.1".parse().unwrap());
        let cluster = Cluster::new(config, None, Some(Arc::new(Slow))).unwrap();
        let kind = confed_model::Kind::new("apps", "Deployment");
        let mut stalled = Box::pin(cluster.resource(&kind, None));
        assert!(tokio::time::timeout(Duration::from_millis(1), &mut stalled).await.is_err());
        let start = tokio::time::Instant::now();
        let (version, resource) =
            tokio::join!(cluster.get_path("/version"), cluster.resource(&kind, None));
        assert!(version.is_err() && resource.is_err() && start.elapsed().as_secs() < 2);
    }

    #[tokio::test(start_paused = true)]
    async fn the_gate_is_checked_after_connecting() {
        let (cluster, mut server) = piped();
        assert_eq!(cluster.create_namespace("a").await.unwrap_err().cause(), Cause::Withheld);
        let read = tokio::time::timeout(Duration::from_secs(1), server.read_u8()).await;
        assert!(!matches!(read, Ok(Ok(_))), "the write was sent");
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_may_be_shorter_or_longer_than_the_usual_one() {
        for limit in [REQUEST_TIMEOUT / 2, REQUEST_TIMEOUT * 2] {
            let ((cluster, _server), start) = (piped(), tokio::time::Instant::now());
            let error =
                cluster.with_timeout(limit).api::<Namespace>("").get("a").await.unwrap_err();
            assert_eq!((error.cause(), start.elapsed()), (Cause::Timeout, limit));
        }
    }
}
