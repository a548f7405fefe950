//! The requests that bring a copy to what is wanted.

mod dry_run;
mod identity;
mod merge;
mod reclaim;

use confed_model::{
    Action, Digest, Kind, ObjectKey, Observed, Operation, Owner, ResourceVersion, Verification,
    marks,
};
use serde_json::{Value, json};

pub use self::dry_run::Preview;
pub(crate) use self::identity::mark_content;
use self::reclaim::Reclaim;
use crate::{
    JobRecord, Live,
    content::TARGET_NAMESPACES,
    copy::{Body, bytes, contains, foreign_metadata, managed_content},
    kinds::{
        Loss,
        empty_secrets::{as_filled, is_filled_by_member, keep_filled_values},
        is_built_in, is_protected, jobs, loss_on_delete,
        pods::has_ambiguous_lists,
        service_accounts::keep_added_pull_secrets,
        services, workloads,
    },
    ownership::DesiredCopy,
    takeover::unwritten,
};

/// The requests that replace a copy, in order.
#[derive(Clone, Debug)]
pub struct Replacement {
    /// Deletes the copy, if it is as it was seen.
    pub delete: Operation,
    /// Creates it anew.
    pub create: Operation,
}

/// A write to one copy, with what the caller needs in order to send it and to judge the reply.
#[derive(Clone, Debug)]
pub struct Write {
    /// The Propagation that the write is for.
    pub owner: Owner,
    /// The request. Its preconditions make it fail if the object is not as it was seen.
    pub operation: Operation,
    /// The body that the copy should have.
    pub body: Body,
    /// Copies that must be in the member first.
    pub needs: Vec<ObjectKey>,
    /// Create the key's namespace if it is missing.
    pub create_namespace: bool,
    source: ObjectKey,
    bundle: Option<ObjectKey>,
    federation: String,
    update: Option<Box<Update>>,
}

/// What an update knows of the copy that it changes.
#[derive(Clone, derive_more::Debug)]
// The rest may hold a Secret's values.
#[debug("Update({seen:?})")]
struct Update {
    seen: Observed,
    /// The copy as it was just read, where others have a share in it.
    live: Option<Live>,
    /// The digest of confed's part of it, in the API version of the write.
    content: Digest,
    /// The fields that confed takes from other managers first, so that the write can remove them.
    reclaim: Reclaim,
    /// What the member's admission makes of the body in a create, if an update would not give that.
    admitted: Option<Value>,
    /// A dry run of a create gave something else than the copy holds.
    differs_from_fresh: bool,
    /// The source has `replace: true`.
    replace: bool,
    /// It is a Secret whose values are the member's.
    is_filled: bool,
}

impl Update {
    fn object(&self) -> Option<&Value> {
        self.live.as_ref()?.object.as_ref()
    }

    /// The whole of `live` as an apply of `object` would leave it.
    fn merged(&self, live: &Value, object: &Value) -> Value {
        merge::merged(live, &self.reclaim.with_own(live).to_value(), object)
    }

    fn is_autoscaled(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.autoscaled)
    }
}

impl Write {
    /// Creates the copy, and fails if the name is taken.
    pub(crate) fn create(want: &DesiredCopy, body: &Body) -> Self {
        let mut write = Self::new(want, body);
        let key = want.key;
        write.operation = write.creation(write.fresh_object());
        // A namespace that a selector chose is not created again after it was deleted.
        let target = want.plan.policy.spec.target.as_ref();
        let named = target
            .is_none_or(|target| target.namespaces.iter().any(|name| name == key.namespace()));
        write.create_namespace =
            named && want.plan.policy.spec.create_namespace && !key.namespace().is_empty();
        write
    }

