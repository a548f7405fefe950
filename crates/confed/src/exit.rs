//! Exit codes: 0 for success, 1 for a negative finding, 2 for an error, 3 for a wait for approval.

use std::process::ExitCode;

use crate::print;

/// How a command that ran to its end came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Done, and nothing is amiss.
    Success = 0,
    /// The command worked, and found differences or something unhealthy.
    Negative = 1,
    /// A rollout waits for an approval, and the caller asked to stop there.
    AwaitingApproval = 3,
}

/// The process's exit code for `result`. An error is printed first.
pub(crate) fn code(result: anyhow::Result<Exit>) -> ExitCode {
    match result {
        Ok(_) if print::has_failed() => ExitCode::from(2),
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) => {
            print::error(describe(&error));
            ExitCode::from(2)
        }
    }
}

/// The chain of causes on one line, without those that an outer message already quotes.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_told_once() {
        let error =
            anyhow::anyhow!("refused").context("connect: refused").context("read the Lease");
        assert_eq!(describe(&error), "read the Lease: connect: refused");
    }
}
