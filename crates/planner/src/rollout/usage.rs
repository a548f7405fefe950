//! Which keys of a ConfigMap or Secret a workload reads, and which it cannot start without.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use confed_model::{Kind, ObjectKey, json::items};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::copy::dependencies;

/// Each source of a volume gets its own list of the mounted files. Where those could weigh more than
/// this, `subPath` is ignored, so that the workload counts as reading the whole volume.
const HEAVIEST_FILES: usize = 16 << 20;

/// About the memory that `texts` take in a collection.
pub(super) fn weigh(texts: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
    texts.into_iter().map(|text| 64 + text.as_ref().len()).sum()
}

/// A ConfigMap or Secret, or one of its keys.
pub type Reference = (ObjectKey, Option<String>);

/// How the data of one ConfigMap or Secret changes. By default, all of it does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyChange {
    /// The keys that are added, changed or removed. `None` if the object comes or goes.
    pub changed: Option<BTreeSet<String>>,
    /// The keys that are removed. `None` among them is the object itself.
    pub removed: BTreeSet<Option<String>>,
}

impl KeyChange {
    /// The object is deleted.
    pub fn deletion() -> Self {
        Self { changed: None, removed: [None].into() }
    }

    /// Adds a change that came before this one.
    pub(super) fn include(&mut self, mut earlier: Self) {
        earlier.removed.retain(|key| !self.touches(key.as_ref()));
        self.removed.extend(earlier.removed);
        self.changed = self.changed.take().zip(earlier.changed).map(|(new, old)| &new | &old);
    }

    /// Whether `key`, or with `None` the object's existence, is part of the change.
    pub(super) fn touches(&self, key: Option<&String>) -> bool {
        self.changed.as_ref().is_none_or(|changed| key.is_some_and(|key| changed.contains(key)))
    }
}

/// What the containers of one workload read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Usage {
    /// The keys that are read of each object. `None` is all of them.
    objects: BTreeMap<ObjectKey, Option<BTreeSet<String>>>,
    pub(super) required: Arc<BTreeSet<Reference>>,
}

impl Usage {
    pub(super) fn of(namespace: &str, mut workload: Value) -> Self {
        let mut usage = Self::default();
        let Some(pod) = workload.pointer_mut("/spec/template/spec") else { return usage };
        // Only the kubelet reads a pull secret, and anew for each pull.
        pod.as_object_mut().map(|pod| pod.remove("imagePullSecrets"));
        usage.take_variables(namespace, pod);
        usage.take_volumes(namespace, pod);
        // Every reference that is left reads the whole object.
        for used in dependencies(&workload).into_iter().flatten() {
            let object = ObjectKey::new(used.kind, namespace, &used.name);
            if !used.optional {
                Arc::make_mut(&mut usage.required).insert((object.clone(), None));
            }
            usage.objects.insert(object, None);
        }
        usage
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.keys()
    }

    pub(super) fn weight(&self) -> usize {
        // An object is also in the index of who uses it.
        let objects = self.objects().map(|it| 256 + weigh([it.namespace(), it.name()]));
        let required = self.required.iter().map(|(_, key)| key.as_deref().unwrap_or_default());
        objects.sum::<usize>() + weigh(self.objects.values().flatten().flatten()) + weigh(required)
    }

    pub(super) fn is_affected(&self, object: &ObjectKey, change: &KeyChange) -> bool {
        let is_read = self.objects.get(object).is_some_and(|keys| {
            keys.as_ref().is_none_or(|keys| keys.iter().any(|key| change.touches(Some(key))))
        });
        // A listed key that is missing keeps a volume from being mounted, whoever reads it.
        is_read
            || self.required.iter().any(|(it, key)| it == object && change.removed.contains(key))
    }

