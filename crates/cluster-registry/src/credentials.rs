//! From a Secret on the host to a client for the member.

use std::sync::Arc;

use confed_api::{Credentials, MemberCluster, MemberClusterSpec, Provider};
use confed_client::{Cause, Cluster, Error, Query, Typed, member_config};
use confed_model::{Digest, Reason, marks};
use confed_source_cache::Reference;
use confed_tunnel::{Enrolment, Route, command_client, is_enrolment};
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::watch;

use crate::{
    CloudIdentity, MemberError, Options,
    host_issuer::{self, audience},
    identity::Identity,
    token_cache::TokenCache,
};

/// The value of [`marks::INTERNAL`] on a Secret whose token the operator renews.
pub const RENEWED: &str = "credentials";

/// A client for `member`, from its credentials Secret in the operator's `namespace`.
///
/// The kubeconfig is checked as the operator checks it. A member with an agent is reached through
/// the operator. The member itself is not contacted.
/// The client is for a command: it is [retrying](Cluster::retrying).
pub async fn connect(
    host: &Cluster,
    namespace: &str,
    member: &MemberCluster,
) -> Result<Cluster, MemberError> {
    let source = SecretRef { host, namespace, credentials: &member.spec.credentials };
    let secret = source.read().await?;
    let through_agent = |secret: &Secret| Ok(command_client(host, secret)?);
    let cluster = source.client(source.method(secret.as_ref())?, through_agent).await?;
    Ok(cluster.confined(&member.spec.namespaces).retrying())
}

/// Whether the credentials Secret of `member` can be read, and stands for an agent.
pub async fn has_agent(host: &Cluster, namespace: &str, member: &MemberCluster) -> bool {
    let source = SecretRef { host, namespace, credentials: &member.spec.credentials };
    matches!(source.read().await, Ok(Some(secret)) if is_enrolment(&secret))
}

/// How a member is reached, by what its Secret holds.
#[derive(Clone, Copy)]
enum Method<'a> {
    Kubeconfig(&'a [u8]),
    /// A kubeconfig whose user is not used, and the Secret that says which cloud's tokens its server
    /// may be sent.
    Provider(Provider, &'a Secret, &'a [u8]),
    Agent(&'a Secret),
}

impl Method<'_> {
    /// Changes when the client must be made again. The hub follows an agent's keys by itself.
    fn digest(self) -> Option<Digest> {
        match self {
            Self::Kubeconfig(text) | Self::Provider(Provider::HostIssuer, _, text) => {
                Some(Digest::of_bytes(text))
            }
            Self::Provider(_, secret, _) => {
                Some(Digest::of_bytes(serde_json::json!(secret.data).to_string().as_bytes()))
            }
            Self::Agent(_) => None,
        }
    }
}

/// The expiry of a member's credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    /// When they expire.
    pub at: jiff::Timestamp,
    /// Whether the operator renews them before that.
    pub renewed: bool,
}

/// When the credentials of `member` expire, if they say so.
pub async fn credentials_expiry(
    host: &Cluster,
    namespace: &str,
    member: &MemberCluster,
) -> Result<Option<Expiry>, MemberError> {
    let source = SecretRef { host, namespace, credentials: &member.spec.credentials };
    let secret = source.read().await?;
    let Method::Kubeconfig(text) = source.method(secret.as_ref())? else { return Ok(None) };
    let identity = Identity::of(text);
    let renewed = identity.token.is_some() && secret.as_ref().is_some_and(is_made_by_join);
    Ok(identity.expires.map(|at| Expiry { at, renewed }))
}

/// A checked kubeconfig and its client.
pub(crate) struct MemberClient {
    pub(crate) cluster: Cluster,
    pub(crate) identity: Identity,
    pub(crate) source: Credentials,
    /// Of the kubeconfig, if its credentials are used.
    pub(crate) digest: Digest,
    pub(crate) has_agent: bool,
}

