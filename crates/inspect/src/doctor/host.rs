//! Checks of the host: CRDs, leader, settings and admission.

use confed_api::{ClusterPropagation, MemberCluster, Propagation};
use confed_client::{Cause, Query};
use confed_live::installation::SETTINGS_STATUS;
use confed_model::{Kind, marks};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::{Value, json};

use super::Check;
use crate::{Inspector, Leader, PropagationRow};

/// The chart's admission policies, besides one for each allowed kind.
const POLICIES: [&str; 3] =
    ["confed-allowed-kinds", "confed-overwrite", "confed-restart-workloads"];
const INSTALL: &str = "install or upgrade confed's chart, or apply config/crd";

impl Inspector {
    pub(super) async fn check_host(&self) -> Vec<Check> {
        let (crds, leader, settings, admission) = futures::join!(
            self.check_crds(),
            self.check_leader(),
            self.check_settings(),
            self.check_admission()
        );
        let crds = crds.unwrap_or_else(|error| Check::not_run("CRDs", error));
        vec![crds, leader, settings, admission]
    }

    async fn check_crds(&self) -> Result<Check, confed_client::Error> {
        let failed = |message| Ok(Check::failed("CRDs", message, INSTALL));
        let schema = |crd: Crd| crd.spec.versions.into_iter().next()?.schema?.open_api_v3_schema;
        for expected in [
            MemberCluster::crd(),
            Propagation::crd(),
            ClusterPropagation::crd(),
            confed_api::TenantRequest::crd(),
        ] {
            let kind = expected.spec.names.kind.clone();
            let served = self.host.resource(&Kind::new(marks::GROUP, &kind), None).await;
            if confed_client::Error::unless(Cause::KindMissing, served)?.is_none() {
                return failed(format!("the host does not serve {kind}"));
            }
            let installed = self.host.api::<Crd>("").get(&expected.name_any()).await?;
            let schemas = [Some(expected), installed].map(|crd| json!(crd.and_then(schema)));
            if let Some(field) = missing_field(&schemas[0], &schemas[1]) {
                let field = &field[1..];
                return failed(format!("{kind} is older than this program: it lacks {field}"));
            }
        }
        Ok(Check::passed("CRDs", "installed, with every field that this version knows"))
    }

    async fn check_leader(&self) -> Check {
        let (namespace, federation) = (&self.installation.namespace, &self.installation.federation);
        let message = match Leader::confirm(&self.host, namespace).await {
            Ok(Leader::Leading { holder }) => {
                let message = format!("{holder} leads the federation {federation}");
                return Check::passed("leader", message);
            }
            Ok(Leader::Lapsed { holder, since }) => {
                format!("{holder} has not renewed its Lease since {since:.0}")
            }
            Ok(Leader::Vacant) => format!("no operator leads in {namespace}"),
            Ok(Leader::Unknown) => {
                return Check::not_run("leader", "you may not read the operator's Lease");
            }
            Err(error) => return Check::not_run("leader", error),
        };
        let remedy = format!(
            "see `kubectl -n {namespace} get pods` and their logs; if the operator runs elsewhere, give --confed-namespace"
        );
        Check::failed("leader", message, remedy)
    }

    async fn check_settings(&self) -> Check {
        let namespace = &self.installation.namespace;
        let status = match self.host.api::<ConfigMap>(namespace).get(SETTINGS_STATUS).await {
            Ok(status) => status.and_then(|it| it.data).unwrap_or_default(),
            Err(error) => return Check::not_run("settings", error),
        };
        let Some(error) = status.get("error").filter(|error| !error.is_empty()) else {
            let active = status.get("active").map_or("defaults", String::as_str);
            return Check::passed("settings", format!("version {active} is in force"));
        };
        let remedy = match status.get("assigned").map(String::as_str) {
            Some("deleted") => format!(
                "apply your settings again, or for the defaults: `kubectl -n {namespace} create configmap confed-settings`"
            ),
            _ => format!(
                "mend ConfigMap {namespace}/confed-settings; `confed operator --check-settings FILE` tries a file"
            ),
        };
        Check::failed("settings", error, remedy)
    }

    async fn check_admission(&self) -> Check {
        let kind = Kind::new("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding");
        let mut missing = Vec::from(POLICIES.map(String::from));
        let kinds = self.installation.allowed_kinds.iter();
        for kind in kinds.map(|it| it.as_str().to_lowercase()) {
            missing.extend(["rights", "requests"].map(|it| format!("confed-{it}-{kind}")));
        }
        let (all, query) = (missing.len(), Query::new(kind).metadata_only());
        let bound = |binding: Value| missing.retain(|name| binding["metadata"]["name"] != **name);
        match self.host.list(&query, bound).await {
            Err(error) if error.cause() != Cause::KindMissing => Check::not_run("admission", error),
            _ if missing.is_empty() => {
                Check::passed("admission", "the chart's admission policies are bound")
            }
            _ if missing.len() == all => Check::warning(
                "admission",
                "no admission policy checks the rights of a Propagation's author",
                "install confed with its chart before you let tenants write Propagations",
            ),
            _ => Check::failed(
                "admission",
                format!("these admission policies are not bound: {}", missing.join(", ")),
                "upgrade confed's chart, with every allowed kind in allowedKinds",
            ),
        }
    }
}

pub(super) fn check_propagations(rows: &[PropagationRow]) -> Check {
    let ready = rows.iter().filter(|row| row.is_ready()).count();
    let message = format!("{ready} of {} are Ready", rows.len());
    if ready == rows.len() {
        return Check::passed("propagations", message);
    }
    Check::warning("propagations", message, "`confed status` tells which are not, and why")
}

/// The path of a field that the schema `expected` has, and `installed` would drop.
fn missing_field(expected: &Value, installed: &Value) -> Option<String> {
    if expected["items"].is_object() {
        return missing_field(&expected["items"], &installed["items"]);
    }
    expected["properties"].as_object()?.iter().find_map(|(name, field)| {
        match installed["properties"].get(name) {
            Some(found) => Some(format!(".{name}{}", missing_field(field, found)?)),
            None => Some(format!(".{name}")),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_an_older_crd_lacks_is_found_inside_lists() {
        let list = |fields| json!({"properties": {"sources": {"items": {"properties": fields}}}});
        let (old, new) = (list(json!({"name": {}})), list(json!({"name": {}, "keys": {}})));
        assert_eq!(missing_field(&new, &old).unwrap(), ".sources.keys");
        assert_eq!(missing_field(&old, &new), None);
    }
}
