//! The gauges of each member.

use confed_client::registered;
use confed_model::MemberName;
use jiff::Timestamp;
use prometheus::{IntGaugeVec, Opts, Registry};

pub(crate) struct Metrics {
    ready: IntGaugeVec,
    claimed: IntGaugeVec,
    orphans: IntGaugeVec,
    expiry: IntGaugeVec,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> Self {
        let gauge = |name: &str, help: &str| {
            registered(registry, IntGaugeVec::new(Opts::new(name, help), &["member"]))
        };
        Self {
            ready: gauge("confed_member_ready", "1 if the member's Ready condition is true."),
            claimed: gauge(
                "confed_member_claimed",
                "1 if this host held the member's claim when it last saw it.",
            ),
            orphans: gauge(
                "confed_member_orphans",
                "Copies in the member whose Propagation is gone.",
            ),
            expiry: gauge(
                "confed_member_credentials_expiry_timestamp_seconds",
                "When the member's token or certificate runs out, in Unix time.",
            ),
        }
    }

    pub(crate) fn set_ready(&self, member: &MemberName, ready: bool) {
        self.ready.with_label_values(&[member.as_str()]).set(ready.into());
    }

    pub(crate) fn set_claimed(&self, member: &MemberName, claimed: bool) {
        self.claimed.with_label_values(&[member.as_str()]).set(claimed.into());
    }

    pub(crate) fn set_orphans(&self, member: &MemberName, orphans: u32) {
        self.orphans.with_label_values(&[member.as_str()]).set(orphans.into());
    }

    pub(crate) fn set_expiry(&self, member: &MemberName, expires: Option<Timestamp>) {
        match expires {
            Some(at) => self.expiry.with_label_values(&[member.as_str()]).set(at.as_second()),
            None => remove(&self.expiry, member),
        }
    }

    pub(crate) fn forget(&self, member: &MemberName) {
        for gauge in [&self.ready, &self.claimed, &self.orphans, &self.expiry] {
            remove(gauge, member);
        }
    }
}

fn remove(gauge: &IntGaugeVec, member: &MemberName) {
    // It fails only for a series that was never set.
    gauge.remove_label_values(&[member.as_str()]).ok();
}
