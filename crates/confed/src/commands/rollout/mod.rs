//! `confed rollout`. It reads a Propagation's status, and writes only its annotations.

pub(super) mod diff;
mod history;
pub(super) mod request;
mod show;
pub(super) mod subject;
mod summary;
mod watch;

use std::time::Duration;

use confed_api::GoDuration;
use jiff::Timestamp;

use self::{request::Request, subject::Subject, summary::Summary, watch::Goal};
use crate::{context::Globals, exit::Exit, output::Format, parse, print};

/// How long to wait for the operator to observe a request.
pub(super) const ANSWER: Duration = Duration::from_secs(15);
pub(super) const UNANSWERED: &str =
    "the operator has not answered yet; the request stands until it does";
/// The operator writes the status meanwhile, so a few attempts to annotate may meet a newer version.
pub(super) const ATTEMPTS: usize = 10;

/// Follow and steer the staged rollout of a Propagation
///
/// Requests are annotations on the Propagation, so a GitOps tool does not revert them.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Follow a rollout to its end
  confed rollout status shop -n shop --watch

  # In a pipeline: exit with 3 at a manual stage, and see what is to be approved
  confed rollout status shop -n shop --stop-at-approval -o json
  confed rollout diff shop -n shop

  # Let it into the stage that it waits at
  confed rollout promote shop -n shop

  # Go on without a member that is down
  confed rollout skip shop -n shop --member eu-2

  # Put the last known good revision back
  confed rollout undo shop -n shop")]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, clap::Subcommand)]
enum Verb {
    /// Show where the rollout stands; exits with 1 if it is paused or was rolled back
    Status {
        #[command(flatten)]
        target: Target,
        /// Print one document for programs; a watch prints it at its end
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Show what a revision changes, with Secrets masked; exits with 1 if there are differences
    Diff(diff::Args),
    /// Let the assigned revision go on although one of its files no longer parses
    AllowBrokenFiles(Target),
    /// List the revisions that are kept, newest first, with who changed what
    History {
        /// The Propagation, or clusterpropagation/NAME
        name: String,
    },
    /// Approve the assigned revision for the stage that it waits at
    Promote {
        #[command(flatten)]
        target: Target,
        /// Approve it for this stage instead, even ahead of time; may be repeated
        #[arg(long, value_name = "STAGE")]
        stage: Vec<String>,
        /// Fail unless this is the assigned revision
        #[arg(long, value_name = "REVISION")]
        revision: Option<String>,
    },
    /// Let no revision reach another member; immediate and forward sources and rollbacks go on
    Pause {
        /// The Propagation, or clusterpropagation/NAME
        name: String,
        /// End the pause at this time, such as 2027-01-04T08:00:00+01:00
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        until: Option<Timestamp>,
        /// End the pause after this long
        #[arg(long = "for", value_name = "DURATION", conflicts_with = "until", value_parser = parse::duration)]
        length: Option<GoDuration>,
    },
    /// End a pause; after a failure, try the revision again
    Resume(Target),
    /// Return every member to the last known good, or from a complete rollout to the one before
    Undo {
        #[command(flatten)]
        target: Target,
        /// Return to this revision, which must once have passed every stage
        #[arg(long, value_name = "REVISION")]
        to_revision: Option<String>,
    },
    /// Try a revision again that failed or was undone, and every forward value that was stopped
    Retry(Target),
    /// Stop the assigned revision from waiting for a member, which catches up afterwards
    Skip {
        #[command(flatten)]
        target: Target,
        /// The member; may be repeated
        #[arg(long, value_name = "NAME", required = true)]
        member: Vec<String>,
    },
}

#[derive(Debug, Default, clap::Args)]
#[command(group = clap::ArgGroup::new("watching").multiple(true))]
struct Target {
    /// The Propagation, or clusterpropagation/NAME
    name: String,

    /// Print progress until the rollout is complete, paused or rolled back; it waits through approvals
    #[arg(short, long, group = "watching")]
    watch: bool,

    /// Watch, but exit with 3 as soon as the rollout waits for an approval
    #[arg(long, group = "watching")]
    stop_at_approval: bool,

    /// Stop watching after this long, and exit with 1
    #[arg(long, value_name = "DURATION", requires = "watching", value_parser = parse::duration)]
    timeout: Option<GoDuration>,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let time = text
        .parse()
        .map_err(|_| "write a date, a time and an offset, as in 2027-01-04T08:00:00Z")?;
    if time > Timestamp::now() { Ok(time) } else { Err("that time has passed") }
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let mut format = None;
        let (target, request) = match self.verb {
            Verb::History { name } => {
                history::show(&Subject::find(globals, &name).await?.rollout);
                return Ok(Exit::Success);
            }
            Verb::Diff(args) => return args.run(&Subject::find(globals, &args.name).await?).await,
            Verb::Status { target, output } => {
                format = output;
                (target, None)
            }
            Verb::AllowBrokenFiles(target) => (target, Some(Request::AllowBrokenFiles)),
            Verb::Promote { target, stage, revision } => {
                (target, Some(Request::Promote { stages: stage, revision }))
            }
            Verb::Pause { name, until, length } => {
                let end = until.or(length.map(|length| Timestamp::now() + length.get()));
                (Target { name, ..Target::default() }, Some(Request::Pause(end)))
            }
            Verb::Resume(target) => (target, Some(Request::Resume)),
            Verb::Undo { target, to_revision } => (target, Some(Request::Undo(to_revision))),
            Verb::Retry(target) => (target, Some(Request::Retry)),
            Verb::Skip { target, member } => (target, Some(Request::Skip(member))),
        };
        let watches = target.watch || target.stop_at_approval;
        let mut subject = Subject::find(globals, &target.name).await?;
        if let Some(request) = &request {
            let sent = request.send_if(&mut subject, |_| Ok(())).await?;
            if !subject.follow(Some(ANSWER), |subject| sent.is_observed(subject)).await? {
                print::warning(UNANSWERED);
                if !watches {
                    return Ok(Exit::Negative);
                }
            }
            sent.check(&subject)?;
            print::line(&sent.summary);
        }
        let exit = if watches {
            let goal = match request {
                None => Goal::Delivered,
                Some(Request::Undo(_)) => Goal::RolledBack,
                Some(_) => Goal::Complete,
            };
            watch::run(&mut subject, &target, goal, format.is_some()).await?
        } else if request.is_none() {
            if format.is_none() {
                show::status(&subject);
            }
            show::verdict(&subject.rollout)
        } else {
            Exit::Success
        };
        format.map(|format| format.print(&Summary::of(&subject))).transpose()?;
        Ok(exit)
    }
}
