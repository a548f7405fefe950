//! Making one candidate a member.

use confed_api::{Labels, MemberCluster};
use confed_client::{Cluster, Typed};
use confed_cluster_registry::{RENEWED, StoredMember, connect};
use confed_enroll::{
    Credentials, During, Error, JoinOptions, MEMBER_TIMEOUT, identify, join, missing_rights,
    read_secret,
};
use confed_model::marks;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use super::{Options, cluster::FoundCluster, host::HostObject};

/// The import of one cluster.
pub(super) struct MemberImport<'a> {
    pub(super) host: &'a Cluster,
    pub(super) candidate: &'a FoundCluster,
    pub(super) options: &'a Options,
}

impl MemberImport<'_> {
    /// Joins the cluster, unless `existing`, the MemberCluster of its name, needs nothing but labels.
    /// Returns what became of it, and notes.
    pub(super) async fn run(
        &self,
        existing: Option<&StoredMember>,
    ) -> Result<(&'static str, Vec<String>), Error> {
        let Self { host, candidate, options } = *self;
        let config = candidate.config(options);
        let (labels, mut notes) = new_labels(candidate, existing);
        if let Some(identity) = &candidate.identity {
            let Some(member) = existing else {
                self.register().await?;
                notes.push(identity.next_step());
                return Ok(("registered", notes));
            };
            let credentials = &member.member.spec.credentials;
            if credentials.provider == Some(identity.provider)
                && credentials.secret_name == candidate.name
            {
                self.store_address().await?;
                return Ok((self.add_labels(member, &labels).await?, notes));
            }
            notes.push("the member keeps its credentials; to change them, unjoin it first".into());
        }
        if let Some(member) = existing
            && !self.needs_joining(member).await?
        {
            if let Ok(config) = &config {
                self.check_same_cluster(member, config).await?;
            }
            return Ok((self.add_labels(member, &labels).await?, notes));
        }
        let config = config.map_err(|why| {
        let name = &candidate.name;
        Error::Unusable(format!("{why}. After `confed join {name}` with your own credentials, importing again adds its labels"))
    })?;
        let mut joining =
            JoinOptions::new(&candidate.name, &options.confed_namespace, options.access.clone());
        joining.labels = labels;
        joining.allowed_namespaces = candidate.allowed_namespaces.clone();
        if options.keep_credentials {
            joining.credentials = Credentials::Kept;
        }
        let joined = join(host, config, &joining).await?;
        notes.extend(joined.warnings.into_iter().chain(joined.notes));
        Ok((if joined.created { "joined" } else { "joined again" }, notes))
    }

    /// Makes the MemberCluster of a cloud identity, and its Secret.
    async fn register(&self) -> Result<(), Error> {
        let mut member = HostObject::new(self.candidate.member());
        if self.options.access.flow_control {
            member.object["spec"]["flowControl"] = true.into();
        }
        self.host.execute(&member.creation().dry_run()).await.during("register the member")?;
        self.store_address().await?;
        self.host.execute(&member.creation()).await.map(drop).during("register the member")
    }

    /// Makes the Secret of a cloud identity. One that exists must have the same content.
    async fn store_address(&self) -> Result<(), Error> {
        let secret = self.candidate.secret(Some(self.host), &self.options.confed_namespace).await;
        let secret = secret.map_err(Error::Unusable)?;
        if !secret.exists {
            let step = format!("create {} on the host", secret.key);
            self.host.execute(&secret.creation()).await.during(step)?;
        }
        Ok(())
    }

    /// Fails unless `found` leads to the cluster of `member`, so that it gets no other cluster's labels.
    async fn check_same_cluster(
        &self,
        member: &StoredMember,
        found: &kube::Config,
    ) -> Result<(), Error> {
        let name = member.name();
        let compare =
            |same: bool| if same { Ok(()) } else { Err(Error::NameTaken(name.to_owned())) };
        let id = async {
            let cluster =
                Cluster::for_command(found.clone()).await.during("use the found credentials")?;
            identify(&cluster).await
        };
        let id = id.await;
        if let (Ok(id), Some(known)) = (&id, member.known_cluster_id()) {
            return compare(id == known);
        }
        let stored = connect(self.host, &self.options.confed_namespace, member.valid()?).await?;
        let address = |url: &http::Uri| url.to_string().trim_end_matches('/').to_owned();
        if address(stored.server()) == address(&found.cluster_url) {
            return Ok(());
        }
        match id {
            Ok(id) => compare(id == identify(&stored).await?),
            Err(error) => Err(Error::Unusable(format!(
                "the member {name:?} has another address, and may be another cluster: {error}. Mend the \
                 found credentials, or import with --prefix"
            ))),
        }
    }

    /// Whether the member has no credentials, or some that a join made and that no longer suffice.
    async fn needs_joining(&self, member: &StoredMember) -> Result<bool, Error> {
        let (host, Options { confed_namespace: namespace, access, .. }) = (self.host, self.options);
        let key = Secret::key(namespace, &member.member.spec.credentials.secret_name);
        let Some(secret) = read_secret(host, &key).await? else { return Ok(true) };
        if secret.label(marks::INTERNAL) != Some(RENEWED) {
            return Ok(false);
        }
        let member = member.valid()?;
        let suffices = async {
            let cluster = connect(host, namespace, member).await.ok()?;
            let mut rights = access.rights(host, &cluster).await.ok()?;
            rights.extend(access.account_rights());
            missing_rights(&cluster, &rights).await.ok().filter(Vec::is_empty)
        };
        Ok(!matches!(tokio::time::timeout(MEMBER_TIMEOUT, suffices).await, Ok(Some(_))))
    }

    async fn add_labels(
        &self,
        member: &StoredMember,
        labels: &Labels,
    ) -> Result<&'static str, Error> {
        if labels.is_empty() {
            return Ok("unchanged");
        }
        let patch = json!({"metadata": {"uid": member.member.uid(), "labels": labels}});
        let members = self.host.api::<MemberCluster>("");
        members.patch(member.name(), &patch).await.during("label the member")?;
        Ok("labelled")
    }
}

/// The labels that `existing` lacks, and a note for each that it has with another value.
pub(super) fn new_labels(
    candidate: &FoundCluster,
    existing: Option<&StoredMember>,
) -> (Labels, Vec<String>) {
    let held = existing.map(|it| it.member.labels().clone()).unwrap_or_default();
    let (mut labels, mut notes) = (candidate.labels.clone(), Vec::new());
    labels.retain(|key, value| {
        let other = held.get(key).filter(|held| *held != value);
        let note = |other| format!("the member keeps its label {key}={other}, instead of {value}");
        notes.extend(other.map(note));
        !held.contains_key(key)
    });
    (labels, notes)
}
