//! `confed takeover`.

use confed_api::GoDuration;
use confed_enroll::Takeover;

use crate::{
    context::Globals,
    exit::Exit,
    parse,
    print::{self, Tone},
};

/// Let this host write to members that another host, or its own later self, has claimed
///
/// A second host, or one restored from a backup, only reports until it is told to take over. From
/// then on its Propagations and sources are the truth, so compare first with `confed diff`.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Move one member to this host
  confed takeover eu-1

  # After restoring the host from a backup: all members
  confed takeover")]
pub(crate) struct Args {
    /// The member [default: all]
    name: Option<String>,

    /// How long to wait for the operator to carry it out
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse::duration)]
    timeout: GoDuration,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let host = &globals.connect().await?.host;
        let names = match self.name {
            Some(name) => vec![name],
            None => confed_enroll::member_names(host).await?,
        };
        if names.is_empty() {
            print::note("there are no members");
        } else {
            print::note(format_args!(
                "asking the operator to take over, and waiting up to {}",
                self.timeout
            ));
        }
        let (mut exit, mut failure) = (Exit::Success, None);
        let listed = confed_enroll::takeover(host, &names, self.timeout.get(), |name, outcome| {
            match outcome {
                Ok(Takeover::Done) => {
                    print::spans(&[(Tone::Plain, name), (Tone::Good, " is held by this host")]);
                }
                Ok(Takeover::Pending(ready)) => {
                    let why = ready.map_or("no operator has looked at it".into(), |ready| {
                        format!("{}: {}", ready.reason, ready.message)
                    });
                    let state = format!(" is pending, for up to an hour ({why})");
                    print::spans(&[(Tone::Plain, name), (Tone::Warning, &state)]);
                    exit = Exit::Negative;
                }
                // One member's failure does not stop the others.
                Err(error) => failure.replace(error).into_iter().for_each(print::error),
            }
        });
        if let Err(error) = listed.await {
            failure.replace(error).into_iter().for_each(print::error);
        }
        failure.map_or(Ok(exit), |error| Err(error.into()))
    }
}
