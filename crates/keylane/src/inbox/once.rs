//! Runs a handler inside the transaction that stores the identities of its records.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout;

use super::database::{Database, is_outage};
use super::handle::Inbox;
use super::transaction_pool::{PooledTransaction, TransactionPool};
use crate::call_result::Completion;
use crate::decode::Decoder;
use crate::failure::{Failure, ResultExt};
use crate::handler::{BatchHandler, Handler, State, batch_with_completions, each_with_completion};
use crate::producer::Outgoing;
use crate::record::{RawRecord, Record};

/// An open transaction. It dereferences to a connection, so queries run on `&mut *transaction`.
///
/// It is committed when the handler returns `Ok`, and rolled back otherwise.
pub struct Transaction<DB: Database>(OwnedMutexGuard<TransactionState<DB>>);

/// What a handler's [`Transaction`] gives access to, and what is committed after the handler has returned.
struct TransactionState<DB: Database> {
    pooled: PooledTransaction<DB>,
    events: Vec<Outgoing>,
}

impl<DB: Database> Transaction<DB> {
    /// Publishes a record once the handler has succeeded. The broker acknowledges it before the transaction commits, so
    /// it may be published twice, but is never lost.
    pub fn publish(&mut self, event: Outgoing) {
        self.0.events.push(event);
    }
}

impl<DB: Database> fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("event_count", &self.0.events.len()).finish_non_exhaustive()
    }
}

impl<DB: Database> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0.pooled.transaction
    }
}

impl<DB: Database> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0.pooled.transaction
    }
}

impl<DB: Database> Inbox<DB> {
    /// Calls `handler` with a [`Transaction`] for each record that the group has not processed before.
    pub fn once<S, T, F, Fut>(&self, decoder: impl Decoder<T>, handler: F) -> Handler<S>
    where
        S: State,
        T: Send + 'static,
        F: Fn(S, Record<T>, Transaction<DB>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let parts = Arc::new((self.clone(), handler));
        each_with_completion(decoder, move |state, record: Record<T>| {
            let parts = parts.clone();
            async move {
                let (inbox, handler) = &*parts;
                let run_handler =
                    |mut new_records: Vec<_>, transaction| handler(state, new_records.remove(0), transaction);
                Ok(inbox.run_deduplicated(vec![record], run_handler).await?[0])
            }
        })
    }

    /// Calls `handler` with one [`Transaction`] for those records of a batch that the group has not processed before.
    pub fn once_batch<S, T, F, Fut>(&self, decoder: impl Decoder<T>, handler: F) -> BatchHandler<S>
    where
        S: State,
        T: Send + 'static,
        F: Fn(S, Vec<Record<T>>, Transaction<DB>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let parts = Arc::new((self.clone(), handler));
        batch_with_completions(decoder, true, move |state, records| {
            let parts = parts.clone();
            async move {
                let (inbox, handler) = &*parts;
                let completions = inbox
                    .run_deduplicated(records, |new_records, transaction| handler(state, new_records, transaction))
                    .await?;
                Ok(completions.into_iter().map(Ok).collect())
            }
        })
    }

    /// Calls `handler` with the records that are new, if there are any. Returns how each record was finished.
    async fn run_deduplicated<T, Fut: Future<Output = Result<(), Failure>>>(
        &self,
        mut records: Vec<Record<T>>,
        handler: impl FnOnce(Vec<Record<T>>, Transaction<DB>) -> Fut,
    ) -> Result<Vec<Completion>, Failure> {
        let Some(first) = records.first().map(|record| record.raw.clone()) else { return Ok(Vec::new()) };
        let ids: Vec<String> = records.iter().map(|record| self.identity.compute_key(record)).collect();
        // The call's own timeout would consume an attempt, and a slow database is not the record's fault.
        let inserted = timeout(first.context().timeout / 2, self.insert_ids(first.group(), &ids)).await;
        let add_context = |failure: Failure| failure.with_context("cannot use the inbox");
        let inserted = inserted.outage().map_err(add_context)?;
        let (pooled, mut new_ids) = inserted.outage().map_err(add_context)?;
        // Removing each id from the set also deduplicates within the batch.
        let get_completion = |id| if new_ids.remove(id) { Completion::Handled } else { Completion::Deduplicated };
        let completions: Vec<Completion> = ids.iter().map(get_completion).collect();
        let mut remaining = completions.iter();
        records.retain(|_| remaining.next() == Some(&Completion::Handled));
        if records.is_empty() {
            return Ok(completions);
        }

        let shared_state = Arc::new(Mutex::new(TransactionState { pooled, events: Vec::new() }));
        let result = handler(records, Transaction(shared_state.clone().lock_owned().await)).await;
        match Arc::into_inner(shared_state) {
            Some(shared_state) => shared_state.into_inner().finish(result, &first, &self.transactions).await,
            None => result.and(Err(Failure::retry("the handler kept its transaction after it had returned"))),
        }?;
        Ok(completions)
    }

    /// Begins a transaction, inserts `ids`, and returns those that were new. It blocks on other transactions that are
    /// inserting the same ids.
    async fn insert_ids(&self, group: &str, ids: &[String]) -> sqlx::Result<(PooledTransaction<DB>, BTreeSet<String>)> {
        let mut pooled = self.transactions.begin().await?;
        let new_ids = if let [id] = ids {
            DB::query(&mut pooled.transaction, DB::INSERT_ID, &[group, id, &self.retention]).await?
        } else {
            // Two batches that insert their ids in the same order cannot deadlock.
            let sorted: BTreeSet<&str> = ids.iter().map(String::as_str).collect();
            let ids = serde_json::Value::from_iter(sorted).to_string();
            DB::query(&mut pooled.transaction, DB::INSERT_IDS, &[group, &ids, &self.retention]).await?
        };
        Ok((pooled, new_ids.into_iter().collect()))
    }
}

impl<DB: Database> TransactionState<DB> {
    async fn finish(
        self,
        result: Result<(), Failure>,
        record: &RawRecord,
        transactions: &TransactionPool<DB>,
    ) -> Result<(), Failure> {
        let classify = |failure: Failure, is_disconnected: bool| {
            if is_disconnected || failure.find().is_some_and(is_outage::<DB>) {
                Failure::outage(failure)
            } else {
                failure
            }
        };
        if let Err(failure) = result {
            // The handler may have wrapped the error, so a failed rollback is what shows a lost connection.
            return Err(classify(failure, self.pooled.transaction.rollback().await.is_err()));
        }
        if !self.events.is_empty() {
            let sent = record.producer().send_all(self.events).await;
            sent.map_err(|error| Failure::from(error).with_context("cannot publish"))?;
        }
        transactions
            .commit(self.pooled)
            .await
            .map_err(|error| classify(Failure::from(error).with_context("cannot commit"), false))
    }
}
