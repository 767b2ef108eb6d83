//! Rules for error types also match an error inside an `anyhow::Error`.

use std::num::ParseIntError;

use anyhow::Context;
use keylane::Failure;

use crate::support::*;

fn parse_with_anyhow(offset: i64) -> anyhow::Result<u32> {
    let result = "not a number".parse::<u32>();
    match offset {
        0 => Ok(result?),
        1 => result.context("cannot parse the SKU"),
        2 => Err(std::fmt::Error).context(result.unwrap_err()),
        _ => anyhow::bail!("another error"),
    }
}

#[tokio::test(start_paused = true)]
async fn permanent_on_matches_the_outermost_error_of_anyhow() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(4, 4).await;
    let listener = kafka.make_listener().permanent_on::<ParseIntError>().dead_letter(kafka.make_name("dlq"));
    let handler = make_journaled_handler(async |record| Ok(parse_with_anyhow(record.offset()).map(drop)?));
    let app = kafka.start_listener(journal.clone(), listener, handler);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert_eq!([0, 1, 2, 3].map(|offset| journal.get_call_count((0, offset))), [1, 1, 1, 3]);
}

#[test]
fn constructors_accept_borrowed_text() {
    let body = String::from("unknown SKU");
    assert_eq!(Failure::permanent(body.as_str()).to_string(), "unknown SKU");
}
