//! Following the settings ConfigMap.
//!
//! A new version is validated by the leader, or by a process that is starting. Standbys follow the
//! checkpoint. Nothing is put in force before the checkpoint says so.

use std::{path::Path, pin::pin, time::Duration};

use confed_client::{Cluster, Error, Event, Query, Typed, WatchEvent, WatchMetrics};
use confed_live::installation::SETTINGS_STATUS;
use confed_model::{Reason, Tuning};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    checkpoint,
    parse::Assigned,
    record::{Process, SettingsEvent, SettingsState},
    values::Settings,
};
use crate::{
    logging::LogLevel,
    status::{Phase, Status},
};

const SETTINGS: &str = "confed-settings";
const RETRY: Duration = Duration::from_secs(2);

/// The leader restarts this long after the standbys, so that one is back to take over.
const LEADER_RESTART_DELAY: Duration = Duration::from_secs(3);

impl Process {
    pub(crate) fn current() -> Self {
        let name = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty());
        let node = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { host: name.unwrap_or_else(node), pid: std::process::id() }
    }

    /// Whether `other` ran where this newly started process now does, and is gone.
    fn succeeds(&self, other: &Self) -> bool {
        let lives = || Path::new(&format!("/proc/{}", other.pid)).exists();
        self.host == other.host && (self.pid == other.pid || !lives())
    }
}

/// What the settings change without a restart, and whether this process leads.
pub(crate) struct Controls {
    pub(crate) tuning: watch::Sender<Tuning>,
    pub(crate) log_level: LogLevel,
    pub(crate) leading: watch::Sender<bool>,
}

/// One process's view of the settings.
pub(crate) struct LiveSettings {
    host: Cluster,
    namespace: String,
    uid: String,
    process: Process,
    status: Status,
    /// The checkpoint as it was last read or written.
    record: SettingsState,
}

impl LiveSettings {
    /// Finds the settings to start with, waiting for the host if need be.
    pub(crate) async fn load(host: Cluster, namespace: &str, status: &Status) -> Self {
        let (namespace, record) = (namespace.to_owned(), SettingsState::default());
        let (uid, process) = (String::new(), Process::current());
        let mut live = Self { host, namespace, uid, process, status: status.clone(), record };
        let me = live.process.clone();
        loop {
            let start = |record: &mut SettingsState, assigned| {
                let fallback = record.count_crashes(|other| me.succeeds(other));
                let assignment = record.assign(assigned);
                record.note_start(&me);
                vec![fallback, assignment]
            };
            match live.update(start).await {
                Ok(()) => break,
                // The operator is of more use on its earlier settings than not running.
                Err(SettingsError::Checkpoint(_)) => break,
                Err(error) => status.enter(Phase::Blocked(error.to_string())),
            }
            sleep(RETRY).await;
        }
        status.enter(Phase::Starting);
        live
    }

    pub(crate) fn active(&self) -> &Settings {
        &self.record.active
    }

