//! What a process or a server has used so far.

use std::fs::read_to_string;

use anyhow::{Context, Result};
use confed_testbed::{Api, Metrics};

/// Linux reports CPU time in these units, whatever its clock's real rate.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) cpu_seconds: f64,
    pub(super) resident_mib: f64,
    pub(super) peak_mib: f64,
}

impl Usage {
    pub(super) fn of(pid: u32) -> Result<Self> {
        let stat = read_to_string(format!("/proc/{pid}/stat"))?;
        let status = read_to_string(format!("/proc/{pid}/status"))?;
        // User and system time are the 12th and 13th fields after the name, which may hold spaces.
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        let mib =
            |name| kib(&status, name).map(|kib| kib / 1024.0).context("the process has ended");
        Ok(Self {
            cpu_seconds: ticks / TICKS_PER_SECOND,
            resident_mib: mib("VmRSS:")?,
            peak_mib: mib("VmHWM:")?,
        })
    }
}

/// The number on a line such as `VmRSS: 1024 kB`.
pub(super) fn kib(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// A server's own count of the writes that anyone has sent it.
#[derive(Clone, Copy)]
pub(super) struct Writes {
    pub(super) all: f64,
    pub(super) to_leases: f64,
}

impl Writes {
    pub(super) async fn to(server: &Api) -> Result<Self> {
        let metrics = Metrics::parse(String::from_utf8_lossy(
            &server.send("GET", "/metrics", &[], "").await?,
        ));
        let count = |only: &[(&str, &str)]| {
            let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"];
            let labels = |verb| [&[("verb", verb), ("dry_run", "")], only].concat();
            verbs.iter().map(|&verb| metrics.sum("apiserver_request_total", &labels(verb))).sum()
        };
        Ok(Self { all: count(&[]), to_leases: count(&[("resource", "leases")]) })
    }
}
