//! `confed hold`.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow, bail, ensure};
use confed_api::{GoDuration, Hold};
use confed_client::Cluster;
use confed_inspect::{PropagationRow, select_members};
use confed_live::host::LiveHost;
use confed_model::{ObjectKey, Owner};
use confed_planner::{Installation, Plan, Policy};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::rollout::{ANSWER, ATTEMPTS, UNANSWERED};
use crate::{
    context::{Context, Globals},
    exit::Exit,
    object_name::ObjectName,
    parse, print,
};

const POLL: Duration = Duration::from_millis(100);

/// Leave one copy in one member alone for a time, so that a hot-fix stands
///
/// Until the hold ends, confed does not repair, update, recreate or prune that copy. Then it puts the
/// copy right again, so change the source meanwhile. Run it before you edit the copy: it returns once
/// the operator has taken the hold in, and exits with 1 if none has within 15 seconds.
///
/// The hold is an annotation on each Propagation that writes the copy.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Let a hot-fix stand for two hours
  confed hold configmap/app -n shop --member eu-1 --for 2h

  # End that sooner
  confed hold configmap/app -n shop --member eu-1 --release")]
pub(crate) struct Args {
    /// The copy, by its name in the member or by its source's
    #[arg(value_name = "KIND/NAME")]
    object: ObjectName,

    /// The member that has the copy
    #[arg(short, long, value_name = "NAME")]
    member: String,

    /// How long from now; it replaces an earlier hold of that copy
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length)]
    #[arg(required_unless_present = "release")]
    length: Option<GoDuration>,

    /// End the hold now
    #[arg(long, conflicts_with = "length")]
    release: bool,
}

fn parse_length(text: &str) -> Result<GoDuration, String> {
    let length = parse::duration(text)?;
    let is_long_enough = length.get() >= Duration::from_secs(1);
    is_long_enough.then_some(length).ok_or_else(|| "give at least 1s; --release ends a hold".into())
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let (context, member) = (globals.connect().await?, &self.member);
        let copies = self.find_copies(&context).await?;
        let until = self.length.map(|length| Timestamp::now().checked_add(length.get()));
        // The status keeps whole seconds.
        let until =
            until.transpose()?.map(|it| Timestamp::from_second(it.as_second() + 1)).transpose()?;
        for (owner, key) in &copies {
            annotate(&context, owner, member, key, until).await?;
        }
        let deadline = Instant::now() + ANSWER;
        for (owner, key) in &copies {
            loop {
                let status = PropagationRow::of(&read(&context.host, owner).await?).status;
                let held = status.holds.iter().find(|hold| hold.covers(member, key));
                if held.map(|hold| hold.until.0) == until.filter(|it| *it > Timestamp::now()) {
                    break;
                }
                if Instant::now() >= deadline {
                    print::warning(UNANSWERED);
                    return Ok(Exit::Negative);
                }
                sleep(POLL).await;
            }
            let state = until.map_or("is released".into(), |it| format!("is held until {it}"));
            print::line(format_args!("{key} in {member} {state} ({})", owner.describe()));
        }
        Ok(Exit::Success)
    }

    /// The copies that the arguments mean, each with a Propagation that writes or holds it.
    async fn find_copies(&self, context: &Context) -> anyhow::Result<Vec<(Owner, ObjectKey)>> {
        let (namespace, member) = (&context.namespace, &self.member);
        let resources = context.resources(Some(namespace)).await?;
        if let Some(members) = resources.members.as_ref().filter(|_| !self.release) {
            select_members(members, std::slice::from_ref(member), |it| &it.name)?;
        }
        let (rows, policies): (Vec<_>, Vec<_>) = (resources.propagations.iter())
            .filter_map(|it| {
                let policy = Policy::decode(it).ok()?.at(Timestamp::now());
                Some((PropagationRow::of(it), Arc::new(policy)))
            })
            .unzip();
        let held = policies.iter().flat_map(|it| &it.holds).filter_map(|it| it.kind.parse().ok());
        let kinds = policies.iter().flat_map(|policy| policy.listed_kinds()).chain(held);
        let installation = Installation::new("", &context.confed_namespace, kinds);
        let key = self.object.key(context, &installation.allowed_kinds).await?;
        let plans = LiveHost::new(&context.host, &[]).plans(&installation, &policies).await;

        let mut copies = Vec::new();
        for (plan, row) in plans.iter().zip(&rows) {
            let is_held =
                |key: &ObjectKey| plan.policy.holds.iter().any(|it| it.covers(member, key));
            let mut keys = if is_held(&key) { vec![key.clone()] } else { copies_of(plan, &key) };
            keys.retain(|key| is_held(key) || (!self.release && row.may_place(member)));
            copies.extend(keys.into_iter().map(|key| (row.owner(), key)));
        }
        if copies.iter().any(|(_, copy)| *copy == key) {
            copies.retain(|(_, copy)| *copy == key);
        }
        match copies.first() {
            None if self.release => bail!("{key} is not held in {member}"),
            None => bail!(
                "no Propagation that you can read copies {key} to {member}; `confed explain` says why"
            ),
            Some((_, first)) => match copies.iter().find(|(_, other)| other != first) {
                Some((_, other)) => {
                    bail!("{key} has several copies, such as {first} and {other}; name one")
                }
                None => Ok(copies),
            },
        }
    }
}

/// The copies of `plan` that are at `key`, or whose source is.
fn copies_of(plan: &Plan, key: &ObjectKey) -> Vec<ObjectKey> {
    let items = plan.immediate.items.values().chain(plan.staged.items.values());
    let copies = items.filter_map(|item| {
        let copy = match &plan.policy.spec.target {
            Some(target) if !item.key.namespace().is_empty() => {
                let is_named = target.namespaces.iter().any(|it| it == key.namespace());
                (is_named || target.namespace_selector.is_some())
                    .then(|| item.key.in_namespace(key.namespace()))?
            }
            _ => item.key.clone(),
        };
        (copy == *key || item.has_source(key)).then_some(copy)
    });
    copies.collect()
}

async fn read(host: &Cluster, owner: &Owner) -> anyhow::Result<Value> {
    let object = host.get(&owner.key()).await;
    let object = object.with_context(|| format!("cannot read {}", owner.describe()))?;
    object.ok_or_else(|| anyhow!("{} was deleted", owner.describe()))
}

/// Sets or removes one hold of `owner`, and drops those that have ended.
async fn annotate(
    context: &Context,
    owner: &Owner,
    member: &str,
    key: &ObjectKey,
    until: Option<Timestamp>,
) -> anyhow::Result<()> {
    for _ in 0..ATTEMPTS {
        let object = read(&context.host, owner).await?;
        let mut holds =
            Policy::decode(&object).map_err(|it| anyhow!(it))?.at(Timestamp::now()).holds;
        holds.retain(|hold| !hold.covers(member, key));
        holds.extend(until.map(|until| Hold::new(member, key, until)));
        ensure!(holds.len() <= Hold::MAX, "{} already has {} holds", owner.describe(), Hold::MAX);
        let value = (!holds.is_empty()).then(|| json!(holds).to_string());
        if context.annotate(&object, &json!({Hold::ANNOTATION: value})).await?.is_some() {
            return Ok(());
        }
    }
    bail!("{} keeps changing; try again", owner.describe())
}
