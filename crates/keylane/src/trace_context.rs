//! The W3C trace context, which propagates from a consumed record to the records and requests that its handler sends.

use std::sync::Arc;

pub(crate) const TRACEPARENT: &str = "traceparent";
pub(crate) const TRACESTATE: &str = "tracestate";
/// The length of `tracestate` that the W3C specification requires every participant to propagate.
const MAX_TRACESTATE_BYTES: usize = 512;

tokio::task_local! {
    static CURRENT: Option<TraceContext>;
}

/// A span context of a distributed trace: a valid W3C `traceparent`, with its `tracestate`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    parent: Arc<str>,
    state: Option<Arc<str>>,
}

impl TraceContext {
    /// Parses the two header values. An invalid `traceparent` returns `None`, and an invalid `tracestate` is omitted.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let mut fields = traceparent.trim().split('-');
        let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let mut take_field = |length| fields.next().filter(|field| field.len() == length && is_hex(field));
        let (version, trace_id, span_id, flags) = (take_field(2)?, take_field(32)?, take_field(16)?, take_field(2)?);
        let is_zero = |id: &str| id.bytes().all(|byte| byte == b'0');
        // Only a later version may have more fields.
        if version == "ff" || is_zero(trace_id) || is_zero(span_id) || version == "00" && fields.next().is_some() {
            return None;
        }
        let is_valid_header_value = |state: &&str| {
            (1..=MAX_TRACESTATE_BYTES).contains(&state.len()) && state.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        let state = tracestate.filter(is_valid_header_value).map(Arc::from);
        Some(Self { parent: format!("00-{trace_id}-{span_id}-{flags}").into(), state })
    }

    /// The context of the running call. A [`Producer`](crate::Producer) adds it to records that have none.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Runs `future` with `context` as the [current](Self::current) one, such as in a task that a handler spawns.
    pub fn scope<F: Future>(context: Option<Self>, future: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(context, future)
    }

    pub(crate) fn sync_scope<T>(context: Option<Self>, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(context, work)
    }

    /// The trace's id, as 32 hex digits.
    pub fn trace_id(&self) -> &str {
        &self.parent[3..35]
    }

    /// The names and values of the headers that propagate it, over Kafka or HTTP.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [(TRACEPARENT, &*self.parent)].into_iter().chain(self.state.as_deref().map(|state| (TRACESTATE, state)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    #[test]
    fn malformed_traceparent_is_rejected() {
        let invalid_values = [
            String::new(),
            PARENT.to_uppercase(),
            PARENT.replacen("00", "ff", 1),
            PARENT.replace("b7ad6b7169203331", "0000000000000000"),
            PARENT.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
            PARENT.replace("0a", "é"),
            PARENT[..54].to_owned(),
            format!("{PARENT}-more"),
        ];
        for text in invalid_values {
            assert_eq!(TraceContext::parse(&text, None), None, "{text}");
        }
        let later_version = TraceContext::parse(&format!("{}-more", PARENT.replacen("00", "01", 1)), None).unwrap();
        assert_eq!(later_version.headers().collect::<Vec<_>>(), [("traceparent", PARENT)]);
    }

    #[test]
    fn tracestate_that_is_an_invalid_http_header_is_omitted() {
        let count_headers = |state: &str| TraceContext::parse(PARENT, Some(state)).unwrap().headers().count();
        assert_eq!(["a=1,b=2", "a=1\r\nb: 2", "", &"a".repeat(513)].map(count_headers), [2, 1, 1, 1]);
    }
}
