//! Publishes a member's state: to the registry's user, the status, background tasks and metrics.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use confed_api::MemberCluster;
use confed_client::{Query, WatchEvent};
use confed_model::ResourceVersion;
use tokio::sync::watch;

use super::{Member, TaskInput};
use crate::{
    Connection, MemberError, MemberEvent, WatchHandle,
    claim::{Claim, ClaimOutcome, HandledTakeover},
    connection::MemberHandles,
    credentials::{CredentialsWatcher, ProbedClient},
    status::{Readiness, ServedCluster},
};

/// Whether a member can be used.
pub(super) enum MemberState {
    /// There is nothing to connect with.
    Unusable(MemberError),
    Down(MemberError),
    Duplicate(MemberError),
    Reachable(Reachable),
}

/// A member that answers, and is not a duplicate.
pub(super) struct Reachable {
    pub(super) probed: ProbedClient,
    pub(super) version: Option<String>,
    pub(super) is_host: bool,
    pub(super) claim: ClaimOutcome,
}

/// The last event that was sent.
#[derive(PartialEq)]
enum Announced {
    Undecided,
    Available { claimed: bool },
    Unavailable(MemberError),
}

pub(super) struct Publisher {
    member: Arc<Member>,
    handles: Arc<MemberHandles>,
    /// What the watches run on.
    client: watch::Sender<Option<ProbedClient>>,
    announced: Announced,
    _claim_watch: WatchHandle,
}

impl Publisher {
    pub(super) fn new(member: Arc<Member>) -> Self {
        let signals = member.signals.clone();
        let (context, client) = (&member.context, watch::Sender::default());
        let handles = Arc::new(MemberHandles {
            streams: Default::default(),
            budget: Default::default(),
            client: client.subscribe(),
            signals: signals.clone(),
            record_handle: context.record_handle.clone(),
            metrics: context.options.watch_metrics.for_member(&member.name),
        });
        let query = Query::object(&Claim::key(&context.options.federation)).at_version("v1");
        let claim_watch = handles.watch(query, move |event| {
            if let WatchEvent::Listed(it) | WatchEvent::Applied(it) | WatchEvent::Deleted(it) =
                event
            {
                *signals.claim_seen.lock() = Some(ResourceVersion::of(&it));
                signals.wake.notify_one();
            }
        });
        Self { member, handles, client, announced: Announced::Undecided, _claim_watch: claim_watch }
    }

    /// Passes on what has changed in `state`.
    pub(super) fn publish(
        &mut self,
        object: Option<&MemberCluster>,
        credentials: &CredentialsWatcher,
        state: MemberState,
        finished: Option<&HandledTakeover>,
    ) {
        let suspended = object.is_some_and(|it| it.spec.suspend);
        let reachable = if let MemberState::Reachable(it) = &state { Some(it) } else { None };
        let may_claim =
            |it: &Reachable| matches!(it.claim, ClaimOutcome::Held | ClaimOutcome::Vacant);
        let writable = !suspended && reachable.is_some_and(may_claim);
        // A TokenRequest stores nothing in the member, so a fenced host renews its token too.
        let input = reachable.map(|it| TaskInput {
            probed: it.probed.clone(),
            renew: credentials.made_by_join,
            flow_control: object.filter(|_| writable).map(|it| it.spec.flow_control),
        });
        self.handles.signals.progress.movable.store(writable, SeqCst);
        self.member.input.send_if_modified(|old| std::mem::replace(old, input) != *old);

        let (error, served) = match state {
            MemberState::Down(it) => (Some(self.unavailable(it)), ServedCluster::Unchanged),
            MemberState::Unusable(it) => (Some(self.disconnect(it)), ServedCluster::Unchanged),
            MemberState::Duplicate(it) => (Some(self.disconnect(it)), ServedCluster::None),
            MemberState::Reachable(reachable) => {
                self.available(&reachable);
                let Reachable { probed, version, claim, .. } = reachable;
                let served = ServedCluster::Taken { cluster_id: probed.cluster_id, version };
                match claim {
                    ClaimOutcome::Undecided => return,
                    ClaimOutcome::Held | ClaimOutcome::Vacant => (None, served),
                    ClaimOutcome::Denied(error) => (Some(error), served),
                }
            }
        };
        let client = credentials.client.as_ref().and_then(|client| client.as_ref().ok());
        let expires = client.and_then(|client| client.identity.expires);
        let Member { context, name, report, .. } = &*self.member;
        context.metrics.ready.set(name, Some(error.is_none()));
        context.metrics.expiry.set(name, expires.map(|at| at.as_second()));
        let generation = object.and_then(|it| it.metadata.generation);
        let readiness = Some(Readiness { generation, error, suspended, served, expires });
        report.send_if_modified(|report| {
            let changed = report.readiness != readiness || report.takeover.as_ref() != finished;
            (report.readiness, report.takeover) = (readiness, finished.cloned());
            changed
        });
    }

    fn available(&mut self, reachable: &Reachable) {
        let Reachable { probed, claim, .. } = reachable;
        let Member { context, name, .. } = &*self.member;
        if *claim == ClaimOutcome::Undecided {
            if self.announced == (Announced::Available { claimed: true }) {
                self.announced = Announced::Undecided;
                context.announce(MemberEvent::Undecided(name.clone()));
            }
            return;
        }
        let claimed = *claim == ClaimOutcome::Held;
        context.metrics.claimed.set(name, Some(claimed));
        if !self.set_client(Some(probed)) && self.announced == (Announced::Available { claimed }) {
            return;
        }
        self.announced = Announced::Available { claimed };
        tracing::info!(member = %name, claimed, "member available");
        context.announce(MemberEvent::Available(Connection {
            member: name.clone(),
            cluster: probed.client.cluster.clone(),
            cluster_id: probed.cluster_id.clone(),
            is_host: reachable.is_host,
            claimed,
            handles: self.handles.clone(),
        }));
    }

    /// Returns whether that is a change.
    fn set_client(&self, new: Option<&ProbedClient>) -> bool {
        self.client.send_if_modified(|old| std::mem::replace(old, new.cloned()) != *old)
    }

    /// Also stops the watches, which must not go on with credentials that were withdrawn.
    fn disconnect(&mut self, error: MemberError) -> MemberError {
        self.set_client(None);
        self.unavailable(error)
    }

    fn unavailable(&mut self, error: MemberError) -> MemberError {
        let state = Announced::Unavailable(error.clone());
        if self.announced != state {
            self.announced = state;
            let (member, MemberError { reason, message }) =
                (self.member.name.clone(), error.clone());
            tracing::warn!(%member, reason = reason.as_str(), cause = message, "member unavailable");
            self.member.context.announce(MemberEvent::Unavailable { member, reason, message });
        }
        error
    }
}
