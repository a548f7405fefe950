//! `confed join`.

use std::path::PathBuf;

use confed_api::GoDuration;
use confed_enroll::{Credentials, JoinOptions, Joined};
use confed_inspect::Leader;

use crate::{
    context::{Context, Globals},
    exit::Exit,
    joining::InstallationFlags,
    parse,
    print::{self, Tone},
};

/// Register a cluster as a member
///
/// Your own credentials for the member are used once, to make a service account there with just the
/// rights that confed needs. Only that account's expiring token is stored on the host, and the
/// operator renews it. Joining again is harmless: it keeps earlier labels, rights and the way that
/// the operator reaches the member, and mends an expired token.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Join a context of your kubeconfig
  confed join eu-1 --member-context eu-1 --label region=eu --label stage=canary

  # Allow rollouts to restart workloads, at an address that only the operator can reach
  confed join us-1 --member-kubeconfig us-1.yaml --restart-workloads --server https://10.0.0.1:6443

  # Store the kubeconfig's own token, for a proxy that refuses service accounts
  confed join lab --member-kubeconfig rancher.yaml --keep-credentials")]
#[command(group = clap::ArgGroup::new("member").required(true).multiple(true))]
pub(crate) struct Args {
    /// The member's name
    name: String,

    /// Your kubeconfig for the member [default: the host's, with --member-context]
    #[arg(long, value_name = "FILE", group = "member")]
    member_kubeconfig: Option<PathBuf>,

    /// The member's context in that kubeconfig [default: its current context]
    #[arg(long, value_name = "NAME", group = "member")]
    member_context: Option<String>,

    /// A label for placements to select; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse::label)]
    labels: Vec<(String, String)>,

    #[command(flatten)]
    installation: InstallationFlags,

    /// Grant rights in this namespace alone, and take away those elsewhere; may be repeated
    /// [default: as before, or the whole cluster]
    #[arg(long = "member-namespace", value_name = "NAME", value_delimiter = ',', num_args = 1..)]
    #[arg(value_parser = parse::dns_label)]
    member_namespaces: Vec<String>,

    /// Keep confed's traffic in a priority level of its own in the member
    #[arg(long)]
    flow_control: bool,

    /// Grant the rights that rollouts need to restart workloads
    #[arg(long)]
    restart_workloads: bool,

    /// Grant the same rights over a kind in the setting consumerKinds; may be repeated
    #[arg(long = "consumer-kind", value_name = "KIND.GROUP", value_delimiter = ',')]
    consumer_kinds: Vec<confed_model::Kind>,

    /// The address at which the operator reaches the member [default: as given before, or the
    /// kubeconfig's]
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    /// Drop the server, proxy and TLS settings that are kept from before, and use the kubeconfig's
    #[arg(long)]
    reset_connection: bool,

    /// Make no service account: use the Secret as it is if another tool keeps it, or else store the
    /// kubeconfig's own credentials. They are not renewed
    #[arg(long)]
    keep_credentials: bool,

    /// The Secret on the host for the credentials [default: the member's name]
    #[arg(long, value_name = "NAME")]
    secret_name: Option<String>,

    /// How long a token lasts; the operator renews it after a third of that [default: 720h]
    #[arg(long, value_name = "DURATION", conflicts_with = "keep_credentials")]
    #[arg(value_parser = parse::duration)]
    token_lifetime: Option<GoDuration>,

    /// How long to wait for the member to be Ready; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse::duration)]
    timeout: GoDuration,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect_cluster_wide().await?;
        let (file, member_context) = (self.member_kubeconfig, self.member_context);
        let member = globals.other_config(file.as_deref(), member_context.as_deref())?;
        let mut access = self.installation.access_to_grant(&context).await?;
        access.namespaces = self.member_namespaces;
        access.flow_control = self.flow_control;
        access.restart_workloads = self.restart_workloads;
        access.consumer_kinds = self.consumer_kinds;
        let mut options = JoinOptions::new(&self.name, &context.confed_namespace, access);
        options.labels = self.labels.into_iter().collect();
        options.server = self.server;
        options.reset_connection = self.reset_connection;
        options.secret_name = self.secret_name;
        options.token_lifetime = self.token_lifetime;
        if self.keep_credentials {
            options.credentials = Credentials::Kept;
        }

        let joined = confed_enroll::join(&context.host, member, &options).await?;
        joined.notes.iter().for_each(print::note);
        joined.warnings.iter().for_each(print::warning);
        if joined.is_host {
            print::warning(format_args!(
                "{0} is the host itself; if you meant another cluster, run `confed unjoin {0}`, and check --member-context",
                self.name
            ));
        }
        let verb = if joined.created { "joined" } else { "joined again" };
        let credentials = match joined.expires {
            Some(time) => format!("a token that the operator renews before {time:.0}"),
            None => "credentials that confed does not renew".to_owned(),
        };
        print::line(format_args!("{} {verb}, with {credentials}", self.name));
        if self.timeout.get().is_zero() {
            return Ok(Exit::Success);
        }
        report_readiness(&context, &self.name, &joined, self.timeout).await
    }
}

async fn report_readiness(
    context: &Context,
    name: &str,
    joined: &Joined,
    timeout: GoDuration,
) -> anyhow::Result<Exit> {
    let namespace = &context.confed_namespace;
    if Leader::confirm(&context.host, namespace).await.is_ok_and(|it| it.is_absent()) {
        print::note(format_args!("no operator runs in {namespace} yet; {name} waits for one"));
        return Ok(Exit::Success);
    }
    let ready = confed_enroll::await_ready(&context.host, name, joined, timeout.get()).await?;
    let (tone, state) = match ready {
        Some(ready) if ready.is_true() => (Tone::Good, "Ready".to_owned()),
        Some(it) => (Tone::Bad, format!("not Ready ({}): {}", it.reason, it.message)),
        None => (Tone::Warning, format!("not Ready: no operator has looked at it in {timeout}")),
    };
    print::spans(&[(Tone::Plain, name), (Tone::Plain, " is "), (tone, &state)]);
    Ok(if tone == Tone::Good { Exit::Success } else { Exit::Negative })
}