    fn take_variables(&mut self, namespace: &str, pod: &mut Value) {
        let fields = [("configMapKeyRef", Kind::config_map()), ("secretKeyRef", Kind::secret())];
        for list in ["containers", "initContainers"] {
            for variable in items_mut(pod, list).flat_map(|container| items_mut(container, "env")) {
                for (field, kind) in &fields {
                    if let Some(source) = variable.pointer_mut(&format!("/valueFrom/{field}"))
                        && let Some((name, key)) =
                            source["name"].as_str().zip(source["key"].as_str())
                    {
                        let object = ObjectKey::new(kind.clone(), namespace, name);
                        self.add(object, [key], [key], source["optional"] == true);
                        source.take();
                    }
                }
            }
        }
    }

    fn take_volumes(&mut self, namespace: &str, pod: &mut Value) {
        let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
        let mut mounts: Vec<_> =
            containers.flat_map(|it| items(&it["volumeMounts"])).cloned().collect();
        let sources =
            items(&pod["volumes"]).map(|it| 1 + items(&it["projected"]["sources"]).count());
        let paths = mounts.iter().map(|mount| mount["subPath"].as_str().unwrap_or_default());
        if weigh(paths).saturating_mul(sources.sum()) > HEAVIEST_FILES {
            mounts.clear();
        }
        for volume in items_mut(pod, "volumes") {
            let own = mounts.iter().filter(|mount| mount["name"] == volume["name"]);
            let files: Option<BTreeSet<_>> = own.map(|mount| top(&mount["subPath"])).collect();
            let files = files.filter(|files| !files.is_empty());
            self.take_files(namespace, volume, "secretName", files.as_ref());
            if let Some(projected) = volume.get_mut("projected") {
                for source in items_mut(projected, "sources") {
                    self.take_files(namespace, source, "name", files.as_ref());
                }
            }
        }
    }

    /// Takes the reference out of `volume` if it shows only some keys: by `items`, or since only
    /// `files` of it are mounted.
    fn take_files(
        &mut self,
        namespace: &str,
        volume: &mut Value,
        secret_name: &str,
        files: Option<&BTreeSet<&str>>,
    ) {
        for (field, name, kind) in
            [("configMap", "name", Kind::config_map()), ("secret", secret_name, Kind::secret())]
        {
            let Some(source) = volume.get_mut(field) else { continue };
            let Some(name) = source[name].as_str() else { continue };
            let shown = || items(&source["items"]);
            let is_mounted = |item: &&Value| {
                files.is_none_or(|files| top(&item["path"]).is_some_and(|it| files.contains(it)))
            };
            let read: Vec<_> = match (shown().next(), files) {
                (None, None) => continue,
                (None, Some(files)) => files.iter().copied().collect(),
                _ => shown().filter(is_mounted).filter_map(|item| item["key"].as_str()).collect(),
            };
            let listed = shown().filter_map(|item| item["key"].as_str());
            let (object, optional) = (ObjectKey::new(kind, namespace, name), &source["optional"]);
            self.add(object, read, listed, *optional == true);
            source.take();
        }
    }

    fn add<'a>(
        &mut self,
        object: ObjectKey,
        read: impl IntoIterator<Item = &'a str>,
        needed: impl IntoIterator<Item = &'a str>,
        optional: bool,
    ) {
        if !optional {
            let needed = needed.into_iter().map(|key| Some(key.to_owned())).chain([None]);
            Arc::make_mut(&mut self.required).extend(needed.map(|key| (object.clone(), key)));
        }
        let keys = self.objects.entry(object).or_default().get_or_insert_default();
        keys.extend(read.into_iter().map(str::to_owned));
    }
}

/// The first part of a path within a volume, unless that is the volume itself.
fn top(path: &Value) -> Option<&str> {
    path.as_str()?.split('/').next().filter(|top| !matches!(*top, "" | "." | "..data"))
}

fn items_mut<'a>(parent: &'a mut Value, list: &str) -> std::slice::IterMut<'a, Value> {
    parent.get_mut(list).and_then(Value::as_array_mut).map(|it| it.iter_mut()).unwrap_or_default()
}
