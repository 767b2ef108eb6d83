//! Encodes and decodes Kafka record batches (format v2), with all four compression codecs. It does no I/O.
//!
//! # Write and read a batch
//!
//! [`BatchBuilder`] encodes records. [`batches`] splits log bytes, as in a Fetch response, into [`Batch`]es.
//! [`Batch::decode`] returns a buffer and a [`RecordView`] into it for each record.
//!
//! ```
//! use keylane_wire::{BatchBuilder, Compression, ProducerInfo, batches};
//!
//! let mut builder = BatchBuilder::new();
//! builder.append(1_700_000_000_000, Some(b"order-7"), Some(b"paid"), &[(b"source", Some(b"web"))]);
//! let bytes = builder.finish(ProducerInfo::NONE, Compression::Lz4)?;
//!
//! for batch in batches(&bytes) {
//!     let (buffer, records) = batch?.decode()?;
//!     assert_eq!(records[0].value(&buffer), Some(&b"paid"[..]));
//!     assert_eq!(records[0].headers(&buffer).last_value("source"), Some(&b"web"[..]));
//! }
//! # Ok::<(), keylane_wire::WireError>(())
//! ```
//!
//! # Decode without allocating
//!
//! `decode` allocates for each batch. A consumer runs its three steps separately, with reused buffers. The length of
//! the output slice limits decompression.
//!
//! ```
//! # use keylane_wire::{BatchBuilder, Compression, ProducerInfo, batches};
//! # let mut builder = BatchBuilder::new();
//! # builder.append(0, None, Some(b"paid"), &[]);
//! # let bytes = builder.finish(ProducerInfo::NONE, Compression::Lz4)?;
//! let (mut buffer, mut records) = (vec![0; 1 << 20], Vec::new());
//! for batch in batches(&bytes) {
//!     let batch = batch?;
//!     batch.verify_crc()?;
//!     let size = batch.decompress_to_slice(&mut buffer)?;
//!     records.clear();
//!     batch.parse_records(&buffer, 0..size, batch.base_offset(), &mut records)?;
//!     assert_eq!(records[0].value(&buffer), Some(&b"paid"[..]));
//! }
//! # Ok::<(), keylane_wire::WireError>(())
//! ```
//!
//! Invalid input returns a [`WireError`]. Zstandard needs the Cargo feature `zstd`. [`partition_for_key`] is the default
//! partitioner of Java's producer.

mod batch;
mod builder;
mod codec;
mod compression;
mod error;
mod layout;
mod partitioner;
mod record;
mod varint;

pub use batch::{Batch, Batches, MAX_DECOMPRESSED_BYTES, Marker, batches, read_batch_size};
pub use builder::{BatchBuilder, ProducerInfo, set_log_append_time, set_log_position, set_producer};
pub use compression::Compression;
pub use error::WireError;
pub use layout::BATCH_HEADER_BYTES;
pub use partitioner::partition_for_key;
pub use record::{Header, Headers, RecordView};
