//! The client's error type. `policy` has the one table that maps errors to recovery actions.

mod codes;
mod kind;
mod policy;

use std::fmt::{self, Display};
use std::sync::Arc;

use self::codes::{classify_code, format_code_name};
pub use self::kind::ErrorKind;
pub use self::policy::{Operation, Phase, RecoveryAction};
use self::policy::{get_code_action, get_kind_action, get_operation_action};
use crate::{Address, BrokerMetadata, TopicPartition};

/// The result of a client operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A client error. It displays as one line with the cause and, where there is one, a hint.
///
/// Programs read its [`kind`](Self::kind), [`code`](Self::code), broker, topic and partition, and never its text.
/// Equality ignores the [`source`](std::error::Error::source).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    code: Option<i16>,
    message: String,
    setting: Option<String>,
    broker_id: Option<i32>,
    broker_address: Option<Address>,
    topic: Option<Arc<str>>,
    partition: Option<i32>,
    source: Source,
    /// Makes the error non-retriable, whatever its kind.
    is_final: bool,
}

/// Compares equal to any other: metadata snapshots hold errors and are compared, and `dyn Error` has no equality.
#[derive(Clone, Debug)]
struct Source(Option<Arc<dyn std::error::Error + Send + Sync>>);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

impl Error {
    /// An error of the given kind. Line breaks and other control characters in `message` become spaces.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let code = match kind {
            ErrorKind::Broker(code) => Some(code),
            _ => None,
        };
        Self(Arc::new(Details {
            kind,
            code,
            message: keylane_core::to_single_line(message),
            setting: None,
            broker_id: None,
            broker_address: None,
            topic: None,
            partition: None,
            source: Source(None),
            is_final: false,
        }))
    }

    /// A broker's error `code`, received during the operation that `context` describes.
    pub(crate) fn from_code(code: i16, context: impl Display) -> Self {
        let (kind, hint) = classify_code(code);
        let error = Self::new(kind, format_args!("{context}: {}{hint}", format_code_name(code)));
        error.update_details(|details| details.code = Some(code))
    }

    /// Returns `Ok` if `code` is 0, and otherwise the broker's error, prefixed with `context`.
    pub(crate) fn check_code<C: Display>(code: i16, context: impl FnOnce() -> C) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(Self::from_code(code, context())) }
    }

    /// As [`check_code`](Self::check_code), for a response that also has an error message.
    pub(crate) fn check_code_with_message<C: Display>(
        code: i16,
        explanation: Option<&str>,
        context: impl FnOnce() -> C,
    ) -> Result<()> {
        Self::check_code(code, context).map_err(|error| match explanation.map(str::trim) {
            Some(explanation) if !explanation.is_empty() => error.with_note(explanation),
            _ => error,
        })
    }

    pub(crate) fn invalid_settings(message: impl Display) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the Kafka client has shut down")
    }

    fn update_details(mut self, update: impl FnOnce(&mut Details)) -> Self {
        update(Arc::make_mut(&mut self.0));
        self
    }

    /// Replaces the message, and keeps every other field.
    pub fn with_message(self, message: impl Display) -> Self {
        self.update_details(|details| details.message = keylane_core::to_single_line(message))
    }

    /// Prints as `{context}: {message}`.
    pub fn with_context(self, context: impl Display) -> Self {
        let message = format!("{context}: {}", self.0.message);
        self.with_message(message)
    }

    /// Prints as `{message}; {hint}`.
    pub fn with_hint(self, hint: impl Display) -> Self {
        let message = format!("{}; {hint}", self.0.message);
        self.with_message(message)
    }

    /// Prints as `{message} ({note})`.
    pub(crate) fn with_note(self, note: impl Display) -> Self {
        let message = format!("{} ({note})", self.0.message);
        self.with_message(message)
    }

    /// Replaces the kind, and keeps Kafka's error code.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        self.update_details(|details| details.kind = kind)
    }

    /// Sets the property whose value is invalid. Prints as `{name}: {message}`.
    pub(crate) fn with_setting(self, name: &str) -> Self {
        self.update_details(|details| details.setting = Some(keylane_core::to_single_line(name)))
    }

    /// Sets the broker's id and address.
    pub fn with_broker(self, broker: &BrokerMetadata) -> Self {
        self.with_broker_id(broker.id).with_broker_address(&broker.address)
    }

    /// Sets the broker's `node.id`.
    pub fn with_broker_id(self, id: i32) -> Self {
        self.update_details(|details| details.broker_id = Some(id))
    }

    /// Sets the broker's address.
    pub fn with_broker_address(self, address: &Address) -> Self {
        self.update_details(|details| details.broker_address = Some(address.clone()))
    }

    /// Sets the topic.
    pub fn with_topic(self, topic: impl Into<Arc<str>>) -> Self {
        self.update_details(|details| details.topic = Some(topic.into()))
    }

    /// Sets the topic and the partition.
    pub fn with_partition(self, partition: &TopicPartition) -> Self {
        self.with_topic(partition.topic.clone()).update_details(|details| details.partition = Some(partition.partition))
    }

    /// Sets the underlying error that [`source`](std::error::Error::source) returns. The message does not change.
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.update_details(|details| details.source = Source(Some(source.into().into())))
    }

    /// Makes [`is_retriable`](Self::is_retriable) false.
    pub(crate) fn into_final(self) -> Self {
        self.update_details(|details| details.is_final = true)
    }

    /// Whether the same call may succeed later without any change by the caller.
    pub fn is_retriable(&self) -> bool {
        self.get_default_action().is_retry()
    }

    /// How to recover when `operation` fails with this error.
    #[doc(hidden)]
    pub fn get_action(&self, operation: Operation, phase: Phase) -> RecoveryAction {
        get_operation_action(self.kind(), self.get_default_action(), operation, phase)
    }

    /// The action for [`Operation::Request`] in [`Phase::Starting`].
    pub(crate) fn get_default_action(&self) -> RecoveryAction {
        if self.0.is_final {
            return RecoveryAction::Fail;
        }
        match self.code() {
            Some(code) => get_code_action(code),
            None => get_kind_action(self.kind()),
        }
    }

    /// The error's category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Kafka's error code, if a broker sent one.
    pub fn code(&self) -> Option<i16> {
        self.0.code
    }

    /// The error's text, without the name of its [`setting`](Self::setting).
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The property whose value is invalid, if the error is about one.
    pub fn setting(&self) -> Option<&str> {
        self.0.setting.as_deref()
    }

    /// The `node.id` of the broker that failed or sent the error. A bootstrap server has only an address.
    pub fn broker_id(&self) -> Option<i32> {
        self.0.broker_id
    }

    /// The address of the broker that failed or sent the error.
    pub fn broker_address(&self) -> Option<&Address> {
        self.0.broker_address.as_ref()
    }

    /// The topic, if the error is about one topic or partition.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref()
    }

    /// The partition's index in its [`topic`](Self::topic), if the error is about one partition.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(setting) = self.setting() {
            write!(f, "{setting}: ")?;
        }
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.0.as_deref()?)
    }
}
