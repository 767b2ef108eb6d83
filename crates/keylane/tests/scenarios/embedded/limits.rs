//! Input above each documented limit, in a process whose memory limit is far below the size of that input.

use std::process::Command;

use keylane::client::Compression;
use keylane::config::Config;
use keylane::testing::TestBroker;
use keylane::{App, Listener, Raw, Settings, Target, each};
use keylane_wire::{BATCH_HEADER_BYTES, BatchBuilder, ProducerInfo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

const IS_CHILD_VARIABLE: &str = "KEYLANE_TEST_IS_CHILD";

/// Runs `body` in a child process that cannot allocate more than `limit_mib`, by running the calling test there.
fn run_with_memory_limit(limit_mib: usize, body: impl Future<Output = ()>) {
    if std::env::var_os(IS_CHILD_VARIABLE).is_some() {
        return tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(body);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"ulimit -d {} && exec "$0" --exact "$1""#, limit_mib << 10)]);
    let output = shell.arg(std::env::current_exe().unwrap()).arg(test).env(IS_CHILD_VARIABLE, "1").output().unwrap();
    let output_text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && output_text.contains("1 passed"), "{output_text}");
}

fn encode_batch(value: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.append(0, None, Some(value), &[]);
    builder.finish(ProducerInfo::NONE, Compression::Zstd).unwrap()
}

fn make_app(listener: Listener) -> App<()> {
    App::new("group", ()).listen(listener, each(Raw, |(), _| async { Ok(()) }))
}

#[test]
fn response_over_frame_limit_is_rejected_before_its_body_is_read() {
    run_with_memory_limit(64, async {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = Target::from(server.local_addr().unwrap().to_string());
        tokio::spawn(async move {
            let (mut socket, _) = server.accept().await?;
            socket.read_u8().await?;
            socket.write_u32(1 << 30).await?;
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        });
        let error = target.connect(Settings::default()).await.unwrap_err().to_string();
        assert!(error.contains("a response of 1073741824 bytes, over the limit of 262144000"), "{error}");
    });
}

#[test]
fn batch_that_decompresses_to_gigabytes_is_rejected_at_the_limit() {
    run_with_memory_limit(512, async {
        // zstd frames can be concatenated, so 4,096 copies of one decompress to 4 GiB, which the test never allocates.
        let small_batch = encode_batch(&vec![0; 1 << 20]);
        let mut oversized_batch =
            [&small_batch[..BATCH_HEADER_BYTES], &small_batch[BATCH_HEADER_BYTES..].repeat(4096)].concat();
        let length = oversized_batch.len() as u32 - 12;
        oversized_batch[8..12].copy_from_slice(&length.to_be_bytes());
        let kafka = TestBroker::new().topic("orders", 1);
        kafka.broker().append("orders", 0, oversized_batch);
        let app = make_app(Listener::new("orders").set("check.crcs", "false"));
        let error = app.run(&kafka, std::future::pending::<()>()).await.unwrap_err().to_string();
        assert!(error.contains("orders-0 at offset 0") && error.contains("268435456"), "{error}");
    });
}

#[test]
fn incompressible_batch_is_not_preallocated_by_previous_compression_ratio() {
    run_with_memory_limit(64, async {
        let (kafka, mut value) = (TestBroker::new().topic("orders", 1), vec![0; 500_000]);
        kafka.broker().append("orders", 0, encode_batch(&value));
        fastrand::Rng::with_seed(1).fill(&mut value);
        kafka.broker().append("orders", 0, encode_batch(&value));
        let report = make_app(Listener::new("orders")).run(&kafka, kafka.caught_up("group")).await.unwrap();
        assert_eq!(report.handled, 2);
    });
}

#[test]
fn settings_file_over_limit_is_rejected_without_being_fully_read() {
    run_with_memory_limit(64, async {
        for suffix in [".yml", ".properties"] {
            let file = tempfile::NamedTempFile::with_suffix(suffix).unwrap();
            file.as_file().set_len(1 << 30).unwrap();
            let error = Config::load(file.path()).unwrap_err().to_string();
            assert!(error.contains("limit of 1 MiB"), "{error}");
        }
    });
}
