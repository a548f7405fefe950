//! `confed prune`.

use anyhow::{bail, ensure};
use confed_inspect::{Error, PruneCandidate, PruneList, Pruned, Scope, Tenant};
use itertools::Itertools;

use crate::{
    confirm::{Answer, DeleteFlags, count_copies},
    context::{Context, Globals},
    exit::Exit,
    inspecting::{InspectFlags, Selection},
    object_name::ObjectName,
    print,
};

/// Delete the copies that confed never deletes by itself
///
/// Lists the copies whose Propagation is gone, those that the prune brake holds, and those whose
/// namespace on the host is gone, and deletes them once you confirm. NAME may be a Propagation that
/// no longer exists. Each copy is checked again after you answer, and is deleted only if it has not changed.
///
/// With rights in one namespace only, it has the operator list and delete the copies from there.
///
/// Nothing is deleted in a member that is suspended or that another host has claimed, nor for a
/// Propagation that has an error. It exits with 1 if a listed copy stays, if --source finds no copy,
/// or if it finds none and NAME, -n or --federation matches nothing on the host. It exits with 2 if a
/// member could not be read or a delete failed.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # See what is left over in the fleet
  confed prune --dry-run

  # Delete what one Propagation left behind, or what its brake holds
  confed prune web -n shop

  # Pull a leaked Secret from every member, under whatever name it was copied
  kubectl delete secret api-key -n shop
  confed prune --source secret/api-key -n shop")]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Instead, delete every copy of this object, wanted or not
    #[arg(long, value_name = "KIND/NAME", conflicts_with_all = ["name", "all_namespaces", "unwanted"])]
    source: Option<ObjectName>,

    /// Also every copy that its Propagation no longer wants, whatever prune and pruneAfter say
    #[arg(long)]
    unwanted: bool,

    #[command(flatten)]
    delete: DeleteFlags,

    #[command(flatten)]
    inspect: InspectFlags,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect().await?;
        let inspector = match self.inspect.for_deleting(&context).await {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Forbidden(_))) => {
                return self.run_as_tenant(&context, error).await;
            }
            inspector => inspector?,
        };
        // A bare name that matches nothing may be a deleted Propagation or ClusterPropagation.
        let (mut cluster_wide, mut unknown_name) = (None, None);
        let mut scope = match self.selection.scope(&context).await {
            Err(Error::NoSuchPropagation { sought, otherwise, hint }) => {
                unknown_name = Some(format!("there is no {} either; {hint}", sought.describe()));
                cluster_wide = otherwise;
                self.selection.scope_of(&context, Some(sought))
            }
            scope => scope?,
        };
        scope.always_prune = self.unwanted;
        scope.include_protected = self.delete.include_protected;
        if let Some(source) = &self.source {
            scope.namespace = None;
            scope.object = Some(source.key(&context, &inspector.installation.allowed_kinds).await?);
        }

        let mut list = inspector.prune_list(&scope).await?;
        if list.candidates.is_empty() && cluster_wide.is_some() {
            let other = Scope { owner: cluster_wide, ..scope.clone() };
            let found = inspector.prune_list(&other).await?;
            if !found.candidates.is_empty() || list.unknown.len() < found.unknown.len() {
                (scope, list) = (other, found);
            }
        }
        let mut mistake = None;
        if list.candidates.is_empty() {
            list.warnings.iter().chain(&list.unknown).for_each(print::warning);
            let hint = self.hint(&context, &list).await?;
            mistake = if let Some(source) = &scope.object {
                let hint =
                    hint.unwrap_or("if you expected some, check the name, -n and --member".into());
                Some(format!("found no copy of {source}; {hint}"))
            } else {
                let about = scope.owner.as_ref().map(|it| format!(" for {}", it.describe()));
                print::note(format_args!("found nothing to prune{}", about.unwrap_or_default()));
                let namespace = self.selection.check_namespace(&context).await;
                unknown_name.or(namespace.err().map(|it| it.to_string())).or(hint)
            };
        }
        let remedy = "; run this again once `confed doctor` passes";
        self.conclude(&list, inspector.prune(&scope, &list), mistake, remedy).await
    }

    /// Prunes through the operator, for a caller whom the host gave this `refusal`.
    async fn run_as_tenant(
        &self,
        context: &Context,
        refusal: anyhow::Error,
    ) -> anyhow::Result<Exit> {
        if self.source.is_some()
            || self.delete.include_protected
            || self.inspect.federation.is_some()
        {
            bail!("{refusal}, which --source, --include-protected and --federation need");
        }
        let tenant = Tenant { host: &context.host, namespace: &context.namespace };
        let (mut scope, unknown_name) = match self.selection.scope(context).await {
            Err(Error::NoSuchPropagation { sought, .. }) => {
                (self.selection.scope_of(context, Some(sought.clone())), Some(sought))
            }
            scope => (scope?, None),
        };
        if scope.owner.as_ref().is_some_and(|owner| owner.namespace().is_none()) {
            bail!("{refusal}, which pruning for a ClusterPropagation needs");
        }
        scope.always_prune = self.unwanted;
        let list = tenant.prune_list(&scope).await?;
        let mut mistake = None;
        if list.candidates.is_empty() {
            list.warnings.iter().chain(&list.unknown).for_each(print::warning);
            print::note(format_args!("found nothing to prune in {}", context.namespace));
            mistake = unknown_name.map(|it| format!("there is no {} either", it.describe()));
        }
        self.conclude(&list, tenant.prune(&scope, &list), mistake, "").await
    }

    /// Runs `deletion` if the user agrees to `list`. A `mistake` is a likely cause of an empty list.
    async fn conclude(
        &self,
        list: &PruneList,
        deletion: impl Future<Output = Result<Vec<Pruned>, Error>>,
        mistake: Option<String>,
        remedy: &str,
    ) -> anyhow::Result<Exit> {
        mistake.iter().for_each(print::warning);
        if !list.candidates.is_empty() {
            match self.delete.ask(list, "")? {
                Answer::No => return Ok(Exit::Negative),
                Answer::DryRun => {}
                Answer::Yes => report(&deletion.await?)?,
            }
        }
        if !list.unknown.is_empty() {
            bail!("not every member could be read, so there may be more copies{remedy}");
        }
        let is_clean = mistake.is_none() && list.deletable().count() == list.candidates.len();
        Ok(if is_clean { Exit::Success } else { Exit::Negative })
    }

    /// Suggests the flags with which a search that found nothing may find copies.
    async fn hint(&self, context: &Context, list: &PruneList) -> anyhow::Result<Option<String>> {
        let published = context.published().await?.map(|it| it.federation);
        let other = published
            .filter(|it| self.inspect.federation.as_ref().is_some_and(|given| given != it));
        let namespaces = list.other_namespaces.iter().map(|it| format!("-n {it}"));
        let likely = namespaces.chain(other.map(|it| format!("--federation {it}"))).join(" or ");
        Ok((!likely.is_empty()).then(|| format!("did you mean {likely}?")))
    }
}

fn report(pruned: &[Pruned]) -> anyhow::Result<()> {
    let mut failed = 0;
    for (PruneCandidate { key, member, .. }, outcome) in pruned {
        if let Err(cause) = outcome {
            print::warning(format_args!("{key} in {member} was not deleted: {cause}"));
            failed += 1;
        }
    }
    print::line(format_args!("{} deleted", count_copies(pruned.len() - failed)));
    ensure!(failed == 0, "{} could not be deleted", count_copies(failed));
    Ok(())
}
