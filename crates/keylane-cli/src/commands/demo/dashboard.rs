//! `keylane demo --dashboard`: an endless stream of orders, some of which fail so that an operator can act on them.

use std::time::Duration;

use keylane::ops::Server;
use keylane::{App, Failure, Json, Listener, Outgoing, Producer, Record, Retry, Stop, Target, each};
use keylane_client::{Client, NewTopic};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::cleanup::delete_topics_and_groups;
use crate::error::Result;
use crate::observability;
use crate::output::{print_line, print_notice};

const PARTITION_COUNT: i32 = 4;
const CUSTOMER_COUNT: u64 = 1500;
const TICK_INTERVAL: Duration = Duration::from_millis(100);
const MEAN_ORDERS_PER_TICK: f64 = 80.0;

#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
}

pub(super) struct DashboardDemo {
    client: Client,
    app: App<()>,
    server: Server,
    /// The orders and their dead letters.
    topics: [String; 2],
    groups: [String; 2],
}

impl DashboardDemo {
    /// Binds `address` immediately, so that an invalid one fails before the demo runs. Every name starts with `prefix`.
    pub(super) fn new(client: &Client, prefix: &str, address: &str) -> Result<Self> {
        let [topics, groups] = [["orders", "orders.dlq"], ["billing", "analytics"]]
            .map(|names| names.map(|name| format!("{prefix}{name}")));
        let retry = Retry::attempts(10)
            .backoff(Duration::from_millis(300))
            .multiplier(3.0)
            .backoff_max(Duration::from_secs(30));
        let billing = Listener::new(&topics[0])
            .name("charge-orders")
            .members(2)
            .concurrency(128)
            .retry(retry)
            .dead_letter(&topics[1]);
        let analytics = Listener::new(&topics[0]).name("count-orders").group(&groups[1]);
        let app = App::new(&groups[0], ())
            .settings(client.settings().clone())
            .listen(billing, each(Json, charge_order))
            .listen(analytics, each(Json, async |(), _: Record<Order>| Ok(())));
        let server = observability::build_ops(app.control()).serve(address)?;
        Ok(Self { client: client.clone(), app, server, topics, groups })
    }

    pub(super) async fn run(self, interrupted: &CancellationToken) -> Result<()> {
        let Self { client, app, server, topics, groups } = self;
        let admin = client.admin();
        admin.create_topic(&NewTopic::new(&topics[0]).partitions(PARTITION_COUNT)).await?;
        print_notice("\nOrders keep coming now, and a few of them get stuck. Ctrl-C ends it.");
        print_line(format_args!("dashboard: http://{}/", server.address()))?;
        let result = tokio::select! {
            result = app.run(Target::from_settings(), Stop::when(interrupted.cancelled())) => result.map(drop),
            result = produce_orders(Producer::new(&client), &topics[0]) => result,
        };
        delete_topics_and_groups(&admin, &topics, &groups).await;
        Ok(result?)
    }
}

/// The rate follows a sine wave, so that the charts are not flat.
async fn produce_orders(producer: Producer, topic: &str) -> Result<(), keylane::Error> {
    let (started_at, mut ticks, mut ids) = (Instant::now(), tokio::time::interval(TICK_INTERVAL), 0..);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let load_factor = 1.0 + 0.3 * (started_at.elapsed().as_secs_f64() / 6.0).sin();
        let order =
            |id| Outgoing::to(topic).key(format!("customer-{}", fastrand::u64(..CUSTOMER_COUNT))).json(&Order { id });
        producer.send_all(ids.by_ref().take((MEAN_ORDERS_PER_TICK * load_factor) as usize).map(order)).await?;
    }
}

async fn charge_order((): (), order: Record<Order>) -> Result<(), Failure> {
    tokio::time::sleep(Duration::from_millis(15 + fastrand::u64(..10) * fastrand::u64(..12))).await;
    // Simulates that the cause was fixed before the replay.
    let is_replayed = order.is_replayed();
    match order.value.id {
        _ if is_replayed => Ok(()),
        id if id % 30_000 == 200 => {
            Err(Failure::retry(format!("the payment service returned 502 for order {id}")).with_cause("PaymentFailed"))
        }
        id if id % 70_000 == 900 => {
            Err(Failure::retry("the account is locked by another transaction").with_cause("AccountLocked"))
        }
        id if id % 4_000 == 50 => {
            Err(Failure::permanent(format!("order {id} names a product that does not exist"))
                .with_cause("UnknownProduct"))
        }
        id if id % 15_000 == 70 => {
            Err(Failure::permanent(format!("order {id} has no delivery address")).with_cause("MissingAddress"))
        }
        _ => Ok(()),
    }
}
