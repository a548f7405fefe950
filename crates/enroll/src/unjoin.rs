//! Ending a membership. Copies are never touched.

use std::time::Duration;

use confed_api::{MemberCluster, MemberClusterSpec};
use confed_client::{Cause, Cluster, Typed};
use confed_cluster_registry::{
    MEMBER_NAMESPACE, RENEWED, StoredMember, claim_name, connect, release_claim,
    remove_flow_control,
};
use confed_model::{ObjectKey, marks};
use confed_tunnel::is_enrolment;
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMeta;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    account::Account,
    error::{During, Error},
    members::{self, JOINED_AS, MemberList, made_by_join, read_secret},
    rights::Access,
    verify::{self, MEMBER_TIMEOUT},
};

/// How long the operator gets to show that it has seen a suspension.
const SUSPENSION: Duration = Duration::from_secs(2);

/// How each command begins that the caller is told to run.
const DELETE: &str = "  kubectl delete --ignore-not-found";

/// Which member to unjoin.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnjoinOptions {
    /// The member's name.
    pub name: String,
    /// The operator's namespace on the host.
    pub namespace: String,
    /// The installation's name, for a member that was not registered by join, which records it.
    pub federation: String,
    /// The caller's own kubeconfig for the member. Without it, the stored credentials are used.
    pub member: Option<kube::Config>,
}

impl UnjoinOptions {
    /// Unjoins `name` with its stored credentials.
    pub fn new(name: &str, namespace: &str, federation: &str) -> Self {
        let (name, namespace) = (name.to_owned(), namespace.to_owned());
        Self { name, namespace, federation: federation.to_owned(), member: None }
    }
}

/// What [`unjoin`] did besides deleting the MemberCluster.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Unjoined {
    /// What was left on purpose or is harmless, a sentence each.
    pub notes: Vec<String>,
    /// Why confed's access to the member may still be there, and how to remove it.
    pub unfinished: Option<String>,
    /// Whether that may leave a token valid that join made.
    pub token_may_be_valid: bool,
}

/// Deletes the MemberCluster, the Secret that join made, and confed's access to the member.
///
/// A member that does not answer delays it by some seconds, and is unjoined all the same. Run again
/// after the MemberCluster is gone, it finishes with the Secret of that name, if join made it.
pub async fn unjoin(host: &Cluster, options: &UnjoinOptions) -> Result<Unjoined, Error> {
    let members = &MemberList::read(host, &options.name).await?;
    let secret_key = Secret::key(&options.namespace, members.secret_name());
    let secret = read_secret(host, &secret_key).await?;
    let (own, is_shared) = (members.own.as_ref(), members.shares_secret(secret_key.name()));
    let has_agent = secret.as_ref().is_some_and(is_enrolment);
    if own.is_none() && (is_shared || !has_agent && !secret.as_ref().is_some_and(made_by_join)) {
        return Err(Error::NoSuchMember(options.name.clone()));
    }
    let unjoin = Unjoin { host, options, members, own, secret_key, secret, is_shared };
    if has_agent { unjoin.with_agent().await } else { unjoin.with_kubeconfig().await }
}

struct Unjoin<'a> {
    host: &'a Cluster,
    options: &'a UnjoinOptions,
    members: &'a MemberList,
    /// The MemberCluster, unless it was gone already.
    own: Option<&'a StoredMember>,
    secret_key: ObjectKey,
    secret: Option<Secret>,
    /// Another member uses the Secret too, so it stays.
    is_shared: bool,
}

