//! Records that a handler retains after its call.

use std::sync::Arc;

use keylane::{RawRecord, Record, Undecoded, each};
use parking_lot::Mutex;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn retained_records_pin_no_more_fetch_buffers_than_the_budget_allows() {
    const BUFFER_BYTES: usize = 2 << 20;
    let (kafka, retained) = (Cluster::with_partitions(1).await, Arc::new(Mutex::new(Vec::new())));
    kafka.send_records((0..2000).map(|index| kafka.make_record().key(index.to_string()).value([b'v'; 10_000]))).await;
    let handler = each(Undecoded, async |retained: Arc<Mutex<Vec<RawRecord>>>, record: Record<()>| {
        if record.offset() % 20 == 0 {
            retained.lock().push(record.into_parts().1);
        }
        Ok(())
    });
    let app =
        kafka.start_app(kafka.make_app(retained.clone()).buffer(BUFFER_BYTES).listen(kafka.make_listener(), handler));
    kafka.wait_for_zero_lag().await;
    let pinned_bytes = app.control.status().listeners[0].buffer_bytes;
    assert!(pinned_bytes <= BUFFER_BYTES, "{pinned_bytes}");
    assert_eq!(retained.lock().len(), 100);
    app.stop_cleanly().await;
}
