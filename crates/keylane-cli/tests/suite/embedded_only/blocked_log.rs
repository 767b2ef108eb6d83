//! `keylane run` with a stderr pipe that nobody reads.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::timeout;

use crate::support::{Endpoint, Reply, TopicFixture, WAIT_TIMEOUT};

/// Each rejected record logs over 100 bytes, so a third of these fill a 64 KiB pipe.
const RECORD_COUNT: usize = 3000;

#[tokio::test]
async fn full_stderr_pipe_blocks_neither_processing_nor_shutdown() {
    let fixture = TopicFixture::new(1).await;
    let endpoint = Endpoint::start(|call| {
        Reply::with_status(if call.get_body_text().ends_with(['0', '3', '6']) { 422 } else { 200 })
    })
    .await;
    fixture.send_numbers(0..RECORD_COUNT, RECORD_COUNT).await;
    let mut command = fixture.make_run_command(&endpoint, &format!("--dead-letter {}.dlq", fixture.name));
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let _unread_stderr = child.stderr.take();

    fixture.wait_for_zero_lag().await;
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert_eq!(timeout(WAIT_TIMEOUT, child.wait()).await.unwrap().unwrap().code(), Some(0));
}
