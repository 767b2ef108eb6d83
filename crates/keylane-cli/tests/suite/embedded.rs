//! The `embedded` test target: the suite on the embedded broker, which needs nothing installed.

mod embedded_only;
mod shared;
mod support;

use keylane_broker::{Broker, TcpServer};

/// An embedded broker for one test.
struct Backend {
    broker: Broker,
    listening: TcpServer,
}

impl Backend {
    /// The number of records in a load test. It is small, to keep `cargo test` fast.
    const LOAD_RECORD_COUNT: usize = 10_000;

    async fn start() -> Self {
        let broker = Broker::new();
        Self { listening: broker.listen(([127, 0, 0, 1], 0).into()).await.unwrap(), broker }
    }

    fn get_address(&self) -> String {
        self.listening.address().to_string()
    }
}
