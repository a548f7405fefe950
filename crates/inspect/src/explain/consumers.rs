//! The workloads that use a ConfigMap or Secret.

use std::collections::{BTreeMap, BTreeSet};

use confed_client::{Cause, Query};
use confed_model::{Kind, ObjectKey};
use confed_planner::{copy::dependencies, rollout::workload_kinds};

use crate::client::MemberClient;

/// The workloads that use each of `keys`, or why that is not known.
pub(super) type Consumers = Result<BTreeMap<ObjectKey, Vec<String>>, String>;

pub(super) async fn find(client: &MemberClient, keys: Vec<&ObjectKey>) -> Consumers {
    let mut found: BTreeMap<_, _> = (keys.into_iter())
        .filter(|key| key.kind().is_config())
        .map(|key| (key.clone(), Vec::new()))
        .collect();
    let namespaces: BTreeSet<_> = found.keys().map(|key| key.namespace().to_owned()).collect();
    let cron_job = Kind::new("batch", "CronJob");
    for kind in workload_kinds().iter().chain([&cron_job]).filter(|_| !namespaces.is_empty()) {
        let mut query = Query::new(kind.clone());
        query.namespace = namespaces.first().filter(|_| namespaces.len() == 1).cloned();
        let listed = client.list(&query, |workload| {
            let Some(user) = ObjectKey::of(kind, &workload) else { return };
            for used in dependencies(&workload).into_iter().flatten() {
                let used = ObjectKey::new(used.kind, user.namespace(), &used.name);
                let name = || format!("{} {}", kind.name(), user.name());
                found.get_mut(&used).into_iter().for_each(|users| users.push(name()));
            }
        });
        match listed.await {
            Err(error) if error.cause() != Cause::Forbidden => return Err(error.to_string()),
            // No way of joining grants the right to list CronJobs, so its lack is not worth a remark.
            Err(_) if *kind != cron_job => {
                return Err("confed may not list them; joining again lets it".into());
            }
            _ => {}
        }
    }
    Ok(found)
}
