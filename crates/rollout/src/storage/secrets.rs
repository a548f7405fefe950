//! Documents of any size, in Secrets.

use std::sync::Arc;

use confed_client::{Cause, Error, Query, Typed};
use confed_model::{Action, Kind, ObjectKey, Operation, Owner, ResourceVersion, marks};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    StorageError::{self, Damaged},
    packing::{Document, Header, pack, unpack},
    quota::Quota,
};

use crate::clients::HostClient;

/// Label: the UID of the Propagation that the Secret belongs to.
pub(crate) const UID_LABEL: &str = "confed.dev/propagation-uid";
/// Annotation: its name.
const NAME_ANNOTATION: &str = "confed.dev/propagation";
/// Annotation on the first Secret of a document that counts against its namespace: its size before compression.
const SIZE_ANNOTATION: &str = "confed.dev/size";
/// Annotation on the first Secret of a checkpoint: the IDs of the bodies that it refers to, with commas between.
pub(super) const BODIES_ANNOTATION: &str = "confed.dev/bodies";
/// The state is always stored, or a namespace that is full could not roll back.
pub(super) const STATE_ROLE: &str = "rollout-state";

/// The operator's namespace on the host.
pub(crate) struct SecretStorage {
    host: Arc<dyn HostClient>,
    namespace: String,
    /// `None` until all Secrets have been listed. Each later list of them corrects it.
    quota: Mutex<Option<Quota>>,
    first_list: tokio::sync::Mutex<()>,
}

/// Where a document goes.
pub(super) struct Address<'a> {
    pub(super) name: &'a str,
    pub(super) owner: &'a Owner,
    pub(super) uid: &'a str,
    /// `checkpoint`, `checkpoint-body`, `forward-values` or `rollout-state`.
    pub(super) role: &'static str,
    pub(super) immutable: bool,
    /// For [`BODIES_ANNOTATION`].
    pub(super) bodies: String,
}

/// The Secrets that hold a document.
#[derive(Clone, Debug)]
pub(super) struct Parts {
    /// The version of the first.
    pub(super) version: ResourceVersion,
    pub(super) further_names: Vec<String>,
}

impl SecretStorage {
    pub(crate) fn new(host: Arc<dyn HostClient>, namespace: String) -> Self {
        Self { host, namespace, quota: Mutex::default(), first_list: Default::default() }
    }

    /// Fails unless the namespace of `owner` has room for `documents` of these names and sizes.
    /// With `take`, they count from now on.
    pub(super) async fn check_quota(
        &self,
        owner: &Owner,
        documents: &[(&str, usize)],
        take: bool,
    ) -> Result<(), StorageError> {
        let Some(namespace) = owner.namespace() else { return Ok(()) };
        let only_one = self.first_list.lock().await;
        if self.quota.lock().is_none() {
            self.list(None).await?;
        }
        drop(only_one);
        let mut quota = self.quota.lock();
        let quota = quota.get_or_insert_default();
        quota.check(namespace, documents)?;
        for (name, size) in documents.iter().filter(|_| take) {
            quota.add(namespace, name, *size);
        }
        Ok(())
    }

