//! Decides a member's state: by its credentials, health, duplicates and claim, in that order.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use confed_api::MemberCluster;
use confed_model::Reason;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Member,
    publisher::{MemberState, Publisher, Reachable},
};
use crate::{
    MemberError,
    claim::{self, ClaimHolder},
    context::FirstProbe,
    credentials::{CredentialsWatcher, MemberClient, ProbedClient},
    health::ProbeState,
    probe::{ProbeResult, explain, probe},
};

/// The least time between a probe and one that a failed request asks for.
const SUSPECT_SPACING: Duration = Duration::from_secs(1);
/// How often the version is read while nothing fails.
const VERSION_INTERVAL: Duration = Duration::from_secs(300);
/// How long a new member waits for the first probes of the others, any of which may be an older
/// name for it or prove that the host was restored. Bounded, because one of them may be hung.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct MemberSupervisor {
    member: Arc<Member>,
    publisher: Publisher,
    credentials: CredentialsWatcher,
    secret_changes: watch::Receiver<()>,
    holder: ClaimHolder,
    health: ProbeState,
    probed: Option<ProbeResult>,
    first_probe: Option<FirstProbe>,
    last_probe: Instant,
    next_probe: Instant,
    next_version: Instant,
}

impl MemberSupervisor {
    pub(super) fn new(member: Arc<Member>, first_probe: FirstProbe) -> Self {
        let (credentials, now) = (CredentialsWatcher::default(), Instant::now());
        Self {
            holder: ClaimHolder::new(member.clone()),
            publisher: Publisher::new(member.clone()),
            member,
            secret_changes: credentials.changes.subscribe(),
            credentials,
            health: ProbeState::Unprobed,
            probed: None,
            first_probe: Some(first_probe),
            last_probe: now,
            next_probe: now,
            next_version: now,
        }
    }

    pub(super) async fn run(mut self) {
        let mut host_view = self.member.context.record_handle.view.subscribe();
        let mut freed_ids = self.member.context.freed_ids.subscribe();
        let mut tuning = self.member.context.options.tuning.clone();
        loop {
            let stored = self.member.stored.borrow().clone();
            let started = Instant::now();
            let state = match stored.valid() {
                Ok(member) => Box::pin(self.assess(member)).await,
                Err(error) => Some(MemberState::Unusable(error)),
            };
            let probing =
                stored.invalid.is_none() && matches!(self.credentials.client, Some(Ok(_)));
            let duplicate = matches!(state, Some(MemberState::Duplicate(_)));
            if let Some(state) = state {
                self.first_probe = None;
                let finished = self.holder.finished.as_ref();
                self.publisher.publish(stored.valid().ok(), &self.credentials, state, finished);
            }
            let retry = self.holder.retry_at.filter(|at| *at > started);
            let next = self.probe_due().min(retry.unwrap_or(self.next_probe));
            tokio::select! {
                () = sleep_until(next), if probing => {}
                () = self.member.signals.wake.notified() => {}
                _ = self.secret_changes.changed() => {}
                _ = host_view.changed() => {}
                _ = freed_ids.changed(), if duplicate => {}
                Ok(()) = tuning.changed() => {
                    let interval = tuning.borrow().probe_interval;
                    self.next_probe = self.next_probe.min(Instant::now() + interval);
                }
            }
        }
    }

    /// `None` while nothing is certain, so that the last published state stands.
    async fn assess(&mut self, member: &MemberCluster) -> Option<MemberState> {
        let client = loop {
            self.secret_changes.mark_unchanged();
            if self.credentials.refresh(&self.member.context.options, &member.spec).await {
                (self.health, self.probed) = (ProbeState::Unprobed, None);
                self.next_probe = Instant::now();
            }
            match self.credentials.client.clone()? {
                Err(error) => return Some(MemberState::Unusable(error)),
                Ok(client) if self.probe_if_due(&client).await => break client,
                Ok(_) => {}
            }
        };
        match &self.health {
            ProbeState::Unprobed | ProbeState::FirstFailed => {
                self.first_probe = None;
                None
            }
            ProbeState::Down { error, .. } => Some(MemberState::Down(error.clone())),
            ProbeState::Up(_) | ProbeState::Degraded(_) => self.admit(member, client).await,
        }
    }

