//! `keylane status`: what a running app is stuck on, from its `/api/status`.

use std::path::PathBuf;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::header::AUTHORIZATION;
use hyper::{Request, StatusCode};
use keylane::config::without_secrets;
use keylane::ops::{Finding, Overview, Severity};
use keylane::status::{ListenerStatus, PartitionStatus, Phase, StuckRecord};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::http_client;
use crate::observability::{TOKEN_VARIABLE, read_token};
use crate::output::{Escaped, Row, format_or_dash, print_json, print_line, print_rows};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
#[command(after_help = "If the app has a token, set KEYLANE_STATUS_TOKEN.")]
pub(crate) struct Args {
    /// Where the app serves its status: a URL, HOST:PORT, or a port on this machine
    url: String,
    /// Print the whole status as JSON
    #[arg(long)]
    json: bool,
    /// A PEM file of certificates to trust for https, instead of the system's
    #[arg(long, value_name = "FILE")]
    http_ca: Option<PathBuf>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let url = build_status_url(&args.url);
    let make_timeout_error =
        |_| Error::failed(format_args!("{} did not respond within {TIMEOUT:?}", without_secrets(&url)));
    let overview = tokio::time::timeout(TIMEOUT, fetch_overview(&url, &args)).await.map_err(make_timeout_error)??;
    if args.json {
        return print_json(&overview);
    }
    match overview.status.phase {
        Phase::Starting => print_line("The app is connecting to Kafka.")?,
        Phase::Stopped => print_line("The app has stopped.")?,
        _ => {}
    }
    for (index, listener) in overview.status.listeners.iter().enumerate() {
        if index > 0 {
            print_line("")?;
        }
        print_listener(listener, overview.findings.iter().filter(|finding| finding.listener == index))?;
    }
    Ok(())
}

fn build_status_url(address: &str) -> String {
    let base = match address.parse::<u16>() {
        Ok(port) => format!("http://127.0.0.1:{port}"),
        Err(_) if address.contains("://") => address.to_owned(),
        Err(_) => format!("http://{address}"),
    };
    // The dashboard's URL, with its path and fragment, is accepted too.
    let base = base.split('#').next().unwrap_or_default();
    format!("{}/api/status", ["/", "/api/status", "/dashboard"].into_iter().fold(base, str::trim_end_matches))
}

async fn fetch_overview(url: &str, args: &Args) -> Result<Overview> {
    let redacted_url = without_secrets(url);
    let mut request = Request::get(http_client::parse_uri(url)?);
    if let Some(token) = read_token() {
        request = request.header(AUTHORIZATION, format!("Bearer {token}"));
    }
    let request =
        request.body(Full::default()).map_err(|error| Error::usage(format_args!("{TOKEN_VARIABLE}: {error}")))?;
    let client = http_client::build_client(args.http_ca.as_deref(), url.starts_with("https:"))?;
    let response = client.request(request).await.map_err(|error| {
        let cause = http_client::get_root_cause(&error);
        Error::failed(format_args!("no response from {redacted_url}: {cause}; does the app run with --status?"))
    })?;
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(Error::failed)?.to_bytes();
    let problem = match head.status {
        StatusCode::OK => match serde_json::from_slice(&body) {
            Ok(overview) => return Ok(overview),
            Err(_) => "did not respond with the status of a keylane app of this version".to_owned(),
        },
        StatusCode::UNAUTHORIZED => format!("needs the app's token; set {TOKEN_VARIABLE} to it"),
        status => format!("returned {status}: {}", Escaped(body[..body.len().min(200)].trim_ascii())),
    };
    Err(Error::failed(format_args!("{redacted_url} {problem}")))
}

fn print_listener<'a>(listener: &ListenerStatus, findings: impl Iterator<Item = &'a Finding>) -> Result<()> {
    let print = |line: String| print_line(Escaped(line.as_bytes()));
    let ListenerStatus { name, group, counts, partitions, .. } = listener;
    print(format!("{name} (group {group}): {counts}"))?;
    for Finding { severity, title, detail, .. } in findings {
        let label = match severity {
            Severity::Warning => "warning",
            Severity::Critical => "critical",
            _ => "note",
        };
        print(format!("  {label}: {title}. {detail}"))?;
    }
    let rows: Vec<_> = partitions.iter().flat_map(build_rows).collect();
    if !rows.is_empty() {
        print_line("")?;
    }
    print_rows(&rows, false)
}

/// A partition's first line has the record that blocks its commit, and further lines its other failed records.
#[derive(Serialize)]
struct StatusRow<'a> {
    partition: Option<&'a PartitionStatus>,
    record: Option<&'a StuckRecord>,
}

fn build_rows(partition: &PartitionStatus) -> impl Iterator<Item = StatusRow<'_>> {
    let others = partition.stuck.iter().skip(1).map(|record| StatusRow { partition: None, record: Some(record) });
    [StatusRow { partition: Some(partition), record: partition.stuck.first() }].into_iter().chain(others)
}

impl Row for StatusRow<'_> {
    const HEADINGS: &'static [&'static str] =
        &["PARTITION", "LAG", "UNFINISHED", "STUCK-AT", "KEY", "ATTEMPTS", "BEHIND", "NEXT-TRY", "LAST-ERROR"];

    fn format_cells(&self) -> Vec<String> {
        let Self { partition, record } = self;
        let partition_cells = partition.map(|PartitionStatus { topic, partition, lag, unfinished, .. }| {
            [format!("{topic}-{partition}"), lag.to_string(), unfinished.to_string()]
        });
        let record_cells = [
            format_or_dash(record.map(|record| record.offset)),
            format_or_dash(record.and_then(|record| record.key.as_ref())),
            format_or_dash(record.map(|record| record.attempts)),
            format_or_dash(record.map(|record| record.waiting_behind)),
            format_or_dash(record.map(format_next_attempt)),
            format_or_dash(record.and_then(|record| record.error.as_ref())),
        ];
        partition_cells.unwrap_or_default().into_iter().chain(record_cells).collect()
    }
}

fn format_next_attempt(record: &StuckRecord) -> String {
    let held = if record.is_held { "held, " } else { "" };
    match record.next_try_ms {
        _ if record.is_running => "running".to_owned(),
        Some(wait_ms) => format!("{held}in {}s", wait_ms.div_ceil(1000)),
        None => format!("{held}waiting"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_host_and_dashboard_url_resolve_to_the_status_url() {
        for address in ["80", "127.0.0.1:80", "http://127.0.0.1:80/#shop/orders", "http://127.0.0.1:80/api/status"] {
            assert_eq!(build_status_url(address), "http://127.0.0.1:80/api/status");
        }
        assert_eq!(build_status_url("https://localhost/kafka/dashboard"), "https://localhost/kafka/api/status");
    }
}
