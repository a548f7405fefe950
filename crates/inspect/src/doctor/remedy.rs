//! What mends a member's connection or rights, which depends on how it is reached.

use confed_api::Reason;
use confed_client::Cause;
use confed_cluster_registry::{StoredMember, has_agent, provider_remedy};
use confed_enroll::Rejoin;

use crate::Inspector;

pub(super) enum Fault {
    Credentials,
    Address,
    Rights { is_renewed: bool, restarts: bool },
}

pub(super) enum Remedies {
    /// An agent has no address or token of the host's, and gets its rights from its own chart.
    Agent,
    /// The one remedy for a member whose tokens come from a provider.
    Provider(String),
    Join {
        member: String,
        secret: String,
        rejoin: Rejoin,
    },
}

impl Remedies {
    pub(super) async fn of(
        inspector: &Inspector,
        member: &StoredMember,
        all: &[StoredMember],
    ) -> Self {
        let (host, namespace) = (&inspector.host, &inspector.installation.namespace);
        let credentials = &member.member.spec.credentials;
        if has_agent(host, namespace, &member.member).await {
            Self::Agent
        } else if let Some(provider) = credentials.provider {
            Self::Provider(provider_remedy(provider, credentials))
        } else {
            // If the Secret cannot be read, the check of the connection reports that.
            let rejoin = Rejoin::of(host, namespace, member, all).await.unwrap_or(Rejoin::Plain);
            let secret = format!("{namespace}/{}", credentials.secret_name);
            Self::Join { member: member.name().into(), secret, rejoin }
        }
    }

    /// The remedy for a member that is not reached, for `reason`.
    pub(super) fn for_reason(&self, name: &str, reason: &Reason) -> String {
        let network = [Cause::Dns, Cause::Connect, Cause::Timeout, Cause::Server, Cause::Throttled];
        match reason {
            Reason::DuplicateCluster => format!("remove this second name: `confed unjoin {name}`"),
            Reason::InvalidSpec => format!("correct it: `kubectl edit membercluster {name}`"),
            Reason::SecretUnreadable => {
                "it takes the right to read Secrets in the operator's namespace".into()
            }
            _ if network.map(Cause::reason).contains(reason) => self.for_connection(Fault::Address),
            _ => self.for_connection(Fault::Credentials),
        }
    }

    /// The remedy for a `fault` that is met in reading a member's claim or rights.
    pub(super) fn for_access(&self, fault: Fault) -> String {
        let Self::Agent = self else { return self.for_connection(fault) };
        "upgrade the chart confed-agent in the member, with the operator's federation and \
         allowedKinds, with the member's spec.namespaces as memberNamespaces, and with \
         restartWorkloads or flowControl if they are used"
            .into()
    }

    pub(super) fn for_connection(&self, fault: Fault) -> String {
        match self {
            Self::Agent => "check the agent's log in the member, and that the operator leads and \
                            is reached at the URL of `confed invite`"
                .into(),
            Self::Provider(remedy) => format!("check its address, and {remedy}"),
            Self::Join { member, secret, rejoin } => join_again(member, secret, rejoin, fault),
        }
    }
}

fn join_again(member: &str, secret: &str, rejoin: &Rejoin, fault: Fault) -> String {
    let (flag, correct) = match rejoin {
        Rejoin::Plain => (String::new(), ""),
        Rejoin::KeptCredentials => (" --keep-credentials".into(), ""),
        Rejoin::NewSecret(name) => {
            (format!(" --secret-name {name}"), "correct it in the Secret, or ")
        }
    };
    let join =
        |more| format!("join again: `confed join {member} --member-kubeconfig FILE{flag}{more}`");
    match fault {
        Fault::Credentials => join(""),
        Fault::Address => format!(
            "check its API server and the network; if its address has changed, {correct}{}",
            // Without the flag, join would keep a server that was given before.
            join(" --server URL")
        ),
        // Such a join grants nothing.
        Fault::Rights { is_renewed: false, .. } if *rejoin == Rejoin::KeptCredentials => {
            format!("grant them to the user of the kubeconfig in Secret {secret}")
        }
        Fault::Rights { is_renewed, restarts } => {
            let grant = if is_renewed { "run `confed grant`" } else { "grant them" };
            format!("{grant}, or {}", join(if restarts { " --restart-workloads" } else { "" }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kept_credentials_are_kept_by_the_remedy() {
        let remedy = |fault| join_again("a", "ns/a", &Rejoin::KeptCredentials, fault);
        let expected = "join again: `confed join a --member-kubeconfig FILE --keep-credentials`";
        assert_eq!(remedy(Fault::Credentials), expected);
        let grant = remedy(Fault::Rights { is_renewed: false, restarts: false });
        assert_eq!(grant, "grant them to the user of the kubeconfig in Secret ns/a");
    }
}
