//! Waiting for conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

/// How long [`eventually`] waits. It is generous, so that a loaded machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// How long to watch for something that must not happen. The operator defers an event by up to 4 s,
/// a status by 4.5 s, and a change of health or the retry of a prune or a claim by 5 s.
pub const QUIET: Duration = Duration::from_secs(6);

/// What a condition may return: `bool`, `Option<T>`, or a `Result` whose error says what was seen.
pub trait Check {
    /// What a condition that holds yields.
    type Value;
    /// The value, or what was seen instead.
    fn verdict(self) -> Result<Self::Value, String>;
}

impl Check for bool {
    type Value = ();
    fn verdict(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Check for Option<T> {
    type Value = T;
    fn verdict(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: std::fmt::Display> Check for Result<T, E> {
    type Value = T;
    fn verdict(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:#}"))
    }
}

/// Polls until the condition holds. Panics after [`PATIENCE`] with `what` and the last thing seen.
pub async fn eventually<C: Check, F: Future<Output = C>>(
    what: &str,
    condition: impl FnMut() -> F,
) -> C::Value {
    eventually_within(what, PATIENCE, condition).await
}

/// [`eventually`] with a deadline of your own.
pub async fn eventually_within<C: Check, F: Future<Output = C>>(
    what: &str,
    limit: Duration,
    mut condition: impl FnMut() -> F,
) -> C::Value {
    let start = Instant::now();
    let mut last = String::from("no answer");
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        match timeout(left, condition()).await.map(Check::verdict) {
            Ok(Ok(value)) => return value,
            Ok(Err(seen)) => last = seen,
            Err(_) => break,
        }
        sleep((start.elapsed() / 5).clamp(Duration::from_millis(10), Duration::from_millis(200)))
            .await;
    }
    panic!("waited {limit:?} in vain for: {what}\nlast seen: {last}");
}

/// Polls until `actual` gives `expected`.
pub async fn eventually_eq<T: PartialEq<E> + Debug, E: Debug, F: Future<Output = T>>(
    what: &str,
    expected: E,
    mut actual: impl FnMut() -> F,
) {
    let expected = &expected;
    let same = |seen: T| if seen == *expected { Ok(()) } else { Err(format!("{seen:?}")) };
    eventually(&format!("{what} to be {expected:?}"), || {
        let seen = actual();
        async move { same(seen.await) }
    })
    .await;
}

/// Panics if the condition fails at any poll during `period`, or at its end.
pub async fn holds_for<C: Check, F: Future<Output = C>>(
    what: &str,
    period: Duration,
    mut condition: impl FnMut() -> F,
) {
    let start = Instant::now();
    loop {
        let over = start.elapsed() >= period;
        if let Err(seen) = condition().await.verdict() {
            panic!("after {:?} this did not hold: {what}\nseen: {seen}", start.elapsed());
        }
        if over {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Panics if the condition holds at any poll during `period`, or at its end.
pub async fn never<C: Check, F: Future<Output = C>>(
    what: &str,
    period: Duration,
    mut condition: impl FnMut() -> F,
) {
    holds_for(&format!("never {what}"), period, || {
        let seen = condition();
        async move { if seen.await.verdict().is_ok() { Err("it happened") } else { Ok(()) } }
    })
    .await;
}
