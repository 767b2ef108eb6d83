//! Load an app's settings from a file, the environment and flags. Needs the feature `config`.
//!
//! A file may be keylane's own YAML, a Spring `application.yml` or `.properties`, or a Java client's properties.
//! Loading does no network I/O, and returns a [`Config`] that can be printed or turned into an app. `keylane run` reads
//! the same files.
//!
//! ```no_run
//! use keylane::config::Config;
//! use keylane::{Failure, Record, Target, Text, each};
//!
//! async fn print((): (), event: Record<String>) -> Result<(), Failure> {
//!     println!("{}", event.value);
//!     Ok(())
//! }
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::load("application.yml")?;
//! let app = config.app(()).listen(config.listener("event-in")?, each(Text, print));
//! app.run(Target::from_settings(), keylane::signal()).await?;
//! # Ok(())
//! # }
//! ```

mod app_settings;
mod build;
mod error;
mod http;
mod kafka;
mod listener;
mod listener_settings;
mod loader;
mod native;
mod placeholder;
mod report;
mod resolved;
mod setting;
mod source;
mod spring;
#[cfg(test)]
mod tests;
mod value;

pub use self::error::{ConfigError, Note, NoteKind};
pub use self::http::{HttpConfig, UnmatchedRecords, without_secrets};
pub use self::listener::{KafkaOverrides, ListenerConfig, ProducerConfig};
pub use self::loader::Loader;
pub use self::resolved::Config;
pub use self::setting::{Flag, Repetition};
