//! Runs one per-record function through each kind of async handler.

use std::sync::Arc;
use std::time::Duration;

use keylane::{App, Failure, Listener, Record, Text, batch, each, manual};

use super::journal::Journal;

#[derive(Clone, Copy, Debug)]
pub(crate) enum HandlerKind {
    Each,
    /// Runs the records of a batch sequentially, and returns a result per record.
    Batch {
        max_records: usize,
    },
    /// Acknowledges the record when the function has succeeded.
    Manual,
}

impl HandlerKind {
    /// Every kind, with one record per call.
    pub(crate) const ALL: [Self; 3] = [Self::Each, Self::Batch { max_records: 1 }, Self::Manual];

    /// Adds `listener` to `app`, with a handler of this kind that runs `handle` and records it in the app's journal.
    pub(crate) fn add_listener<Fut>(
        self,
        app: App<Journal>,
        listener: Listener,
        handle: impl Fn(Record<String>) -> Fut + Send + Sync + 'static,
    ) -> App<Journal>
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let handle = Arc::new(handle);
        let handle_record = move |journal: Journal, record: Record<String>| {
            let handle = handle.clone();
            async move {
                let call = journal.begin_call(&record);
                handle(record).await?;
                call.succeed();
                Ok::<(), Failure>(())
            }
        };
        match self {
            Self::Each => app.listen(listener, each(Text, handle_record)),
            Self::Batch { max_records } => {
                let handler = batch(Text, move |journal: Journal, records: Vec<Record<String>>| {
                    let handle_record = handle_record.clone();
                    async move {
                        let mut results = Vec::new();
                        for record in records {
                            results.push(handle_record(journal.clone(), record).await);
                        }
                        results
                    }
                });
                app.listen(listener, handler.max_records(max_records).max_wait(Duration::ZERO))
            }
            Self::Manual => {
                let handler = manual(Text, move |journal, record, ack| {
                    let call = handle_record(journal, record);
                    async move {
                        call.await?;
                        Ok(ack.done()?)
                    }
                });
                app.listen(listener, handler)
            }
        }
    }
}
