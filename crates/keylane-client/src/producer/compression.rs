//! Runs batch compression on a dedicated thread pool, so that it does not delay the I/O tasks, such as heartbeats.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::thread::available_parallelism;

use bytes::Bytes;
use futures_util::FutureExt;
use keylane_wire::{BatchBuilder, Compression, ProducerInfo};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use crate::{BoxFuture, Error, ErrorKind, Result};

/// The pool of the whole process. Only its blocking threads are used, which start on demand and exit when idle.
///
/// The client's own runtime is no substitute: user code can occupy all of its blocking threads while it waits for a
/// delivery, which would deadlock.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.thread_name("keylane-compress").max_blocking_threads(get_thread_count());
    builder.build().expect("a runtime without an I/O driver needs no system resources")
});

fn get_thread_count() -> usize {
    available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Compresses the records of `builder` and completes the batch header, on the calling thread.
pub(super) fn encode_batch(builder: BatchBuilder, stamp: ProducerInfo, compression: Compression) -> Result<Bytes> {
    builder.finish(stamp, compression).map(Bytes::from).map_err(|error| Error::new(ErrorKind::Unsupported, error))
}

/// Starts [`encode_batch`] on the pool.
///
/// On a current-thread runtime it runs immediately instead. Only such a runtime can pause its clock, which would
/// advance while the pool works, and a seeded run must not depend on the timing of other threads.
pub(super) fn spawn_compression(
    builder: BatchBuilder,
    stamp: ProducerInfo,
    compression: Compression,
) -> BoxFuture<'static, Result<Bytes>> {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return std::future::ready(encode_batch(builder, stamp, compression)).boxed();
    }
    let task = POOL.spawn_blocking(move || encode_batch(builder, stamp, compression));
    // A panic resumes in the sender task, whose supervisor reports it. The pool never shuts down, so it cancels nothing.
    task.map(|result| result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))).boxed()
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::{Arc, mpsc};

    use keylane_broker::Broker;
    use keylane_test_support::WAIT_TIMEOUT;

    use super::*;
    use crate::{Client, Message, Producer, Settings, Stream, Transport};

    struct PipeTransport(Broker);

    impl Transport for PipeTransport {
        fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
            std::future::ready(self.0.connect(host, port).map(|pipe| Box::new(pipe) as Box<dyn Stream>)).boxed()
        }
    }

    /// Occupies every thread of the pool until the returned senders are dropped.
    fn block_pool() -> Vec<mpsc::Sender<()>> {
        let block_thread = |_| {
            let (sender, receiver) = mpsc::channel();
            POOL.spawn_blocking(move || receiver.recv());
            sender
        };
        (0..get_thread_count()).map(block_thread).collect()
    }

    /// The runtime has one worker thread, as keylane's I/O runtime does.
    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn pending_compression_delays_no_other_task_of_the_runtime() {
        let broker = Broker::new();
        broker.create_topic("compressed", 1);
        broker.create_topic("plain", 1);
        let settings = Settings::new(&broker.bootstrap()).unwrap();
        let client = Client::connect_with(settings, Arc::new(PipeTransport(broker.clone())), 1).await.unwrap();
        let gzip_settings = client.settings().producer.clone().with_compression(Compression::Gzip);
        let (gzip_producer, plain_producer) = (Producer::with_settings(&client, gzip_settings), Producer::new(&client));
        let send_compressed = async || gzip_producer.send(Message::new("compressed").value("v")).await.unwrap();
        assert_eq!(send_compressed().await.await.unwrap().offset, 0);

        let blockers = block_pool();
        let delivery = send_compressed().await;
        // The compressed batch is due first, and its sender runs on the same thread as these round trips.
        for offset in 0..10 {
            let write = async { plain_producer.send(Message::new("plain").value("v")).await?.await };
            assert_eq!(tokio::time::timeout(WAIT_TIMEOUT, write).await.unwrap().unwrap().offset, offset);
        }
        assert_eq!(broker.end_offset("compressed", 0), 1);

        drop(blockers);
        assert_eq!(delivery.await.unwrap().offset, 1);
    }
}
