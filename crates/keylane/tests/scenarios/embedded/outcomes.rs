//! Filtered and unmatched records have their own outcomes and counters.

use keylane::testing::{CallOutcome, TestBroker};
use keylane::{App, Failure, Listener, Outgoing, Raw, Record, Report, Unmatched, batch, each, routes};

const RECORD_COUNT: i64 = 3000;

/// Runs `app` on all records, and returns its report and the outcome of each offset.
async fn run_to_end(app: App<()>) -> (Report, Vec<CallOutcome>) {
    let kafka = TestBroker::new().topic("orders", 1);
    let producer = keylane::Target::from(&kafka).connect(Default::default()).await.unwrap();
    let records = (0..RECORD_COUNT).map(|offset| Outgoing::to("orders").key(format!("k{}", offset % 50)).value("v"));
    keylane::Producer::new(&producer).send_all(records).await.unwrap();
    let report = app.run(&kafka, kafka.caught_up("group")).await.unwrap();
    let mut calls = kafka.calls();
    calls.sort_by_key(|call| call.record.offset);
    (report, calls.iter().map(|call| call.outcome).collect())
}

#[tokio::test(start_paused = true)]
async fn filtered_and_unmatched_records_are_not_counted_as_handled() {
    for (is_wrapped, is_waiting) in [(false, false), (false, true), (true, false), (true, true)] {
        let handler = each(Raw, move |(), _| async move {
            if is_waiting {
                tokio::task::yield_now().await;
            }
            Ok(())
        });
        let router = routes().when(|record| record.offset() % 3 == 0, handler).otherwise(Unmatched::Skip);
        let app =
            App::new("group", ()).listen(Listener::new("orders"), router.filter(|record| record.offset() % 3 != 2));
        let (report, outcomes) = run_to_end(if is_wrapped { app.wrap(|(), call| call.run()) } else { app }).await;
        assert_eq!(outcomes, [CallOutcome::Handled, CallOutcome::Unmatched, CallOutcome::Filtered].repeat(1000));
        assert_eq!((report.handled, report.unmatched, report.filtered), (1000, 1000, 1000));
        assert!(report.to_string().contains("filtered 1000, unmatched 1000"), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn records_filtered_out_of_a_batch_are_not_counted_as_handled() {
    let handler = batch(Raw, async |(), _: Vec<Record<_>>| Ok::<(), Failure>(()));
    let app = App::new("group", ()).listen(Listener::new("orders"), handler.filter(|record| record.offset() % 2 == 0));
    let (report, outcomes) = run_to_end(app.wrap(|(), call| call.run())).await;
    assert_eq!(outcomes, [CallOutcome::Handled, CallOutcome::Filtered].repeat(1500));
    assert_eq!((report.handled, report.filtered), (1500, 1500));
}