    /// Updates the copy that was `seen`. `live` is a read of it at that version, where others have a share in it.
    pub(crate) fn update(
        want: &DesiredCopy,
        body: &Body,
        seen: &Observed,
        live: Option<&Live>,
    ) -> Self {
        let kind = want.key.kind();
        let mut update = Update {
            seen: seen.clone(),
            live: live.cloned(),
            content: seen.content,
            reclaim: Reclaim::default(),
            admitted: None,
            differs_from_fresh: false,
            replace: want.allows_replacement(),
            is_filled: is_filled_by_member(want.item, body),
        };
        if let Some(object) = update.object().filter(|_| !kind.is_config()) {
            let wanted = body.to_value();
            let mut reclaim = Reclaim::default();
            if !has_ambiguous_lists(kind, &wanted) {
                reclaim.add_own_updates(object);
            }
            if seen.requested == unwritten() {
                reclaim.add_old_content(kind, object);
            } else if seen.requested == body.digest() {
                reclaim.add_renamed_items(object, &wanted);
            }
            reclaim.add_leftovers(kind, object, &wanted, update.is_autoscaled());
            update.content = Digest::of(&managed_content(kind, object.clone()));
            update.reclaim = reclaim;
        }
        Self::new(want, body).with_update(update)
    }

    /// Marks the object at `version` as this owner's copy. `metadata` is a merge patch to send along.
    pub(crate) fn mark(
        want: &DesiredCopy,
        body: &Body,
        version: ResourceVersion,
        mut metadata: Value,
    ) -> Self {
        let mut write = Self::new(want, body);
        write.mark_ownership(&mut metadata);
        metadata["resourceVersion"] = version.to_string().into();
        write.operation = write.patch_metadata(metadata);
        write.needs.clear();
        write
    }

    /// The copy as it was seen, if this is an update.
    pub fn seen(&self) -> Option<&Observed> {
        Some(&self.update.as_ref()?.seen)
    }

    /// The copy as it was read, if it was.
    pub fn live(&self) -> Option<&Value> {
        self.update.as_ref()?.object()
    }

    /// The patch of `managedFields` that has to come before the write, if any. Go on with [`after`](Self::after).
    pub fn preparation(&self) -> Option<Operation> {
        let update = self.update.as_ref()?;
        Some(self.patch_metadata(json!({
            "resourceVersion": update.seen.version.to_string(),
            "managedFields": update.reclaim.managed_fields(update.object()?)?,
        })))
    }

    /// The same write, for the copy as the `reply` to an earlier request has it.
    pub fn after(&self, reply: Value) -> Self {
        self.changed(|update| {
            update.seen.version = ResourceVersion::of(&reply);
            update.live.iter_mut().for_each(|live| live.object = Some(reply.clone()));
        })
    }

    /// The same write, also taking from other managers the siblings of the `refused` fields. `None` if there are none.
    pub fn reclaiming(&self, refused: &[String]) -> Option<Self> {
        let (kind, update) = (self.kind(), self.update.as_ref()?);
        let mut reclaim = update.reclaim.clone();
        let grew = !kind.is_config() && reclaim.add_beside(kind, update.object()?, refused);
        grew.then(|| self.changed(|update| update.reclaim = reclaim))
    }

    /// The same write, after confed's fields are put on record in its API version. `None` if they are.
    pub fn migrating(&self) -> Option<Self> {
        let update = self.update.as_ref()?;
        let mut reclaim = update.reclaim.clone();
        let is_older = reclaim.add_own_of_other_version(update.object()?);
        is_older.then(|| self.changed(|update| update.reclaim = reclaim))
    }

