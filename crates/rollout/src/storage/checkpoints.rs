//! One Propagation's state and checkpoints.

use std::{collections::HashSet, sync::Arc};

use confed_client::{Cause, Error, Typed};
use confed_model::{Digest, Kind, ObjectKey, Owner};
use confed_planner::{
    Content,
    copy::Body,
    rollout::{Revision, State},
};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};

use super::{
    SecretStorage,
    StorageError::{self, Damaged},
    StoredValues,
    content::{Bodies, Checkpoint, Decoder, Encoder, Layout, UNWRITABLE, decode_body, parse},
    secrets::{Address, BODIES_ANNOTATION, Parts, STATE_ROLE, compute},
};

/// The state's document.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    /// Goes into the names of revisions that hold a Secret.
    pub(crate) salt: Arc<str>,
    pub(crate) state: Arc<State>,
    /// `None` until it has been written.
    #[serde(skip)]
    parts: Option<Parts>,
}

impl Stored {
    pub(crate) fn exists(&self) -> bool {
        self.parts.is_some()
    }

    /// Whether it takes several Secrets, so that writing it anew leaves some behind.
    pub(crate) fn is_split(&self) -> bool {
        self.parts.as_ref().is_some_and(|parts| !parts.further_names.is_empty())
    }
}

/// The Secrets of one Propagation.
#[derive(Clone, Copy)]
pub(crate) struct CheckpointStore<'a> {
    pub(crate) secrets: &'a SecretStorage,
    pub(crate) owner: &'a Owner,
    pub(crate) uid: &'a str,
}

impl<'a> CheckpointStore<'a> {
    pub(crate) fn state_key(self) -> ObjectKey {
        self.secrets.key(&format!("confed-rollout-{}", self.uid))
    }

    pub(crate) fn checkpoint_key(self, revision: &Revision) -> ObjectKey {
        self.secrets.key(&format!("confed-revision-{}-{}", self.uid, revision.base()))
    }

    fn body_name(self, id: &str) -> String {
        format!("confed-body-{}-{id}", self.uid)
    }

    /// The stored state, or that of a rollout that has not begun.
    pub(crate) async fn load_state(self) -> Result<Stored, StorageError> {
        if let Some((stored, parts)) = self.secrets.read(self.state_key().name(), parse).await? {
            return Ok(Stored { parts: Some(parts), ..stored });
        }
        let random = generate::<[u8; 32]>(&SystemRandom::new())
            .map_err(|_| Error::new(Cause::Server, "the system gives no random numbers"))?;
        let salt = Digest::of_bytes(&random.expose()).to_string().into();
        Ok(Stored { salt, state: Arc::default(), parts: None })
    }

    /// Stores `state`, if `previous` is still what is stored.
    pub(crate) async fn save_state(
        self,
        previous: &Stored,
        state: State,
    ) -> Result<Stored, StorageError> {
        let stored = Stored { salt: Arc::clone(&previous.salt), state: state.into(), parts: None };
        let (key, document) = (self.state_key(), stored.clone());
        let version = previous.parts.as_ref().map(|parts| parts.version);
        let encode = move || serde_json::to_vec(&document).map(Into::into).map_err(|_| UNWRITABLE);
        let address = self.address(key.name(), STATE_ROLE, false);
        Ok(Stored { parts: Some(self.secrets.write(address, version, encode).await?), ..stored })
    }

    /// The verified content of `revision`; `None` if it has no checkpoint.
    pub(crate) async fn load_checkpoint(
        self,
        revision: &Revision,
        salt: &Arc<str>,
    ) -> Result<Option<Content>, StorageError> {
        let (key, revision, salt) = (self.checkpoint_key(revision), revision.base(), salt.clone());
        let Some((checkpoint, _)) = self.secrets.read(key.name(), parse::<Checkpoint>).await?
        else {
            return Ok(None);
        };
        let mut bodies = Bodies::new();
        for (id, kind) in checkpoint.separate() {
            let body = self.load_body(&id, kind).await?;
            bodies.insert(id, body.ok_or(Damaged("one of its bodies is missing"))?);
        }
        compute(move || Decoder::new(bodies).decode(checkpoint, &revision, &salt)).await.map(Some)
    }

    async fn load_body(self, id: &str, kind: Kind) -> Result<Option<Body>, StorageError> {
        if Digest::parse(id).is_none() {
            return Err(Damaged("the name of one of its bodies makes no sense"));
        }
        let decode = move |document: &[u8]| decode_body(&kind, document);
        Ok(self.secrets.read(&self.body_name(id), decode).await?.map(|(body, _)| body))
    }

