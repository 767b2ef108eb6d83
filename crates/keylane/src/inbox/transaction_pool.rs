//! Shares a pool's connections among calls, each of which gets an open transaction.
//!
//! Acquiring from sqlx's pool costs three round trips: two pings and a `BEGIN`. So a call that commits begins the next
//! transaction in the same round trip, and hands it directly to a waiting call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::Pool;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::database::{Database, OwnedTransaction, begin};

/// After this long a connection returns to sqlx's pool, so that its other users are not starved and its limits apply.
const MAX_HOLD_DURATION: Duration = Duration::from_millis(100);

pub(super) struct TransactionPool<DB: Database> {
    pub pool: Pool<DB>,
    /// One permit per open transaction. Calls queue here, because a timeout in sqlx's pool would count as an outage.
    permits: Arc<Semaphore>,
    /// The calls that are waiting for a permit, oldest first. Each takes a permit or a handover, whichever comes first.
    waiters: Mutex<VecDeque<Waiter<DB>>>,
}

struct Waiter<DB: Database> {
    queued_at: Instant,
    sender: oneshot::Sender<PooledTransaction<DB>>,
}

/// An open transaction with its permit. Dropping it rolls back, and releases the connection.
pub(super) struct PooledTransaction<DB: Database> {
    pub transaction: OwnedTransaction<DB>,
    acquired_at: Instant,
    _permit: OwnedSemaphorePermit,
}

impl<DB: Database> TransactionPool<DB> {
    pub(super) fn new(pool: Pool<DB>, max_transactions: u32) -> Self {
        let permits = Arc::new(Semaphore::new(max_transactions as usize));
        Self { pool, permits, waiters: Mutex::default() }
    }

    /// Waits for a transaction in which nothing has run.
    pub(super) async fn begin(&self) -> sqlx::Result<PooledTransaction<DB>> {
        let permit = tokio::select! {
            biased;
            Ok(pooled) = self.enqueue_waiter() => return Ok(pooled),
            permit = self.permits.clone().acquire_owned() => permit.map_err(|_| sqlx::Error::PoolClosed)?,
        };
        Ok(PooledTransaction { transaction: begin(&self.pool).await?, acquired_at: Instant::now(), _permit: permit })
    }

    pub(super) async fn commit(&self, pooled: PooledTransaction<DB>) -> sqlx::Result<()> {
        let commit_sent_at = Instant::now();
        let next = DB::commit(pooled.transaction).await?;
        if let Some(transaction) = next.filter(|_| pooled.acquired_at.elapsed() < MAX_HOLD_DURATION) {
            self.hand_over(PooledTransaction { transaction, ..pooled }, commit_sent_at);
        }
        Ok(())
    }

    fn enqueue_waiter(&self) -> oneshot::Receiver<PooledTransaction<DB>> {
        let (sender, receiver) = oneshot::channel();
        let mut waiters = self.waiters.lock();
        while waiters.pop_front_if(|waiter| waiter.sender.is_closed()).is_some() {}
        waiters.push_back(Waiter { queued_at: Instant::now(), sender });
        receiver
    }

    /// Gives `pooled` to the oldest waiter that was queued before the transaction began. With a transaction older than
    /// its call, `now()` could decrease from one record of a key to the next.
    fn hand_over(&self, mut pooled: PooledTransaction<DB>, begun_after: Instant) {
        let mut waiters = self.waiters.lock();
        while let Some(waiter) = waiters.pop_front_if(|waiter| waiter.queued_at <= begun_after) {
            match waiter.sender.send(pooled) {
                Ok(()) => return,
                Err(returned) => pooled = returned,
            }
        }
    }
}
