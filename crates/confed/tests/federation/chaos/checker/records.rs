//! The rules that are judged by what confed printed and by the servers' audit logs.

use super::super::witness::{CANARY, ENCODED_CANARY};
use super::{Rule, Violation};

/// Finds a Secret's value in `text`, which came from `origin`.
pub(in super::super) fn leaks(origin: &str, text: &str) -> Result<(), Violation> {
    match text.lines().find(|line| line.contains(CANARY) || line.contains(ENCODED_CANARY)) {
        Some(line) => Err(Violation(Rule::Secrecy, format!("a Secret is in {origin}: {line}"))),
        None => Ok(()),
    }
}

/// Finds a write that is not among the `allowed`. Each is `resource namespace/name`, and an
/// allowed one may stop short.
pub(in super::super) fn stray_writes(
    cluster: &str,
    writes: &[String],
    allowed: &[String],
) -> Result<(), Violation> {
    match writes.iter().find(|write| !allowed.iter().any(|start| write.starts_with(start))) {
        Some(write) => {
            Err(Violation(Rule::Ownership, format!("{cluster} took a write to {write}")))
        }
        None => Ok(()),
    }
}
