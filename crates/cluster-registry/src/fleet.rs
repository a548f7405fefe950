//! Follows the host's MemberClusters, and starts and stops the task of each.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use confed_api::{MemberCluster, MemberClusterSpec, member_kind};
use confed_client::{Query, WatchEvent};
use confed_model::MemberName;
use futures::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Fault, MemberEvent,
    context::{Context, Newcomer},
    member::{Handle, Registration},
    reasons,
};

/// The members that have a task.
pub(crate) type Roster = Mutex<HashMap<MemberName, Handle>>;

pub(crate) async fn follow(context: Arc<Context>, roster: Arc<Roster>) {
    let query = Query::new(member_kind()).at_version("v1alpha1");
    let mut events = context.host.watch(query, context.watch_metrics.clone());
    let fleet = Fleet { context: &context, roster: &roster };
    let (mut listing, mut listed) = (Vec::new(), false);
    while let Some(event) = events.next().await {
        match event {
            WatchEvent::Listing => listing.clear(),
            WatchEvent::Listed(object) => listing.push(object),
            WatchEvent::Synced(_) => {
                let objects = std::mem::take(&mut listing);
                fleet.keep_only(&objects).await;
                fleet.apply(objects).await;
                if !std::mem::replace(&mut listed, true) {
                    context.announce(MemberEvent::Listed);
                }
            }
            WatchEvent::Applied(object) => fleet.apply(vec![object]).await,
            WatchEvent::Deleted(object) => fleet.remove(&name_of(&object)).await,
            _ => {}
        }
        context.ledger.set_fleet_size(roster.lock().len());
    }
}

struct Fleet<'a> {
    context: &'a Arc<Context>,
    roster: &'a Roster,
}

impl Fleet<'_> {
    async fn keep_only(&self, objects: &[Value]) {
        let names: HashSet<_> = objects.iter().map(name_of).collect();
        let known: Vec<_> = self.roster.lock().keys().cloned().collect();
        for name in known.iter().filter(|name| !names.contains(*name)) {
            self.remove(name).await;
        }
    }

    async fn apply(&self, objects: Vec<Value>) {
        let mut fresh = Vec::new();
        for mut object in objects {
            let name = name_of(&object);
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.remove("managedFields");
            }
            if self.update(&name, &object) {
                continue;
            }
            self.remove(&name).await;
            self.context.seats.lock().enter(&name, &object);
            fresh.push((name, object, Newcomer::new(self.context)));
        }
        // No task starts before all are seated and counted, or a duplicate could be first.
        for (name, object, newcomer) in fresh {
            let registration = decode(&object);
            // Locked first, so that whoever hears of the member finds it in the roster.
            let mut roster = self.roster.lock();
            self.announce(&object, &registration);
            let handle = Handle::spawn(self.context, &name, registration, &object, newcomer);
            roster.insert(name, handle);
        }
    }

    /// Passes a new version of `object` to its task. False if that object has none.
    fn update(&self, name: &MemberName, object: &Value) -> bool {
        let roster = self.roster.lock();
        let Some(handle) = roster.get(name).filter(|it| it.uid == object["metadata"]["uid"]) else {
            return false;
        };
        handle.stored.send_replace(object.into());
        let registration = decode(object);
        if !same(&handle.registration.borrow(), &registration) {
            self.announce(object, &registration);
            handle.register(registration);
        }
        true
    }

    async fn remove(&self, name: &MemberName) {
        let Some(handle) = self.roster.lock().remove(name) else { return };
        handle.stop().await;
        self.context.seats.lock().leave(name);
        self.context.vacancies.send_replace(());
        self.context.metrics.forget(name);
        tracing::info!(member = %name, "member removed");
        self.context.announce(MemberEvent::Removed(name.clone()));
    }

    fn announce(&self, object: &Value, registration: &Registration) {
        self.context.announce(match registration {
            Ok(member) => MemberEvent::Registered(member.clone()),
            Err(_) => MemberEvent::Undecodable(Arc::new(stand_in(object))),
        });
    }
}

fn name_of(object: &Value) -> MemberName {
    object["metadata"]["name"].as_str().unwrap_or_default().into()
}

/// Leaves the status out: a damaged one is rewritten, and is no reason to refuse the member.
fn decode(object: &Value) -> Registration {
    let mut object = object.clone();
    object["status"] = Value::Null;
    MemberCluster::deserialize(object).map(Arc::new).map_err(|error| {
        Fault::new(reasons::INVALID_SPEC, format!("the MemberCluster cannot be read: {error}"))
            .remedy("correct it and apply it again")
    })
}

fn stand_in(object: &Value) -> MemberCluster {
    let secret = object["spec"]["credentials"]["secretName"].as_str().unwrap_or_default();
    let spec = MemberClusterSpec::with_secret(secret);
    let mut member = MemberCluster::new(name_of(object).as_str(), spec);
    member.metadata = Deserialize::deserialize(&object["metadata"]).unwrap_or(member.metadata);
    member.spec.suspend = true;
    member
}

fn same(old: &Registration, new: &Registration) -> bool {
    match (old, new) {
        (Ok(old), Ok(new)) => {
            old.spec == new.spec
                && old.metadata.generation == new.metadata.generation
                && old.metadata.labels == new.metadata.labels
                && old.metadata.annotations == new.metadata.annotations
        }
        (Err(old), Err(new)) => old == new,
        _ => false,
    }
}
