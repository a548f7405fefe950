//! Watches the host's MemberClusters, and starts and stops the task of each.

use std::{collections::HashMap, sync::Arc, time::Duration};

use confed_api::member_kind;
use confed_client::{Backoff, Query, Reflector, WatchEvent};
use confed_model::MemberName;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{MemberEvent, StoredMember, context::Context, member::MemberTask};

/// A watch that lasted this long resets the backoff.
const STABLE: Duration = Duration::from_secs(10);

/// The members that have a task.
pub(crate) type MemberTasks = Mutex<HashMap<MemberName, MemberTask>>;

/// Runs until it is aborted. After a failure it lists again, so that a member that is suspended or
/// deleted is noticed even if only watches fail.
pub(crate) async fn follow(context: Arc<Context>, tasks: Arc<MemberTasks>) {
    let mut members = Reflector::new(member_kind(), |_, object, _| Some(StoredMember::of(&object)));
    let (mut backoff, mut last_cause, mut ever_listed) = (Backoff::default(), None, false);
    loop {
        let query = Query::new(member_kind()).at_version("v1alpha1");
        let mut events = context.options.host.watch(query, context.options.watch_metrics.clone());
        let (started, mut listed) = (Instant::now(), false);
        let error = loop {
            let event = match events.next().await {
                Some(WatchEvent::Failed(error)) => break error,
                Some(event) => event,
                None => return,
            };
            let completes_list = matches!(event, WatchEvent::Synced(_));
            let changed = members.apply(event).into_iter();
            let changed = changed.map(|(key, _)| (key.name().into(), members.objects().get(&key)));
            reconcile(&context, &tasks, changed.collect()).await;
            if completes_list {
                (listed, *context.list_error.lock()) = (true, None);
                if !std::mem::replace(&mut ever_listed, true) {
                    context.announce(MemberEvent::Listed);
                }
            }
        };
        drop(events);
        if !listed {
            *context.list_error.lock() = Some(error.clone());
        }
        if started.elapsed() >= STABLE {
            (backoff, last_cause) = Default::default();
        }
        if last_cause.replace(error.cause()) != Some(error.cause()) {
            tracing::warn!(%error, "cannot watch the MemberClusters; listing them until that works");
        }
        sleep(backoff.after(&error)).await;
    }
}

/// Stops, updates or starts the task of each member that `changed`. `None` is a deleted one.
async fn reconcile(
    context: &Arc<Context>,
    tasks: &MemberTasks,
    changed: Vec<(MemberName, Option<&StoredMember>)>,
) {
    let mut new = Vec::new();
    for (name, stored) in changed {
        if tasks.lock().get(&name).zip(stored).is_some_and(|(task, stored)| task.update(stored)) {
            continue;
        }
        let obsolete = tasks.lock().remove(&name);
        if let Some(task) = obsolete {
            task.stop().await;
        }
        if let Some(stored) = stored {
            context.cluster_ids.lock().insert(stored);
            new.push((name, stored, context.unprobed.subscribe()));
        }
    }
    // No task starts before all are indexed and counted, or a duplicate could be first. The lock
    // comes before the announcement, so that whoever hears of a member finds its task.
    let mut tasks = tasks.lock();
    for (name, stored, first_probe) in new {
        tasks.insert(name, MemberTask::spawn(context, stored, first_probe));
    }
    context.record_handle.set_fleet_size(tasks.len());
}
