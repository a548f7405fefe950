//! `confed status`.

mod tables;

use std::time::Duration;

use anyhow::bail;
use confed_client::{Query, WatchEvent, WatchMetrics};
use confed_inspect::{
    Error, Leader, MemberRow, PropagationRow, find_propagation, select_members, wait_for_statuses,
};
use confed_model::{Owner, Reason};
use futures::{FutureExt, StreamExt, stream::select_all};
use serde::Serialize;
use tokio::time::{sleep, timeout};

pub(super) use self::tables::tone_of;
use crate::{
    context::{Context, Globals},
    exit::Exit,
    inspecting::{InspectFlags, Selection},
    output::Format,
    print,
};

/// After a change, `--watch` waits this long for more before it reads again.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// It also reads this often, because a dead operator causes no watch event.
const REFRESH: Duration = Duration::from_secs(15);

/// Show the fleet, or one Propagation by member
///
/// Without a name it lists the members and the Propagations, as the operator last reported them.
/// With a name it reads the members itself, and so shows every member and every problem, also where
/// the stored status is capped or the operator is down. Without the right to read the members'
/// credentials, it shows the stored status. Both tell whether the copies work in each member, and
/// which images they have.
///
/// With --check, a stored status counts only once it is about the sources as they are now, which it
/// waits --timeout for. That takes the right to read the sources, or to patch the Propagation.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # The fleet
  confed status

  # One Propagation, again whenever it changes
  confed status web -n shop --watch

  # In a script: fail unless all in a namespace is in sync and healthy
  confed status -n shop --check")]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Print for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    /// Keep running, and print again whenever something changes
    #[arg(short, long)]
    watch: bool,

    /// Show the stored status, and do not look into the members
    #[arg(long, requires = "name")]
    stored: bool,

    /// Exit with 1 unless an operator leads, all that is shown is Ready with the sources as they are now, every copy is healthy, and no placement names an unknown member
    #[arg(long, conflicts_with = "watch")]
    check: bool,

    #[command(flatten)]
    inspect: InspectFlags,
}

/// What is printed.
#[derive(PartialEq, Serialize)]
struct View {
    operator: Leader,
    #[serde(flatten)]
    subject: Subject,
    /// Why it shows less than it could.
    #[serde(skip)]
    caveat: Option<String>,
    /// The objects on the host whose changes may change it.
    #[serde(skip)]
    queries: Vec<Query>,
}

#[derive(PartialEq, Serialize)]
#[serde(untagged)]
enum Subject {
    Fleet {
        /// Absent if the caller may not list them.
        #[serde(skip_serializing_if = "Option::is_none")]
        members: Option<Vec<MemberRow>>,
        propagations: Vec<PropagationRow>,
    },
    One(Box<PropagationRow>),
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect().await?;
        let mut view = self.read(&context).await?;
        self.selection.check_namespace(&context).await?;
        let (stored, mut outdated) = (view.stored_statuses(), Vec::new());
        // A failure can be as outdated as a success: it may be what the caller has just corrected.
        if self.check && !view.operator.is_absent() && !stored.is_empty() {
            let (host, namespace) = (&context.host, &context.confed_namespace);
            match wait_for_statuses(host, namespace, &stored, self.inspect.timeout.get()).await {
                Ok(behind) => (outdated, view) = (behind, self.read(&context).await?),
                Err(Error::Forbidden(_)) if !view.is_healthy() => {}
                Err(error) => return Err(error.into()),
            }
        }
        view.caveat.iter().for_each(print::note);
        self.show(&view)?;
        if self.watch {
            return self.follow(&context, view).await;
        }
        outdated.iter().for_each(warn_of_outdated);
        let passes = !self.check || (view.is_healthy() && outdated.is_empty());
        Ok(if passes { Exit::Success } else { Exit::Negative })
    }

    async fn read(&self, context: &Context) -> anyhow::Result<View> {
        let operator = Leader::read(&context.host, &context.confed_namespace).await?;
        let Some(name) = &self.selection.name else {
            return self.read_fleet(context, operator).await;
        };
        let mut row =
            PropagationRow::of(&find_propagation(&context.host, &context.namespace, name).await?);
        let (owner, mut caveat) = (row.owner(), None);
        if !self.stored {
            let scope = self.selection.scope_of(context, Some(owner.clone()));
            match self.inspect.read_fleet(context, scope).await {
                Ok(fleet) => row = fleet.status(&owner).unwrap_or(row),
                Err(Error::Forbidden(why)) => {
                    caveat = Some(format!("{why}, so this is the stored status"))
                }
                Err(error) => return Err(error.into()),
            }
        }
        let chosen = &self.selection.members;
        if !chosen.is_empty() {
            if !row.live {
                check_listed(chosen, std::slice::from_ref(&row))?;
            }
            row.status.members.retain(|member| chosen.contains(&member.name));
            row.status.problems.retain(|it| it.member.is_empty() || chosen.contains(&it.member));
            row.status.health_problems.retain(|it| chosen.contains(&it.member));
        }
        let queries = vec![Query::object(&owner.key())];
        Ok(View { operator, subject: Subject::One(Box::new(row)), caveat, queries })
    }

    async fn read_fleet(&self, context: &Context, operator: Leader) -> anyhow::Result<View> {
        let namespace = self.selection.namespace(context);
        let resources = context.resources(namespace).await?;
        let rows = resources.propagations.iter().map(PropagationRow::of);
        let mut propagations: Vec<_> =
            rows.filter(|row| namespace.is_none() || row.namespace.is_some()).collect();
        let (mut members, chosen) = (resources.members.clone(), &self.selection.members);
        if !chosen.is_empty() {
            match &mut members {
                Some(members) => *members = select_members(members, chosen, |it| &it.name)?,
                None => check_listed(chosen, &propagations)?,
            }
            propagations.retain(|row| chosen.iter().any(|name| row.may_place(name)));
        }
        let narrowed = resources.namespace.as_ref().filter(|_| namespace.is_none());
        let caveat = narrowed
            .map(|it| format!("you may not list all Propagations, so these are those of {it}"));
        let subject = Subject::Fleet { members, propagations };
        Ok(View { operator, subject, caveat, queries: resources.queries() })
    }

    fn show(&self, view: &View) -> anyhow::Result<()> {
        match (self.output, &view.subject) {
            (Some(format), _) => format.print(view)?,
            (None, Subject::Fleet { members, propagations }) => {
                tables::fleet(members.as_deref(), propagations);
                propagations.iter().for_each(warn_of_unknown_members);
            }
            (None, Subject::One(row)) => tables::one(row),
        }
        warn_of_absence(&view.operator);
        Ok(())
    }

    /// Ends only when standard output is closed. An error is printed once, and the read is retried.
    async fn follow(&self, context: &Context, mut shown: View) -> anyhow::Result<Exit> {
        let watch = |query: &Query| {
            context.host.watch(query.clone().metadata_only(), WatchMetrics::default())
        };
        let events = select_all(shown.queries.iter().map(watch));
        let mut changes =
            events.filter(|event| std::future::ready(!matches!(event, WatchEvent::Listed(_))));
        let mut last_error = None;
        while !print::is_closed() {
            _ = timeout(REFRESH, changes.next()).await;
            sleep(DEBOUNCE).await;
            while changes.next().now_or_never().flatten().is_some() {}
            match self.read(context).await {
                Ok(view) if last_error.take().is_none() && view.same_as(&shown) => {}
                Ok(view) => {
                    match self.output {
                        None => print::line(""),
                        Some(Format::Yaml) => print::line("---"),
                        Some(Format::Json) => {}
                    }
                    self.show(&view)?;
                    shown = view;
                }
                Err(error) if last_error == Some(error.to_string()) => {}
                Err(error) => print::warning(last_error.insert(error.to_string())),
            }
        }
        Ok(Exit::Success)
    }
}

