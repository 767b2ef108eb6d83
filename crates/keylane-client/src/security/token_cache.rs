//! The OAUTHBEARER token that a client's connections share. It stays in use until it expires while renewal fails.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use crate::backoff::Backoff;
use crate::log_limiter::LogLimiter;
use crate::{BoxFuture, Error, ErrorKind, Result, Secret, Settings, Token, TokenCallback};

/// Keeps deadlines far from overflow.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long a login waits for a renewal while the current token is still valid.
const MAX_RENEWAL_WAIT: Duration = Duration::from_secs(1);

/// A call of the token source. It runs as a task, so that it outlives a login that stops waiting for it.
type Renewal = Shared<BoxFuture<'static, Result<Secret>>>;

pub(super) struct TokenCache {
    source: TokenCallback,
    fetch_timeout: Duration,
    state: Mutex<State>,
}

struct State {
    token: Option<CachedToken>,
    /// The call in progress, or the failed one whose error is returned until `retry_at`.
    renewal: Option<Renewal>,
    retry_at: Option<Instant>,
    has_had_token: bool,
    backoff: Backoff,
    log_limiter: LogLimiter,
}

#[derive(Clone)]
struct CachedToken {
    value: Secret,
    renew_at: Instant,
    expires_at: Instant,
}

/// How much of a token's or a session's `lifetime` passes before it is renewed.
pub(super) fn get_renewal_delay(lifetime: Duration) -> Duration {
    lifetime.min(MAX_LIFETIME) * 4 / 5
}

impl TokenCache {
    pub(super) fn new(source: TokenCallback, settings: &Settings) -> Self {
        let state = State {
            token: None,
            renewal: None,
            retry_at: None,
            has_had_token: false,
            backoff: Backoff::new(settings.retry_backoff, settings.retry_backoff_max, fastrand::u64(..)),
            log_limiter: LogLimiter::default(),
        };
        // Shorter than the whole setup, so that a slow token is reported as such and not as a slow broker.
        Self { source, fetch_timeout: settings.connect_timeout * 4 / 5, state: Mutex::new(state) }
    }

    pub(super) async fn get_token(self: &Arc<Self>) -> Result<Secret> {
        let now = Instant::now();
        let valid_token = self.state.lock().token.clone().filter(|token| now < token.expires_at);
        let Some(token) = valid_token else { return self.start_renewal().await };
        if now < token.renew_at {
            return Ok(token.value);
        }
        let deadline = now + MAX_RENEWAL_WAIT.min((token.expires_at - now) / 2);
        match timeout_at(deadline, self.start_renewal()).await {
            Ok(Ok(renewed)) => Ok(renewed),
            Ok(Err(_)) | Err(_) => Ok(token.value),
        }
    }

    /// Discards a token that a broker has rejected, unless it has been replaced already.
    pub(super) fn discard_token(&self, rejected: &Secret) {
        self.state.lock().token.take_if(|token| token.value == *rejected);
    }

    /// Returns the current renewal, or starts one.
    fn start_renewal(self: &Arc<Self>) -> Renewal {
        let mut state = self.state.lock();
        if state.retry_at.take_if(|retry_at| *retry_at <= Instant::now()).is_some() {
            state.renewal = None;
        }
        let spawn_renewal = || {
            let task = tokio::spawn(self.clone().renew_token());
            task.map(|result| result.unwrap_or_else(|_| Err(Error::closed()))).boxed().shared()
        };
        state.renewal.get_or_insert_with(spawn_renewal).clone()
    }

    async fn renew_token(self: Arc<Self>) -> Result<Secret> {
        let requested_at = Instant::now();
        let result = self.fetch_token().await;
        let mut state = self.state.lock();
        let error = match result {
            Ok(Token { value, lifetime }) => {
                state.token = Some(CachedToken {
                    value: value.clone(),
                    renew_at: requested_at + get_renewal_delay(lifetime),
                    expires_at: requested_at + lifetime.min(MAX_LIFETIME),
                });
                state.renewal = None;
                state.has_had_token = true;
                state.backoff.reset();
                return Ok(value);
            }
            Err(error) => error,
        };
        state.retry_at = Some(Instant::now() + state.backoff.next_delay());
        if !state.has_had_token {
            return Err(error);
        }
        let may_log = state.log_limiter.try_acquire(Instant::now()).is_some();
        drop(state);
        if may_log {
            tracing::warn!("cannot renew the OAUTHBEARER token, which stays in use until it expires: {error}");
        }
        // These settings have worked, so even a 404 or a 401 is the provider's outage.
        Err(error.with_kind(ErrorKind::TokenUnavailable))
    }

    async fn fetch_token(&self) -> Result<Token> {
        let fetch_timeout = self.fetch_timeout;
        let fetching = AssertUnwindSafe(async { self.source.0().await }).catch_unwind();
        let message = match timeout(fetch_timeout, fetching).await {
            Ok(Ok(result)) => return result,
            Ok(Err(_)) => "the token callback panicked".to_owned(),
            Err(_) => format!("no OAUTHBEARER token was received within {fetch_timeout:?}"),
        };
        Err(Error::new(ErrorKind::TokenUnavailable, message))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::time::sleep;

    use super::*;

    /// A cache whose source returns `respond(call_index)`, and the number of calls so far.
    fn make_cache(respond: fn(usize) -> BoxFuture<'static, Result<Token>>) -> (Arc<TokenCache>, Arc<AtomicUsize>) {
        let call_count = Arc::new(AtomicUsize::new(0));
        let counter = call_count.clone();
        let source = TokenCallback(Arc::new(move || respond(counter.fetch_add(1, Ordering::Relaxed))));
        (Arc::new(TokenCache::new(source, &Settings::default())), call_count)
    }

    async fn issue_token(value: &str) -> Result<Token> {
        Ok(Token { value: value.into(), lifetime: Duration::from_secs(100) })
    }

    async fn respond_not_found() -> Result<Token> {
        Err(Error::new(ErrorKind::Auth, "404"))
    }

    #[tokio::test(start_paused = true)]
    async fn failed_renewal_keeps_the_valid_token_and_is_retried_with_backoff() {
        let (cache, call_count) = make_cache(|index| match index {
            0 => issue_token("first").boxed(),
            1 | 2 => respond_not_found().boxed(),
            _ => issue_token("second").boxed(),
        });
        cache.get_token().await.unwrap();
        sleep(Duration::from_secs(90)).await;
        for _ in 0..10 {
            assert_eq!(cache.get_token().await.unwrap().expose(), "first");
        }
        assert_eq!(call_count.load(Ordering::Relaxed), 2);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(cache.get_token().await.unwrap_err().kind(), ErrorKind::TokenUnavailable);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(cache.get_token().await.unwrap().expose(), "second");
    }

    #[tokio::test(start_paused = true)]
    async fn slow_renewal_does_not_block_logins() {
        let (cache, _) = make_cache(|index| match index {
            0 => issue_token("first").boxed(),
            _ => sleep(Duration::from_secs(5)).then(|()| issue_token("second")).boxed(),
        });
        cache.get_token().await.unwrap();
        sleep(Duration::from_secs(90)).await;
        assert_eq!(cache.get_token().await.unwrap().expose(), "first");
        sleep(Duration::from_secs(5)).await;
        assert_eq!(cache.get_token().await.unwrap().expose(), "second");
    }

    #[tokio::test(start_paused = true)]
    async fn failure_before_the_first_token_keeps_its_kind() {
        let (cache, _) = make_cache(|_| respond_not_found().boxed());
        assert_eq!(cache.get_token().await.unwrap_err().kind(), ErrorKind::Auth);
    }
}