    /// Writes the checkpoint of `revision`. With `replace`, one that is there goes first. What is too
    /// large, alone or for its namespace, is refused before anything is encoded.
    pub(crate) async fn save_checkpoint(
        self,
        revision: &Revision,
        content: &Arc<Content>,
        salt: &str,
        replace: bool,
    ) -> Result<(), StorageError> {
        let (key, content) = (self.checkpoint_key(revision), Arc::clone(content));
        let Layout { separate, size } = Layout::of(&content, salt)?;
        let names: Vec<_> =
            separate.iter().map(|(id, it)| (self.body_name(id), it.size())).collect();
        let mut documents: Vec<_> =
            names.iter().map(|(name, size)| (name.as_str(), *size)).collect();
        documents.push((key.name(), size));
        self.secrets.check_quota(self.owner, &documents, false).await?;
        for (id, body) in &separate {
            let mut items = content.items.values();
            if let Some(item) = items.find(|item| item.body.as_ref().ok() == Some(body)) {
                self.save_body(id, item.key.kind(), body).await?;
            }
        }
        if replace {
            self.secrets.remove(key.name()).await?;
        }
        let bodies = separate.keys().map(String::as_str).collect::<Vec<_>>().join(",");
        let address = Address { bodies, ..self.address(key.name(), "checkpoint", true) };
        let encode = move || {
            let mut encoder = Encoder::new(&separate);
            let checkpoint = encoder.add(&content)?;
            encoder.finish(&checkpoint)
        };
        self.secrets.write(address, None, encode).await.map(drop)
    }

    /// Writes `body`, unless another revision has stored it and that is still sound.
    async fn save_body(self, id: &str, kind: &Kind, body: &Body) -> Result<(), StorageError> {
        let name = self.body_name(id);
        match self.load_body(id, kind.clone()).await {
            Ok(Some(stored)) if stored.stored_digest() == body.stored_digest() => return Ok(()),
            Ok(None) => {}
            Ok(Some(_)) | Err(Damaged(_)) => self.secrets.remove(&name).await?,
            Err(error) => return Err(error),
        }
        let body = body.clone();
        let encode = move || Ok(body.to_stored().to_string().into_bytes().into());
        let address = self.address(&name, "checkpoint-body", true);
        self.secrets.write(address, None, encode).await.map(drop)
    }

    /// Deletes every Secret that is no part of `in_use`. With `None`, that is all of them.
    pub(crate) async fn trim(self, in_use: Option<(&Stored, &StoredValues)>) -> Result<(), Error> {
        let revisions = in_use.iter().flat_map(|(stored, _)| stored.state.kept());
        let checkpoints: Vec<_> = revisions.map(|revision| self.checkpoint_key(revision)).collect();
        let mut documents = Vec::new();
        if let Some((stored, values)) = in_use {
            documents.extend([self.state_key(), self.values_key()].map(|it| it.name().to_owned()));
            documents.extend_from_slice(values.further_names());
            documents.extend(stored.parts.iter().flat_map(|it| it.further_names.clone()));
        }
        let listed = self.secrets.list(Some(self.uid)).await?;
        let is_kept = |name: &str| checkpoints.iter().any(|key| name.starts_with(key.name()));
        let kept = listed.iter().filter(|it| it.metadata.name.as_deref().is_some_and(is_kept));
        let ids =
            kept.filter_map(|it| it.annotation(BODIES_ANNOTATION)).flat_map(|it| it.split(','));
        let (ids, prefix): (HashSet<_>, _) = (ids.collect(), self.body_name(""));
        let is_used_body = |name: &str| {
            let id = name.strip_prefix(&prefix).and_then(|rest| rest.split('-').next());
            id.is_some_and(|id| ids.contains(id))
        };
        for secret in &listed {
            let name = secret.metadata.name.clone().unwrap_or_default();
            if !documents.contains(&name) && !is_kept(&name) && !is_used_body(&name) {
                self.secrets.delete(secret).await?;
            }
        }
        Ok(())
    }

    pub(super) fn address(self, name: &'a str, role: &'static str, immutable: bool) -> Address<'a> {
        Address { name, owner: self.owner, uid: self.uid, role, immutable, bodies: String::new() }
    }
}
