//! Caches an expiring credential, and fetches the next one in the background.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustls::{SignatureScheme, client::ResolvesClientCert, sign::CertifiedKey};
use tokio::sync::watch;

use super::{Credential, CredentialProvider};
use crate::{Cause, Error};

/// How long a failed fetch waits before the next, while the old credential is still good.
const RETRY: Duration = Duration::from_secs(5);

/// Blocks until it has a credential, and says when that expires.
pub(super) type Fetch = Box<dyn FnMut() -> Result<(Credential, Option<SystemTime>), Error> + Send>;

type Outcome = Option<Result<Credential, Error>>;

/// The clients of one user share it, so that a person logs in once and a refresh token is used once.
static SHARED: Mutex<BTreeMap<String, Arc<Refreshing>>> = Mutex::new(BTreeMap::new());

#[derive(derive_more::Debug)]
#[debug("Refreshing")]
pub(super) struct Refreshing {
    fetch: Mutex<Fetch>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    credential: Option<Credential>,
    /// The wall clock is used because the monotonic one stands still while a laptop sleeps.
    expires: Option<SystemTime>,
    /// From then on a new one is fetched in the background.
    due: Option<SystemTime>,
    pending: Option<watch::Receiver<Outcome>>,
}

impl Refreshing {
    /// The source for `key`. The first fetch happens here, where no request's deadline runs.
    pub(super) fn shared(key: String, fetch: Fetch) -> Result<Arc<Self>, Error> {
        let new = || Arc::new(Self { fetch: Mutex::new(fetch), state: Mutex::default() });
        let source = SHARED.lock().entry(key).or_insert_with(new).clone();
        if source.state.lock().credential.is_none() {
            let mut fetch = source.fetch.lock();
            // Another thread may have held the lock for the same reason.
            if source.state.lock().credential.is_none() {
                source.record(fetch())?;
            }
        }
        Ok(source)
    }

    /// Waits only if the last credential has expired or was refused.
    async fn cached_or_fetched(self: Arc<Self>) -> Result<Credential, Error> {
        let mut pending = {
            let (mut state, now) = (self.state.lock(), SystemTime::now());
            if state.pending.is_none() && state.due.is_some_and(|due| due <= now) {
                state.pending = Some(self.fetch_in_background());
            }
            match &state.pending {
                Some(pending) if state.expires.is_some_and(|end| end <= now) => pending.clone(),
                _ => return Ok(state.credential.clone().unwrap_or_default()),
            }
        };
        let outcome = pending.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or_else(|| Err(Error::new(Cause::Kubeconfig, "no new credentials came")))
    }

    /// On a thread, so that the result is kept even if the request or its runtime is gone by then.
    fn fetch_in_background(self: &Arc<Self>) -> watch::Receiver<Outcome> {
        let (source, (done, pending)) = (self.clone(), watch::channel(None));
        std::thread::spawn(move || {
            let fetched = (source.fetch.lock())();
            done.send_replace(Some(source.record(fetched)));
        });
        pending
    }

    fn record(
        &self,
        fetched: Result<(Credential, Option<SystemTime>), Error>,
    ) -> Result<Credential, Error> {
        let (mut state, now) = (self.state.lock(), SystemTime::now());
        state.pending = None;
        let (credential, expires) = fetched.inspect_err(|_| {
            state.due = state.expires.map(|end| end.min(now + RETRY));
        })?;
        // One that has expired already, by this machine's clock, is used until it is refused.
        let life = expires.and_then(|end| end.duration_since(now).ok());
        state.expires = life.map(|life| now + life);
        state.due = life.map(|life| now + (life / 5 * 4).max(RETRY).min(life));
        state.credential = Some(credential.clone());
        Ok(credential)
    }
}

impl CredentialProvider for Refreshing {
    fn current(self: Arc<Self>) -> BoxFuture<'static, Result<Credential, Error>> {
        Box::pin(self.cached_or_fetched())
    }

    fn refused(&self, used: &Credential) {
        let mut state = self.state.lock();
        let identity =
            |it: &Credential| (it.authorization.clone(), it.certificate.as_ref().map(Arc::as_ptr));
        if state.credential.as_ref().is_some_and(|held| identity(held) == identity(used)) {
            let past = Some(SystemTime::UNIX_EPOCH);
            (state.expires, state.due) = (past, past);
        }
    }

    fn certificates(self: Arc<Self>) -> Option<Arc<dyn ResolvesClientCert>> {
        Some(self)
    }
}

impl ResolvesClientCert for Refreshing {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.state.lock().credential.as_ref()?.certificate.clone()
    }

    fn has_certs(&self) -> bool {
        self.resolve(&[], &[]).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::{super::bearer, *};

    #[tokio::test]
    async fn a_slow_fetch_holds_up_no_request_until_the_old_token_is_refused() {
        let (tokens, next) = mpsc::channel();
        let fetch = move || {
            let authorization = Some(bearer(next.recv().unwrap())?);
            let expires = SystemTime::now() + Duration::from_secs(3600);
            Ok((Credential { authorization, certificate: None }, Some(expires)))
        };
        tokens.send("old").unwrap();
        let source = Refreshing::shared("slow".into(), Box::new(fetch)).unwrap();
        source.state.lock().due = Some(SystemTime::now());
        let old = source.clone().current().await.unwrap();
        assert_eq!(old.authorization.as_ref().unwrap(), "Bearer old");

        source.refused(&old);
        assert!(futures::FutureExt::now_or_never(source.clone().current()).is_none());
        tokens.send("new").unwrap();
        assert_eq!(source.clone().current().await.unwrap().authorization.unwrap(), "Bearer new");
        source.refused(&old);
        assert!(futures::FutureExt::now_or_never(source.clone().current()).is_some());
    }
}
