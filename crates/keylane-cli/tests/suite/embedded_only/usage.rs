//! A usage error prints one line and exits with 2.

use crate::support::{CommandOutput, make_command};

#[tokio::test]
async fn mistyped_flag_gives_one_line_with_the_most_similar_flag() {
    CommandOutput::capture(&mut make_command("broker --lisen 9092"))
        .await
        .assert_error(2, &["--lisen", "--listen", "keylane broker --help"]);
}

#[tokio::test]
async fn zookeeper_flag_error_suggests_bootstrap_server() {
    CommandOutput::capture(&mut make_command("broker --zookeeper localhost:2181"))
        .await
        .assert_error(2, &["--bootstrap-server"]);
}

#[tokio::test]
async fn properties_before_and_after_the_command_are_an_error() {
    CommandOutput::capture(&mut make_command("-X acks=1 broker -X linger.ms=5")).await.assert_error(2, &["-X after"]);
}

#[tokio::test]
async fn completions_include_the_commands_flags() {
    assert!(
        CommandOutput::capture(&mut make_command("completions bash"))
            .await
            .expect_success()
            .contains("--bootstrap-server")
    );
}

#[tokio::test]
async fn invalid_run_setting_error_gives_the_setting_and_a_suggestion() {
    for (flags, expected_substrings) in [
        ("--concurrency 0", ["--concurrency", "from 1"]),
        ("--max-attempts -1", ["--max-attempts", "from 1"]),
        ("--backoff 5", ["--backoff", "500ms"]),
        ("--order keys", ["--order", "partition"]),
        ("--http localhost:8080", ["--http", "http://"]),
        ("--http http://localhost:80800", ["80800", "port"]),
        ("--http-header Token", ["--http-header", "Name: value"]),
        ("--http-header Kafka-Offset:1", ["kafka-offset", "each record"]),
        ("--http-ca missing.pem", ["--http-ca", "missing.pem"]),
        ("-X sesion.timeout.ms=1", ["sesion", "session.timeout.ms"]),
        ("--topic t --group g --dead-letter t", ["dead letters in t", "consumed by it again"]),
        ("--config missing.yml", ["missing.yml", "cannot be read"]),
    ] {
        let mut command = make_command(&format!("run --check {flags}"));
        CommandOutput::capture(command.env("KEYLANE_HTTP", "http://localhost"))
            .await
            .assert_error(2, &expected_substrings);
    }
}

#[tokio::test]
async fn run_names_the_flag_that_is_missing() {
    for (flags, missing) in [("", "--topic"), ("--topic t", "--group"), ("--topic t --group g", "--http")] {
        CommandOutput::capture(&mut make_command(&format!("run {flags}"))).await.assert_error(2, &[missing]);
    }
}
