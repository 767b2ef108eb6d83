//! Read, group and replay dead letters that keylane, Spring or Kafka Connect wrote.
//!
//! ```no_run
//! use keylane::dlq::{DeadLetters, Filter, Replay, ReplayOptions};
//!
//! # async fn example(client: &keylane::client::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let letters = DeadLetters::open(client, "orders.dlq").await?;
//! for cause in letters.causes(Filter::default(), |_| ()).await? {
//!     println!("{} x {}", cause.count, cause.cause);
//! }
//! let filter = Filter { cause: Some("timed out".into()), ..Filter::default() };
//! let replay = Replay::plan(&letters, ReplayOptions { filter, ..ReplayOptions::default() }, |_| ()).await?;
//! replay.run(std::future::pending(), |_| ()).await?;
//! # Ok(())
//! # }
//! ```

mod causes;
mod consumers;
mod destination;
mod filter;
mod header_format;
mod history;
mod letter;
mod options;
mod origin;
mod replay;
mod report;
mod scan;
mod sender;

pub use self::causes::Cause;
pub use self::filter::Filter;
#[cfg(fuzzing)]
pub use self::header_format::check_any_headers;
pub use self::letter::DeadLetter;
pub use self::options::ReplayOptions;
pub use self::origin::{Origin, Reason};
pub use self::replay::{Replay, Route};
pub use self::report::{DuplicateRisk, Rejection, ReplayError, ReplayReport};
pub use self::scan::{DeadLetters, Scan};
