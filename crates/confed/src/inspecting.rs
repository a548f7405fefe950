//! The flags of the commands that read the members.

use anyhow::bail;
use confed_api::GoDuration;
use confed_inspect::{Error, FleetView, Inspector, Scope, find_propagation};
use confed_model::{Kind, ObjectKey, Owner};
use confed_planner::{Installation, Policy};

use crate::{
    context::{Context, installation},
    parse, print,
};

/// How to look into the members.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct InspectFlags {
    /// How long a member may keep silent before it counts as unknown
    #[arg(long, alias = "request-timeout", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = parse_timeout)]
    pub(crate) timeout: GoDuration,

    /// The installation's name [default: the operator's, or "default"]
    #[arg(long, value_name = "NAME", value_parser = parse::federation_name)]
    pub(crate) federation: Option<String>,
}

fn parse_timeout(text: &str) -> Result<GoDuration, String> {
    let timeout = parse::duration(text)?;
    match timeout.get().as_millis() {
        1..=86_400_000 => Ok(timeout),
        _ => Err("give from 1ms to 24h, such as 30s".into()),
    }
}

impl InspectFlags {
    /// An inspector of the installation that the operator publishes, or else of the default one.
    pub(crate) async fn inspector(&self, context: &Context) -> Result<Inspector, Error> {
        Ok(self.of(context, Inspector::published(&context.host, &context.confed_namespace).await?))
    }

    pub(crate) async fn read_fleet(
        &self,
        context: &Context,
        scope: Scope,
    ) -> Result<FleetView, Error> {
        self.inspector(context).await?.read_fleet(scope).await
    }

    /// Like [`inspector`](Self::inspector), but it never guesses which federation's copies to delete.
    pub(crate) async fn for_deleting(&self, context: &Context) -> anyhow::Result<Inspector> {
        let namespace = &context.confed_namespace;
        let published = Inspector::published(&context.host, namespace).await?;
        if published.is_none() && self.federation.is_none() {
            bail!(
                "no operator has run in {namespace}, so it is not known which copies are this host's; check --confed-namespace, or give --federation"
            );
        }
        Ok(self.of(context, published))
    }

    fn of(&self, context: &Context, published: Option<Installation>) -> Inspector {
        let Context { host, confed_namespace, .. } = context;
        let installation = installation(published, self.federation.as_ref(), confed_namespace);
        let (host, timeout) = (host.clone(), self.timeout.get());
        Inspector { host, installation, timeout, progress: print::progress }
    }

    /// For a caller who may not read the Lease. Whether a kind is allowed is in the status, so here
    /// every kind that `policies` ask for counts.
    pub(crate) fn assumed_installation(
        &self,
        context: &Context,
        policies: &[Policy],
    ) -> Installation {
        let mut assumed = installation(None, self.federation.as_ref(), &context.confed_namespace);
        let sources = policies.iter().flat_map(|policy| &policy.spec.sources);
        assumed.allowed_kinds.extend(sources.flat_map(|source| source.copied_kinds()));
        assumed
    }
}

/// Which Propagations and members a command is about.
#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// A Propagation, or else a ClusterPropagation; also propagation/NAME or
    /// clusterpropagation/NAME [default: all, or with -n those of that namespace]
    #[arg(value_name = "NAME")]
    pub(crate) name: Option<String>,

    /// Only this member; may be repeated
    #[arg(short, long = "member", value_name = "NAME", value_delimiter = ',')]
    pub(crate) members: Vec<String>,

    /// All namespaces, which is the default without -n
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
}

impl Selection {
    /// The namespace that narrows a command without a name.
    pub(crate) fn namespace<'a>(&self, context: &'a Context) -> Option<&'a str> {
        context.namespace_flag.as_deref().filter(|_| !self.all_namespaces)
    }

    /// Fails if `-n` narrows a command without a name to a namespace that the host is known to lack.
    pub(crate) async fn check_namespace(&self, context: &Context) -> anyhow::Result<()> {
        if let Some(name) = self.namespace(context).filter(|_| self.name.is_none())
            && let Ok(None) = context.host.get(&ObjectKey::new(Kind::namespace(), "", name)).await
        {
            bail!(
                "there is no namespace {name:?} on the host; check -n, or leave it out to see all"
            );
        }
        Ok(())
    }

    /// The selected scope. It fails if the named resource does not exist.
    pub(crate) async fn scope(&self, context: &Context) -> Result<Scope, Error> {
        let Some(name) = &self.name else { return Ok(self.scope_of(context, None)) };
        let object = find_propagation(&context.host, &context.namespace, name).await?;
        Ok(self.scope_of(context, Some(Policy::owner_of(&object))))
    }

    /// The scope of `owner`, or else of the namespace from `-n`.
    pub(crate) fn scope_of(&self, context: &Context, owner: Option<Owner>) -> Scope {
        let namespace = self.namespace(context).map(Into::into);
        Scope { namespace, owner, members: self.members.clone(), ..Scope::default() }
    }
}
