//! Per-member changes to copies.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::{DATA_KEY, KIND_NAME, OBJECT_NAME, Placement};

/// A change to the copies in some members. Its values may use ${member.name}, ${member.labels.KEY},
/// ${member.annotations.KEY} and ${target.namespace}. ${member.labels.KEY:-DEFAULT} has a default, and
/// ${member.labels.KEY|number} gives a number.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.data) || has(self.patch) || has(self.files) || has(self.images)", "message": "an override needs data or patch, or else files or images"},
    {"rule": "!has(self.data) || !has(self.source) || !has(self.source.kind) || self.source.kind == 'ConfigMap'", "message": "data sets ConfigMap keys only; use patch for other kinds"},
    {"rule": "!has(self.files) || !has(self.source) || !has(self.source.kind) || self.source.kind in ['ConfigMap', 'Secret']", "message": "files is for ConfigMaps and Secrets only; use patch for other kinds"},
]))]
pub struct Override {
    /// The members that it applies to. If absent: all.
    pub placement: Option<Placement>,
    /// The sources that it applies to. If absent: all.
    pub source: Option<SourceFilter>,
    /// ConfigMap keys to set. Other kinds are left alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1024))]
    pub data: BTreeMap<String, String>,
    /// Patches inside the YAML or JSON files under a ConfigMap's keys, applied after data. They apply to a Secret
    /// only if source.kind is Secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub files: Vec<FilePatch>,
    /// A JSON patch (RFC 6902), applied after data and files. It cannot change a copy's kind, name, namespace or confed's marks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub patch: Vec<PatchOperation>,
    /// Rewrites the registry of every container's image, after patch. The first entry that matches an image applies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub images: Vec<ImageRewrite>,
}

/// A change inside one YAML or JSON file. The rest of its text stays as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FilePatch {
    /// The key that holds the file in the copy.
    #[schemars(length(max = 253), regex(pattern = DATA_KEY))]
    pub key: String,
    /// A JSON patch (RFC 6902), whose paths begin at the top of the file.
    #[schemars(length(min = 1, max = 128), schema_with = "file_operations")]
    pub patch: Vec<PatchOperation>,
}

/// A file may have fields named like an object's identity, so the rules of an object's patch do not apply.
fn file_operations(generator: &mut SchemaGenerator) -> Schema {
    let mut operation = PatchOperation::json_schema(generator);
    operation.remove("x-kubernetes-validations");
    json_schema!({"type": "array", "items": operation})
}

/// Moves images to another registry.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageRewrite {
    /// A registry, with or without a path in it, such as docker.io or ghcr.io/team. If absent: any registry.
    #[schemars(
        length(max = 255),
        regex(pattern = "^[-._a-zA-Z0-9]+(:[0-9]+)?(/[-._a-z0-9]+)*/?$")
    )]
    pub from: Option<String>,
    /// What takes its place, such as mirror.example.com/hub.
    #[schemars(length(min = 1, max = 512))]
    pub to: String,
}

/// Picks sources by what they are on the host. What is absent matches all.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceFilter {
    /// The kind, such as ConfigMap.
    #[schemars(length(max = 63), regex(pattern = KIND_NAME))]
    pub kind: Option<String>,
    /// The name on the host, before any renaming.
    #[schemars(length(max = 253), regex(pattern = OBJECT_NAME))]
    pub name: Option<String>,
}

/// One step of a JSON patch.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.from) == (self.op == 'move' || self.op == 'copy')", "message": "move and copy need from; the other operations take none"},
    {"rule": "self.op == 'test' || !(self.path in ['/apiVersion', '/kind', '/metadata/name', '/metadata/namespace'])", "message": "an override cannot change a copy's kind, name or namespace; to rename it, set as on the source"},
]))]
pub struct PatchOperation {
    /// add, remove, replace, move, copy or test.
    pub op: PatchVerb,
    /// A JSON pointer, such as /data/debug. Write ~1 for a slash in a key, and ~0 for a tilde.
    #[schemars(length(max = 1024), regex(pattern = "^/([^~]|~[01])*$"))]
    pub path: String,
    /// The JSON pointer to move or copy from.
    #[schemars(length(max = 1024), regex(pattern = "^/([^~]|~[01])*$"))]
    pub from: Option<String>,
    /// The value to add, replace with or test for. Values under a Secret's /data are base64.
    #[serde(default, deserialize_with = "even_null")]
    #[schemars(schema_with = "any_value")]
    pub value: Option<Value>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true, "nullable": true})
}

/// The operations of RFC 6902.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PatchVerb {
    /// Adds or sets a value.
    Add,
    /// Removes a value, which must be there.
    Remove,
    /// Sets a value, which must be there.
    Replace,
    /// Moves a value.
    Move,
    /// Copies a value.
    Copy,
    /// Fails unless the value is as given.
    Test,
}
