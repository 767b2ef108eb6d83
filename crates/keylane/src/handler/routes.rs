//! Chooses a handler for each record before it is decoded. All routes share the listener's lanes, and so one order.

use std::fmt;

use super::single::{Handler, RecordHandler, State};
use crate::call_result::Completion;
use crate::failure::Failure;
use crate::record::RawRecord;

/// Routes that still lack their fallback. The first route that matches is taken.
#[must_use = "routes end with `.otherwise(..)`"]
pub struct Routes<S> {
    header: String,
    routes: Vec<(Matcher, Handler<S>)>,
    always: Vec<Handler<S>>,
}

enum Matcher {
    /// Spring writes some headers as JSON strings.
    Header {
        bare: String,
        quoted: String,
    },
    Predicate(Box<dyn Fn(&RawRecord) -> bool + Send + Sync>),
}

/// What happens to a record that matches no route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unmatched {
    /// It is finished, and counted as unmatched.
    Skip,
    /// It is a permanent failure.
    Fail,
}

/// What [`Routes::otherwise`] takes: a [`Handler`] or an [`Unmatched`].
#[derive(Debug)]
pub struct Fallback<S>(FallbackKind<S>);

#[derive(Debug)]
enum FallbackKind<S> {
    Handler(Handler<S>),
    Unmatched(Unmatched),
}

impl<S> From<Handler<S>> for Fallback<S> {
    fn from(handler: Handler<S>) -> Self {
        Self(FallbackKind::Handler(handler))
    }
}

impl<S> From<Unmatched> for Fallback<S> {
    fn from(unmatched: Unmatched) -> Self {
        Self(FallbackKind::Unmatched(unmatched))
    }
}

impl<S> fmt::Debug for Routes<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routes")
            .field("header", &self.header)
            .field("route_count", &self.routes.len())
            .finish_non_exhaustive()
    }
}

/// Starts routes that are chosen by the value of this header, bare or quoted as JSON.
pub fn by_header<S>(name: impl Into<String>) -> Routes<S> {
    Routes { header: name.into(), routes: Vec::new(), always: Vec::new() }
}

/// Starts routes that are chosen by predicates. [`Routes::on`] then looks at the header `type`.
pub fn routes<S>() -> Routes<S> {
    by_header("type")
}

impl<S: State> Routes<S> {
    /// Adds a route for the records whose header has this value.
    pub fn on(mut self, value: impl Into<String>, handler: Handler<S>) -> Self {
        let bare = value.into();
        let quoted = serde_json::Value::from(bare.as_str()).to_string();
        self.routes.push((Matcher::Header { bare, quoted }, handler));
        self
    }

    /// Adds a route for the records that `matches` accepts.
    pub fn when(mut self, matches: impl Fn(&RawRecord) -> bool + Send + Sync + 'static, handler: Handler<S>) -> Self {
        self.routes.push((Matcher::Predicate(Box::new(matches)), handler));
        self
    }

    /// Adds a handler that sees every record before its route does. If either fails, the retry runs both.
    pub fn always(mut self, handler: Handler<S>) -> Self {
        self.always.push(handler);
        self
    }

    /// Sets what happens to all other records, and completes the handler.
    pub fn otherwise(self, fallback: impl Into<Fallback<S>>) -> Handler<S> {
        Handler::new(Router(self, fallback.into()))
    }

    fn find_route(&self, record: &RawRecord) -> Option<&Handler<S>> {
        let value = record.header(&self.header);
        let matches = |matcher: &Matcher| match matcher {
            Matcher::Header { bare, quoted } => {
                value.is_some_and(|value| value == bare.as_bytes() || value == quoted.as_bytes())
            }
            Matcher::Predicate(matches) => matches(record),
        };
        self.routes.iter().find(|(matcher, _)| matches(matcher)).map(|(_, handler)| handler)
    }

    fn build_no_route_failure(&self, record: &RawRecord) -> Failure {
        let message = match record.header(&self.header) {
            Some(value) => {
                format!("no route matches the header {} = {:.200}", self.header, String::from_utf8_lossy(value))
            }
            None => format!("no route matches, and the record has no header {}", self.header),
        };
        Failure::permanent(message).with_cause("keylane::NoRoute")
    }
}

struct Router<S>(Routes<S>, Fallback<S>);

impl<S: State> RecordHandler<S> for Router<S> {
    async fn call(&self, state: &S, record: RawRecord) -> Result<Completion, Failure> {
        let Self(routes, Fallback(fallback)) = self;
        for handler in &routes.always {
            handler.0.call_boxed(state, record.clone()).await?;
        }
        match (routes.find_route(&record), fallback) {
            (Some(handler), _) | (None, FallbackKind::Handler(handler)) => handler.0.call_boxed(state, record).await,
            (None, FallbackKind::Unmatched(Unmatched::Skip)) => Ok(Completion::Unmatched),
            (None, FallbackKind::Unmatched(Unmatched::Fail)) => Err(routes.build_no_route_failure(&record)),
        }
    }
}
