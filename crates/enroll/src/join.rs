//! Making a cluster a member.

use std::collections::BTreeMap;

use confed_api::GoDuration;
use confed_client::{Cause, Cluster};
use confed_cluster_registry::{JOINED_CLUSTER_ID, MEMBER_NAMESPACE, RENEWED, StoredMember};
use confed_model::text::is_dns_subdomain;
use k8s_openapi::jiff::Timestamp;
use kube::config::AuthInfo;
use serde_json::{Value, json};

use crate::{
    account::{self, Account},
    error::{During, Error},
    kubeconfig,
    members::{JOINED_AS, KEPT, MemberList},
    rights::{Access, CONSUMER_KINDS, RESTARTS_WORKLOADS, Right, missing_rights},
    route::Route,
    secret::{CredentialsSecret, SERVER, TOKEN_LIFETIME},
    verify,
};

/// The operator renews after a third of this, so it may be down for twenty days.
const DEFAULT_LIFETIME: GoDuration = GoDuration::from_secs(30 * 24 * 3600);
const SHORTEST_LIFETIME: GoDuration = GoDuration::from_secs(600);

/// Which credentials the operator gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credentials {
    /// The expiring token of a service account with just the rights needed.
    #[default]
    ServiceAccount,
    /// Credentials that are managed elsewhere: those in the Secret if someone else made it, or else
    /// the caller's own. They are neither limited nor renewed.
    Kept,
}

/// How to join a member. What is `None` stays as it was at an earlier join.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JoinOptions {
    /// The member's name.
    pub name: String,
    /// The operator's namespace on the host.
    pub namespace: String,
    /// What confed is to do in the member. It adds to what was granted before.
    pub access: Access,
    /// Labels to set on the MemberCluster. Others stay.
    pub labels: BTreeMap<String, String>,
    /// The only host namespaces whose Propagations may reach a new member.
    pub allowed_namespaces: Option<Vec<String>>,
    /// The address at which the operator reaches the member, if it is not the caller's.
    pub server: Option<String>,
    /// Whether to drop the server, proxy and TLS settings that an earlier join stored.
    pub reset_connection: bool,
    /// Which credentials to store.
    pub credentials: Credentials,
    /// How long a token lasts. At first it is 30 days.
    pub token_lifetime: Option<GoDuration>,
    /// The Secret for the credentials. At first it has the member's name.
    pub secret_name: Option<String>,
}

impl JoinOptions {
    /// Joins `name` with a service account, and no labels.
    pub fn new(name: &str, namespace: &str, access: Access) -> Self {
        Self { name: name.to_owned(), namespace: namespace.to_owned(), access, ..Self::default() }
    }
}

/// What [`join`] did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Joined {
    /// False if it was a member already.
    pub created: bool,
    /// Whether the member is known to be the host itself.
    pub is_host: bool,
    /// When the stored token expires, if join made one.
    pub expires: Option<Timestamp>,
    /// What the caller should know, a sentence each.
    pub warnings: Vec<String>,
    /// What became of the way in which the operator reaches the member, a sentence each.
    pub notes: Vec<String>,
    /// The expiry of the token that was replaced. A status that shows it is about the old token.
    pub(crate) replaced: Option<Timestamp>,
}

/// Makes the cluster of `config`, which is trusted and used only for this call, a member.
///
/// Names and labels are checked before anything is written, and the new credentials before they are
/// stored. It can be run again at any time: that finishes a join that was cut short, and replaces an
/// expired token.
pub async fn join(
    host: &Cluster,
    config: kube::Config,
    options: &JoinOptions,
) -> Result<Joined, Error> {
    check(options)?;
    let member_list = MemberList::read(host, &options.name).await?;
    let options = &with_earlier_access(options, member_list.own.as_ref());
    let member =
        Cluster::for_command(config.clone()).await.during("use the member's kubeconfig")?;
    let id = verify::identify(&member).await?;
    let known_id = member_list.own.as_ref().and_then(StoredMember::known_cluster_id);
    let is_known = known_id.is_some();
    match (known_id, member_list.duplicate_of(&id)) {
        (Some(known), _) if known != id => return Err(Error::NameTaken(options.name.clone())),
        (None, Some(duplicate)) => return Err(Error::AlreadyJoined(duplicate.to_owned())),
        _ => {}
    }
    let secret = CredentialsSecret::find(host, &member_list, options).await?;
    let fields = member_fields(options, &id, &secret, member_list.own.is_none());
    let registration = member_list.registration(fields, &options.access.namespaces);
    host.execute(&registration.clone().dry_run()).await.during("register the member")?;
    let rights = options.access.rights(host, &member).await?;

    let is_host = verify::identify(host).await.is_ok_and(|host| host == id);
    let mut joined = Joined { created: member_list.own.is_none(), is_host, ..Joined::default() };
    let join = Join { host, member, config, id, is_known, options, secret };
    match options.credentials {
        Credentials::ServiceAccount => join.with_account(rights, &mut joined).await?,
        Credentials::Kept => join.with_kept(&rights, &mut joined).await?,
    }
    host.execute(&registration).await.during("register the member")?;
    let earlier = member_list
        .own
        .and_then(|it| Some(it.member.status.as_ref()?.credentials_expire_at.as_ref()?.0));
    joined.replaced = earlier.filter(|old| joined.expires.is_some_and(|new| new != *old));
    Ok(joined)
}

