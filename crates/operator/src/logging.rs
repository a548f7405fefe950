//! Structured logs, on standard error.

use std::io::{self, IsTerminal};

use tracing::{Level, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{Layer, Registry, filter::Targets, fmt, layer::SubscriberExt, reload};

use crate::settings::LogFormat;

/// Changes the level of a subscriber.
pub(crate) struct LogLevel(reload::Handle<Targets, Registry>);

impl LogLevel {
    pub(crate) fn set(&self, level: Level) {
        // This fails only once the subscriber is gone, and then there is nothing to change.
        let _ = self.0.reload(targets(level));
    }
}

pub(crate) fn subscriber(format: LogFormat, level: Level) -> (impl Subscriber, LogLevel) {
    let (filter, handle) = reload::Layer::new(targets(level));
    // A log reader that has gone away is no reason to stop federating.
    let lines = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    (Registry::default().with(filter).with(lines), LogLevel(handle))
}

/// Libraries stay quiet at any level, because they log bodies and headers.
fn targets(level: Level) -> Targets {
    Targets::new().with_default(LevelFilter::OFF).with_target("confed", level)
}