    pub(super) fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(Kind::secret(), &self.namespace, name)
    }

    /// Reads and verifies a document, and has `decode` make something of it off the async threads.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        name: &str,
        decode: impl FnOnce(&[u8]) -> Result<T, StorageError> + Send + 'static,
    ) -> Result<Option<(T, Parts)>, StorageError> {
        let Some(first) = self.get(name).await? else { return Ok(None) };
        let header = Header::of(&first)?;
        let further_names = header.further_names(name);
        let parts = Parts { version: first.stored_version(), further_names };
        let mut secrets = vec![first];
        for name in &parts.further_names {
            let part = self.get(name).await?;
            secrets.push(part.ok_or(Damaged("one of its parts is missing"))?);
        }
        Ok(Some((compute(move || decode(&unpack(&header, &secrets)?)).await?, parts)))
    }

    /// Writes what `encode` gives: in place of the document at `version`, or else where none is.
    /// The first Secret goes last, so a reader finds all of the old document or all of the new.
    pub(super) async fn write(
        &self,
        address: Address<'_>,
        version: Option<ResourceVersion>,
        encode: impl FnOnce() -> Result<Document, StorageError> + Send + 'static,
    ) -> Result<Parts, StorageError> {
        let (header, mut parts) = compute(move || pack(&encode()?)).await?;
        let annotations = parts[0].metadata.annotations.get_or_insert_default();
        if address.role != STATE_ROLE {
            annotations.insert(SIZE_ANNOTATION.into(), header.size.to_string());
            self.check_quota(address.owner, &[(address.name, header.size)], true).await?;
        }
        if !address.bodies.is_empty() {
            annotations.insert(BODIES_ANNOTATION.into(), address.bodies.clone());
        }
        let further_names = header.further_names(address.name);
        for (name, part) in further_names.iter().zip(parts.drain(1..)) {
            let create = Action::Create(self.body(&address, name, part, None).into());
            if Error::unless(Cause::AlreadyExists, self.send(name, create.clone()).await)?.is_none()
            {
                // An earlier attempt left it, and it may be the part that was damaged.
                self.remove(name).await?;
                self.send(name, create).await?;
            }
        }
        let first = |version| self.body(&address, address.name, parts[0].clone(), version).into();
        let mut reply = None;
        if version.is_some() {
            let replaced = self.send(address.name, Action::Replace(first(version))).await;
            // If someone deleted it, what is in memory is better than starting again.
            reply = Error::unless(Cause::NotFound, replaced)?;
        }
        let reply = match reply {
            Some(reply) => reply,
            None => self.send(address.name, Action::Create(first(None))).await?,
        };
        Ok(Parts { version: ResourceVersion::of(&reply), further_names })
    }

    /// The metadata of the Secrets of the Propagation with this UID, or of all.
    pub(crate) async fn list(&self, uid: Option<&str>) -> Result<Vec<Secret>, Error> {
        let query = Query::new(Kind::secret())
            .in_namespace(&self.namespace)
            .with_label(marks::INTERNAL, None)
            .with_label(UID_LABEL, uid)
            .metadata_only();
        let listed = self.host.list(query).await?;
        let secrets = listed.iter().map(|it| Secret::decode(&json!({"metadata": it["metadata"]})));
        let secrets = secrets.collect::<Result<Vec<_>, _>>()?;
        if uid.is_none() {
            *self.quota.lock() = Some(quota_of(&secrets));
        }
        Ok(secrets)
    }

    /// Deletes a Secret, unless it has changed or gone since it was `seen`.
    pub(crate) async fn delete(&self, seen: &Secret) -> Result<(), Error> {
        let name = seen.metadata.name.as_deref().unwrap_or_default();
        match self.send(name, Action::Delete(seen.stored_version())).await {
            Err(error) if !matches!(error.cause(), Cause::NotFound | Cause::Conflict) => Err(error),
            _ => {
                self.quota.lock().iter_mut().for_each(|quota| quota.remove(name));
                Ok(())
            }
        }
    }

    /// Deletes whatever has this name.
    pub(super) async fn remove(&self, name: &str) -> Result<(), Error> {
        let Some(secret) = self.get(name).await? else { return Ok(()) };
        self.delete(&secret).await
    }

    async fn get(&self, name: &str) -> Result<Option<Secret>, Error> {
        let found = Error::unless(Cause::NotFound, self.send(name, Action::Read).await)?;
        found.as_ref().map(Secret::decode).transpose()
    }

    fn body(
        &self,
        address: &Address,
        name: &str,
        mut secret: Secret,
        version: Option<ResourceVersion>,
    ) -> String {
        let labels = [(marks::INTERNAL, address.role), (UID_LABEL, address.uid)];
        let metadata = &mut secret.metadata;
        (metadata.name, metadata.namespace) = (Some(name.into()), Some(self.namespace.clone()));
        metadata.labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(NAME_ANNOTATION.into(), address.owner.to_string());
        metadata.resource_version = version.map(|version| version.to_string());
        secret.type_ = Some(format!("{}/{}", marks::GROUP, address.role));
        secret.immutable = Some(address.immutable);
        json!(secret).to_string()
    }

    async fn send(&self, name: &str, action: Action) -> Result<Value, Error> {
        self.host.execute(Operation::new(self.key(name), action)).await
    }
}

fn quota_of(secrets: &[Secret]) -> Quota {
    let mut quota = Quota::default();
    for secret in secrets {
        let owner = Owner::parse(secret.annotation(NAME_ANNOTATION).unwrap_or_default());
        let size = secret.annotation(SIZE_ANNOTATION).and_then(|size| size.parse::<u32>().ok());
        if let (Some(namespace), Some(name), Some(size)) =
            (owner.namespace(), &secret.metadata.name, size)
        {
            quota.add(namespace, name, size as usize);
        }
    }
    quota
}

pub(super) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StorageError> + Send + 'static,
) -> Result<T, StorageError> {
    let stopped = |_| Error::new(Cause::Withheld, "the operator is stopping");
    tokio::task::spawn_blocking(work).await.map_err(stopped)?
}
