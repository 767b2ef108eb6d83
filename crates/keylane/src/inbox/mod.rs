//! Apply the database effects of each record exactly once, even after `kill -9`. Needs the feature `postgres` or
//! `sqlite`.
//!
//! ```no_run
//! # #[cfg(feature = "sqlite")]
//! # async fn example() -> Result<(), keylane::Error> {
//! use keylane::inbox::sqlx::{self, Sqlite};
//! use keylane::inbox::{Inbox, Transaction};
//! use keylane::{App, Failure, Listener, Record, Text};
//!
//! async fn save((): (), order: Record<String>, mut transaction: Transaction<Sqlite>) -> Result<(), Failure> {
//!     sqlx::query("INSERT INTO orders VALUES ($1)").bind(&order.value).execute(&mut *transaction).await?;
//!     Ok(())
//! }
//!
//! let inbox = Inbox::sqlite("shop.db").await?;
//! let app = App::new("shop", ()).listen(Listener::new("orders"), inbox.once(Text, save));
//! app.run("localhost:9092", keylane::signal()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`Inbox::once`] is an idempotent consumer: the handler gets a transaction that has already inserted the record's
//! identity, so a redelivered record is skipped. `Listener::store_first` is a transactional inbox for long-running
//! work: it copies records into a table, commits their offsets immediately, and runs them from the table. The two can
//! be combined.

mod database;
mod error;
mod handle;
#[cfg(feature = "postgres")]
mod headers;
mod identity;
mod once;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod rows;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "postgres")]
mod store;
#[cfg(feature = "postgres")]
mod table;
mod transaction_pool;

pub use sqlx;

pub use self::database::Database;
pub use self::handle::Inbox;
pub use self::once::Transaction;
#[cfg(feature = "postgres")]
pub use self::rows::{RowCounts, RowFilter, RowStatus, RowSummary, Rows};
#[cfg(feature = "postgres")]
pub use self::store::Store;
