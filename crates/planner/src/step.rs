//! The requests that bring a copy to what is wanted.

use bytes::Bytes;
use confed_model::{
    Action, Digest, ObjectKey, Observed, Operation, Owner, ResourceVersion, Trust, marks,
};
use serde_json::{Value, json};

use crate::{
    blueprint::Blueprint,
    content::TARGET_NAMESPACES,
    copy::{Body, applied_fields, contains, listed_keys},
    ownership::Want,
    prune::is_protected,
};

/// What to do next about one key in one member.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// Read the object, and decide again with a [`Live`](crate::Live).
    Inspect {
        /// The API version to read it in.
        version: String,
        /// Also find out whether an autoscaler has it.
        autoscaler: bool,
    },
    /// Write it.
    Write(Box<Write>),
}

impl Step {
    /// A read of the object that this step is about.
    pub fn into_inspection(self) -> Self {
        match self {
            Self::Write(write) => Self::Inspect {
                autoscaler: sets_replicas(&write.operation.key, &write.body),
                version: write.blueprint.version,
            },
            inspect => inspect,
        }
    }
}

/// Whether an autoscaler could have a say in a copy with this body.
pub(crate) fn sets_replicas(key: &ObjectKey, body: &Body) -> bool {
    !key.kind().is_config() && body.to_value()["spec"].get("replicas").is_some()
}

/// The requests that replace a copy, in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replacement {
    /// A dry run of the create. It must fail for no other reason than that the name is taken.
    pub rehearsal: Operation,
    /// Deletes the copy, if it is as it was seen.
    pub delete: Operation,
    /// Creates it anew.
    pub create: Operation,
}

/// A write, with what its runner needs to know.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Write {
    /// On whose behalf it is.
    pub owner: Owner,
    /// The request. Its preconditions make it fail if the object is not as it was seen.
    pub operation: Operation,
    /// The body that the copy should have.
    pub body: Body,
    /// Copies that must be in the member first.
    pub needs: Vec<ObjectKey>,
    /// Create the key's namespace if it is missing.
    pub create_namespace: bool,
    /// Make a dry run first, and write only if its content would not be this.
    pub unless_dry_run_gives: Option<Digest>,
    /// If the copy cannot be updated, it may be deleted at this version and created anew.
    replaceable: Option<ResourceVersion>,
    blueprint: Blueprint,
}

impl Write {
    /// Creates the copy, and fails if the name is taken.
    pub(crate) fn create(federation: &str, key: &ObjectKey, want: &Want, body: &Body) -> Self {
        let mut write = Self::new(federation, key, want, body);
        write.operation = write.creation();
        // A namespace that was selected for being there is not brought back once it is gone.
        let target = want.plan.policy.spec.target.as_ref();
        let named = target
            .is_none_or(|target| target.namespaces.iter().any(|name| name == key.namespace()));
        write.create_namespace =
            named && want.plan.policy.spec.create_namespace && !key.namespace().is_empty();
        write
    }

    /// Updates the copy that was `observed`. `live` is that object, where others have a share in it.
    pub(crate) fn update(
        federation: &str,
        key: &ObjectKey,
        want: &Want,
        body: &Body,
        observed: &Observed,
        live: Option<(&Value, bool)>,
    ) -> Self {
        let mut write = Self::new(federation, key, want, body);
        let mut object = write.object();
        object["metadata"]["resourceVersion"] = observed.version.to_string().into();
        match live {
            Some((live, _)) if key.kind().is_config() => {
                keep_foreign_metadata(&mut object, &live["metadata"])
            }
            Some((live, true)) => keep_replicas(&mut object, live),
            _ => {}
        }
        write.operation.action = if key.kind().is_config() {
            Action::Replace(bytes(&object))
        } else {
            Action::Apply(bytes(&object))
        };
        let asked_before = observed.requested == body.digest();
        write.unless_dry_run_gives =
            Some(observed.content).filter(|_| asked_before && observed.trust == Trust::Unverified);
        write.replaceable = Some(observed.version).filter(|_| !is_protected(key.kind()));
        write
    }

