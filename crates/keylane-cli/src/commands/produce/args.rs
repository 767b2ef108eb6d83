//! The flags of `keylane produce`.

use keylane_client::Settings;

use crate::common::CommonArgs;
use crate::error::Result;
use crate::flag_values::Property;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic to write to. It is created if the broker allows that
    #[arg(long, value_name = "NAME")]
    pub(super) topic: String,
    /// Write every record to this partition
    #[arg(long, value_name = "N")]
    pub(super) partition: Option<i32>,
    /// How to read a line: parse.key, key.separator, parse.headers, headers.delimiter, headers.separator,
    /// headers.key.separator, null.marker, ignore.error. May be repeated
    #[arg(long, visible_alias = "reader-property", value_name = "NAME=VALUE")]
    pub(super) property: Vec<Property>,
    /// Read records as `consume --json` prints them, with key, headers and timestamp
    #[arg(long, conflicts_with = "property")]
    pub(super) json: bool,
    /// With --json, write each record to the partition that it names, regardless of its key
    #[arg(long, requires = "json", conflicts_with = "partition")]
    pub(super) keep_partitions: bool,
    /// With --json, keep each timestamp even if the topic's retention will soon delete a record that old
    #[arg(long, requires = "json")]
    pub(super) keep_timestamps: bool,
    /// Compress the records; with no value, gzip
    #[arg(long, value_name = "CODEC", num_args = 0..=1, default_missing_value = "gzip")]
    #[arg(value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression_codec: Option<String>,
    /// Wait for each record's acknowledgement before sending the next
    #[arg(long)]
    pub(super) sync: bool,
    /// The same as -X acks=
    #[arg(long, value_name = "ACKS", allow_negative_numbers = true)]
    request_required_acks: Option<String>,
    /// The same as -X batch.size=
    #[arg(long, value_name = "BYTES", alias = "max-partition-memory-bytes")]
    batch_size: Option<String>,
    /// The same as -X linger.ms=
    #[arg(long, value_name = "MS")]
    timeout: Option<String>,
    /// The same as -X max.block.ms=
    #[arg(long, value_name = "MS")]
    max_block_ms: Option<String>,
    /// The same as -X request.timeout.ms=
    #[arg(long, value_name = "MS")]
    request_timeout_ms: Option<String>,
}

impl Args {
    pub(super) fn load_settings(&self, common: &CommonArgs) -> Result<Settings> {
        let mut defaults = Settings::default();
        defaults.producer.auto_create_topics = true;
        let mut settings = common.load_settings_with_defaults(defaults)?;
        for (name, value) in [
            ("compression.type", &self.compression_codec),
            ("acks", &self.request_required_acks),
            ("batch.size", &self.batch_size),
            ("linger.ms", &self.timeout),
            ("max.block.ms", &self.max_block_ms),
            ("request.timeout.ms", &self.request_timeout_ms),
        ] {
            if let Some(value) = value {
                settings.set(name, value)?;
            }
        }
        Ok(settings)
    }
}
