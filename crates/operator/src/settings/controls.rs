//! The knobs that live settings turn.

use confed_model::Tuning;
use tokio::sync::watch;

use super::values::Settings;
use crate::logging::LogLevel;

/// The link between the settings and the rest of the process.
pub(crate) struct Controls {
    tuning: watch::Sender<Tuning>,
    log_level: LogLevel,
    leading: watch::Sender<bool>,
}

impl Controls {
    pub(crate) fn new(settings: &Settings, log_level: LogLevel) -> Self {
        let tuning = watch::Sender::new(settings.tuning.clone());
        Self { tuning, log_level, leading: watch::Sender::new(false) }
    }

    pub(crate) fn tuning(&self) -> watch::Receiver<Tuning> {
        self.tuning.subscribe()
    }

    pub(crate) fn set_leading(&self, leading: bool) {
        self.leading.send_replace(leading);
    }

    pub(super) fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    /// Puts in force whatever can change without a restart.
    pub(super) fn apply(&self, settings: &Settings) {
        self.log_level.set(settings.log_level);
        let next = &settings.tuning;
        self.tuning.send_if_modified(|tuning| std::mem::replace(tuning, next.clone()) != *next);
    }
}
