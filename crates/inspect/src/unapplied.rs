//! Objects from files, as the host would store them.

use std::collections::BTreeMap;

use confed_api::MemberCluster;
use confed_client::Cause;
use confed_cluster_registry::StoredMember;
use confed_manifest::{Manifest, kind_of, normalize_data, version_of};
use confed_model::{Action, Kind, ObjectKey, Operation, marks};
use confed_planner::{Plan, Policy, copy::as_applied};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, Inspector, plans::items};

const CHECKS_AT_ONCE: usize = 16;

/// Objects that are not on the host yet. Each replaces the stored one as a whole.
///
/// It has no `Debug`, because they may be Secrets.
#[derive(Clone, Default)]
pub struct Unapplied {
    pub(crate) propagations: Vec<Value>,
    pub(crate) members: Vec<StoredMember>,
    pub(crate) sources: BTreeMap<ObjectKey, Value>,
    /// What was ignored, or could not be checked.
    pub warnings: Vec<String>,
}

impl Unapplied {
    pub(crate) fn has_source_of(&self, plan: &Plan) -> bool {
        let mut sources = items(plan).flat_map(|item| item.each_source());
        sources.any(|item| self.sources.contains_key(item.host_object()))
    }
}

impl Inspector {
    /// Checks `manifests` by dry runs on the host, which also fill in their defaults.
    ///
    /// An object that names no namespace is in `namespace`. If that was `chosen`, none may name another.
    pub async fn check_unapplied(
        &self,
        manifests: Vec<Manifest>,
        namespace: &str,
        chosen: bool,
    ) -> Result<Unapplied, Error> {
        let (mut unapplied, mut warnings) = (Unapplied::default(), Vec::new());
        let mut objects: BTreeMap<ObjectKey, Manifest> = BTreeMap::new();
        for mut manifest in manifests {
            let kind = kind_of(&manifest.object);
            let origin = manifest.origin.to_string();
            let known = kind.group() == marks::GROUP || kind == Kind::namespace();
            if !known && !self.installation.allowed_kinds.contains(&kind) {
                // A custom kind may be on its way, but a built-in one that is not served is a typo.
                if !kind.group().contains('.')
                    && let Err(error) = self.host.resource(&kind, None).await
                {
                    let message = format!("{origin}: {error}; check its kind and apiVersion");
                    return Err(Error::Refused(message));
                }
                warnings.push(format!("{origin}: ignored: {kind} is not an allowed kind"));
                continue;
            }
            let key = self.locate(kind, &mut manifest.object, namespace, chosen).await;
            let key = key.map_err(|cause| Error::Refused(format!("{origin}: {cause}")))?;
            if let Some(first) = objects.insert(key.clone(), manifest) {
                warnings.push(format!("{origin}: {key} replaces that of {}", first.origin));
            }
        }
        let checks = objects.into_iter().map(async |(key, Manifest { object, origin, .. })| {
            let located = |text| format!("{origin}: {key}: {text}");
            let stored = self.as_stored(&key, object).await;
            let (object, warning) = stored.map_err(|cause| Error::Refused(located(cause)))?;
            Ok::<_, Error>((object, warning.map(located), key))
        });
        let checked: Vec<_> = stream::iter(checks).buffered(CHECKS_AT_ONCE).try_collect().await?;
        for (object, warning, key) in checked {
            warnings.extend(warning);
            match (key.kind().group(), key.kind().name()) {
                (marks::GROUP, "MemberCluster") => {
                    unapplied.members.push(StoredMember::of(&object))
                }
                (marks::GROUP, _) => unapplied.propagations.push(object),
                _ => _ = unapplied.sources.insert(key, object),
            }
        }
        Ok(Unapplied { warnings, ..unapplied })
    }

