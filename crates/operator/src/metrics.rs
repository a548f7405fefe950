//! The metrics that last as long as the process.

use prometheus::{IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::settings::SettingsStatus;

#[derive(Clone)]
pub(crate) struct Metrics {
    registry: Registry,
    leader: IntGauge,
    settings_info: IntGaugeVec,
    settings_error: IntGauge,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let leader = IntGauge::new("confed_leader", "1 on the leader, 0 on a standby.")?;
        let build = Opts::new("confed_build_info", "The version of confed. Always 1.");
        let build = IntGauge::with_opts(build.const_label("version", env!("CARGO_PKG_VERSION")))?;
        build.set(1);
        let settings_info = IntGaugeVec::new(
            Opts::new("confed_settings_info", "The versions of the settings. Always 1."),
            &["assigned", "active", "last_known_good"],
        )?;
        let settings_error =
            IntGauge::new("confed_settings_error", "1 while the assigned settings are not used.")?;

        let registry = Registry::new();
        registry.register(Box::new(leader.clone()))?;
        registry.register(Box::new(build))?;
        registry.register(Box::new(settings_info.clone()))?;
        registry.register(Box::new(settings_error.clone()))?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::new(
            std::process::id().cast_signed(),
            "confed",
        )))?;
        Ok(Self { registry, leader, settings_info, settings_error })
    }

    pub(crate) fn show_settings(&self, status: &SettingsStatus) {
        self.settings_info.reset();
        let versions = [&status.assigned, &status.active, &status.last_known_good];
        self.settings_info.with_label_values(&versions).set(1);
        self.settings_error.set(status.error.is_some().into());
    }

    /// The exposition text: the process's metrics, and those of the term if it leads.
    pub(crate) fn render(&self, term: Option<&Registry>) -> prometheus::Result<String> {
        self.leader.set(term.is_some().into());
        let mut families = self.registry.gather();
        families.extend(term.into_iter().flat_map(Registry::gather));
        TextEncoder::new().encode_to_string(&families)
    }
}
