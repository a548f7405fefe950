//! Holds a short-lived token in memory, and renews it ahead of time.

use std::{sync::Arc, time::Duration};

use confed_client::{Backoff, Cause, Credential, CredentialProvider, Error};
use futures::future::BoxFuture;
use http::HeaderValue;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

/// The least time between two requests to the issuer, while there is a token.
const SPACING: Duration = Duration::from_secs(10);
/// The same while there is none.
const RETRY: Backoff = Backoff::between(Duration::from_secs(1), SPACING);
/// How long a request waits for an issuer that failed last time. It is less than a probe may take, so
/// that the status names a silent issuer and not the member.
const PATIENCE: Duration = Duration::from_secs(2);
/// No token is kept for longer, whatever its issuer says.
const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// A bearer token.
#[derive(Debug)]
pub(crate) struct Token {
    pub(crate) value: SecretString,
    /// From when it was asked for.
    pub(crate) lifetime: Duration,
}

pub(crate) type Issue = Box<dyn Fn() -> BoxFuture<'static, Result<Token, Error>> + Send + Sync>;

/// Renews a token once half of its life has passed.
///
/// The issuer is asked in a task of its own. So a slow answer is kept though its caller gave up, and
/// no caller can hold up the others.
pub(crate) struct TokenCache {
    issue: Issue,
    state: Mutex<State>,
}

struct State {
    held: Option<Held>,
    /// Why the last request to the issuer failed, if it did.
    failure: Option<Error>,
    /// How many requests have failed in a row, for [`RETRY`].
    failures: u32,
    /// When the issuer was last asked.
    asked: Instant,
    /// When it may be asked again.
    due: Instant,
    /// Cancelled when the request to the issuer ends. There is one at a time.
    asking: Option<CancellationToken>,
}

struct Held {
    credential: Credential,
    due: Instant,
    /// The last tenth of a token's life is not used, in case the member's clock is ahead.
    usable_until: Instant,
}

impl Held {
    fn new(Token { value, lifetime }: Token, asked: Instant) -> Result<Self, Error> {
        let invalid = |_| Error::new(Cause::Kubeconfig, "the token is not valid in an HTTP header");
        let header = HeaderValue::try_from(format!("Bearer {}", value.expose_secret()));
        let mut header = header.map_err(invalid)?;
        header.set_sensitive(true);
        let lifetime = lifetime.min(LONGEST);
        let usable_until = asked + lifetime / 10 * 9;
        if usable_until <= Instant::now() {
            return Err(expired());
        }
        Ok(Self {
            credential: Credential { authorization: Some(header), certificate: None },
            due: usable_until.min(asked + SPACING.max(lifetime / 2)),
            usable_until,
        })
    }
}

fn expired() -> Error {
    Error::new(Cause::Kubeconfig, "the token expired as it arrived")
}

impl State {
    fn usable(&self) -> Option<&Held> {
        self.held.as_ref().filter(|it| Instant::now() < it.usable_until)
    }

    fn answer(&self) -> Result<Credential, Error> {
        let credential = self.usable().map(|it| it.credential.clone());
        credential.ok_or_else(|| self.failure.clone().unwrap_or_else(expired))
    }

    fn record(&mut self, outcome: Result<Held, Error>) {
        match outcome {
            Ok(held) => {
                (self.due, self.failures, self.failure) = (held.due, 0, None);
                self.held = Some(held);
            }
            Err(error) => {
                if self.usable().is_some() {
                    tracing::warn!(%error, "cannot renew a member's token");
                    // Nobody waits, so the longest pause will do.
                    self.failures = u32::MAX;
                }
                self.due = Instant::now() + RETRY.ceiling(self.failures);
                self.failures = self.failures.saturating_add(1);
                self.failure = Some(error);
            }
        }
    }
}

impl TokenCache {
    pub(crate) fn new(issue: Issue) -> Self {
        let now = Instant::now();
        let (held, failure, asking) = (None, None, None);
        let state = State { held, failure, failures: 0, asked: now, due: now, asking };
        Self { issue, state: Mutex::new(state) }
    }

    /// Asks the issuer if that is due. Without a token, returns the request to wait for, and for how long.
    fn renew_if_due(self: &Arc<Self>) -> Option<(CancellationToken, Duration)> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.asking.take_if(|it| it.is_cancelled());
        if state.asking.is_none() && now >= state.due {
            let (cache, ended) = (self.clone(), CancellationToken::new());
            (state.asked, state.asking) = (now, Some(ended.clone()));
            let ended = ended.drop_guard();
            tokio::spawn(async move {
                let outcome = (cache.issue)().await.and_then(|token| Held::new(token, now));
                cache.state.lock().record(outcome);
                drop(ended);
            });
        }
        let patience = if state.failure.is_some() { PATIENCE } else { LONGEST };
        state.asking.clone().filter(|_| state.usable().is_none()).map(|ended| (ended, patience))
    }
}