    /// Keeps `controls` in step with the settings. Returns when the process must restart.
    pub(crate) async fn follow(&mut self, controls: &Controls) {
        let (started_with, me) = (self.active().clone(), self.process.clone());
        let mut changes = pin!(self.changes());
        let mut leading = controls.leading.subscribe();
        let mut trial: Option<(Settings, Instant)> = None;
        let mut restart_at = None;
        let mut last_failure = None;
        loop {
            let leads = *leading.borrow_and_update();
            let proven = trial.as_ref().filter(|(_, end)| leads && *end <= Instant::now());
            let step = |record: &mut SettingsState, assigned| {
                let assignment = if leads { record.assign(assigned) } else { None };
                let promotion = proven.and_then(|(settings, _)| record.promote(settings));
                record.note_start(&me);
                vec![assignment, promotion]
            };
            let failure = self.update(step).await.err().map(|error| error.to_string());
            if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!("{failure}");
            }
            last_failure = failure;
            let (active, now) = (self.active().clone(), Instant::now());
            controls.log_level.set(active.log_level);
            controls
                .tuning
                .send_if_modified(|it| std::mem::replace(it, active.tuning.clone()) != *it);

            let fixed = started_with.restart_needed_for(&active);
            // Only an unbroken time as leader, with all of the settings in force, proves anything.
            trial = (leads && fixed.is_empty() && self.record.on_trial()).then(|| {
                let running = trial.take().filter(|(settings, _)| *settings == active);
                running.unwrap_or_else(|| (active.clone(), now + active.trial_period))
            });
            let delay = if leads { LEADER_RESTART_DELAY } else { Duration::ZERO };
            restart_at = (!fixed.is_empty()).then(|| restart_at.unwrap_or(now + delay));
            if restart_at.is_some_and(|at| at <= now) {
                let message = format!("{} restarts to change {}", me.host, fixed.join(" and "));
                let event = SettingsEvent { warning: false, reason: Reason::Restarting, message };
                return self.publish(event).await;
            }

            let wake = match last_failure {
                Some(_) => Some(now + RETRY),
                None => restart_at.into_iter().chain(trial.as_ref().map(|(_, end)| *end)).min(),
            };
            tokio::select! {
                _ = changes.next() => {}
                _ = leading.changed() => trial = None,
                () = sleep_until(wake.unwrap_or(now)), if wake.is_some() => {}
            }
        }
    }

    /// Records that this process stops cleanly, so that it is not taken for a crash.
    pub(crate) async fn record_stop(&mut self) -> Result<(), SettingsError> {
        if !self.record.on_trial() {
            return Ok(());
        }
        let me = self.process.clone();
        self.update(|record, _| {
            record.note_stop(&me);
            Vec::new()
        })
        .await
    }

    /// Yields whenever the ConfigMap or the checkpoint may have changed.
    fn changes(&self) -> impl futures::Stream<Item = WatchEvent> + use<> {
        // These series would collide with those of the reconciler's own ConfigMap watches.
        let unpublished = WatchMetrics::default();
        let watch = |name| {
            let query = Query::object(&ConfigMap::key(&self.namespace, name));
            self.host.watch(query.metadata_only(), unpublished.clone())
        };
        stream::select(watch(SETTINGS), watch(SETTINGS_STATUS)).filter(|event| {
            use WatchEvent::{Applied, Deleted, Synced};
            std::future::ready(matches!(event, Synced(_) | Applied(_) | Deleted(_)))
        })
    }

    /// Applies `step` to the checkpoint, again if another replica gets in between.
    async fn update(
        &mut self,
        step: impl Fn(&mut SettingsState, Assigned) -> Vec<Option<SettingsEvent>>,
    ) -> Result<(), SettingsError> {
        loop {
            let config_maps = self.host.api::<ConfigMap>(&self.namespace);
            // In this order, no replica can record a ConfigMap older than the one it replaces.
            let stored = config_maps.get(SETTINGS_STATUS).await.map_err(SettingsError::Read)?;
            let config_map = config_maps.get(SETTINGS).await.map_err(SettingsError::Read)?;
            if let Some(uid) = config_map.as_ref().and_then(|it| it.metadata.uid.as_ref()) {
                uid.clone_into(&mut self.uid);
            }
            // A checkpoint that someone deleted is written again from memory.
            let found = stored.as_ref().and_then(checkpoint::decode);
            let before = found.clone().unwrap_or_else(|| self.record.clone());
            let mut record = before.clone();
            let events = step(&mut record, Assigned::of(config_map.as_ref()));
            if record != found.unwrap_or_default() {
                match config_maps.save(&checkpoint::encode(&record, stored)).await {
                    Ok(_) => {}
                    Err(error) if error.cause().is_race() => continue,
                    Err(error) => {
                        self.adopt(before, true);
                        return Err(SettingsError::Checkpoint(error));
                    }
                }
            }
            self.adopt(record, false);
            for event in events.into_iter().flatten() {
                self.publish(event).await;
            }
            return Ok(());
        }
    }

    fn adopt(&mut self, record: SettingsState, write_failed: bool) {
        let (active, good) = (record.active.version(), record.last_known_good.version());
        let has_error = write_failed || record.error.is_some();
        self.status.metrics.show_settings([&record.assigned, &active, &good], has_error);
        self.record = record;
    }

    async fn publish(&self, SettingsEvent { warning, reason, message }: SettingsEvent) {
        let name = reason.as_str();
        if warning {
            tracing::warn!(reason = name, "settings: {message}");
        } else {
            tracing::info!(reason = name, "settings: {message}");
        }
        let event = Event {
            regarding: ConfigMap::key(&self.namespace, SETTINGS),
            api_version: "v1".into(),
            uid: self.uid.clone(),
            warning,
            reason: reason.clone(),
            message,
        };
        if let Err(error) = self.host.publish_event(event).await {
            tracing::warn!(%error, reason = name, "cannot publish an event");
        }
    }
}

/// Why the settings could not be brought up to date.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SettingsError {
    #[error("cannot read the settings from the host: {0}")]
    Read(Error),
    #[error("cannot checkpoint the settings, so the earlier ones stay: {0}")]
    Checkpoint(Error),
}
