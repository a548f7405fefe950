//! The MemberClusters on the host, and their credentials Secrets.

use std::time::Duration;

use confed_api::{
    API_VERSION, MemberCluster,
    conditions::{self, Condition},
    member_key, member_kind,
};
use confed_client::{Cause, Cluster, Query, Typed};
use confed_cluster_registry::{RENEWED, StoredMember, served_member};
use confed_model::{Action, ObjectKey, Operation, Reason, marks};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Joined,
    error::{During, Error},
};

/// Annotation on a joined MemberCluster: the installation whose account was made in it.
pub(crate) const JOINED_AS: &str = "confed.dev/joined-as";

/// The value of [`marks::INTERNAL`] on a Secret with credentials that were only copied in.
pub const KEPT: &str = "kept-credentials";

pub(crate) fn made_by_join(secret: &Secret) -> bool {
    matches!(secret.label(marks::INTERNAL), Some(RENEWED | KEPT))
}

/// The Secret at `key` on the host, if there is one.
pub async fn read_secret(host: &Cluster, key: &ObjectKey) -> Result<Option<Secret>, Error> {
    host.api(key.namespace()).get(key.name()).await.during(format!("read {key} on the host"))
}

/// Every MemberCluster on the host.
pub async fn stored_members(host: &Cluster) -> Result<Vec<StoredMember>, Error> {
    let mut all = Vec::new();
    match host.list(&Query::new(member_kind()), |it| all.push(StoredMember::of(&it))).await {
        Err(error) if error.cause() == Cause::KindMissing => Err(Error::NotInstalled),
        listed => listed.map(|_| all).during("list the members on the host"),
    }
}

/// The names of all members.
pub async fn member_names(host: &Cluster) -> Result<Vec<String>, Error> {
    Ok(stored_members(host).await?.iter().map(|it| it.name().to_owned()).collect())
}

/// One member, if it exists, and all the others.
pub(crate) struct MemberList {
    name: String,
    pub(crate) own: Option<StoredMember>,
    others: Vec<StoredMember>,
}

impl MemberList {
    pub(crate) async fn read(host: &Cluster, name: &str) -> Result<Self, Error> {
        let mut others = stored_members(host).await?;
        let own = others.extract_if(.., |member| member.name() == name).next();
        Ok(Self { name: name.to_owned(), own, others })
    }

    /// The name of the Secret that the member has, or else gets by default.
    pub(crate) fn secret_name(&self) -> &str {
        self.own.as_ref().map_or(&self.name, |own| &own.member.spec.credentials.secret_name)
    }

    /// The write that makes the MemberCluster of `member`'s fields, or adds them to it. Unless
    /// `namespaces` is empty, the member is confined to them.
    pub(crate) fn registration(&self, mut member: Value, namespaces: &[String]) -> Operation {
        (member["apiVersion"], member["kind"]) = (API_VERSION.into(), "MemberCluster".into());
        member["metadata"]["name"] = json!(self.name);
        if !namespaces.is_empty() {
            member["spec"]["namespaces"] = json!(namespaces);
        }
        let action = if self.own.is_some() { Action::Patch } else { Action::Create };
        Operation::new(member_key(&self.name), action(member.to_string().into()))
    }

    /// The name of another member that is the cluster `id`.
    pub(crate) fn duplicate_of(&self, id: &str) -> Option<&str> {
        let same = self.others.iter().filter(|other| other.known_cluster_id() == Some(id));
        served_member(id, same).map(StoredMember::name)
    }

    /// Whether another member's credentials are in the Secret `name`.
    pub(crate) fn shares_secret(&self, name: &str) -> bool {
        self.others.iter().any(|other| other.member.spec.credentials.secret_name == name)
    }
}

/// The Ready condition of `member`, if it is about the present spec.
pub(crate) fn readiness(member: &MemberCluster) -> Option<&Condition> {
    let ready = conditions::find(&member.status.as_ref()?.conditions, conditions::READY)?;
    (ready.observed_generation >= member.metadata.generation).then_some(ready)
}

/// Waits for at most `timeout` until the operator finds the member `name` Ready after `joined`.
///
/// Returns its Ready condition, true or not, or `None` if no operator has looked at it since.
pub async fn await_ready(
    host: &Cluster,
    name: &str,
    joined: &Joined,
    timeout: Duration,
) -> Result<Option<Condition>, Error> {
    let deadline = Instant::now() + timeout;
    loop {
        let object = host.get(&member_key(name)).await.during("read the member on the host")?;
        let stored = StoredMember::of(&object.ok_or_else(|| Error::NoSuchMember(name.into()))?);
        let member = stored.valid()?;
        let expiry = member.status.as_ref().and_then(|it| it.credentials_expire_at.as_ref());
        let ready = readiness(member).filter(|ready| match expiry {
            Some(expiry) => Some(expiry.0) != joined.replaced,
            // A token that works shows its expiry, so this Ready is about earlier credentials.
            None => !ready.is_true() || joined.expires.is_none(),
        });
        // Other failures may pass as the new credentials take effect, but these two need a takeover.
        let fenced = [Reason::ClaimedByAnotherHost, Reason::HostRestored];
        let is_final = ready.is_some_and(|it| it.is_true() || fenced.contains(&it.reason));
        if is_final || Instant::now() >= deadline {
            return Ok(ready.cloned());
        }
        sleep(Duration::from_millis(200)).await;
    }
}
