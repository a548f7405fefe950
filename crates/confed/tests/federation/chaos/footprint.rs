//! What one operator process holds, over time.

use confed_testbed::{Metrics, Operator};

/// A gauge, and how far its median may rise: by a fixed amount, and by a share.
const GAUGES: [(&str, f64, f64); 4] = [
    ("confed_process_resident_memory_bytes", 1_048_576.0, 0.05),
    ("confed_process_threads", 2.0, 0.0),
    ("confed_runtime_tasks", 10.0, 0.0),
    ("confed_process_open_fds", 3.0, 0.0),
];

#[derive(Default)]
pub(super) struct Footprint(Vec<[f64; GAUGES.len()]>);

impl Footprint {
    /// Takes a sample if the operator leads, and returns it as text.
    pub(super) async fn sample(&mut self, operator: &Operator) -> Option<String> {
        let metrics = Metrics::parse(operator.http("/metrics").await.ok()?.1);
        metrics.get("confed_leader", &[]).filter(|leads| *leads == 1.0)?;
        let sample = GAUGES.map(|(name, ..)| metrics.get(name, &[]).expect(name));
        self.0.push(sample);
        let [bytes, threads, tasks, descriptors] = sample;
        let mebibytes = bytes / 1_048_576.0;
        Some(format!(
            "{mebibytes:.1} MiB, {threads} threads, {tasks} tasks, {descriptors} descriptors"
        ))
    }

    /// Compares the second quarter of the samples with the last; the first is the warm-up.
    /// Either way, it returns the figures.
    pub(super) fn is_flat(&self) -> Result<String, String> {
        let quarter = self.0.len() / 4;
        if quarter < 5 {
            return Err(format!("{} samples are too few", self.0.len()));
        }
        let (mut figures, mut flat) = (format!("medians of {quarter} samples each:"), true);
        for (gauge, (name, amount, share)) in GAUGES.into_iter().enumerate() {
            let [early, late] = [quarter, self.0.len() - quarter].map(|start| {
                let mut values: Vec<_> =
                    self.0[start..][..quarter].iter().map(|s| s[gauge]).collect();
                values.sort_by(f64::total_cmp);
                values[quarter / 2]
            });
            flat &= late <= early * (1.0 + share) + amount;
            figures += &format!("\n{name}: {early} then {late}");
        }
        if flat { Ok(figures) } else { Err(figures) }
    }
}

#[test]
fn a_slow_leak_of_anything_is_not_flat_but_a_warm_up_and_noise_are() {
    let run = |leak: [f64; 4]| {
        let sample = |n: u32| {
            let level = f64::from(n.min(20) + n % 7);
            let base = [4e7 + level * 1e5, 4.0, 40.0 + level, level];
            std::array::from_fn(|gauge| base[gauge] + leak[gauge] * f64::from(n))
        };
        Footprint((0..100).map(sample).collect()).is_flat()
    };
    run([0.0; 4]).unwrap();
    for (gauge, rate) in [1e5, 0.1, 0.3, 0.1].into_iter().enumerate() {
        let mut leak = [0.0; 4];
        leak[gauge] = rate;
        run(leak).unwrap_err();
    }
    Footprint::default().is_flat().unwrap_err();
}
