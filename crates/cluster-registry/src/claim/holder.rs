//! Takes and keeps the claim in one member.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use confed_api::{MemberCluster, member_key};
use confed_client::{Cause, Cluster, Error, Gate};
use confed_model::Reason;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use super::{
    Claim, ClaimState, HandledTakeover, record::ProgressRecord, takeover::TakeoverRequest,
};
use crate::{MemberError, error::is_refusal, member::Member};

/// Short, because the member's probes wait behind a write.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
const RETRY_REFUSED: Duration = Duration::from_secs(5);

/// Whether this host has a member's claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ClaimOutcome {
    Held,
    /// Nobody holds it, and the member is suspended, so it stays that way.
    Vacant,
    /// It will be known soon. Until then nothing is written, and the status stays.
    Undecided,
    Denied(MemberError),
}

pub(crate) struct ClaimHolder {
    member: Arc<Member>,
    /// When a write that failed, or was held back, may be tried again.
    pub(crate) retry_at: Option<Instant>,
    /// The last takeover request that was dealt with.
    pub(crate) finished: Option<HandledTakeover>,
    refused: Option<Error>,
    was_claimed: bool,
}

impl ClaimHolder {
    pub(crate) fn new(member: Arc<Member>) -> Self {
        Self { member, retry_at: None, finished: None, refused: None, was_claimed: false }
    }

    /// Evaluates `claim`, after one write if it is to be taken or its mark is behind.
    pub(crate) async fn acquire(
        &mut self,
        cluster: &Cluster,
        member: &MemberCluster,
        claim: &mut Claim,
    ) -> ClaimOutcome {
        self.member.context.record_handle.check_for_restore(claim);
        self.was_claimed |= claim.holder().is_some();
        // Read before the record, so that the record's mark covers these writes.
        let recorded = self.member.signals.progress.recorded.load(SeqCst);
        let Some((host_id, record)) = self.host() else { return self.outcome(member, claim) };
        let takeover = self.takeover(member, claim);
        let wanted = match claim.state_for(&host_id, &record) {
            _ if member.spec.suspend => false,
            _ if takeover.is_some() => true,
            ClaimState::Unclaimed => true,
            ClaimState::Held => self.member.signals.progress.stamped.load(SeqCst) < recorded,
            ClaimState::OtherHost(_) | ClaimState::Restored => false,
        };
        let is_due = self.retry_at.is_none_or(|at| at <= Instant::now());
        if !wanted {
            self.refused = None;
        } else if is_due && record.mark().is_none() {
            self.member.context.record_handle.want_first_mark();
        } else if is_due {
            let (id, text) = takeover.unzip();
            let lease =
                claim.held_by(&self.member.context.options.federation, &host_id, &record, id);
            if self.write(cluster, claim, &lease).await {
                self.member.signals.progress.stamped.store(recorded, SeqCst);
                if let Some(text) = text {
                    self.finished = Some(HandledTakeover { text: text.into(), carried_out: true });
                }
            }
        }
        self.outcome(member, claim)
    }

    /// The host's ID and record, while both are known.
    fn host(&self) -> Option<(Arc<str>, ProgressRecord)> {
        let view = self.member.context.record_handle.view.borrow();
        view.host_id.clone().zip(view.record.clone()).filter(|_| view.refused.is_none())
    }

    fn outcome(&self, member: &MemberCluster, claim: &Claim) -> ClaimOutcome {
        if let Some(error) = &self.member.context.record_handle.view.borrow().refused {
            return ClaimOutcome::Denied(MemberError::new(Reason::ClaimFailed, error));
        }
        let Some((host_id, record)) = self.host() else { return ClaimOutcome::Undecided };
        let fenced = |reason, what: String, check: &str| {
            let remedy = format!("{check}, then run `confed takeover {}`", self.member.name);
            let error = MemberError::new(reason, what + ", so this host only reports");
            ClaimOutcome::Denied(error.remedy(remedy))
        };
        match (&self.refused, claim.state_for(&host_id, &record)) {
            (Some(error), _) => refusal(error),
            (_, ClaimState::Held) => ClaimOutcome::Held,
            (_, ClaimState::Unclaimed) if member.spec.suspend => ClaimOutcome::Vacant,
            (_, ClaimState::Unclaimed) => ClaimOutcome::Undecided,
            (_, ClaimState::OtherHost(id)) => fenced(
                Reason::ClaimedByAnotherHost,
                format!("the host with cluster ID {id:.64} holds the member's claim"),
                "to move the member here, check `confed diff`",
            ),
            (_, ClaimState::Restored) => fenced(
                Reason::HostRestored,
                "the host was restored from a backup, or the member's claim was changed; the member may be newer".into(),
                "check `confed diff`",
            ),
        }
    }

    /// The ID and the text of the request to carry out, if there is one.
    fn takeover<'a>(
        &mut self,
        member: &'a MemberCluster,
        claim: &Claim,
    ) -> Option<(&'a str, &'a str)> {
        let TakeoverRequest { text, id } = TakeoverRequest::on(member, Timestamp::now())?;
        if self.finished.as_ref().is_some_and(|finished| finished.text == text) {
            return None;
        }
        let id = id.filter(|id| !claim.has_seen(id));
        if id.is_none() {
            self.finished = Some(HandledTakeover { text: text.into(), carried_out: false });
        }
        Some((id?, text))
    }

    /// Returns whether the claim was written.
    async fn write(&mut self, cluster: &Cluster, claim: &mut Claim, lease: &Lease) -> bool {
        let Member { context, name, .. } = &*self.member;
        let write = async {
            // `confed unjoin` deletes the MemberCluster and then the claim. The watch on
            // the claim may show its deletion first.
            let released = self.was_claimed && claim.holder().is_none();
            if released && context.options.host.get(&member_key(name.as_str())).await?.is_none() {
                return Ok(None);
            }
            Claim::write(cluster, &context.options.federation, lease).await.map(Some)
        };
        let pause = match cluster.within(WRITE_DEADLINE, write).await {
            Ok(Some(written)) => {
                (*claim, self.retry_at, self.refused) = (written, None, None);
                self.was_claimed = true;
                return true;
            }
            Ok(None) => RETRY,
            Err(error) if error.cause() == Cause::Withheld => Gate::POLL,
            Err(error) if is_refusal(&error) => {
                self.refused = Some(error);
                RETRY_REFUSED
            }
            Err(error) => {
                tracing::debug!(member = %name, %error, "the claim will be read again");
                self.member.signals.suspected.store(true, SeqCst);
                RETRY
            }
        };
        self.retry_at = Some(Instant::now() + pause);
        false
    }
}

/// The outcome for a member that refuses to let its claim be read or written.
pub(crate) fn refusal(error: &Error) -> ClaimOutcome {
    let remedy = "grant the rights to that Lease, or join again with `confed join`";
    ClaimOutcome::Denied(MemberError::new(Reason::ClaimFailed, error).remedy(remedy))
}
