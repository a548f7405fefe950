//! `confed invite`.

use confed_api::GoDuration;
use confed_enroll::InviteOptions;
use confed_tunnel::TunnelUrl;

use crate::{context::Globals, exit::Exit, parse, print};

/// Register a member that dials in, and print a token for its agent
///
/// The token works once, expires, and pins the host's key. It is all that goes to standard output.
/// The operator needs --tunnel-listen. Inviting a member again gives a new token, with which its
/// agent changes to a new key.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  # Invite a cluster, and install its agent
  confed invite edge-1 --url https://confed.example.com --label region=eu > token
  helm install confed-agent charts/confed-agent --kube-context edge-1 \\
    --namespace confed-system --create-namespace --set-file token=token

  # Shut out an agent whose key has leaked
  confed invite edge-1 --url https://confed.example.com --revoke > token")]
pub(crate) struct Args {
    /// The member's name
    name: String,

    /// Where the agent, and commands such as diff, reach the operator's --tunnel-listen port
    #[arg(long, value_name = "URL")]
    url: TunnelUrl,

    /// A label for placements to select; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse::label)]
    labels: Vec<(String, String)>,

    /// Work in this namespace alone, as memberNamespaces in the agent's chart; may be repeated
    /// [default: as before, or the whole cluster]
    #[arg(long = "member-namespace", value_name = "NAME", value_delimiter = ',', num_args = 1..)]
    #[arg(value_parser = parse::dns_label)]
    member_namespaces: Vec<String>,

    /// How long the token can be used
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse::duration)]
    token_lifetime: GoDuration,

    /// Shut out the member's present agent now, and not once the new token is used
    #[arg(long)]
    revoke: bool,
}

impl Args {
    pub(crate) async fn run(self, globals: &Globals) -> anyhow::Result<Exit> {
        let context = globals.connect_cluster_wide().await?;
        let has_operator = context.published().await?.is_some();
        let options = InviteOptions {
            name: self.name,
            namespace: context.confed_namespace,
            url: self.url,
            labels: self.labels.into_iter().collect(),
            member_namespaces: self.member_namespaces,
            lifetime: self.token_lifetime.get(),
            revoke: self.revoke,
        };
        let invited = confed_enroll::invite(&context.host, &options).await?;
        let InviteOptions { name, namespace, .. } = &options;
        if !has_operator {
            print::warning(format_args!(
                "found no operator's Lease in {namespace}; if one is running, check --confed-namespace"
            ));
        }
        let earlier =
            if invited.replaces_agent { "; its agent keeps its key until then" } else { "" };
        let expires = invited.expires;
        print::note(format_args!("{name} invited; use the token before {expires:.0}{earlier}"));
        print::line(invited.token.reveal());
        Ok(Exit::Success)
    }
}