/// What to check when a member refuses the tokens of `provider` for `credentials`.
pub fn provider_remedy(provider: Provider, credentials: &Credentials) -> String {
    let accepts = match provider {
        Provider::HostIssuer => {
            format!("trusts the host's issuer for the audience {}", audience(credentials))
        }
        Provider::Eks => "has the Secret's clusterName and an access entry for the IAM role".into(),
        Provider::Gke => "is in a project where the identity has container.clusters.get".into(),
        Provider::Aks => "uses Microsoft Entra ID, in the identity's tenant".into(),
    };
    format!("check that the member {accepts}, and binds confed's roles to its user")
}

/// A client that has been probed, and the cluster that it reaches.
#[derive(Clone)]
pub(crate) struct ProbedClient {
    pub(crate) client: Arc<MemberClient>,
    pub(crate) cluster_id: Arc<str>,
}

impl PartialEq for ProbedClient {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.client, &other.client) && self.cluster_id == other.cluster_id
    }
}

/// What a client was made from: the spec's credentials and namespaces, and the kubeconfig's digest or
/// why there was none.
type Origin = (Credentials, Vec<String>, Result<Option<Digest>, MemberError>);

/// Follows one member's credentials Secret.
#[derive(Default)]
pub(crate) struct CredentialsWatcher {
    /// Changes whenever [`refresh`](Self::refresh) may find something new.
    pub(crate) changes: watch::Sender<()>,
    reference: Option<(String, Reference)>,
    seen: Option<Origin>,
    /// Keeps the member's agent admitted.
    route: Option<Route>,
    /// `None` until the Secret has been read.
    pub(crate) client: Option<Result<Arc<MemberClient>, MemberError>>,
    /// Whether the Secret is one that `confed join` made.
    pub(crate) made_by_join: bool,
}

impl CredentialsWatcher {
    /// Brings `client` up to date from the cache. Returns whether it changed.
    pub(crate) async fn refresh(&mut self, options: &Options, spec: &MemberClusterSpec) -> bool {
        let credentials = &spec.credentials;
        let view = self.reference(options, &credentials.secret_name).peek();
        let source = SecretRef { host: &options.host, namespace: &options.namespace, credentials };
        let secret = match (view.objects, view.error) {
            (Some(objects), _) => objects.first().map(|it| Secret::decode(it)).transpose(),
            (None, Some(error)) if error.cause() == Cause::Forbidden => Err(error),
            (None, _) => return false,
        };
        let found = match &secret {
            Ok(secret) => {
                self.made_by_join = secret.as_ref().is_some_and(is_made_by_join);
                source.method(secret.as_ref())
            }
            Err(error) => Err(source.unreadable(error)),
        };
        let digest = found.clone().map(Method::digest);
        let seen = Some((credentials.clone(), spec.namespaces.clone(), digest));
        if self.seen == seen {
            return false;
        }
        self.seen = seen;
        let hub = options.hub.as_ref().filter(|_| matches!(found, Ok(Method::Agent(_))));
        self.route = hub.map(|hub| hub.route(&credentials.secret_name));
        let client = async {
            let method = found?;
            let through_agent =
                |_: &Secret| Ok(self.route.as_ref().ok_or_else(not_listening)?.client()?);
            let cluster = source.client(method, through_agent).await?;
            let cluster = cluster.gated(&options.gate).confined(&spec.namespaces);
            let text = if let Method::Kubeconfig(text) = method { text } else { &[] };
            let (source, has_agent) = (credentials.clone(), matches!(method, Method::Agent(_)));
            let (identity, digest) = (Identity::of(text), Digest::of_bytes(text));
            Ok(Arc::new(MemberClient { cluster, identity, source, digest, has_agent }))
        };
        self.client = Some(client.await);
        true
    }

    fn reference(&mut self, options: &Options, name: &str) -> &Reference {
        self.reference.take_if(|(followed, _)| followed != name);
        let (_, reference) = self.reference.get_or_insert_with(|| {
            let query = Query::object(&Secret::key(&options.namespace, name));
            let changes = self.changes.clone();
            let listener = move |_| changes.send_replace(());
            let reference = options.sources.register(query, listener);
            reference.load();
            (name.to_owned(), reference)
        });
        reference
    }
}