    /// Marks the object at `version` as this owner's copy. `metadata` is a merge patch to send along.
    pub(crate) fn mark(
        federation: &str,
        key: &ObjectKey,
        want: &Want,
        body: &Body,
        version: ResourceVersion,
        mut metadata: Value,
    ) -> Self {
        let mut write = Self::new(federation, key, want, body);
        write.blueprint.mark_ownership(&write.owner, &mut metadata);
        metadata["resourceVersion"] = version.to_string().into();
        write.operation.action = Action::Patch(bytes(&json!({"metadata": metadata})));
        write.needs.clear();
        write
    }

    /// For a copy that cannot be updated: how to replace it, if that is allowed.
    pub fn replacement(&self) -> Option<Replacement> {
        let Blueprint { key, version, .. } = &self.blueprint;
        let operation = |action| Operation::new(key.clone(), action).at_version(version);
        Some(Replacement {
            delete: operation(Action::Delete(self.replaceable?)),
            rehearsal: operation(Action::Create(bytes(&self.object()))).dry_run(),
            create: self.creation(),
        })
    }

    /// Whether the server's `reply` to an apply has every value that was sent.
    pub fn was_kept_in(&self, reply: &Value) -> bool {
        let (Action::Apply(sent) | Action::ApplyNew(sent)) = &self.operation.action else {
            return false;
        };
        let mut sent: Value = serde_json::from_slice(sent).unwrap_or_default();
        sent["metadata"]["resourceVersion"].take();
        contains(reply, &sent)
    }

    /// What the reply to this write says of the `copy` in it. `None` if only marks were sent.
    pub fn trust_in(&self, copy: &Observed, was_kept: bool) -> Option<Trust> {
        match self.operation.action {
            Action::Patch(_) => None,
            _ if was_kept || copy.content == self.body.digest() => Some(Trust::Settled),
            _ => Some(Trust::Altered),
        }
    }

    fn new(federation: &str, key: &ObjectKey, want: &Want, body: &Body) -> Self {
        let item = want.item;
        let here = |need: &ObjectKey| {
            if need.namespace() == TARGET_NAMESPACES {
                need.in_namespace(key.namespace())
            } else {
                need.clone()
            }
        };
        Self {
            owner: want.owner().clone(),
            operation: Operation::new(key.clone(), Action::Read).at_version(&item.version),
            body: body.clone(),
            needs: item.needs.iter().map(here).collect(),
            create_namespace: false,
            unless_dry_run_gives: None,
            replaceable: None,
            blueprint: Blueprint {
                key: key.clone(),
                source: item.source.clone(),
                version: item.version.clone(),
                federation: federation.into(),
            },
        }
    }

    fn creation(&self) -> Operation {
        let Blueprint { key, version, .. } = &self.blueprint;
        let mut object = self.object();
        let action = if key.kind().is_config() {
            Action::Create(bytes(&object))
        } else {
            // No object has this version, so the apply can create but never update.
            object["metadata"]["resourceVersion"] = "1".into();
            Action::ApplyNew(bytes(&object))
        };
        Operation::new(key.clone(), action).at_version(version)
    }

    fn object(&self) -> Value {
        self.blueprint.object(&self.owner, &self.body)
    }
}

fn bytes(object: &Value) -> Bytes {
    serde_json::to_vec(object).unwrap_or_default().into()
}

/// A PUT replaces everything, so it has to bring back what others added.
fn keep_foreign_metadata(object: &mut Value, live: &Value) {
    let metadata = &mut object["metadata"];
    for section in ["labels", "annotations"] {
        for (key, value) in live[section].as_object().into_iter().flatten() {
            let ours = marks::RESERVED.contains(&key.as_str())
                || listed_keys(live, section).any(|listed| listed == key);
            if !ours && metadata[section].get(key).is_none() {
                metadata[section][key] = value.clone();
            }
        }
    }
    for field in
        ["finalizers", "ownerReferences"].into_iter().filter(|field| live[field].is_array())
    {
        metadata[field] = live[field].clone();
    }
}

/// Leaves the count to the autoscaler. Dropping a field that only confed holds would reset it to one.
fn keep_replicas(object: &mut Value, live: &Value) {
    let still_ours =
        applied_fields(live).is_some_and(|fields| fields["f:spec"].get("f:replicas").is_some());
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
        spec.remove("replicas");
        spec.extend(
            live["spec"]
                .get("replicas")
                .filter(|_| still_ours)
                .map(|count| ("replicas".into(), count.clone())),
        );
    }
}
