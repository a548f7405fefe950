//! What the host already has. An import only creates, so an object with other content is a conflict.

use std::collections::{BTreeMap, HashSet};

use confed_api::PropagationSpec;
use confed_client::{Cause, Cluster, Typed};
use confed_cluster_registry::StoredMember;
use confed_enroll::{Error, stored_members};
use confed_manifest::{kind_of, version_of};
use confed_model::{Action, ObjectKey, Operation, marks};
use confed_planner::copy::Body;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Inventory, Tool, entries, is_blank, kubefed, kubefed::Conversion, message::Reporter, text,
};

const SOURCE_SUFFIX: &str = "-source";

/// An object to have on the host.
pub(super) struct HostObject {
    pub(super) key: ObjectKey,
    pub(super) object: Value,
    /// The host has it, with this content.
    pub(super) exists: bool,
}

impl HostObject {
    pub(super) fn new(object: Value) -> Self {
        let metadata = &object["metadata"];
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let key = ObjectKey::new(kind_of(&object), namespace, name);
        Self { key, object, exists: false }
    }

    pub(super) fn creation(&self) -> Operation {
        self.operation(Action::Create(self.object.to_string().into()))
    }

    fn operation(&self, action: Action) -> Operation {
        Operation::new(self.key.clone(), action).at_version(version_of(&self.object))
    }

    async fn read(&self, host: &Cluster) -> Result<Option<Value>, confed_client::Error> {
        match host.execute(&self.operation(Action::Read)).await {
            Err(error) if error.cause() == Cause::NamespaceMissing => Ok(None),
            // A preview may come before confed is installed.
            Err(error) if error.cause() == Cause::KindMissing && self.is_confeds() => Ok(None),
            read => confed_client::Error::unless(Cause::NotFound, read),
        }
    }

    fn is_confeds(&self) -> bool {
        self.key.kind().group() == marks::GROUP
    }

    /// Finds out whether it exists. Fails if something else has its name.
    pub(super) async fn compare(&mut self, host: &Cluster) -> Result<(), String> {
        let key = &self.key;
        let read =
            self.read(host).await.map_err(|it| format!("cannot read {key} on the host: {it}"));
        let Some(held) = read? else { return Ok(()) };
        self.exists = true;
        let remedy = match self.is_confeds() {
            true => "delete that to import this anew, which deletes no copy",
            false => "give sources other names with --source-suffix",
        };
        if self.is_same(&held) {
            return Ok(());
        }
        Err(format!("{key} exists on the host with other content, and is left alone; {remedy}"))
    }

    fn is_same(&self, held: &Value) -> bool {
        let (kind, wanted) = (self.key.kind(), &self.object);
        if self.is_confeds() {
            let spec = |object: &Value| PropagationSpec::deserialize(&object["spec"]).ok();
            return spec(held).is_some_and(|held| Some(held) == spec(wanted));
        }
        let content = |object: &Value| Body::new(kind, without_metadata(object)).ok();
        !is_copy(held)
            && content(held) == content(wanted)
            && contains(&held["metadata"], &wanted["metadata"])
    }
}

fn without_metadata(object: &Value) -> Value {
    let content =
        entries(object).filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
    content.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Whether `whole` is `part` with defaults added and blanks left out.
fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Null) => true,
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, field)| contains(&whole[name], field))
        }
        _ => whole == part || whole.is_null() && is_blank(part),
    }
}

fn is_copy(object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    labels[kubefed::MANAGED] == "true" || labels[marks::FEDERATION].is_string()
}

/// The host's MemberClusters, by name. There are none where confed is not installed.
pub(super) async fn members(
    host: Option<&Cluster>,
) -> Result<BTreeMap<String, StoredMember>, Error> {
    let Some(host) = host else { return Ok(BTreeMap::new()) };
    let members = match stored_members(host).await {
        Err(Error::NotInstalled) => Vec::new(),
        listed => listed?,
    };
    Ok(members.into_iter().map(|member| (member.name().to_owned(), member)).collect())
}

impl Inventory {
    /// The converted Federated objects that conflict with nothing on `host`.
    pub(super) async fn conversions(
        &self,
        host: Option<&Cluster>,
        report: &mut Reporter<'_>,
    ) -> Result<Vec<Conversion>, Error> {
        if self.tool != Tool::KubeFed {
            return Ok(Vec::new());
        }
        let members = members(host).await?;
        let suffix = match (&self.options.source_suffix, host) {
            (Some(suffix), _) => suffix,
            (None, Some(host)) if self.is_member(host, &members).await => {
                let why = format!(
                    "it is a member and holds copies, so the names of sources end in {SOURCE_SUFFIX}"
                );
                report.note("the host", why);
                SOURCE_SUFFIX
            }
            _ => "",
        };
        let conversions = kubefed::convert(self, &members, suffix, report);
        let Some(host) = host else { return Ok(conversions) };
        let mut clear = Vec::new();
        'conversions: for mut conversion in conversions {
            for wanted in [&mut conversion.source, &mut conversion.propagation] {
                if let Err(why) = wanted.compare(host).await {
                    report.left_out(&conversion.subject, why);
                    continue 'conversions;
                }
            }
            clear.push(conversion);
        }
        Ok(clear)
    }

    /// Whether the host is a member, of confed's or of KubeFed's.
    async fn is_member(&self, host: &Cluster, members: &BTreeMap<String, StoredMember>) -> bool {
        if let Ok(id) = confed_cluster_registry::cluster_id(host).await
            && members.values().any(|member| member.known_cluster_id() == Some(&id))
        {
            return true;
        }
        for conversion in kubefed::convert(self, members, "", &mut Reporter(&mut drop)) {
            if matches!(conversion.copy.read(host).await, Ok(Some(held)) if is_copy(&held)) {
                return true;
            }
        }
        false
    }
}

/// The namespaces that the sources of `conversions` are in, each once, without those that `host` has.
pub(super) async fn missing_namespaces(
    host: Option<&Cluster>,
    conversions: &[Conversion],
) -> Vec<HostObject> {
    let (mut seen, mut missing) = (HashSet::new(), Vec::new());
    let names = conversions.iter().filter_map(|it| it.namespace.as_deref());
    for name in names.filter(|name| seen.insert(*name)) {
        let namespace = HostObject::new(json!(Namespace::named(name)));
        // A caller who may not read namespaces may not create one either.
        if let Some(host) = host
            && !matches!(namespace.read(host).await, Ok(None))
        {
            continue;
        }
        missing.push(namespace);
    }
    missing
}
