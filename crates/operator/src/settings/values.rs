//! The settings: their names, their ranges, and their one canonical spelling.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc, time::Duration};

use confed_api::GoDuration;
use confed_model::{Digest, Kind, MetricProviders, Tuning};
use serde_json::Value;
use tracing::Level;

use super::providers;

/// The version of the settings in which nothing is set.
pub(super) const DEFAULTS: &str = "defaults";

const SECOND: Duration = Duration::from_secs(1);
const MAX_KINDS: usize = 16;
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// A valid set of settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) tuning: Tuning,
    pub(crate) log_level: Level,
    pub(crate) log_format: LogFormat,
    pub(crate) worker_threads: u32,
    pub(crate) trial_period: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tuning: Tuning::default(),
            log_level: Level::INFO,
            log_format: LogFormat::Text,
            worker_threads: 2,
            trial_period: Duration::from_secs(600),
        }
    }
}

/// One setting, with the values that it may take.
pub(super) enum Setting<'a> {
    Count(&'a mut u32, RangeInclusive<u32>),
    Time(&'a mut Duration, RangeInclusive<Duration>),
    Level(&'a mut Level),
    Format(&'a mut LogFormat),
    Providers(&'a mut Arc<MetricProviders>),
    Kinds(&'a mut Arc<BTreeSet<Kind>>),
}

impl Settings {
    /// Every setting, by its path in the file.
    pub(super) fn fields(&mut self) -> [(&'static str, Setting<'_>); 14] {
        use Setting::{Count, Time};
        let tuning = &mut self.tuning;
        [
            ("limits.qps", Count(&mut tuning.limits.qps, 1..=1_000_000)),
            ("limits.burst", Count(&mut tuning.limits.burst, 1..=1_000_000)),
            ("limits.concurrency", Count(&mut tuning.limits.concurrency, 1..=1024)),
            ("maxConcurrency", Count(&mut tuning.max_concurrency, 1..=65_536)),
            ("operationTimeout", Time(&mut tuning.operation_timeout, SECOND..=SECOND * 600)),
            ("resync", Time(&mut tuning.resync, SECOND..=DAY)),
            ("pollInterval", Time(&mut tuning.poll_interval, SECOND..=DAY)),
            ("probeInterval", Time(&mut tuning.probe_interval, SECOND..=SECOND * 600)),
            ("consumerKinds", Setting::Kinds(&mut tuning.consumer_kinds)),
            ("logLevel", Setting::Level(&mut self.log_level)),
            ("logFormat", Setting::Format(&mut self.log_format)),
            ("workerThreads", Count(&mut self.worker_threads, 1..=64)),
            ("trialPeriod", Time(&mut self.trial_period, SECOND..=DAY)),
            ("metricProviders", Setting::Providers(&mut tuning.metric_providers)),
        ]
    }

    /// A settings file with just what differs from the defaults.
    pub(super) fn canonical(&self) -> String {
        let (mut own, mut defaults) = (self.clone(), Self::default());
        let (mut text, mut open_section) = (String::new(), "");
        for ((path, field), (_, default)) in own.fields().iter().zip(&defaults.fields()) {
            let value = field.show();
            if value == default.show() {
                continue;
            }
            let Some((section, name)) = path.split_once('.') else {
                text += &format!("{path}: {value}\n");
                continue;
            };
            if std::mem::replace(&mut open_section, section) != section {
                text += &format!("{section}:\n");
            }
            text += &format!("  {name}: {value}\n");
        }
        text
    }

    /// A short name that is the same for every file that means the same.
    pub(super) fn version(&self) -> String {
        match self.canonical().as_str() {
            "" => DEFAULTS.to_owned(),
            text => version_of(text.as_bytes()),
        }
    }

    /// The settings that a process which started with `self` cannot change to those of `next`.
    pub(super) fn restart_needed_for(&self, next: &Self) -> Vec<&'static str> {
        let fixed = [
            ("logFormat", self.log_format != next.log_format),
            ("workerThreads", self.worker_threads != next.worker_threads),
        ];
        fixed.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }
}

pub(super) fn version_of(content: &[u8]) -> String {
    format!("{:.10}", Digest::of_bytes(content).to_string())
}

impl Setting<'_> {
    /// Takes `value`, if it is an allowed one. The error continues the setting's path.
    pub(super) fn set(&mut self, value: &Value) -> Result<(), String> {
        let text = match value {
            Value::String(text) => text.trim().to_owned(),
            // Tools that pass through floating point write 50 as 50.0.
            Value::Number(number) => number.as_f64().unwrap_or(f64::NAN).to_string(),
            Value::Array(_) => value.to_string(),
            _ => String::new(),
        };
        let must_be = |expected: &str| format!(" must be {expected}, not {}", describe(value));
        match self {
            Self::Count(count, range) => {
                let expected = format!("a whole number from {} to {}", range.start(), range.end());
                let parsed = text.parse().ok().filter(|it| range.contains(it));
                **count = parsed.ok_or_else(|| must_be(&expected))?;
            }
            Self::Time(time, range) => {
                let (min, max) = (show_time(*range.start()), show_time(*range.end()));
                let expected = format!("a duration with a unit, such as 30s, from {min} to {max}");
                let parsed = text.parse().ok().map(GoDuration::get).filter(|it| range.contains(it));
                **time = parsed.ok_or_else(|| must_be(&expected))?;
            }
            Self::Kinds(kinds) => {
                let expected = format!(
                    "a list of at most {MAX_KINDS} custom kinds as KIND.GROUP, such as [Rollout.argoproj.io]"
                );
                **kinds = custom_kinds(&text).ok_or_else(|| must_be(&expected))?.into();
            }
            Self::Level(level) => {
                **level = match text.to_lowercase().as_str() {
                    "error" => Level::ERROR,
                    "warn" | "warning" => Level::WARN,
                    "info" => Level::INFO,
                    "debug" => Level::DEBUG,
                    "trace" => Level::TRACE,
                    _ => return Err(must_be("error, warn, info, debug or trace")),
                };
            }
            Self::Format(format) => {
                **format = text.to_lowercase().parse().map_err(|_| must_be("text or json"))?;
            }
            Self::Providers(providers) => **providers = providers::parse(value)?.into(),
        }
        Ok(())
    }

    fn show(&self) -> String {
        match self {
            Self::Count(count, _) => count.to_string(),
            Self::Time(time, _) => show_time(**time),
            Self::Kinds(kinds) => serde_json::json!(kinds).to_string(),
            Self::Level(level) => level.as_str().to_lowercase(),
            Self::Format(format) => format.to_string(),
            Self::Providers(providers) => serde_json::json!(providers).to_string(),
        }
    }
}

fn custom_kinds(list: &str) -> Option<BTreeSet<Kind>> {
    let listed: Vec<String> = serde_json::from_str(list).ok()?;
    // The group of a custom resource has a dot.
    let custom = |it: &String| it.parse().ok().filter(|it: &Kind| it.group().contains('.'));
    let kinds: BTreeSet<_> = listed.iter().map(custom).collect::<Option<_>>()?;
    (kinds.len() <= MAX_KINDS).then_some(kinds)
}

pub(super) fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
        scalar => scalar.to_string(),
    }
}

pub(super) fn quote(text: &str) -> String {
    format!("{:?}", format!("{text:.60}"))
}

fn show_time(time: Duration) -> String {
    match u32::try_from(time.as_secs()) {
        Ok(seconds) if time.subsec_nanos() == 0 => GoDuration::from_secs(seconds).to_string(),
        _ => format!("{}ms", time.as_millis()),
    }
}