fn not_listening() -> MemberError {
    MemberError::new(Reason::ConnectionFailed, "the operator does not listen for agents")
        .remedy("give it --tunnel-listen, which in its chart is tunnel.enabled")
}

pub(crate) fn is_made_by_join(secret: &Secret) -> bool {
    secret.label(marks::INTERNAL) == Some(RENEWED)
}

/// The value of `key` in a credentials Secret.
pub fn kubeconfig_in<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

/// Where a member's kubeconfig is stored.
#[derive(derive_more::Display)]
#[display("Secret {namespace}/{}", credentials.secret_name)]
struct SecretRef<'a> {
    host: &'a Cluster,
    namespace: &'a str,
    credentials: &'a Credentials,
}

impl SecretRef<'_> {
    async fn read(&self) -> Result<Option<Secret>, MemberError> {
        let secret = self.host.api(self.namespace).get(&self.credentials.secret_name).await;
        secret.map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &Error) -> MemberError {
        MemberError::new(Reason::SecretUnreadable, format!("cannot read {self}: {error}"))
    }

    fn method<'s>(&self, secret: Option<&'s Secret>) -> Result<Method<'s>, MemberError> {
        let secret = secret.ok_or_else(|| {
            MemberError::new(Reason::SecretMissing, format!("{self} does not exist"))
                .remedy("create it with the member's kubeconfig, or run `confed join`")
        })?;
        if is_enrolment(secret) {
            return Enrolment::of(secret).map(|_| Method::Agent(secret)).map_err(|error| {
                MemberError::new(Reason::SecretKeyMissing, error)
                    .remedy("run `confed invite` again")
            });
        }
        let key = &self.credentials.key;
        let text = kubeconfig_in(secret, key).ok_or_else(|| {
            MemberError::new(Reason::SecretKeyMissing, format!("{self} has no key {key:?}"))
                .remedy("put the kubeconfig there, or set spec.credentials.key")
        })?;
        Ok(match self.credentials.provider {
            Some(provider) => Method::Provider(provider, secret, text),
            None => Method::Kubeconfig(text),
        })
    }

    /// Builds a client, for the operator and for commands alike. Only their way to an agent differs.
    async fn client(
        &self,
        method: Method<'_>,
        through_agent: impl FnOnce(&Secret) -> Result<Cluster, MemberError>,
    ) -> Result<Cluster, MemberError> {
        let cluster = match method {
            Method::Agent(secret) => return through_agent(secret),
            Method::Kubeconfig(text) => Cluster::from_member_kubeconfig(text).await,
            Method::Provider(provider, secret, text) => {
                let mut config = member_config(text).map_err(|error| error.during(self))?;
                config.auth_info = Default::default();
                let tokens = self.tokens(provider, secret, &config).map_err(|why| {
                    MemberError::new(Reason::InvalidKubeconfig, format!("{self} {why}"))
                })?;
                Cluster::new(config, Some(tokens), None)
            }
        };
        Ok(cluster.map_err(|error| error.during(self))?)
    }

    /// The tokens that take the place of the kubeconfig's user. The error continues "The Secret".
    fn tokens(
        &self,
        provider: Provider,
        secret: &Secret,
        config: &kube::Config,
    ) -> Result<Arc<TokenCache>, String> {
        if provider == Provider::HostIssuer {
            Ok(Arc::new(host_issuer::tokens(self.host, self.namespace, audience(self.credentials))))
        } else if self.credentials.key == "kubeconfig" {
            Ok(CloudIdentity::of(provider, secret, config)?.tokens())
        } else {
            // The MemberCluster chooses the key, and the Secret's consent is for one server.
            Err("allows a cloud's tokens only for the server in its key kubeconfig".into())
        }
    }
}