    /// The key of `object`, which gets its namespace filled in or taken out.
    async fn locate(
        &self,
        kind: Kind,
        object: &mut Value,
        namespace: &str,
        chosen: bool,
    ) -> Result<ObjectKey, String> {
        let resource = self.host.resource(&kind, object["apiVersion"].as_str()).await;
        let namespaced = resource.map_err(|error| error.to_string())?.namespaced;
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().filter(|name| !name.is_empty());
        let name = name.ok_or("metadata.name is missing")?;
        let namespace = match metadata["namespace"].as_str().unwrap_or_default() {
            _ if !namespaced => "",
            "" => namespace,
            own if chosen && own != namespace => {
                return Err(format!("its namespace is {own}, but -n says {namespace}"));
            }
            own => own,
        };
        let key = ObjectKey::new(kind, namespace, name);
        object["metadata"]["namespace"] = key.namespace().into();
        Ok(key)
    }

    /// The object as the host would store it, with a warning if the host could not be asked.
    async fn as_stored(
        &self,
        key: &ObjectKey,
        mut object: Value,
    ) -> Result<(Value, Option<String>), String> {
        check_locally(key.kind(), &mut object)?;
        let stored = self.host.get(key).await.map_err(|error| error.to_string())?;
        let exists = stored.is_some();
        let stored = stored.unwrap_or_default();
        // A file that was saved from a cluster has that cluster's values here.
        for field in ["uid", "resourceVersion", "creationTimestamp", "managedFields"] {
            object["metadata"][field] = stored["metadata"][field].clone();
        }
        let dry_run = |action: fn(_) -> Action| {
            let write = Operation::new(key.clone(), action(object.to_string().into()));
            let write = write.at_version(version_of(&object)).dry_run();
            async move { self.host.execute(&write).await }
        };
        let has_defaults = !key.kind().is_config() && key.kind().group() != marks::GROUP;
        let mut reply = dry_run(if exists { Action::Replace } else { Action::Create }).await;
        // The host fills in fields that cannot be taken away again, such as a Job's selector.
        if has_defaults && exists && reply.is_err() {
            reply = dry_run(Action::Patch).await;
        }
        object["metadata"]["managedFields"].take();
        let error = match reply {
            Ok(reply) => {
                check_fields(&object, &reply)?;
                return Ok((if has_defaults { as_applied(reply, &object) } else { reply }, None));
            }
            Err(error) => error,
        };
        let warning = match error.cause() {
            // The namespace may be in the same files, and a conflict is a write in between.
            Cause::NamespaceMissing | Cause::Conflict | Cause::AlreadyExists => None,
            Cause::Forbidden | Cause::Immutable => {
                Some(format!("the host would not take it from you as it is: {error}"))
            }
            _ => return Err(format!("the host refuses it: {error}")),
        };
        if !exists {
            object["metadata"]["creationTimestamp"] = format!("{:.0}", Timestamp::now()).into();
        }
        Ok((object, warning))
    }
}

/// Does what can be done without the host: checks confed's own kinds, and folds `stringData` in.
fn check_locally(kind: &Kind, object: &mut Value) -> Result<(), String> {
    normalize_data(kind, object)?;
    if kind.group() != marks::GROUP {
        return Ok(());
    }
    let spec = match kind.name() {
        "MemberCluster" => {
            json!(MemberCluster::deserialize(&*object).map_err(|it| it.to_string())?.spec)
        }
        _ => json!(Policy::decode(object)?.spec),
    };
    check_fields(object, &json!({"spec": spec}))
}

/// Refuses a field that was `written` and is not `kept`, as kubectl would: it is misspelt.
fn check_fields(written: &Value, kept: &Value) -> Result<(), String> {
    fn lost(written: &Value, kept: &Value) -> Option<String> {
        match written {
            _ if confed_client::is_blank(written) => None,
            _ if kept.is_null() => Some(String::new()),
            Value::Object(fields) => (fields.iter())
                .find_map(|(name, field)| Some(format!(".{name}{}", lost(field, &kept[name])?))),
            Value::Array(items) => (items.iter().enumerate())
                .find_map(|(at, item)| Some(format!("[{at}]{}", lost(item, &kept[at])?))),
            _ => None,
        }
    }
    let mut fields = written.as_object().into_iter().flatten();
    let unknown = fields.find_map(|(name, field)| match name.as_str() {
        "apiVersion" | "kind" | "metadata" | "status" => None,
        _ => Some(format!("{name}{}", lost(field, &kept[name])?)),
    });
    unknown.map_or(Ok(()), |path| {
        Err(format!("unknown field {path}; check its spelling and indentation"))
    })
}
