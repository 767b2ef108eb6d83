//! Fixtures for tests with real threads, and therefore real time and sockets.

use keylane::testing::broker::Broker;
use keylane::{App, State, Target};
use tokio::runtime::{Builder, Runtime};

use super::cluster::Cluster;
use super::instance::Instance;

/// Creates an embedded broker that listens on loopback, served by the caller's runtime.
pub(crate) async fn create_socket_cluster(partition_count: i32) -> Cluster {
    let listening = Broker::new().listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    // The closure owns `listening`, so the broker listens until the cluster is dropped.
    let make_target = Box::new(move || Target::from(listening.address().to_string()));
    Cluster::connect(make_target, |topic| topic.partitions(partition_count)).await
}

/// A multi-thread runtime for apps alone, so that a blocked handler delays neither the test nor its broker.
pub(crate) struct AppRuntime(Option<Runtime>);

impl AppRuntime {
    pub(crate) fn new(thread_count: usize) -> Self {
        Self(Some(Builder::new_multi_thread().worker_threads(thread_count).enable_all().build().unwrap()))
    }

    pub(crate) fn start_app<S: State>(&self, kafka: &Cluster, app: App<S>) -> Instance {
        let _context = self.get_runtime().enter();
        kafka.start_app(app)
    }

    /// Wakes an idle thread, which then drives the runtime's timers.
    ///
    /// If the thread that drove the timers blocks in a task, tokio fires no timer until another thread wakes.
    pub(crate) fn wake_idle_thread(&self) {
        self.get_runtime().spawn(async {});
    }

    fn get_runtime(&self) -> &Runtime {
        self.0.as_ref().unwrap()
    }
}

impl Drop for AppRuntime {
    /// Does not wait for blocked threads, so a failed test ends.
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}
