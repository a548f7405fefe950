//! Making a member that an agent will connect for.

use std::{collections::BTreeMap, time::Duration};

use confed_client::{Cluster, Typed};
use confed_tunnel::{Enrolment, HOST_KEYS_SECRET, Token, TunnelUrl, is_enrolment};
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use serde_json::json;

use crate::{
    error::{During, Error},
    host_keys,
    join::{check_name, check_namespaces},
    members::{MemberList, read_secret},
};

/// Whom to invite.
#[derive(Clone, Debug)]
pub struct InviteOptions {
    /// The member's name.
    pub name: String,
    /// The operator's namespace on the host.
    pub namespace: String,
    /// Where the agent, and commands, reach the operator's listener.
    pub url: TunnelUrl,
    /// Labels to set on the MemberCluster. Others stay.
    pub labels: BTreeMap<String, String>,
    /// The only namespaces to work in. Empty leaves them as they are.
    pub member_namespaces: Vec<String>,
    /// How long the token can be used.
    pub lifetime: Duration,
    /// Shut out the member's present agent now, and not once the token is used.
    pub revoke: bool,
}

/// What [`invite`] did.
#[non_exhaustive]
pub struct Invited {
    /// For the agent. The host keeps only its digest.
    pub token: Token,
    /// When the token expires.
    pub expires: Timestamp,
    /// Whether an earlier agent stays admitted until the token is used.
    pub replaces_agent: bool,
}

/// Makes the MemberCluster and its Secret, and the host's key if there is none yet.
///
/// For a member that was invited before, it makes a new token, and voids the last one.
pub async fn invite(host: &Cluster, options: &InviteOptions) -> Result<Invited, Error> {
    let InviteOptions { name, namespace, .. } = options;
    check_name(name)?;
    check_namespaces(&options.member_namespaces)?;
    let expires = Timestamp::now().checked_add(options.lifetime).ok();
    let expires = expires.filter(|_| !options.lifetime.is_zero());
    let expires = expires.ok_or_else(|| Error::Unusable("give a lifetime such as 1h".into()))?;
    let members = MemberList::read(host, name).await?;
    let (exists, secret_name) = (members.own.is_some(), members.secret_name());
    let key = Secret::key(namespace, secret_name);
    let secret = read_secret(host, &key).await?;
    let is_other = secret.as_ref().is_some_and(|it| !is_enrolment(it));
    if is_other && exists {
        return Err(Error::Unusable(format!(
            "{name} is reached with a kubeconfig; to give it an agent, run `confed unjoin {name}` \
             first, which keeps its copies"
        )));
    }
    if is_other || secret_name == HOST_KEYS_SECRET || members.shares_secret(secret_name) {
        return Err(Error::Unusable(format!(
            "{key} on the host has another use, and is left alone; choose another name"
        )));
    }
    let spec = json!({"credentials": {"secretName": secret_name}});
    let member = json!({"metadata": {"labels": options.labels}, "spec": spec});
    let registration = members.registration(member, &options.member_namespaces);
    host.execute(&registration.clone().dry_run()).await.during("register the member")?;

    let keys = host_keys::ensure(host, namespace).await?;
    // Deleting the MemberCluster revoked its agent, and a new one of that name must not undo that.
    let earlier = secret.as_ref().filter(|_| exists && !options.revoke);
    let earlier = earlier.and_then(|it| Enrolment::of(it).ok());
    let (enrolment, token) =
        Enrolment::invite(secret_name, options.url.clone(), &keys, expires, earlier.as_ref());
    let secret = enrolment.store_in(secret.unwrap_or_else(|| Secret::named(secret_name)));
    host.api(namespace).save(&secret).await.during(format!("write {key} on the host"))?;
    host.execute(&registration).await.during("register the member")?;
    Ok(Invited { token, expires, replaces_agent: enrolment.agent_key().is_some() })
}
