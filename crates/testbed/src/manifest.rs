//! Objects as tests write them.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// One or more objects: a JSON value or array, YAML documents, or a YAML file or folder of them.
pub trait Manifest {
    /// The objects, in order.
    fn objects(&self) -> Vec<Value>;
}

impl Manifest for Value {
    fn objects(&self) -> Vec<Value> {
        self.as_array().cloned().unwrap_or_else(|| vec![self.clone()])
    }
}

impl Manifest for Vec<Value> {
    fn objects(&self) -> Vec<Value> {
        self.clone()
    }
}

impl Manifest for str {
    fn objects(&self) -> Vec<Value> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(self)
            .unwrap_or_else(|error| panic!("bad YAML: {error}\n{self}"));
        documents.into_iter().filter(|document| !document.is_null()).collect()
    }
}

impl Manifest for String {
    fn objects(&self) -> Vec<Value> {
        self.as_str().objects()
    }
}

impl Manifest for Path {
    fn objects(&self) -> Vec<Value> {
        let Ok(entries) = self.read_dir() else {
            let text = std::fs::read_to_string(self);
            return text.unwrap_or_else(|error| panic!("{}: {error}", self.display())).objects();
        };
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
        files.retain(|file| !file.ends_with("kustomization.yaml"));
        files.sort();
        files.iter().flat_map(Manifest::objects).collect()
    }
}

impl Manifest for PathBuf {
    fn objects(&self) -> Vec<Value> {
        self.as_path().objects()
    }
}

impl<T: Manifest + ?Sized> Manifest for &T {
    fn objects(&self) -> Vec<Value> {
        (**self).objects()
    }
}

/// One YAML document as a value.
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("bad YAML: {error}\n{text}"))
}

/// A ConfigMap.
pub fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

/// A Secret. `data` holds plain strings, which this encodes.
pub fn secret(namespace: &str, name: &str, mut data: Value) -> Value {
    for value in data.as_object_mut().expect("data is a map").values_mut() {
        *value = BASE64_STANDARD.encode(value.as_str().expect("values are strings")).into();
    }
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}

/// The decoded value of a Secret's key.
pub fn secret_value(secret: &Value, key: &str) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A Propagation, or a ClusterPropagation if `namespace` is empty.
pub fn propagation(namespace: &str, name: &str, spec: Value) -> Value {
    let (kind, metadata) = match namespace {
        "" => ("ClusterPropagation", json!({"name": name})),
        _ => ("Propagation", json!({"namespace": namespace, "name": name})),
    };
    json!({"apiVersion": "confed.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// The object with these labels.
pub fn labelled(mut object: Value, labels: Value) -> Value {
    object["metadata"]["labels"] = labels;
    object
}

/// The object's condition of that type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
