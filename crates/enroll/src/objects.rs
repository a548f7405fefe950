//! The few ways in which enrolment writes an object.

use confed_client::{Cause, Cluster, Error};
use confed_model::{Action, Kind, ObjectKey, Operation, ResourceVersion};
use serde_json::{Value, json};

/// A skeleton of the object `key`, whose API version is `v1`.
pub(crate) fn blank(key: &ObjectKey) -> Value {
    let api_version = match key.kind().group() {
        "" => "v1".to_owned(),
        group => format!("{group}/v1"),
    };
    let mut metadata = json!({"name": key.name()});
    if !key.namespace().is_empty() {
        metadata["namespace"] = key.namespace().into();
    }
    json!({"apiVersion": api_version, "kind": key.kind().name(), "metadata": metadata})
}

/// Replaces the version of `object` that it names, or creates it if it names none.
pub(crate) fn save(key: &ObjectKey, object: &Value) -> Operation {
    let body = object.to_string().into();
    let exists = object["metadata"]["resourceVersion"].is_string();
    Operation::new(key.clone(), if exists { Action::Replace(body) } else { Action::Create(body) })
}

/// Deletes `object`, if it is still as it was read.
pub(crate) async fn delete(
    cluster: &Cluster,
    key: &ObjectKey,
    object: &Value,
) -> Result<(), Error> {
    let delete = Operation::new(key.clone(), Action::Delete(ResourceVersion::of(object)));
    match cluster.execute(&delete).await {
        Err(error) if error.cause() != Cause::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Creates the namespace `name` unless it exists.
pub(crate) async fn ensure_namespace(cluster: &Cluster, name: &str) -> Result<(), Error> {
    let key = ObjectKey::new(Kind::namespace(), "", name);
    if cluster.get(&key).await?.is_some() {
        return Ok(());
    }
    match cluster.execute(&save(&key, &blank(&key))).await {
        Err(error) if error.cause() != Cause::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
