//! Leader election on a Lease. Every write to it is conditional on the version just read.

mod machine;

use std::time::{Duration, Instant};

use confed_client::{Api, Cluster, Error, Gate, Typed, lease_holder};
use confed_live::installation::{self, Installation, LEASE, lease_key};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;
use tokio::time::{sleep, sleep_until};

use self::machine::{Decision, Election, LEASE_DURATION, LostLeadership};
use crate::status::{Phase, Status};

const RENEW_INTERVAL: Duration = Duration::from_secs(2);

/// A standby polls, because a watch that died in silence would delay the takeover.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A candidate.
pub(crate) struct Elector {
    host: Cluster,
    identity: String,
    installation: Installation,
    machine: Election,
    /// Whether the Lease may name us. A write can succeed although no reply comes.
    may_hold: bool,
}

impl Elector {
    pub(crate) fn new(host: Cluster, identity: String, installation: Installation) -> Self {
        let machine = Election::new(identity.clone());
        Self { host, identity, installation, machine, may_hold: false }
    }

    /// Stands by until this process leads, and returns until when it may write.
    pub(crate) async fn acquire(&mut self, status: &Status) -> Instant {
        loop {
            match self.poll().await {
                Ok(Ok(until)) => return until,
                Ok(Err(LostLeadership::Taken(leader))) => status.enter(Phase::Standby { leader }),
                Ok(Err(_)) => {}
                Err(error) if error.cause().is_race() => {}
                Err(error) => {
                    let key = lease_key(&self.installation.namespace);
                    status.enter(Phase::Blocked(format!("cannot use {key}: {error}")));
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease and keeps `gate` open, until the lead is lost.
    pub(crate) async fn renew(&mut self, gate: &Gate, mut until: Instant) -> LostLeadership {
        let mut pause = RENEW_INTERVAL;
        let loss = loop {
            gate.open_until(until);
            let poll = tokio::select! {
                biased;
                () = sleep_until(until.into()) => break LostLeadership::Expired,
                poll = async { sleep(pause).await; self.poll().await } => poll,
            };
            match poll {
                Ok(Ok(later)) => (until, pause) = (later, RENEW_INTERVAL),
                Ok(Err(loss)) => break loss,
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the Lease");
                    pause = POLL_INTERVAL;
                }
            }
        };
        gate.close();
        self.machine.stand_by();
        loss
    }

    /// Hands the Lease back if it names us, so that a standby need not wait for it to run out.
    pub(crate) async fn release(&mut self) -> Result<(), Error> {
        self.machine.stand_by();
        while self.may_hold
            && let Some(mut lease) = self.leases().get(LEASE).await?
            && lease_holder(&lease) == self.identity
        {
            lease.spec.get_or_insert_default().holder_identity = Some(String::new());
            match self.leases().save(&lease).await {
                Err(error) if error.cause().is_race() => {}
                result => return result.map(drop),
            }
        }
        Ok(())
    }

    /// Takes or renews the Lease. Returns until when this process may write, or why it does not lead.
    async fn poll(&mut self) -> Result<Result<Instant, LostLeadership>, Error> {
        let lease = self.leases().get(LEASE).await?;
        let now = Instant::now();
        match self.machine.observe(lease.as_ref(), now) {
            Decision::Resign(loss) => Ok(Err(loss)),
            Decision::Wait => {
                self.may_hold = false;
                Ok(Err(LostLeadership::Taken(lease.as_ref().map_or("", lease_holder).to_owned())))
            }
            Decision::Acquire => {
                self.may_hold = true;
                let lease = self.leases().save_with_namespace(&self.renewed(lease)).await?;
                Ok(Ok(self.machine.acquired(&lease, now)))
            }
        }
    }

    /// `lease`, or a new one, as held by this process from now.
    fn renewed(&self, lease: Option<Lease>) -> Lease {
        let mut lease = lease.unwrap_or_else(|| Lease::named(LEASE));
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.replace(self.identity.clone()) != spec.holder_identity {
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |it| it.saturating_add(1)));
            spec.acquire_time = now.clone();
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
        lease.annotations_mut().extend(installation::annotations(&self.installation));
        lease
    }

    fn leases(&self) -> Api<'_, Lease> {
        self.host.api(&self.installation.namespace)
    }
}
