//! Renews the tokens that `confed join` made.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use confed_client::{Cause, Cluster};
use confed_model::Digest;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, api::PostParams};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Fault, cluster_id, credentials,
    identity::{AccountToken, Identity, service_account},
    member::{Member, Permit},
    requests::Remote,
    status::Chore,
};

/// The shortest life that the TokenRequest API grants, in seconds.
const SHORTEST_LIFE: i64 = 600;
/// Timers stand still while a machine sleeps, so the wall clock is read again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(2);

/// Renews the permit's token once, when it is due. The new token brings a new permit.
pub(crate) async fn keep(member: &Member, permit: Permit) {
    let report = |state: Chore| {
        member.report.send_if_modified(|it| it.renewal.replace(state.clone()) != Some(state));
    };
    let Some(token) = permit.login.identity.token.as_ref().filter(|_| permit.renew) else {
        return report(Chore::Absent);
    };
    let due = due(token.issued, token.expires);
    while let Ok(left) = Duration::try_from(due.duration_since(Timestamp::now())) {
        report(Chore::Absent);
        sleep(left.min(LONGEST_SLEEP)).await;
    }
    let mut pause = FIRST_RETRY;
    while let Err(fault) = renew(member, &permit, token).await {
        if !fault.is(Cause::Conflict) && !fault.is(Cause::Withheld) {
            tracing::warn!(member = %member.name, %fault, "cannot renew the token");
            let remedy = format!("it expires at {}: mend this, or join again", token.expires);
            report(Chore::Failed(fault.during("cannot renew the token").remedy(remedy)));
        }
        sleep(pause).await;
        pause = LONGEST_SLEEP.min(pause * 2);
    }
}

/// After a third of the token's life, which leaves two thirds to ride out an outage.
fn due(issued: Timestamp, expires: Timestamp) -> Timestamp {
    issued.checked_add(expires.duration_since(issued) / 3).unwrap_or(issued)
}

async fn renew(member: &Member, permit: &Permit, old: &AccountToken) -> Result<(), Fault> {
    let (context, login) = (&member.context, &permit.login);
    let invalid = |message: &str| Fault::new(Cause::Invalid.reason(), message);

    let remote = Remote::secret(&context.host, &context.namespace, &login.source.secret_name);
    let remote = remote.guarded(&context.may_write);
    let Some(mut secret) = remote.get().await? else { return Ok(()) };
    let text = credentials::kubeconfig(Some(&secret), &context.namespace, &login.source)?;
    if Digest::of_bytes(&text) != login.digest || !credentials::is_made_by_join(&secret) {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&text);
    if !text.contains(old.text.expose_secret()) {
        return Err(invalid("the token is not on one line of the kubeconfig"));
    }

    let (namespace, name) =
        service_account(&old.username).ok_or_else(|| invalid("it is not a service account's"))?;
    let life = old.expires.duration_since(old.issued).as_secs().max(SHORTEST_LIFE);
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": life},
    });
    let accounts = Api::<ServiceAccount>::namespaced(login.cluster.kube(), namespace);
    context.writable().await;
    let reply = accounts.create_subresource("token", name, &PostParams::default(), &request).await;
    let reply: Value = reply.map_err(confed_client::Error::from)?;
    // It goes into YAML as it is, so it must be nothing but a JWT.
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let new = reply["status"]["token"].as_str().filter(|token| token.bytes().all(plain));
    let new = new.ok_or_else(|| invalid("the member's reply holds no token"))?;

    let text = text.replace(old.text.expose_secret(), new);
    let fresh = Identity::of(text.as_bytes()).token;
    if fresh.is_none_or(|it| due(it.issued, it.expires) <= Timestamp::now()) {
        return Err(invalid("the new token is already old, so the member's clock may be behind"));
    }
    let cluster = Cluster::from_member_kubeconfig(text.as_bytes()).await?;
    let seen = cluster_id(&cluster).await.map_err(|it| it.during("the new token does not work"))?;
    if *seen != *permit.cluster_id {
        return Err(invalid("the new token reaches another cluster"));
    }

    // The Secret keeps the version that was read, so credentials stored meanwhile win.
    secret["data"][&login.source.key] = BASE64_STANDARD.encode(text).into();
    context.writable().await;
    remote.store(&secret).await.map_err(|it| it.during("the host did not store the Secret"))?;
    tracing::info!(member = %member.name, "token renewed");
    Ok(())
}
