//! A fetcher and its event receiver, with helpers for tests on either broker.

use keylane_client::internal::{BufferPool, CompletedFetch, FetchEvent, FetchEventKind, Fetcher};
use keylane_client::{Client, Position, TopicPartition};
use keylane_test_support::WAIT_TIMEOUT;
use tokio::sync::mpsc::UnboundedReceiver;

/// A record's offset and value.
pub(crate) type OffsetAndValue = (i64, Vec<u8>);

pub(crate) struct FetchFixture {
    pub(crate) fetcher: Fetcher,
    pub(crate) pool: BufferPool,
    pub(crate) events: UnboundedReceiver<FetchEvent>,
}

impl FetchFixture {
    pub(crate) fn new(client: &Client, budget_bytes: usize) -> Self {
        let pool = BufferPool::new(budget_bytes);
        let (fetcher, events) = Fetcher::new(client, pool.clone(), budget_bytes);
        FetchFixture { fetcher, pool, events }
    }

    pub(crate) async fn receive_event(&mut self) -> FetchEvent {
        let event = tokio::time::timeout(WAIT_TIMEOUT, self.events.recv()).await;
        event.expect("the fetcher has stalled").expect("the fetcher has ended")
    }

    /// Starts a cursor, and reads until it is at the log's end. Returns the records and that end.
    pub(crate) async fn read_to_end(&mut self, partition: &TopicPartition, offset: i64) -> (Vec<OffsetAndValue>, i64) {
        let cursor = self.fetcher.start(partition, Position::at(offset));
        let (mut records, mut position) = (Vec::new(), offset);
        loop {
            let event = self.receive_event().await;
            let end = match event.kind {
                _ if event.cursor != cursor => continue,
                FetchEventKind::LogRange { end_offset, .. } => end_offset,
                FetchEventKind::Data(fetched) => {
                    let end = fetched.end_offset();
                    position = fetched.next_offset();
                    records.extend(decode_records(fetched));
                    end
                }
                other => panic!("expected data, got {other:?}"),
            };
            if position >= end {
                return (records, position);
            }
        }
    }
}

pub(crate) fn decode_records(mut fetched: CompletedFetch) -> Vec<OffsetAndValue> {
    let (mut records, mut views) = (Vec::new(), Vec::new());
    while !fetched.is_exhausted() {
        let decoded = fetched.decode_next(&mut views).unwrap();
        assert_eq!(decoded.next_offset == fetched.next_offset(), fetched.is_exhausted());
        records.extend(views.drain(..).map(|view| (view.offset, view.value(&decoded.buffer).unwrap().to_vec())));
    }
    records
}

pub(crate) fn get_offsets(records: &[OffsetAndValue]) -> Vec<i64> {
    records.iter().map(|(offset, _)| *offset).collect()
}
