//! Where a partition's records come from and where its progress is stored: Kafka, or the table of `store_first`.
//!
//! The scheduler orders records by an `i64` position. It is an `Offset` in `kafka.rs` and a `Sequence` in `table.rs`.

mod backend;
mod kafka;
mod partition_source;
mod table;

pub(super) use self::backend::{Backend, OpenedPartition};
pub(super) use self::kafka::KafkaSource;
pub(super) use self::partition_source::{Checkpoint, PartitionSource, SourceInput};
pub(super) use self::table::{Page, RowCheckpoint, RowResult, TableAccess, TableSource};