/// A confined member stays so, and Roles in new namespaces get what an earlier join granted.
fn with_earlier_access(options: &JoinOptions, member: Option<&StoredMember>) -> JoinOptions {
    let mut options = options.clone();
    let (Some(member), access) = (member, &mut options.access) else { return options };
    let earlier = Access::of_member(&access.federation, &[], &member.member);
    if access.namespaces.is_empty() {
        access.namespaces = earlier.namespaces;
    }
    access.restart_workloads |= earlier.restart_workloads && !access.namespaces.is_empty();
    options
}

/// Refuses the namespace in which a copy could take over confed's own account.
pub(crate) fn check_namespaces(namespaces: &[String]) -> Result<(), Error> {
    if namespaces.iter().any(|it| it == MEMBER_NAMESPACE) {
        let why = "holds confed's own account and claim, so it cannot be a --member-namespace";
        return Err(Error::Unusable(format!("{MEMBER_NAMESPACE} {why}")));
    }
    Ok(())
}

/// Refuses what cannot name a MemberCluster or a Secret.
pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if is_dns_subdomain(name) {
        return Ok(());
    }
    Err(Error::Unusable(format!(
        "{name:?} is not a valid name; use lower-case letters, digits, '-' and '.'"
    )))
}

fn check(options: &JoinOptions) -> Result<(), Error> {
    check_namespaces(&options.access.namespaces)?;
    let is_url = |url: &str| {
        let url = url.parse::<http::Uri>().ok().filter(|it| it.scheme_str() == Some("https"));
        url.is_some_and(|it| it.host().is_some_and(|host| !host.is_empty()))
    };
    std::iter::once(&options.name).chain(&options.secret_name).try_for_each(|it| check_name(it))?;
    Err(Error::Unusable(if let Some(url) = options.server.as_ref().filter(|url| !is_url(url)) {
        format!("the server {url:?} is not an address such as https://api.example.com:6443")
    } else if options.token_lifetime.is_some_and(|lifetime| lifetime < SHORTEST_LIFETIME) {
        format!("a token's lifetime must be at least {SHORTEST_LIFETIME}")
    } else {
        return Ok(());
    }))
}

/// What a join sets in the MemberCluster.
fn member_fields(
    options: &JoinOptions,
    id: &str,
    secret: &CredentialsSecret,
    is_new: bool,
) -> Value {
    let annotations = json!({JOINED_CLUSTER_ID: id, JOINED_AS: options.access.federation});
    let mut member = json!({
        "metadata": {"labels": options.labels, "annotations": annotations},
        "spec": {"credentials": {"secretName": secret.key.name(), "key": secret.entry, "provider": null}},
    });
    if let Some(names) = options.allowed_namespaces.as_ref().filter(|_| is_new) {
        member["spec"]["allowedNamespaces"] = allowed_namespaces(names);
    }
    if options.access.flow_control {
        member["spec"]["flowControl"] = true.into();
    }
    if !options.access.consumer_kinds.is_empty() {
        let kinds: Vec<_> = options.access.consumer_kinds.iter().map(|it| it.as_str()).collect();
        member["metadata"]["annotations"][CONSUMER_KINDS] = kinds.join(",").into();
    }
    if options.access.restart_workloads {
        member["metadata"]["annotations"][RESTARTS_WORKLOADS] = "true".into();
    }
    member
}

/// A member's `spec.allowedNamespaces` that admits just `names`.
pub fn allowed_namespaces(names: &[String]) -> Value {
    if names.is_empty() { json!({}) } else { json!({"names": names}) }
}

struct Join<'a> {
    host: &'a Cluster,
    member: Cluster,
    config: kube::Config,
    id: String,
    /// The MemberCluster is there already, and is known to be this cluster.
    is_known: bool,
    options: &'a JoinOptions,
    secret: CredentialsSecret,
}