impl View {
    fn propagations(&self) -> &[PropagationRow] {
        match &self.subject {
            Subject::One(row) => std::slice::from_ref(row),
            Subject::Fleet { propagations, .. } => propagations,
        }
    }

    /// The Propagations whose stored status is shown. A rollout's status always is.
    fn stored_statuses(&self) -> Vec<Owner> {
        let stored =
            self.propagations().iter().filter(|it| !it.live || it.status.rollout.is_some());
        stored.map(PropagationRow::owner).collect()
    }

    fn is_healthy(&self) -> bool {
        let is_ready = |row: &PropagationRow| {
            row.is_ready()
                && row.healthy().is_none_or(|healthy| healthy.is_true())
                && unknown_members(row).count() == 0
        };
        let members = match &self.subject {
            Subject::Fleet { members: Some(members), .. } => &members[..],
            _ => &[],
        };
        !self.operator.is_absent()
            && members.iter().all(|member| member.ready().is_some_and(|ready| ready.is_true()))
            && self.propagations().iter().all(is_ready)
    }

    /// Compares without transition times: a live status that differs gets new ones on every read.
    fn same_as(&self, other: &Self) -> bool {
        let (Subject::One(one), Subject::One(another)) = (&self.subject, &other.subject) else {
            return self == other;
        };
        let mut one = one.clone();
        for (condition, same) in one.status.conditions.iter_mut().zip(&another.status.conditions) {
            condition.last_transition_time = same.last_transition_time.clone();
        }
        self.operator == other.operator && one == *another
    }
}

/// Where the members cannot be listed, only the statuses show that a name is mistyped.
fn check_listed(chosen: &[String], rows: &[PropagationRow]) -> anyhow::Result<()> {
    if let Some(name) = chosen.iter().find(|name| !rows.iter().any(|row| row.may_place(name))) {
        bail!("no status that is shown lists a member {name:?}; check --member");
    }
    Ok(())
}

pub(super) fn warn_of_outdated(owner: &Owner) {
    print::warning(format_args!(
        "no operator has reported on {} with its sources as they are now; `confed doctor` says whether one runs",
        owner.describe()
    ));
}

fn unknown_members(row: &PropagationRow) -> impl Iterator<Item = &String> {
    row.status.problems.iter().filter(|it| it.reason == Reason::UnknownMember).map(|it| &it.member)
}

/// A Propagation that names an unknown member can be Ready, so the table does not show this.
fn warn_of_unknown_members(row: &PropagationRow) {
    let owner = row.owner().describe();
    for name in unknown_members(row) {
        print::warning(format!("{owner} names the member {name}, which does not exist"));
    }
}

/// Warns if no operator leads, which is then the cause of whatever else is wrong.
pub(super) fn warn_of_absence(operator: &Leader) {
    if operator.is_absent() {
        print::warning(
            "no operator is running, so nothing is copied and stored statuses are out of date; see `confed doctor`",
        );
    }
}
