//! Giving confed's account in a member the rights to more kinds.

use confed_client::{Cluster, Typed};
use confed_cluster_registry::{RENEWED, StoredMember, connect};
use confed_model::{Kind, marks};
use confed_tunnel::is_enrolment;
use k8s_openapi::api::core::v1::Secret;

use crate::{
    account::Account,
    error::{During, Error},
    rights::{Access, Right, missing_rights},
    verify::identify,
};

/// A member, and the rights that confed lacks in it.
pub struct Shortfall {
    /// The rights that the operator's credentials lack.
    pub missing: Vec<Right>,
    /// The address at which the operator reaches the member, if that could be read.
    pub server: Option<String>,
    access: Access,
    cluster_id: Option<String>,
    /// `confed join` made the account, so it is confed's to change.
    has_account: bool,
    has_agent: bool,
    is_checked: bool,
}

impl Shortfall {
    /// Asks `member`, with the operator's credentials from `namespace`, what it lacks to copy `kinds`.
    pub async fn of(
        host: &Cluster,
        namespace: &str,
        member: &StoredMember,
        federation: &str,
        kinds: &[Kind],
    ) -> Result<Self, Error> {
        let resource = member.valid()?;
        let (access, credentials) =
            (Access::of_member(federation, kinds, resource), &resource.spec.credentials);
        let secret = host.api::<Secret>(namespace).get(&credentials.secret_name).await;
        let secret = secret.during("read its credentials on the host")?;
        let has_account =
            secret.as_ref().is_none_or(|it| it.label(marks::INTERNAL) == Some(RENEWED));
        let cluster = connect(host, namespace, resource).await.ok();
        // The operator may reach the member at an address that the caller cannot.
        let mut missing = None;
        if let Some(cluster) = &cluster
            && identify(cluster).await.is_ok()
        {
            missing = Some(missing_rights(cluster, &access.rights(host, cluster).await?).await?);
        }
        Ok(Self {
            is_checked: missing.is_some(),
            missing: missing.unwrap_or_default(),
            server: cluster.map(|cluster| cluster.server().to_string()),
            cluster_id: member.known_cluster_id().map(Into::into),
            access,
            has_account,
            has_agent: secret.as_ref().is_some_and(is_enrolment),
        })
    }

    /// Whether the member is known to lack nothing.
    pub fn is_none(&self) -> bool {
        self.is_checked && self.missing.is_empty()
    }

    /// Fails if the member's credentials are not those of an account that `confed join` made.
    pub fn check_grantable(&self) -> Result<(), Error> {
        if self.has_account {
            return Ok(());
        }
        if self.has_agent {
            let kinds = Vec::from_iter(self.access.kinds.iter().map(Kind::as_str)).join(",");
            return Err(Error::Unusable(format!(
                "its rights are its agent's; upgrade the agent's chart there with --set 'allowedKinds={{{kinds}}}'"
            )));
        }
        let missing = Vec::from_iter(self.missing.iter().map(Right::to_string)).join(", ");
        Err(Error::Unusable(match self.is_checked {
            true => {
                format!("its credentials are managed elsewhere; give them the right to {missing}")
            }
            false => "its credentials are managed elsewhere, and do not work from here".into(),
        }))
    }

    /// Adds the rights with the caller's own `config`, which has to lead to the member.
    pub async fn grant(&self, host: &Cluster, config: kube::Config) -> Result<(), Error> {
        self.check_grantable()?;
        let member = Cluster::for_command(config).await.during("use your kubeconfig")?;
        if Some(identify(&member).await?) != self.cluster_id {
            return Err(Error::WrongCluster(format!("the server {}", member.server())));
        }
        let rights = self.access.rights(host, &member).await?;
        Account { member: &member, name: &self.access.account() }.grant(&rights).await
    }
}
