//! The metrics that last as long as the process.

use confed_client::registered;
use prometheus::{IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

#[derive(Clone)]
pub(crate) struct Metrics {
    registry: Registry,
    leader: IntGauge,
    settings_info: IntGaugeVec,
    settings_error: IntGauge,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str| registered(&registry, IntGauge::new(name, help));
        let leader = gauge("confed_leader", "1 on the leader, 0 on a standby.");
        let settings_error =
            gauge("confed_settings_error", "1 while the assigned settings are not used.");
        let build = Opts::new("confed_build_info", "The version of confed. Always 1.");
        let build = build.const_label("version", env!("CARGO_PKG_VERSION"));
        registered(&registry, IntGauge::with_opts(build)).set(1);
        let info = Opts::new("confed_settings_info", "The versions of the settings. Always 1.");
        let labels = ["assigned", "active", "last_known_good"];
        let settings_info = registered(&registry, IntGaugeVec::new(info, &labels));
        #[cfg(target_os = "linux")]
        {
            use prometheus::process_collector::ProcessCollector;
            let process = ProcessCollector::new(std::process::id().cast_signed(), "confed");
            registry.register(Box::new(process)).expect("its metrics have names of their own");
        }
        Self { registry, leader, settings_info, settings_error }
    }

    /// `versions` are the assigned, the active and the last known good one.
    pub(crate) fn show_settings(&self, versions: [&str; 3], has_error: bool) {
        self.settings_info.reset();
        self.settings_info.with_label_values(&versions).set(1);
        self.settings_error.set(has_error.into());
    }

    /// The exposition text: the process's metrics, and those of the term if it leads.
    pub(crate) fn render(&self, term: Option<&Registry>) -> prometheus::Result<String> {
        self.leader.set(term.is_some().into());
        let registries = [&self.registry].into_iter().chain(term);
        let families: Vec<_> = registries.flat_map(Registry::gather).collect();
        // Room that is not used costs nothing, and growing would hold the text twice.
        let series: usize = families.iter().map(|family| family.get_metric().len()).sum();
        let mut text = String::with_capacity(series * 256);
        // One at a time, so that a large fleet's samples are freed as its text grows.
        for family in families {
            TextEncoder::new().encode_utf8(&[family], &mut text)?;
        }
        Ok(text)
    }
}