impl Join<'_> {
    async fn with_account(&self, mut rights: Vec<Right>, joined: &mut Joined) -> Result<(), Error> {
        if rights.iter().any(|right| ["bind", "escalate"].contains(&right.verb.as_str())) {
            joined.warnings.push(
                "copying RBAC kinds takes the verbs bind and escalate, with which confed can give \
                 anyone any right in the member"
                    .into(),
            );
        }
        rights.extend(self.options.access.account_rights());
        let name = self.options.access.account();
        Account { member: &self.member, name: &name }.grant(&rights).await?;

        let earlier = self.secret.choice(TOKEN_LIFETIME).and_then(|text| text.parse().ok());
        let lifetime = self.options.token_lifetime.or(earlier).unwrap_or(DEFAULT_LIFETIME);
        let issued = self.member.api(MEMBER_NAMESPACE).create_token(&name, lifetime.get()).await;
        let issued = issued.during("get a token from the member")?;
        let expires = issued.expiration_timestamp.0;
        if expires.duration_since(Timestamp::now()).unsigned_abs() < lifetime.get() / 2 {
            joined.warnings.push(format!("the member limits tokens to less than {lifetime}"));
        }
        joined.expires = Some(expires);
        let user = AuthInfo { token: Some(issued.token.into()), ..AuthInfo::default() };
        self.store(&user, RENEWED, joined).await.map(drop)
    }

    async fn with_kept(&self, rights: &[Right], joined: &mut Joined) -> Result<(), Error> {
        let member = if self.secret.is_foreign {
            let name = &self.secret.key;
            if self.options.server.is_some() || self.options.reset_connection {
                let flag =
                    if self.options.reset_connection { "--reset-connection" } else { "--server" };
                let why = format!("{flag} cannot change {name}, which `confed join` did not make");
                return Err(Error::Unusable(why));
            }
            verify::leads_to(&self.id, &self.secret.kubeconfig()?, &name.to_string()).await?
        } else {
            self.store(&kubeconfig::own_credentials(&self.config)?, KEPT, joined).await?
        };
        if let Err(error) = account::ensure_namespace(&self.member, MEMBER_NAMESPACE).await {
            joined.warnings.push(error.to_string());
        }
        match missing_rights(&member, rights).await {
            Ok(missing) if missing.is_empty() => {}
            Ok(missing) => {
                let missing: Vec<_> = missing.iter().map(Right::to_string).collect();
                joined.warnings.push(format!("the credentials may not: {}", missing.join(", ")));
            }
            Err(error) => joined.warnings.push(error.to_string()),
        }
        Ok(())
    }

    /// Proves that `user` works, and stores it. Returns a connection as that user.
    async fn store(
        &self,
        user: &AuthInfo,
        mark: &str,
        joined: &mut Joined,
    ) -> Result<Cluster, Error> {
        let own = Route::of(&self.config);
        let earlier = self.secret.earlier_route(&own, self.is_known);
        let to_keep = earlier.as_ref().filter(|_| !self.options.reset_connection);
        let (route, kept) = own.merged(self.options.server.as_deref(), to_keep);
        let kept = (!kept.is_empty()).then(|| {
            format!("kept from before: {}; --reset-connection drops what is kept", kept.join(", "))
        });
        let kubeconfig = kubeconfig::build(&route, user);
        let is_own = route.server == own.server && route.proxy == own.proxy;
        let what = if is_own { "the member's address".into() } else { route.describe() };
        let no_route = |cause: Cause| cause.is_unreachable() && cause != Cause::Tls;
        let member = match (verify::leads_to(&self.id, &kubeconfig, &what).await, &kept) {
            // An address or a proxy may be meant for the operator's network alone.
            (Err(error), _) if !is_own && error.cause().is_some_and(no_route) => {
                joined.warnings.push(format!("{error}; only the operator can tell if it works"));
                let direct = kubeconfig::build(&own, user);
                verify::leads_to(&self.id, &direct, "the member's address").await?
            }
            (Err(error), Some(kept)) => return Err(Error::Unusable(format!("{error} ({kept})"))),
            (checked, _) => checked?,
        };
        joined.notes.extend(kept);
        let (now, before) = (route.describe(), earlier.as_ref().map(Route::describe));
        if let Some(before) = before.filter(|before| *before != now) {
            joined.notes.push(format!("the operator now uses {now}, instead of {before}"));
        }
        if own.proxy.is_some() && route.proxy.is_none() {
            let server = &route.server;
            joined.notes.push(format!("your kubeconfig's proxy is not used for {server}"));
        }
        if self.config.accept_invalid_certs {
            joined.warnings.push("the kubeconfig turns off TLS verification for the member".into());
        }
        let lifetime = self.options.token_lifetime.map(String::from);
        let lifetime = lifetime.or_else(|| self.secret.choice(TOKEN_LIFETIME).map(String::from));
        let choices =
            [(SERVER, route.is_chosen.then_some(route.server)), (TOKEN_LIFETIME, lifetime)];
        self.secret.write(self.host, &kubeconfig, mark, choices).await?;
        Ok(member)
    }
}
