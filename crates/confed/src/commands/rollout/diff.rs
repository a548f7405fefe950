//! `confed rollout diff`.

use anyhow::{anyhow, ensure};
use confed_inspect::{Diff, diff_revisions};
use confed_model::Kind;
use confed_planner::Policy;

use super::subject::Subject;
use crate::{commands::diff::show, exit::Exit, print};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The Propagation, or clusterpropagation/NAME
    pub(super) name: String,

    /// The older revision [default: the last known good]
    from: Option<String>,

    /// The newer revision [default: the assigned one]
    to: Option<String>,

    /// Print the values of Secrets; it takes the right to read the operator's namespace
    #[arg(long)]
    show_secrets: bool,
}

impl Args {
    pub(super) async fn run(&self, subject: &Subject) -> anyhow::Result<Exit> {
        let revisions = (self.from.as_deref(), self.to.as_deref());
        let (diff, range) = read(subject, revisions, self.show_secrets).await?;
        print::note(range);
        show(&diff)
    }
}

/// The differences between two revisions, and which two those are.
pub(crate) async fn read(
    subject: &Subject,
    (asked_from, asked_to): (Option<&str>, Option<&str>),
    show_secrets: bool,
) -> anyhow::Result<(Diff, String)> {
    let (owner, rollout) = (&subject.owner, &subject.rollout);
    let to = asked_to.unwrap_or(&rollout.assigned_revision);
    let (described, name) = (owner.describe(), owner.name());
    ensure!(!to.is_empty(), "{described} has no revision yet; `confed status {name}` says why");
    let good = Some(&rollout.last_known_good_revision).filter(|it| !it.is_empty());
    let from = asked_from.or(good.map(String::as_str));
    let policy = Policy::decode(&subject.object).map_err(|error| anyhow!(error))?;
    let mut kinds = policy.listed_kinds();
    kinds.extend(subject.status.kinds.iter().filter_map(|it| it.parse().ok()));
    // Any of them may have come out of a bundle that is a Secret.
    kinds.insert(Kind::secret());
    let (host, namespace) = (&subject.context.host, &subject.context.confed_namespace);
    let diff = diff_revisions(host, namespace, (&policy, kinds), (from, to), show_secrets);
    let mut diff = diff.await?;

    let earlier = rollout.history.iter().find(|past| past.revision != to);
    if let Some(earlier) = earlier.filter(|_| asked_from.is_none() && from == Some(to)) {
        diff.notes.push(format!(
            "the assigned revision is the last known good; to see an earlier change, give FROM, such as {}",
            earlier.revision
        ));
    }
    let values = rollout.forward.iter().filter(|_| asked_to.is_none());
    diff.notes.extend(values.map(|it| {
        format!("{} has a new forward value too, which is part of no revision", it.source)
    }));
    Ok((diff, format!("from {} to {to}", from.unwrap_or("nothing"))))
}