    fn probe_due(&self) -> Instant {
        let known = self.probed.as_ref().map(|it| it.claim.as_ref().ok()?.version());
        if matches!(self.health, ProbeState::Up(_))
            && *self.member.signals.claim_seen.lock() > known.flatten()
        {
            self.last_probe
        } else if self.member.signals.suspected.load(SeqCst) {
            self.next_probe.min(self.last_probe + SUSPECT_SPACING)
        } else {
            self.next_probe
        }
    }

    /// Returns false if the Secret changed meanwhile: corrected credentials do not wait for a timeout.
    async fn probe_if_due(&mut self, client: &MemberClient) -> bool {
        let Member { context, name, signals, .. } = &*self.member;
        let started = Instant::now();
        if started < self.probe_due() {
            return true;
        }
        signals.suspected.store(false, SeqCst);
        signals.claim_seen.lock().take();
        self.next_probe = started;
        // An upgrade takes the server away, so the version is read after every failure.
        let with_version =
            started >= self.next_version || !matches!(self.health, ProbeState::Up(_));
        let request = probe(&client.cluster, &context.options.federation, with_version);
        let seen = tokio::select! {
            seen = client.cluster.within(self.health.timeout(), request) => seen,
            _ = self.secret_changes.changed() => return false,
        };
        self.last_probe = Instant::now();
        let outcome = match seen {
            Ok(mut probed) => {
                if with_version {
                    self.next_version = started + VERSION_INTERVAL;
                }
                probed.version = probed.version.or(self.probed.take().and_then(|it| it.version));
                if context.cluster_ids.lock().identify(name, &probed.cluster_id) {
                    context.freed_ids.send_replace(());
                }
                self.probed = Some(probed);
                Ok(started.elapsed())
            }
            Err(error) => Err(explain(error.into(), client)),
        };
        self.health = std::mem::take(&mut self.health).step(outcome);
        let interval = context.options.tuning.borrow().probe_interval;
        self.next_probe = self.last_probe + self.health.pause(interval, fastrand::f64());
        true
    }

    /// The state of a member that answers.
    async fn admit(
        &mut self,
        member: &MemberCluster,
        client: Arc<MemberClient>,
    ) -> Option<MemberState> {
        let (Member { context, name, .. }, probed) = (&*self.member, self.probed.as_mut()?);
        let host_id = {
            let view = context.record_handle.view.borrow();
            if view.host_id.is_none() && view.refused.is_none() {
                return None;
            }
            view.host_id.clone()
        };
        if let Some(first_probe) = self.first_probe.take() {
            probed.claim.iter().for_each(|claim| context.record_handle.check_for_restore(claim));
            drop(first_probe);
            timeout(GRACE, context.unprobed.closed()).await.ok();
        }
        let first = context.cluster_ids.lock().served(&probed.cluster_id)?;
        if first != *name {
            let message = format!("this cluster is already registered as {first}");
            let error = MemberError::new(Reason::DuplicateCluster, message)
                .remedy("delete one of the two MemberClusters, or correct this one's credentials");
            return Some(MemberState::Duplicate(error));
        }
        let claim = match &mut probed.claim {
            Ok(claim) => self.holder.acquire(&client.cluster, member, claim).await,
            Err(error) => claim::refusal(error),
        };
        Some(MemberState::Reachable(Reachable {
            is_host: host_id.as_deref() == Some(&probed.cluster_id),
            probed: ProbedClient { client, cluster_id: probed.cluster_id.as_str().into() },
            version: probed.version.clone(),
            claim,
        }))
    }
}