impl CredentialProvider for TokenCache {
    fn current(self: Arc<Self>) -> BoxFuture<'static, Result<Credential, Error>> {
        Box::pin(async move {
            if let Some((ended, patience)) = self.renew_if_due() {
                timeout(patience, ended.cancelled()).await.ok();
            }
            self.state.lock().answer()
        })
    }

    /// The issuer may have a new signing key. The token stays in use, since other members may share it.
    fn refused(&self, _: &Credential) {
        let mut state = self.state.lock();
        state.due = state.due.min(state.asked + SPACING);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LIFETIME: Duration = Duration::from_secs(600);
    const USABLE: Duration = Duration::from_secs(540);
    const RENEW_AFTER: Duration = Duration::from_secs(300);
    /// How long a probe waits for a member that is down.
    const PROBE: Duration = Duration::from_secs(7);

    /// An issuer that numbers its tokens, and can be down.
    #[derive(Default)]
    struct Issuer {
        requests: AtomicU32,
        is_down: AtomicBool,
    }

    fn cache() -> (Arc<TokenCache>, Arc<Issuer>) {
        cache_with(SECOND, LIFETIME)
    }

    fn cache_with(delay: Duration, lifetime: Duration) -> (Arc<TokenCache>, Arc<Issuer>) {
        let issuer = Arc::<Issuer>::default();
        let own = issuer.clone();
        let issue: Issue = Box::new(move || {
            let (number, is_down) =
                (own.requests.fetch_add(1, SeqCst) + 1, own.is_down.load(SeqCst));
            Box::pin(async move {
                sleep(delay).await;
                if is_down {
                    Err(Error::new(Cause::Kubeconfig, "down"))
                } else {
                    Ok(Token { value: number.to_string().into(), lifetime })
                }
            })
        });
        (Arc::new(TokenCache::new(issue)), issuer)
    }

    async fn token(cache: &Arc<TokenCache>) -> Option<HeaderValue> {
        cache.clone().current().await.ok()?.authorization
    }

    #[tokio::test(start_paused = true)]
    async fn one_token_serves_all_requests_and_none_waits_for_its_renewal() {
        let (cache, issuer) = cache();
        let tokens = futures::future::join_all((0..20).map(|_| token(&cache))).await;
        assert!(tokens.iter().all(|it| it.as_ref().unwrap() == "Bearer 1"));
        sleep(RENEW_AFTER).await;
        let asked = Instant::now();
        assert_eq!(token(&cache).await.unwrap(), "Bearer 1");
        assert!(asked.elapsed().is_zero());
        sleep(SECOND * 2).await;
        assert_eq!(token(&cache).await.unwrap(), "Bearer 2");
        assert_eq!(issuer.requests.load(SeqCst), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_outlasts_an_outage_of_the_issuer_but_not_its_own_life() {
        let (cache, issuer) = cache();
        let start = Instant::now();
        token(&cache).await;
        issuer.is_down.store(true, SeqCst);
        while start.elapsed() < USABLE {
            assert_eq!(token(&cache).await.unwrap(), "Bearer 1");
            sleep(SECOND).await;
        }
        assert!(issuer.requests.load(SeqCst) <= 26);
        assert_eq!(token(&cache).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_member_that_refuses_every_token_does_not_flood_the_issuer() {
        let (cache, issuer) = cache();
        for _ in 0..600 {
            cache.refused(&cache.clone().current().await.unwrap());
            sleep(SECOND / 10).await;
        }
        assert!((5..=7).contains(&issuer.requests.load(SeqCst)));
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_wait_together_share_one_failure() {
        let (cache, issuer) = cache();
        issuer.is_down.store(true, SeqCst);
        let tokens = futures::future::join_all((0..20).map(|_| token(&cache))).await;
        assert!(tokens.iter().all(Option::is_none));
        assert_eq!(issuer.requests.load(SeqCst), 1);
        issuer.is_down.store(false, SeqCst);
        sleep(SECOND).await;
        assert_eq!(token(&cache).await.unwrap(), "Bearer 2");
    }

    #[tokio::test(start_paused = true)]
    async fn an_issuer_that_is_slower_than_a_probe_still_gives_its_token() {
        let (cache, issuer) = cache_with(PROBE + SECOND, LIFETIME);
        assert!(timeout(PROBE, token(&cache)).await.is_err());
        assert_eq!(timeout(PROBE, token(&cache)).await.unwrap().unwrap(), "Bearer 1");
        assert_eq!(issuer.requests.load(SeqCst), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_is_not_polled_holds_up_no_other() {
        let (cache, _) = cache();
        let mut stalled = cache.clone().current();
        assert!(futures::poll!(&mut stalled).is_pending());
        assert_eq!(timeout(PROBE, token(&cache)).await.unwrap().unwrap(), "Bearer 1");
    }

    #[tokio::test(start_paused = true)]
    async fn every_probe_learns_of_an_issuer_that_fails_slowly() {
        let (cache, issuer) = cache_with(PROBE + SECOND, LIFETIME);
        issuer.is_down.store(true, SeqCst);
        assert_eq!(token(&cache).await, None);
        for _ in 0..60 {
            let answer = timeout(PROBE, cache.clone().current()).await.unwrap();
            assert_eq!(answer.err().unwrap().to_string(), "down");
            sleep(SECOND).await;
        }
        assert!(issuer.requests.load(SeqCst) > 2);
    }

    #[tokio::test(start_paused = true)]
    async fn an_issuer_that_gives_nothing_usable_is_asked_less_and_less() {
        for (is_down, lifetime) in [(true, LIFETIME), (false, Duration::ZERO)] {
            let (cache, issuer) = cache_with(SECOND, lifetime);
            issuer.is_down.store(is_down, SeqCst);
            let start = Instant::now();
            while start.elapsed() < SECOND * 60 {
                assert_eq!(token(&cache).await, None);
                sleep(SECOND / 10).await;
            }
            assert!((7..=9).contains(&issuer.requests.load(SeqCst)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_with_seconds_left_is_replaced_when_it_ends() {
        let (cache, _) = cache_with(SECOND, SECOND * 5);
        assert_eq!(token(&cache).await.unwrap(), "Bearer 1");
        sleep(SECOND * 4).await;
        assert_eq!(token(&cache).await.unwrap(), "Bearer 2");
    }
}
