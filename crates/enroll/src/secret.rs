//! The Secret on the host that holds one member's credentials.

use confed_client::{Cluster, Typed, member_config};
use confed_cluster_registry::{StoredMember, kubeconfig_in};
use confed_model::{ObjectKey, marks};
use k8s_openapi::{
    ByteString,
    api::{coordination::v1::Lease, core::v1::Secret},
};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    Credentials, JoinOptions,
    error::{During, Error},
    members::{self, KEPT, MemberList, read_secret},
    route::Route,
};

/// Annotations on the Secret: choices that hold when the member is joined again.
pub(crate) const SERVER: &str = "confed.dev/server";
pub(crate) const TOKEN_LIFETIME: &str = "confed.dev/token-lifetime";

/// What it takes to join a member again, given the Secret that it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejoin {
    /// No option.
    Plain,
    /// [`Credentials::Kept`], as at the last join.
    KeptCredentials,
    /// This unused Secret name, because join may not overwrite the member's Secret.
    NewSecret(String),
}

impl Rejoin {
    /// For `member`, which is one of `all`, with its Secret in `namespace`.
    pub async fn of(
        host: &Cluster,
        namespace: &str,
        member: &StoredMember,
        all: &[StoredMember],
    ) -> Result<Self, confed_client::Error> {
        let secrets = host.api::<Secret>(namespace);
        let is_shared = |name: &str| {
            let mut others = all.iter().filter(|other| other.name() != member.name());
            others.any(|other| other.member.spec.credentials.secret_name == name)
        };
        let name = &member.member.spec.credentials.secret_name;
        match secrets.get(name).await? {
            _ if is_shared(name) => {}
            Some(it) if !members::made_by_join(&it) => {}
            Some(it) if it.label(marks::INTERNAL) == Some(KEPT) => {
                return Ok(Self::KeptCredentials);
            }
            _ => return Ok(Self::Plain),
        }
        let (mut name, mut tried) = (format!("{}-confed", member.name()), 1);
        while is_shared(&name) || secrets.get(&name).await?.is_some() {
            tried += 1;
            name = format!("{}-confed-{tried}", member.name());
        }
        Ok(Self::NewSecret(name))
    }
}

/// Where a join puts the credentials.
pub(crate) struct CredentialsSecret {
    pub(crate) key: ObjectKey,
    /// The key of the kubeconfig in the Secret's data.
    pub(crate) entry: String,
    /// Someone else made it, or another member uses it. It is only ever read.
    pub(crate) is_foreign: bool,
    existing: Option<Secret>,
    /// The Secret that the member has used so far, if the join moves it to another.
    replaced: Option<Secret>,
}

impl CredentialsSecret {
    /// Fails if the join would have to overwrite a Secret that is not its own.
    pub(crate) async fn find(
        host: &Cluster,
        member_list: &MemberList,
        options: &JoinOptions,
    ) -> Result<Self, Error> {
        let member = member_list.own.as_ref().map(|own| &*own.member);
        let earlier = member.map(|it| &it.spec.credentials);
        let name = options.secret_name.as_deref().unwrap_or(member_list.secret_name());
        let key = Secret::key(&options.namespace, name);
        let existing = read_secret(host, &key).await?;
        if existing.as_ref().is_some_and(confed_tunnel::is_enrolment) {
            return Err(Error::Unusable(format!(
                "{0} has an agent; to reach it directly, run `confed unjoin {0}` first, which keeps \
                 its copies",
                options.name
            )));
        }
        let is_ready = member.and_then(members::readiness).is_some_and(|it| it.is_true());
        if existing.is_none() && is_ready && never_had_operator(host, &options.namespace).await {
            return Err(Error::Unusable(format!(
                "{} is Ready, but {key} is not on the host and no operator has run in that \
                 namespace; check --confed-namespace",
                options.name
            )));
        }
        let is_foreign = member_list.shares_secret(key.name())
            || existing.as_ref().is_some_and(|secret| !members::made_by_join(secret));
        if is_foreign && options.credentials != Credentials::Kept {
            return Err(Error::ForeignSecret(format!("{}/{}", key.namespace(), key.name())));
        }
        let entry = earlier.map_or("kubeconfig", |it| &it.key).to_owned();
        let replaced = match earlier.map(|it| &it.secret_name).filter(|it| *it != key.name()) {
            Some(name) => read_secret(host, &Secret::key(key.namespace(), name)).await?,
            None => None,
        };
        Ok(Self { key, entry, is_foreign, existing, replaced })
    }

    fn earlier(&self) -> Option<&Secret> {
        self.replaced.as_ref().or(self.existing.as_ref())
    }

    /// How the operator has reached the member so far, if the Secret tells.
    ///
    /// Unless the member `is_known` to be the cluster of `own`, the Secret may be left from another.
    /// Its proxy and certificate authorities would then lead this cluster's token there.
    pub(crate) fn earlier_route(&self, own: &Route, is_known: bool) -> Option<Route> {
        let secret = self.earlier()?;
        let stored = kubeconfig_in(secret, &self.entry).and_then(|it| member_config(it).ok());
        let stored = stored.as_ref().filter(|_| is_known).map(Route::of);
        if let Some(server) = self.choice(SERVER) {
            let route = stored.unwrap_or_else(|| Route { proxy: None, ..own.clone() });
            return Some(Route { server: server.into(), is_chosen: true, ..route });
        }
        let mut route = stored?;
        // Whoever wrote the Secret by hand chose its address for the operator.
        route.is_chosen = !members::made_by_join(secret)
            && route.server != own.server
            && route.server.starts_with("https://");
        Some(route)
    }

    /// What an earlier join noted under `annotation`.
    pub(crate) fn choice(&self, annotation: &str) -> Option<&str> {
        self.earlier()?.annotation(annotation)
    }

    /// The kubeconfig that is there already.
    pub(crate) fn kubeconfig(&self) -> Result<SecretString, Error> {
        let bytes = self.existing.as_ref().and_then(|it| kubeconfig_in(it, &self.entry));
        let missing = || Error::Unusable(format!("{} has no key {:?}", self.key, self.entry));
        Ok(String::from_utf8_lossy(bytes.ok_or_else(missing)?).as_ref().into())
    }

    /// Stores `kubeconfig` under the label value `mark`, and notes or clears each of `choices`.
    pub(crate) async fn write(
        &self,
        host: &Cluster,
        kubeconfig: &SecretString,
        mark: &str,
        choices: impl IntoIterator<Item = (&str, Option<String>)>,
    ) -> Result<(), Error> {
        let secret = self.existing.clone().unwrap_or_else(|| Secret::named(self.key.name()));
        let mut secret = secret.with_label(marks::INTERNAL, mark);
        for (annotation, choice) in choices {
            if let Some(choice) = choice {
                secret.annotate(annotation, choice);
            } else if let Some(annotations) = &mut secret.metadata.annotations {
                annotations.remove(annotation);
            }
        }
        let content = ByteString(kubeconfig.expose_secret().into());
        secret.data.get_or_insert_default().insert(self.entry.clone(), content);
        let saved = host.api(self.key.namespace()).save_with_namespace(&secret).await;
        saved.map(drop).during(format!("write {} on the host", self.key))
    }
}

/// Whether `namespace` is known to lack the Lease that an operator leaves behind.
async fn never_had_operator(host: &Cluster, namespace: &str) -> bool {
    matches!(host.api::<Lease>(namespace).get("confed").await, Ok(None))
}
