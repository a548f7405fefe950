//! The caller's side of a TenantRequest.

use std::{collections::BTreeSet, time::Duration};

use confed_api::{TenantAction, TenantRequest, TenantRequestSpec, TenantRequestStatus};
use confed_client::{Cause, Typed};
use confed_model::{Action, Digest, Kind, Operation};
use ring::rand::{SystemRandom, generate};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Tenant, server::MAX_WORK};
use crate::{Diff, Error};

const POLL: Duration = Duration::from_millis(200);
/// How long a request may wait for its turn. It outlasts a failover.
const MAX_QUEUED: Duration = Duration::from_secs(30);

impl Tenant<'_> {
    /// Asks what changes between two revisions of the Propagation `name`, which holds `kinds`.
    pub(crate) async fn diff_revisions(
        self,
        name: &str,
        kinds: BTreeSet<Kind>,
        (from, to): (Option<&str>, &str),
    ) -> Result<Diff, Error> {
        let mut spec = TenantRequestSpec {
            action: TenantAction::DiffRevisions,
            propagation: Some(name.into()),
            from: from.map(Into::into),
            to: to.into(),
            ..TenantRequestSpec::default()
        };
        for kind in kinds {
            if self.is_admitted(&spec, &kind).await? {
                spec.kinds.push(kind.to_string());
            }
        }
        self.ask(spec).await
    }

    /// Whether the caller may make the request `spec` about `kind`.
    pub(super) async fn is_admitted(
        self,
        spec: &TenantRequestSpec,
        kind: &Kind,
    ) -> Result<bool, Error> {
        let request =
            new_request(TenantRequestSpec { kinds: vec![kind.to_string()], ..spec.clone() })?;
        let key = TenantRequest::key(self.namespace, name_of(&request));
        let create = Operation::new(key, Action::Create(json!(request).to_string().into()));
        let reply = self.host.execute(&create.dry_run()).await;
        let reply = confed_client::Error::unless(Cause::Forbidden, reply);
        Ok(reply.map_err(|error| self.failure(error))?.is_some())
    }

    /// Creates a request, waits for the answer, and deletes it.
    pub(super) async fn ask<T: DeserializeOwned>(
        self,
        spec: TenantRequestSpec,
    ) -> Result<T, Error> {
        let requests = self.host.api::<TenantRequest>(self.namespace);
        let patience =
            if spec.action == TenantAction::DiffRevisions { Duration::ZERO } else { MAX_WORK };
        let request = requests.save(&new_request(spec)?).await.map_err(|it| self.failure(it))?;
        let name = name_of(&request);
        let answered = async {
            loop {
                match requests.get(name).await.map_err(|error| self.failure(error))? {
                    Some(TenantRequest { status: Some(status), .. }) => return Ok(status),
                    Some(_) => sleep(POLL).await,
                    None => return Err(Error::Refused("the request was deleted".into())),
                }
            }
        };
        let answer = timeout(MAX_QUEUED + patience, answered).await;
        // If this fails, the operator deletes it later.
        _ = requests.delete_if(name, |_| true).await;
        let silent = "the operator has not answered; ask an administrator to run `confed doctor`";
        match answer.map_err(|_| Error::Refused(silent.into()))?? {
            TenantRequestStatus { result: Some(result), .. } => serde_json::from_str(&result)
                .map_err(|_| {
                    Error::Refused("the operator's answer is of another version of confed".into())
                }),
            TenantRequestStatus { error, .. } => Err(Error::Refused(error.unwrap_or_default())),
        }
    }

    fn failure(self, source: confed_client::Error) -> Error {
        match source.cause() {
            Cause::Forbidden => Error::Forbidden(format!(
                "without access to the operator's namespace, this needs the ClusterRole confed:tenant in {}: {source}",
                self.namespace
            )),
            Cause::KindMissing => Error::Refused(
                "the host has no CRD for TenantRequest; ask an administrator to upgrade confed's chart".into(),
            ),
            _ => Error::Host { step: "make a TenantRequest".into(), source },
        }
    }
}

/// Tenants may not list requests, so a name that cannot be guessed keeps the answer to its author.
fn new_request(spec: TenantRequestSpec) -> Result<TenantRequest, Error> {
    let random = generate::<[u8; 32]>(&SystemRandom::new())
        .map_err(|_| Error::Refused("the system gives no random numbers".into()))?;
    Ok(TenantRequest::new(&format!("confed-{}", Digest::of_bytes(&random.expose())), spec))
}

fn name_of(request: &TenantRequest) -> &str {
    request.metadata.name.as_deref().unwrap_or_default()
}
