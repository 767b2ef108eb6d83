//! `keylane demo`, `keylane broker` and `keylane run --check`.

use std::process::Stdio;

use keylane_client::{Client, Settings};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{CommandOutput, make_command};

const SAMPLES_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../keylane/tests/samples");

#[tokio::test]
async fn demo_runs_without_a_cluster_and_reports_no_violation() {
    let result = CommandOutput::capture(&mut make_command("demo")).await.expect_success();
    assert!(result.starts_with("handled 23999, retried 511, dead-lettered 1\nspeed-up "), "{result}");
    assert!(result.ends_with("lost 0, repeated 0, out of order 0\n"), "{result}");
}

#[tokio::test]
async fn broker_prints_its_address_and_serves_clients() {
    let mut broker =
        make_command("broker --listen 127.0.0.1:0").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let address = BufReader::new(broker.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let client = Client::connect(Settings::new(&address).unwrap()).await.unwrap();
    assert_eq!(client.list_brokers().await.unwrap().len(), 1);
    CommandOutput::capture(&mut make_command(&format!("broker --listen {address}")))
        .await
        .assert_error(1, &[&address, "--listen"]);
}

#[tokio::test]
async fn check_prints_the_effective_settings_without_secrets() {
    let mut check = make_command(
        "run --config spring-boot.yml --profile prod --command-config client.properties --concurrency 7 --check",
    );
    let stdout = CommandOutput::capture(
        check.current_dir(SAMPLES_DIRECTORY).env("KEYLANE_CONCURRENCY", "6").env("KEYLANE_RATE", "5"),
    )
    .await
    .expect_success();
    for line in [
        "group: billing-prod",
        "concurrency: 7",
        "rate: 5",
        "bootstrap.servers: localhost:9094",
        "keylane.order: key",
        "give --topic",
    ] {
        assert!(stdout.contains(line), "`{line}` is not in {stdout}");
    }
    assert!(!stdout.contains("real secret"), "{stdout}");
}
