//! The reasons of a MemberCluster's Ready condition.
//!
//! A member that cannot be reached has the reason of the failed request's
//! [`Cause`](confed_client::Cause) instead.

/// Ready: the member answers, and this host holds its claim.
pub const READY: &str = "Ready";
/// Ready: the member answers, and `spec.suspend` keeps confed from writing to it.
pub const SUSPENDED: &str = "Suspended";
/// The stored MemberCluster cannot be decoded.
pub const INVALID_SPEC: &str = "InvalidSpec";
/// The credentials Secret does not exist.
pub const SECRET_MISSING: &str = "SecretMissing";
/// The credentials Secret lacks the key.
pub const SECRET_KEY_MISSING: &str = "SecretKeyMissing";
/// The host does not let the operator read the credentials Secret.
pub const SECRET_UNREADABLE: &str = "SecretUnreadable";
/// The token or the certificate has run out.
pub const CREDENTIALS_EXPIRED: &str = "CredentialsExpired";
/// Another MemberCluster is the same cluster.
pub const DUPLICATE_CLUSTER: &str = "DuplicateCluster";
/// Another host holds the claim.
pub const CLAIMED_BY_ANOTHER_HOST: &str = "ClaimedByAnotherHost";
/// This host was restored from a backup that is older than its last writes.
pub const HOST_RESTORED: &str = "HostRestored";
/// The claim, or the host's record of it, may not be read or written.
pub const CLAIM_FAILED: &str = "ClaimFailed";

/// Whether only a person can mend it, which kstatus calls stalled.
pub(crate) fn is_stalled(reason: &str) -> bool {
    reason == confed_client::Cause::Kubeconfig.reason()
        || [
            INVALID_SPEC,
            CREDENTIALS_EXPIRED,
            DUPLICATE_CLUSTER,
            CLAIMED_BY_ANOTHER_HOST,
            HOST_RESTORED,
        ]
        .contains(&reason)
}