impl Unjoin<'_> {
    async fn with_kubeconfig(&self) -> Result<Unjoined, Error> {
        let (name, secret_key) = (&self.options.name, &self.secret_key);
        let joined_as = self.own.and_then(|it| it.member.annotation(JOINED_AS));
        let lacks_secret = self.secret.is_none() && joined_as.is_some();
        let mut notes = Vec::new();
        if self.own.is_none() {
            notes.push(format!("its MemberCluster was gone already, but not {secret_key}"));
        } else if lacks_secret && self.options.member.is_none() {
            return Err(Error::Unusable(format!(
                "{secret_key} is not on the host, so confed's access to {name} cannot be removed; \
                 check --confed-namespace, or give --member-kubeconfig or --member-context. If the \
                 cluster is gone too, run `kubectl delete membercluster {name}`"
            )));
        } else if lacks_secret {
            notes.push(format!(
                "{secret_key} was not on the host; if it is in another namespace, run this again with \
                 --confed-namespace"
            ));
        }
        // It goes into commands that the caller may run.
        let is_name = |it: &&str| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let federation = joined_as.filter(is_name).unwrap_or(&self.options.federation);
        // Without its Secret, a member that was joined may have had an account or not.
        let may_have_account = self.has_account() || lacks_secret;
        let reached = match self.reach().await {
            Err(error @ Error::WrongCluster(_)) => return Err(error),
            reached => reached,
        };

        // This goes first: as long as it exists, the operator would claim the member again.
        self.delete_member().await?;
        let cleaned = match reached {
            Err(error) => Err(error),
            Ok((_, Some(duplicate))) if self.has_account() && !self.is_shared => {
                Err(Error::Unusable(format!("{duplicate}, so nothing was removed there")))
            }
            Ok((_, Some(duplicate))) => Ok(Some(duplicate)),
            Ok((member, None)) => {
                let late = |_| Err(Error::Unusable("the member stopped answering".into()));
                let removal = self.remove_access(&member, federation, may_have_account);
                timeout(MEMBER_TIMEOUT * 3, removal).await.unwrap_or_else(late)
            }
        };
        let (token_may_be_valid, claim) =
            (may_have_account && cleaned.is_err(), claim_name(federation));
        let risk = if may_have_account { "confed's token may still be valid: " } else { "" };
        let unfinished = cleaned.map(|note| notes.extend(note)).err().map(|error| {
            format!(
                "{risk}{error}. To finish, run in the member:\n\
                 {DELETE} -n {MEMBER_NAMESPACE} serviceaccount,role,rolebinding confed-{federation}\n\
                 {DELETE} -n {MEMBER_NAMESPACE} lease {claim}\n\
                 {DELETE} clusterrole,clusterrolebinding,flowschema,prioritylevelconfiguration \
                 confed-{federation}"
            )
        });
        self.delete_secret(made_by_join).await?;
        Ok(Unjoined { notes, unfinished, token_may_be_valid })
    }

    /// Removes the claim, the flow control and the account. Returns a note on what stays.
    async fn remove_access(
        &self,
        member: &Cluster,
        federation: &str,
        may_have_account: bool,
    ) -> Result<Option<String>, Error> {
        if !release_claim(self.host, federation, member).await? {
            let note = "another host holds the member, so the service account that both use stays, \
                        with its tokens";
            return Ok(Some(note.into()));
        }
        // Lacking the right to remove flow control is no reason to leave the account behind.
        let removal = remove_flow_control(member, federation);
        let flow_control = match self.own.and_then(|it| it.valid().ok()) {
            Some(known) if known.spec.flow_control => removal.await,
            Some(_) => Ok(()),
            // Credentials that may not look for flow control made none.
            None => confed_client::Error::unless(Cause::Forbidden, removal.await).map(drop),
        };
        let account = Account { member, name: &Access::new(federation, &[]).account() };
        let is_itself = self.has_account() && self.options.member.is_none();
        let removed =
            if is_itself { account.remove_itself().await } else { account.remove().await };
        let is_revoked = match removed {
            // Credentials from elsewhere may not be allowed to look for an account that join never made.
            Err(error) if error.cause() == Some(Cause::Forbidden) && !may_have_account => false,
            removed => removed?,
        };
        if self.has_account() && !is_revoked {
            verify::is_revoked(&self.stored_client().await?).await?;
        }
        flow_control?;
        let note = "the member's garbage collector removes the unused role and bindings";
        Ok(is_itself.then(|| note.into()))
    }

    /// Deleting the MemberCluster or its Secret cuts the tunnel, so the claim is released first.
    async fn with_agent(&self) -> Result<Unjoined, Error> {
        let (federation, mut unjoined) = (&self.options.federation, Unjoined::default());
        let late = |_| Err(Error::Unusable("the member does not answer".into()));
        match timeout(MEMBER_TIMEOUT, self.release_through_agent()).await.unwrap_or_else(late) {
            Ok(note) => unjoined.notes.extend(note),
            Err(error @ Error::WrongCluster(_)) => return Err(error),
            Err(error) => {
                let claim = claim_name(federation);
                unjoined.unfinished = Some(format!(
                    "{error}. To finish, run in the member:\n\
                     {DELETE} -n {MEMBER_NAMESPACE} lease {claim}\n\
                     {DELETE} flowschema,prioritylevelconfiguration confed-{federation}"
                ));
            }
        }
        self.delete_member().await?;
        self.delete_secret(is_enrolment).await?;
        let note = "its agent is revoked; uninstall the chart confed-agent in the member";
        unjoined.notes.extend((!self.is_shared).then(|| note.into()));
        Ok(unjoined)
    }

    /// Removes the claim and the flow control. Returns a note on what stays.
    async fn release_through_agent(&self) -> Result<Option<String>, Error> {
        let UnjoinOptions { name, federation, member: given, .. } = self.options;
        match (given, self.own) {
            // No operator has reached it, so there is nothing to remove.
            (None, Some(own)) if own.known_cluster_id().is_none() => return Ok(None),
            (None, None) => {
                return Err(Error::Unusable("its MemberCluster was gone already".into()));
            }
            _ => {}
        }
        let (member, duplicate) = self.reach().await?;
        if duplicate.is_some() {
            return Ok(duplicate);
        }
        if self.own.is_some() {
            suspend(self.host, name).await?;
        }
        if !release_claim(self.host, federation, &member).await? {
            return Ok(Some("another host holds the member, so its claim stays".into()));
        }
        if self.own.is_some_and(|it| it.member.spec.flow_control) {
            remove_flow_control(&member, federation).await?;
        }
        Ok(None)
    }

    /// Whether the Secret holds the token of an account that join made.
    fn has_account(&self) -> bool {
        self.secret.as_ref().is_some_and(|it| it.label(marks::INTERNAL) == Some(RENEWED))
    }

    /// A client for the member, and a note if the cluster is a member under another name too.
    async fn reach(&self) -> Result<(Cluster, Option<String>), Error> {
        let member = match self.options.member.clone() {
            Some(config) => {
                Cluster::for_command(config).await.during("use the member's kubeconfig")?
            }
            None => self.stored_client().await?,
        };
        let id = verify::identify(&member).await?;
        let known = self.own.and_then(StoredMember::known_cluster_id);
        if self.options.member.is_some() && known.is_some_and(|known| known != id) {
            return Err(Error::WrongCluster("the kubeconfig that was given".into()));
        }
        let duplicate = self.members.duplicate_of(&id);
        Ok((member, duplicate.map(|name| format!("the cluster is still the member {name:?}"))))
    }

    async fn stored_client(&self) -> Result<Cluster, Error> {
        let UnjoinOptions { name, namespace, .. } = self.options;
        let default = MemberCluster::new(name, MemberClusterSpec::with_secret(name));
        let member = self.own.map_or(Ok(&default), StoredMember::valid)?;
        Ok(connect(self.host, namespace, member).await?)
    }

    async fn delete_member(&self) -> Result<(), Error> {
        let (api, name) =
            (self.host.api::<PartialObjectMeta<MemberCluster>>(""), &self.options.name);
        let step = format!("delete {} on the host", MemberCluster::key("", name));
        api.delete_if(name, |_| true).await.map(drop).during(step)
    }

    async fn delete_secret(&self, is_ours: fn(&Secret) -> bool) -> Result<(), Error> {
        let key = &self.secret_key;
        if !self.is_shared {
            let deleted = self.host.api(key.namespace()).delete_if(key.name(), is_ours).await;
            deleted.during(format!("delete {key} on the host"))?;
        }
        Ok(())
    }
}

/// Keeps the operator from claiming the member again while its MemberCluster still exists.
async fn suspend(host: &Cluster, name: &str) -> Result<(), Error> {
    let api = host.api::<MemberCluster>("");
    api.patch(name, &json!({"spec": {"suspend": true}})).await.during("suspend the member")?;
    let seen = async {
        while api.get(name).await.ok().flatten().is_some_and(|it| members::readiness(&it).is_none())
        {
            sleep(Duration::from_millis(50)).await;
        }
    };
    // No operator may be running, and then none claims it either.
    timeout(SUSPENSION, seen).await.ok();
    Ok(())
}
