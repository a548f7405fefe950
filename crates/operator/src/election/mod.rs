//! Leader election on a Lease. Every write to it is conditional on the version just read.

mod machine;

use std::time::{Duration, Instant};

use confed_client::{Cause, Cluster, SendOptions};
use confed_model::ObjectKey;
use confed_reconciler::Gate;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use self::machine::{LEASE_DURATION, Loss, Machine, Step, holder};
use crate::{
    host::{self, HostError},
    installation::{Installation, lease_key},
    status::{Phase, Status},
};

const RENEW_INTERVAL: Duration = Duration::from_secs(2);

/// A standby polls, because a watch that died in silence would delay the takeover.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A candidate.
pub(crate) struct Elector {
    host: Cluster,
    key: ObjectKey,
    identity: String,
    installation: Installation,
    machine: Machine,
    /// Whether the Lease may name us. A claim can succeed although no reply comes.
    may_hold: bool,
}

enum Turn {
    Leading { until: Instant },
    Following { leader: String },
    Lost(Loss),
}

impl Elector {
    pub(crate) fn new(
        host: Cluster,
        namespace: &str,
        identity: String,
        installation: Installation,
    ) -> Self {
        let machine = Machine::new(identity.clone());
        Self { host, key: lease_key(namespace), identity, installation, machine, may_hold: false }
    }

    /// Stands by until this process leads, and returns the end of its first mandate.
    pub(crate) async fn acquire(&mut self, status: &Status) -> Instant {
        loop {
            match self.turn().await {
                Ok(Turn::Leading { until }) => return until,
                Ok(Turn::Following { leader }) => status.enter(Phase::Standby { leader }),
                Ok(Turn::Lost(_)) => {}
                Err(error) if error.is_race() => {}
                Err(error) => {
                    status.enter(Phase::Blocked(format!("cannot use {}: {error}", self.key)));
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease and keeps `gate` open, until the lead is lost.
    pub(crate) async fn hold(&mut self, gate: &Gate, mut until: Instant) -> Loss {
        let mut pause = RENEW_INTERVAL;
        let loss = loop {
            gate.open_until(until);
            let turn = tokio::select! {
                biased;
                () = sleep_until(until.into()) => break Loss::Expired,
                turn = async { sleep(pause).await; self.turn().await } => turn,
            };
            match turn {
                Ok(Turn::Leading { until: later }) => (until, pause) = (later, RENEW_INTERVAL),
                Ok(Turn::Following { leader }) => break Loss::Taken(leader),
                Ok(Turn::Lost(loss)) => break loss,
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
    pub(crate) async fn release(&mut self) -> Result<(), HostError> {
        self.machine.stand_by();
        if !self.may_hold {
            return Ok(());
        }
        loop {
            let lease = host::get(&self.host, &self.key).await?;
            let Some(mut lease) = lease.filter(|it| holder(it) == self.identity) else { break };
            lease["spec"]["holderIdentity"] = "".into();
            match self.write(&lease).await {
                Err(error) if error.is_race() => {}
                result => return result.map(drop),
            }
        }
        Ok(())
    }

    async fn turn(&mut self) -> Result<Turn, HostError> {
        let lease = host::get(&self.host, &self.key).await?;
        let now = Instant::now();
        match self.machine.observe(lease.as_ref(), now) {
            Step::Resign(loss) => Ok(Turn::Lost(loss)),
            Step::Wait => {
                self.may_hold = false;
                Ok(Turn::Following { leader: lease.as_ref().map_or("", holder).to_owned() })
            }
            Step::Claim => {
                self.may_hold = true;
                let claim = self.claim(lease);
                let lease = match self.write(&claim).await {
                    Err(error) if error.cause() == Some(Cause::NamespaceMissing) => {
                        self.create_namespace().await?;
                        self.write(&claim).await?
                    }
                    result => result?,
                };
                Ok(Turn::Leading { until: self.machine.claimed(&lease, now) })
            }
        }
    }

    fn claim(&self, lease: Option<Value>) -> Value {
        let mut lease = lease.unwrap_or_else(|| {
            json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"namespace": self.key.namespace(), "name": self.key.name()},
            })
        });
        let now = format!("{:.6}", jiff::Timestamp::now());
        if holder(&lease) != self.identity {
            let spec = &mut lease["spec"];
            let transitions = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1);
            spec["leaseTransitions"] = transitions.min(i32::MAX.into()).into();
            spec["holderIdentity"] = self.identity.as_str().into();
            spec["acquireTime"] = now.as_str().into();
        }
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] = LEASE_DURATION.as_secs().into();
        self.installation.publish_on(&mut lease);
        lease
    }

    async fn write(&self, lease: &Value) -> Result<Value, HostError> {
        host::save(&self.host, &self.key, lease).await
    }

    async fn create_namespace(&self) -> Result<(), HostError> {
        let name = self.key.namespace();
        let create = self.host.create_namespace(name, SendOptions::default());
        let created = host::in_time(&self.host, create).await;
        created.map_err(|error| HostError::NoNamespace(name.to_owned(), error.into()))?;
        tracing::info!(namespace = name, "created the operator's namespace");
        Ok(())
    }
}
