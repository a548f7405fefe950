//! One health probe of a member.

use confed_api::Provider;
use confed_client::{Cause, Cluster, Error};
use confed_model::Reason;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;

use crate::{
    MemberError, claim::Claim, credentials::MemberClient, error::is_refusal, provider_remedy,
};

/// What a probe that passed saw.
pub(crate) struct ProbeResult {
    pub(crate) cluster_id: String,
    pub(crate) version: Option<String>,
    /// A refusal here does not make the member unhealthy: it can still be reported on.
    pub(crate) claim: Result<Claim, Error>,
}

/// The UID of a cluster's `kube-system` namespace.
///
/// Unlike `/version` and `/readyz`, it cannot be read anonymously, so it also tests credentials.
pub async fn cluster_id(cluster: &Cluster) -> Result<String, Error> {
    let namespace = cluster.api::<Namespace>("").get("kube-system").await?;
    let missing =
        "the server has no namespace kube-system; check the server address in the kubeconfig";
    namespace.and_then(|it| it.metadata.uid).ok_or_else(|| Error::new(Cause::NotFound, missing))
}

/// Reads the cluster's ID and its claim, and its version if `with_version`.
pub(crate) async fn probe(
    cluster: &Cluster,
    federation: &str,
    with_version: bool,
) -> Result<ProbeResult, Error> {
    // Alone first, so that a member that is failing gets one request a try.
    let cluster_id = cluster_id(cluster).await?;
    let version = async {
        if !with_version {
            return None;
        }
        let reply = cluster.get_path("/version").await.ok()?;
        Some(reply["gitVersion"].as_str()?.chars().take(64).collect())
    };
    match tokio::join!(Claim::read(cluster, federation), version) {
        (Err(error), _) if !is_refusal(&error) => Err(error),
        (claim, version) => Ok(ProbeResult { cluster_id, version, claim }),
    }
}

/// A failed probe, with what to do about it.
pub(crate) fn explain(error: MemberError, client: &MemberClient) -> MemberError {
    const JOIN: &str = "join again with `confed join`, or put new credentials in the Secret";
    let is_refused = error.is(Cause::Unauthorized) || error.is(Cause::Forbidden);
    match (client.source.provider, client.identity.expires) {
        _ if client.has_agent && error.is(Cause::Timeout) => {
            let message = "timeout: the agent or its API server does not answer";
            MemberError::new(Reason::Timeout, message)
        }
        _ if client.has_agent && is_refused => {
            error.remedy("check the agent's service account and its roles in the member")
        }
        (Some(provider), _) if is_refused => {
            error.remedy(provider_remedy(provider, &client.source))
        }
        (Some(provider), _) if provider != Provider::HostIssuer && error.is(Cause::Timeout) => {
            error.remedy("check the route to the member, and to the cloud's token service")
        }
        // Reported during an outage too, because it will outlast the outage.
        (_, Some(at)) if at <= Timestamp::now() => {
            MemberError::new(Reason::CredentialsExpired, format!("the credentials expired at {at}"))
                .remedy(JOIN)
        }
        // The limit varies from probe to probe, and naming it would rewrite the status.
        _ if error.is(Cause::Timeout) => {
            MemberError::new(Reason::Timeout, "timeout: the API server does not answer")
        }
        _ if error.is(Cause::Unauthorized) => error.remedy(JOIN),
        _ if error.is(Cause::Forbidden) => {
            error.remedy("grant the right to get namespaces, or join again with `confed join`")
        }
        _ => error,
    }
}
