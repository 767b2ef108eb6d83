//! Prefetches partitions within a budget of bytes.
//!
//! One task, the driver, owns every cursor and keeps one request in flight to each broker. It reads only batch headers.
//! The holder of the [`CompletedFetch`] verifies, decompresses and parses the batches.
//!
//! | File | Owns |
//! |---|---|
//! | `driver` | the event loop, and nothing else |
//! | `cursor_table`, `cursor` | each partition's position, leader and retry state, and the event channel |
//! | `brokers`, `broker_state`, `session` | each broker's connections, fetch session and request in flight |
//! | `budget` | the count of bytes that the consumer holds |
//! | `validation` | the position validations in flight |
//! | `plan`, `response` | no state: they choose a request's partitions, and apply a response |

mod aborted;
mod broker_state;
mod brokers;
mod budget;
mod command;
mod completed_fetch;
mod cursor;
mod cursor_table;
mod driver;
mod event;
mod outage;
mod plan;
mod pool;
mod response;
mod session;
mod validation;

use keylane_core::TopicPartition;
use tokio::sync::mpsc;

use self::command::Command;
pub use self::command::{CursorId, FetchCommand};
pub use self::completed_fetch::{CompletedFetch, DecodedBatch};
pub use self::event::{FetchEvent, FetchEventKind};
pub use self::pool::BufferPool;
use crate::{Client, FetchSettings, OffsetReset, Position};

/// Prefetches partitions. Its task ends when the last handle, or the event receiver, is dropped.
///
/// Responses with a live [`CompletedFetch`], plus the bytes reserved for requests in flight, stay within the budget,
/// except that a broker always sends at least one complete batch. A partition is fetched only while it holds less than
/// its share of the budget, or nothing. A partition that is not consumed therefore keeps its share, or one batch if
/// that is larger. To release that too, [`stop`](Self::stop) it and drop its data.
#[derive(Clone, Debug)]
pub struct Fetcher {
    commands: mpsc::UnboundedSender<Command>,
}

impl Fetcher {
    /// Returns a fetcher with the client's settings, and the receiver of its events.
    pub fn new(client: &Client, pool: BufferPool, budget_bytes: usize) -> (Self, mpsc::UnboundedReceiver<FetchEvent>) {
        let settings = client.settings();
        Self::with_settings(client, pool, budget_bytes, settings.fetch.clone(), settings.group.auto_offset_reset)
    }

    /// As [`new`](Self::new), with explicit `settings`. With [`OffsetReset::None`], a cursor fails instead of being
    /// reset.
    pub fn with_settings(
        client: &Client,
        pool: BufferPool,
        budget_bytes: usize,
        settings: FetchSettings,
        reset: OffsetReset,
    ) -> (Self, mpsc::UnboundedReceiver<FetchEvent>) {
        let (commands, command_queue) = mpsc::unbounded_channel();
        let (events, event_queue) = mpsc::unbounded_channel();
        let driver = driver::Driver::new(client.clone(), pool, budget_bytes, settings, reset, events);
        client.spawn(driver.run(command_queue));
        (Fetcher { commands }, event_queue)
    }

    /// Reads `partition` from `position`, replacing any earlier cursor of that partition.
    ///
    /// Events of the earlier cursor may still be queued; their [`CursorId`] distinguishes them.
    pub fn start(&self, partition: &TopicPartition, position: Position) -> CursorId {
        self.start_in_topic(partition, position, None)
    }

    /// As [`start`](Self::start), for a position in the topic for which `Client::get_topic_identity` returned
    /// `topic_identity`. If the topic has been recreated since, the cursor is reset to its beginning.
    pub fn start_in_topic(
        &self,
        partition: &TopicPartition,
        position: Position,
        topic_identity: Option<[u8; 16]>,
    ) -> CursorId {
        let (command, cursor) = FetchCommand::start(partition, position, topic_identity);
        self.send(command);
        cursor
    }

    /// Stops reading `partition`.
    pub fn stop(&self, partition: &TopicPartition) {
        self.send(FetchCommand::stop(partition));
    }

    /// Queues `command` for the fetcher's task. It never blocks.
    pub fn send(&self, FetchCommand(command): FetchCommand) {
        // The driver ends only with its runtime or its event receiver, so the caller needs no error here.
        let _ = self.commands.send(command);
    }
}
