//! Renews the tokens that `confed join` made.

use std::time::Duration;

use confed_client::{Backoff, Cause, Cluster, Error};
use confed_model::Digest;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use secrecy::ExposeSecret;
use tokio::time::sleep;

use crate::{
    MemberError, cluster_id, credentials,
    identity::{AccountToken, Identity, service_account},
    member::{Member, TaskInput},
    status::TaskState,
};

/// The shortest life that the TokenRequest API grants.
const SHORTEST_LIFE: Duration = Duration::from_secs(600);
/// Timers stand still while a machine sleeps, so the wall clock is read again this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(2);

/// Renews the token once, when it is due. The new token restarts this task.
pub(crate) async fn run(member: &Member, input: TaskInput) {
    let report = |state| member.report(|it| &mut it.renewal, state);
    let Some(token) = input.probed.client.identity.token.as_ref().filter(|_| input.renew) else {
        return report(TaskState::Absent);
    };
    let due = due(token.issued, token.expires);
    while let Ok(left) = Duration::try_from(due.duration_since(Timestamp::now())) {
        report(TaskState::Absent);
        sleep(left.min(LONGEST_SLEEP)).await;
    }
    let mut backoff = Backoff::between(FIRST_RETRY, LONGEST_SLEEP);
    while let Err(error) = renew(member, &input, token).await {
        if !matches!(error.cause(), Cause::Conflict | Cause::Withheld) {
            tracing::warn!(member = %member.name, %error, "cannot renew the token");
            let remedy = format!("it expires at {}: fix this, or join again", token.expires);
            let error = MemberError::from(error.during("cannot renew the token"));
            report(TaskState::Failed(error.remedy(remedy)));
        }
        sleep(backoff.pause()).await;
    }
}

/// After a third of the token's life, which leaves two thirds to ride out an outage.
fn due(issued: Timestamp, expires: Timestamp) -> Timestamp {
    issued.checked_add(expires.duration_since(issued) / 3).unwrap_or(issued)
}

async fn renew(member: &Member, input: &TaskInput, old: &AccountToken) -> Result<(), Error> {
    let (options, client) = (&member.context.options, &input.probed.client);
    let invalid = |message: &str| Error::new(Cause::Invalid, message);

    let secrets = options.host.api::<Secret>(&options.namespace);
    let Some(mut secret) = secrets.get(&client.source.secret_name).await? else { return Ok(()) };
    let text = credentials::kubeconfig_in(&secret, &client.source.key).unwrap_or_default();
    if Digest::of_bytes(text) != client.digest || !credentials::is_made_by_join(&secret) {
        return Ok(());
    }
    let text = String::from_utf8_lossy(text);
    if !text.contains(old.text.expose_secret()) {
        return Err(invalid("the token is not on one line of the kubeconfig"));
    }

    let (namespace, name) =
        service_account(&old.username).ok_or_else(|| invalid("it is not a service account's"))?;
    let life = Duration::try_from(old.expires.duration_since(old.issued))
        .unwrap_or_default()
        .max(SHORTEST_LIFE);
    options.gate.opened().await;
    let new = client.cluster.api(namespace).create_token(name, life).await?.token;
    // It goes into YAML as it is, so it must be nothing but a JWT.
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !new.bytes().all(plain) {
        return Err(invalid("the member's reply holds no token"));
    }

    let text = text.replace(old.text.expose_secret(), &new);
    let fresh = Identity::of(text.as_bytes()).token;
    if fresh.is_none_or(|it| due(it.issued, it.expires) <= Timestamp::now()) {
        return Err(invalid("the new token is already old, so the member's clock may be behind"));
    }
    let cluster = Cluster::from_member_kubeconfig(text.as_bytes()).await?;
    let seen = cluster_id(&cluster).await.map_err(|it| it.during("the new token does not work"))?;
    if *seen != *input.probed.cluster_id {
        return Err(invalid("the new token reaches another cluster"));
    }

    // The Secret keeps the version that was read, so credentials stored meanwhile win.
    secret.data.get_or_insert_default().insert(client.source.key.clone(), ByteString(text.into()));
    options.gate.opened().await;
    secrets.save(&secret).await.map_err(|it| it.during("the host did not store the Secret"))?;
    tracing::info!(member = %member.name, "token renewed");
    Ok(())
}