    /// Why the copy cannot be updated, where the member would not say so.
    pub fn known_refusal(&self) -> Option<&'static str> {
        let live = self.live().filter(|_| !self.kind().is_config())?;
        services::cannot_become(self.kind(), live, &self.body.to_value())
    }

    /// For a copy that cannot be updated: how to replace it, if that is allowed.
    ///
    /// There must be evidence that the new object would differ from the old. A refused update is not such evidence.
    pub fn replacement(&self) -> Option<Replacement> {
        let (kind, update) = (self.kind(), self.update.as_ref()?);
        let allowed = if update.seen.requested == self.body.digest() {
            let has_drifted =
                update.seen.verification == Verification::Changed || update.differs_from_fresh;
            has_drifted && (update.replace || kind.is_config())
        } else {
            update.replace || loss_on_delete(kind) == Loss::Nothing
        };
        let (live, mut successor) = (update.object().unwrap_or(&Value::Null), self.fresh_object());
        if update.is_autoscaled() {
            successor["spec"]["replicas"] = live["spec"]["replicas"].clone();
        }
        let delete =
            if workloads::leaves_dependents(kind) { Action::Orphan } else { Action::Delete };
        (allowed && !is_protected(kind) && !self.would_delete_claims()).then(|| Replacement {
            delete: self.request(delete(update.seen.version)),
            create: self.creation(successor),
        })
    }

    /// After a restart between the delete and the create, the successor has the source's count.
    fn would_delete_claims(&self) -> bool {
        self.live().is_some_and(|live| workloads::deletes_claims_of(self.kind(), live, &self.body))
    }

    /// What a person can do about a copy that cannot be updated, and has no [`replacement`](Self::replacement).
    pub fn remedy(&self) -> &'static str {
        if is_protected(self.kind()) {
            "the copy stays as it is, since confed never deletes this kind"
        } else if self.would_delete_claims() {
            "the copy stays as it is, since a successor with fewer replicas and `whenScaled: Delete` would delete claims"
        } else {
            "the copy stays as it is; `replace: true` on its source lets confed recreate it"
        }
    }

    /// Whether the write has to be sent [once more](Self::after). An apply that removes the last entry
    /// of a map in a custom resource leaves null, although it asks for an empty map.
    pub fn needs_second_apply(&self, reply: &Value) -> bool {
        fn lacks_map(reply: &Value, asked: &Value) -> bool {
            match asked {
                Value::Object(fields) if fields.is_empty() => reply.is_null(),
                Value::Object(fields) => {
                    fields.iter().any(|(name, field)| lacks_map(&reply[name], field))
                }
                Value::Array(items) if items.is_empty() => reply.is_null(),
                Value::Array(items) => {
                    items.iter().enumerate().any(|(at, item)| lacks_map(&reply[at], item))
                }
                _ => false,
            }
        }
        self.update.is_some()
            && !is_built_in(self.kind())
            && lacks_map(reply, &self.body.to_value())
    }

    /// Whether the member's `reply` has every value that was asked for.
    pub fn was_kept_in(&self, reply: &Value) -> bool {
        let mut asked = self.body.to_value();
        if self.is_autoscaled() {
            asked.pointer_mut("/spec/replicas").map(Value::take);
        }
        !self.kind().is_config() && contains(reply, &asked)
    }

    /// How far `reply` explains the content of `copy`, which was observed from it. `None` if only marks were sent.
    pub fn verification_in(&self, copy: &Observed, reply: &Value) -> Option<Verification> {
        let cedes_replicas =
            self.is_autoscaled() && workloads::sets_replicas(self.kind(), &self.body);
        let is_filled = self.update.as_ref().is_some_and(|update| update.is_filled);
        match self.operation.action {
            Action::Patch(_) => None,
            _ if copy.content == self.body.digest() => Some(Verification::Settled),
            _ if is_filled && copy.content == as_filled(&self.body, reply).digest() => {
                Some(Verification::Settled)
            }
            _ if cedes_replicas => Some(Verification::Autoscaled),
            _ if self.was_kept_in(reply) => Some(Verification::Settled),
            _ => Some(Verification::Altered),
        }
    }

    /// The entry that remembers the copy, if it is a Job.
    pub fn job_record(&self) -> Option<JobRecord> {
        JobRecord::of(&self.federation, self.key(), &self.body)
    }

    /// Whether it creates a Job that the member deletes once it has finished.
    pub fn starts_expiring_job(&self) -> bool {
        let kind = self.kind();
        self.update.is_none() && !kind.is_config() && jobs::expires(kind, &self.body.to_value())
    }

    /// The patch that keeps the member's `warning` on the copy in `reply`, unless it is there.
    pub fn record_warning(&self, warning: Option<&str>, reply: &Value) -> Option<Operation> {
        let metadata = &reply["metadata"];
        let patch = json!({"uid": metadata["uid"], "annotations": {marks::WARNING: warning}});
        (metadata["annotations"][marks::WARNING].as_str() != warning)
            .then(|| self.patch_metadata(patch))
    }

    /// Whether the copy comes from a bundle.
    pub fn is_unpacked(&self) -> bool {
        self.bundle.is_some()
    }

    pub(crate) fn version(&self) -> &str {
        self.operation.version.as_deref().unwrap_or_default()
    }

    fn key(&self) -> &ObjectKey {
        &self.operation.key
    }

    fn kind(&self) -> &Kind {
        self.key().kind()
    }

    fn is_autoscaled(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.is_autoscaled())
    }

    fn new(want: &DesiredCopy, body: &Body) -> Self {
        let DesiredCopy { key, item, .. } = *want;
        let here = |need: &ObjectKey| match need.namespace() {
            TARGET_NAMESPACES => need.in_namespace(key.namespace()),
            _ => need.clone(),
        };
        Self {
            owner: want.owner().clone(),
            operation: Operation::new(key.clone(), Action::Read).at_version(&item.version),
            body: body.clone(),
            needs: item.needs.iter().map(here).collect(),
            create_namespace: false,
            source: want.source.clone(),
            bundle: item.bundle.clone(),
            federation: want.federation.into(),
            update: None,
        }
    }

    fn changed(&self, change: impl FnOnce(&mut Update)) -> Self {
        let mut write = self.clone();
        let Some(mut update) = write.update.take() else { return write };
        change(&mut update);
        write.with_update(*update)
    }

    fn with_update(mut self, update: Update) -> Self {
        let (kind, object) = (self.kind(), self.updated_object(&update));
        let action = match update.object() {
            _ if kind.is_config() => Action::Replace(bytes(&object)),
            Some(live) if has_ambiguous_lists(kind, &object) => {
                Action::Replace(bytes(&update.merged(live, &object)))
            }
            _ => Action::Apply(bytes(&object)),
        };
        self.operation = self.request(action).strict();
        self.update = Some(Box::new(update));
        self
    }

    fn request(&self, action: Action) -> Operation {
        Operation::new(self.key().clone(), action).at_version(self.version())
    }

    fn patch_metadata(&self, metadata: Value) -> Operation {
        self.request(Action::Patch(bytes(&json!({"metadata": metadata}))))
    }

    fn creation(&self, mut object: Value) -> Operation {
        let kind = self.kind();
        let action = if kind.is_config() || has_ambiguous_lists(kind, &object) {
            Action::Create(bytes(&object))
        } else {
            // No object has this version, so the apply can create but never update.
            object["metadata"]["resourceVersion"] = "1".into();
            Action::ApplyNew(bytes(&object))
        };
        self.request(action).strict()
    }

    fn fresh_object(&self) -> Value {
        let mut object = self.marked(self.body.to_value());
        keep_added_pull_secrets(self.kind(), &mut object, &Value::Null, false);
        object
    }

    /// The copy with what others have a share in, and the version that it must still have.
    fn updated_object(&self, update: &Update) -> Value {
        let kind = self.kind();
        let content = update.admitted.clone().unwrap_or_else(|| self.body.to_value());
        let mut object = self.marked(content);
        object["metadata"]["resourceVersion"] = update.seen.version.to_string().into();
        match update.object() {
            Some(live) if kind.is_config() => {
                keep_foreign_metadata(&mut object["metadata"], &live["metadata"]);
                if update.is_filled {
                    keep_filled_values(&mut object, live);
                }
            }
            Some(live) => {
                if update.is_autoscaled() {
                    workloads::keep_replicas(&mut object, live);
                }
                let taken_over = update.seen.requested == unwritten();
                keep_added_pull_secrets(kind, &mut object, live, taken_over);
                jobs::keep_job_labels(kind, &mut object);
            }
            None => {}
        }
        object
    }
}

/// A PUT replaces everything, so it has to bring back what others added.
fn keep_foreign_metadata(metadata: &mut Value, live: &Value) {
    for (section, key, value) in foreign_metadata(live) {
        if metadata[section].get(key).is_none() {
            metadata[section][key] = value.clone();
        }
    }
    for field in ["finalizers", "ownerReferences"].into_iter().filter(|it| live[it].is_array()) {
        metadata[field] = live[field].clone();
    }
}
