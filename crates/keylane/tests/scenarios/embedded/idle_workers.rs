//! Work that must proceed although no worker can start a call, or although none is requested.

use keylane::{Drain, Failure, Record, Text, batch};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn operator_action_applies_while_paused_or_while_every_worker_is_busy() {
    for is_paused in [true, false] {
        let kafka = Cluster::with_partitions(1).await;
        kafka.send_numbers(3, 3).await;
        let (journal, release) = (Journal::default(), Flag::default());
        let handler_release = release.clone();
        let handler = make_journaled_handler(move |record| {
            let (offset, release) = (record.offset(), handler_release.wait_until_set());
            async move {
                if offset < 2 {
                    return Err(Failure::permanent("injected failure"));
                }
                release.await;
                Ok(())
            }
        });
        let app =
            kafka.start_app(kafka.make_app(journal.clone()).listen(kafka.make_listener().concurrency(1), handler));
        wait_until("the last record is running", async || journal.get_call_count((0, 2)) == 1).await;
        if is_paused {
            app.control.pause();
            release.set();
        }
        let listener = &app.control.listeners()[0];
        listener.skip(&kafka.get_partition(0), 0).unwrap();
        listener.dead_letter(&kafka.get_partition(0), 1).unwrap();
        sleep(ms(5000)).await;
        assert_eq!(kafka.fetch_committed_offset(0).await, Some(if is_paused { 3 } else { 2 }));
        release.set();
        let report = app.stop_cleanly().await;
        assert_eq!((report.skipped, report.dead_lettered, report.handled), (1, 1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn fetched_drain_does_not_wait_for_a_full_batch() {
    let kafka = Cluster::with_partitions(1).await;
    kafka.send_numbers(10, 10).await;
    let handler = batch(Text, |(), _: Vec<Record<String>>| async { Ok::<(), Failure>(()) }).max_wait(ms(600_000));
    let app = kafka.start_app(kafka.make_app(()).drain(Drain::Fetched).listen(kafka.make_listener(), handler));
    app.wait_for_partitions(1).await;
    sleep(ms(5000)).await;
    assert_eq!(app.stop_cleanly().await.handled, 10);
}
