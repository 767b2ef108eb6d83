//! An app that runs in a task of its own.

use keylane::{App, Control, Error, Report, State, Target};
use keylane_test_support::{WAIT_TIMEOUT, init_test_logging, wait_until};
use tokio::task::JoinHandle;

pub(crate) struct Instance {
    pub control: Control,
    task: JoinHandle<Result<Report, Error>>,
}

impl Instance {
    pub(crate) fn start<S: State>(app: App<S>, target: Target) -> Self {
        init_test_logging();
        Self { control: app.control(), task: tokio::spawn(app.run(target, std::future::pending::<()>())) }
    }

    /// Waits for `App::run` to return, without requesting a shutdown.
    pub(crate) async fn wait_for_exit(self) -> Result<Report, Error> {
        tokio::time::timeout(WAIT_TIMEOUT, self.task).await.expect("timed out waiting for the app to exit").unwrap()
    }

    pub(crate) async fn stop(self) -> Report {
        self.control.stop();
        self.wait_for_exit().await.unwrap()
    }

    /// Stops the app, and asserts that it cancelled no call and committed every partition.
    pub(crate) async fn stop_cleanly(self) -> Report {
        let report = self.stop().await;
        assert!(report.is_clean(), "{report}");
        report
    }

    /// Aborts the app, so that it neither commits nor leaves the group.
    pub(crate) async fn crash(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }

    /// Waits until the app's listeners have started at least `partition_count` partitions in total.
    pub(crate) async fn wait_for_partitions(&self, partition_count: usize) {
        let count_partitions =
            || self.control.status().listeners.iter().map(|listener| listener.partitions.len()).sum::<usize>();
        let description = format!("the app has {partition_count} partitions");
        wait_until(&description, async || count_partitions() >= partition_count).await;
    }
}
