//! The names of the headers that describe a failure.

/// The topic in which the record failed. If the header repeats, the last value is that of the latest failure.
pub const ORIGINAL_TOPIC: &str = "kafka_dlt-original-topic";
/// The record's partition in that topic, as 4 bytes.
pub const ORIGINAL_PARTITION: &str = "kafka_dlt-original-partition";
/// The record's offset in that partition, as 8 bytes.
pub const ORIGINAL_OFFSET: &str = "kafka_dlt-original-offset";
/// The record's original timestamp in milliseconds, as 8 bytes.
pub const ORIGINAL_TIMESTAMP: &str = "kafka_dlt-original-timestamp";
/// `CreateTime` or `LogAppendTime`.
pub const ORIGINAL_TIMESTAMP_TYPE: &str = "kafka_dlt-original-timestamp-type";
/// The consumer group in which the record failed.
pub const ORIGINAL_GROUP: &str = "kafka_dlt-original-consumer-group";
/// Always `keylane::Failure`.
pub const EXCEPTION: &str = "kafka_dlt-exception-fqcn";
/// The failure's [cause](crate::Failure::cause), by which dead letters are grouped.
pub const EXCEPTION_CAUSE: &str = "kafka_dlt-exception-cause-fqcn";
/// The error, truncated to 4,096 bytes.
pub const EXCEPTION_MESSAGE: &str = "kafka_dlt-exception-message";
/// The number of attempts, as decimal text.
pub const ATTEMPTS: &str = "keylane-attempts";

/// The value of [`EXCEPTION`].
pub(crate) const EXCEPTION_CLASS: &str = "keylane::Failure";
