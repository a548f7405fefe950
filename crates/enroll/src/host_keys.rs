//! Making, rotating and retiring the keys with which the host proves itself to agents.

use confed_client::{Cause, Cluster, Query, Typed};
use confed_model::{Kind, marks};
use confed_tunnel::{ENROLMENT, Enrolment, HOST_KEYS_SECRET, HostKeys, PublicKey};
use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use kube::ResourceExt;

use crate::error::{During, Error};

/// How many members an error names.
const MOST_NAMED: usize = 10;

/// The host's keys, which are made at the first call.
pub(crate) async fn ensure(host: &Cluster, namespace: &str) -> Result<HostKeys, Error> {
    if let Some((_, keys)) = read(host, namespace).await? {
        return Ok(keys);
    }
    let keys = HostKeys::generate();
    match write(host, namespace, keys.store_in(Secret::named(HOST_KEYS_SECRET))).await {
        Err(error) if error.cause() == Some(Cause::AlreadyExists) => {
            Ok(existing(host, namespace).await?.1)
        }
        written => written.map(|()| keys),
    }
}

/// Adds a key, and returns it. Agents move to it as they connect, with the key that they pin.
pub async fn rotate_host_key(host: &Cluster, namespace: &str) -> Result<PublicKey, Error> {
    let (secret, mut keys) = existing(host, namespace).await?;
    keys.rotate();
    write(host, namespace, keys.store_in(secret)).await?;
    Ok(keys.current())
}

/// Deletes all keys but the current one, and returns how many.
///
/// Unless it is forced, it refuses while an agent, or a token that still works, pins one of them.
pub async fn retire_host_keys(
    host: &Cluster,
    namespace: &str,
    force: bool,
) -> Result<usize, Error> {
    let (secret, mut keys) = existing(host, namespace).await?;
    let (retired, current, mut behind) = (keys.retire(), keys.current(), Vec::new());
    let query = Query::new(Kind::secret()).in_namespace(namespace);
    let query = query.with_label(marks::INTERNAL, Some(ENROLMENT));
    let listed = host.list(&query, |object| {
        if let Ok(secret) = Secret::decode(&object)
            && Enrolment::of(&secret).is_ok_and(|it| it.pins_other_than(current, Timestamp::now()))
        {
            behind.push(secret.name_any());
        }
    });
    listed.await.during("list the members' Secrets on the host")?;
    if retired > 0 && !behind.is_empty() && !force {
        let more = behind.len().saturating_sub(MOST_NAMED);
        behind.truncate(MOST_NAMED);
        behind.extend((more > 0).then(|| format!("and {more} more")));
        return Err(Error::Unusable(format!(
            "an earlier key is still pinned by {}; wait until they have connected, or use --force \
             and invite them again",
            behind.join(", ")
        )));
    }
    write(host, namespace, keys.store_in(secret)).await?;
    Ok(retired)
}

async fn existing(host: &Cluster, namespace: &str) -> Result<(Secret, HostKeys), Error> {
    read(host, namespace).await?.ok_or_else(|| {
        let key = Secret::key(namespace, HOST_KEYS_SECRET);
        Error::Unusable(format!(
            "{key} is not on the host; `confed invite` makes it, or check --confed-namespace"
        ))
    })
}

async fn read(host: &Cluster, namespace: &str) -> Result<Option<(Secret, HostKeys)>, Error> {
    let secret = host.api::<Secret>(namespace).get(HOST_KEYS_SECRET).await;
    let Some(secret) = secret.during("read the host's key")? else { return Ok(None) };
    let keys = HostKeys::of(&secret).during("use the host's key")?;
    Ok(Some((secret, keys)))
}

async fn write(host: &Cluster, namespace: &str, secret: Secret) -> Result<(), Error> {
    let saved = host.api(namespace).save_with_namespace(&secret).await;
    saved.map(drop).during("write the host's key")
}
