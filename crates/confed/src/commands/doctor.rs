//! `confed doctor`.

use confed_inspect::{
    Error,
    doctor::{Check, Grade},
};
use serde_json::json;

use crate::{
    context::Globals,
    exit::Exit,
    inspecting::InspectFlags,
    output::Format,
    print::{self, Tone, one_line},
};

/// Check the installation, and say how to mend what is wrong
///
/// On the host it checks the CRDs, the leader, the settings and the admission policies. In each
/// member it checks the connection, the claim, confed's rights and when its credentials run out,
/// with the credentials that the operator uses. It exits with 1 if a check fails; a warning does not count.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Check everything
  confed doctor

  # Check the host and one member, for a program to read
  confed doctor --member eu-1 -o json")]
pub(crate) struct Args {
    /// Only this member; may be repeated
    #[arg(short, long = "member", value_name = "NAME", value_delimiter = ',')]
    members: Vec<String>,

    /// Print for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    inspect: InspectFlags,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect_cluster_wide().await?;
        let inspector = match self.inspect.inspector(&context).await {
            Err(Error::Forbidden(why)) => {
                anyhow::bail!("{why}; doctor is for the host's administrators")
            }
            inspector => inspector?,
        };
        let checks = inspector.doctor(&self.members).await?;
        let count = |grade| checks.iter().filter(|check| check.grade == grade).count();
        let (failed, warned) = (count(Grade::Failed), count(Grade::Warning));
        match self.output {
            Some(format) => format.print(&json!({"checks": checks}))?,
            None => {
                checks.chunk_by(|one, next| one.member == next.member).for_each(show);
                let passed = count(Grade::Passed);
                print::line(format_args!("{passed} passed, {warned} to look at, {failed} failed"));
            }
        }
        Ok(if failed == 0 { Exit::Success } else { Exit::Negative })
    }
}

/// Prints the checks of one cluster.
fn show(checks: &[Check]) {
    let cluster = checks[0].member.as_ref().map_or("Host".into(), |name| format!("Member {name}"));
    print::spans(&[(Tone::Heading, &cluster)]);
    for check in checks {
        let grade = match check.grade {
            Grade::Passed => (Tone::Good, "  ok    "),
            Grade::Warning => (Tone::Warning, "  warn  "),
            Grade::Failed => (Tone::Bad, "  FAIL  "),
        };
        let text = format!("{:14}{}", check.check, one_line(&check.message));
        print::spans(&[grade, (Tone::Plain, &text)]);
        check.remedy.iter().for_each(|it| print::line(format_args!("{:22}remedy: {it}", "")));
    }
    print::line("");
}
