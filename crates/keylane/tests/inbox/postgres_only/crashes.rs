//! An inventory service on Apache Kafka, under SIGKILL, rebalances and a database restart.
//!
//! The service is this test executable: a test that finds `SERVICE_VARIABLE` set runs the service instead.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use keylane::client::{Client, NewTopic};
use keylane::inbox::sqlx::{self, AssertSqlSafe, Executor, FromRow, IntoArguments};
use keylane::inbox::{Database, Inbox, Transaction};
use keylane::{App, Failure, Json, Listener, Outgoing, Producer, Record, Settings, each};
use keylane_test_support::{get_kafka_bootstrap, make_unique_name, wait_until};
use serde::{Deserialize, Serialize};

use super::support::run_app_during;
use crate::{Server, open_inbox};

const SERVICE_VARIABLE: &str = "KEYLANE_TEST_SERVICE";
const ORDER_COUNT: i64 = 50_000;
const PRODUCT_COUNT: i64 = 500;
const INITIAL_STOCK: i64 = 1_000_000;
/// SQLite has one connection, so transactions wait sequentially for the broker and the disk. An instance that handles
/// single orders is therefore killed after this many, and the instances that handle batches do the rest.
const SQLITE_SINGLE_ORDER_COUNT: i64 = 400;

#[derive(Clone, Serialize, Deserialize)]
struct Service {
    test: String,
    kafka: String,
    /// The group id, and the prefix of the topic names.
    name: String,
    database: String,
    uses_store_first: bool,
    uses_batches: bool,
    instance: String,
    /// Contains one file per instance, with one byte for each record delivered to it.
    directory: PathBuf,
}

/// Dropping it sends SIGKILL.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    AddInstance,
    KillAddedInstance,
    RestartDatabase,
}

fn get_quantity(order: i64) -> i64 {
    1 + order % 3
}

/// Adds the trait bounds under which sqlx runs a query on any database.
macro_rules! on_any_database {
    ($(async fn $name:ident($($arguments:tt)*) -> $output:ty $body:block)*) => {$(
        async fn $name<DB: Database>($($arguments)*) -> $output
        where
            for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
            for<'r> (i64,): FromRow<'r, DB::Row>,
            DB::Arguments: IntoArguments<DB>,
        $body
    )*};
}

on_any_database! {
    async fn decrease_stock(orders: Vec<Record<i64>>, mut transaction: Transaction<DB>) -> Result<(), Failure> {
        for order in orders {
            let (id, quantity) = (order.value, get_quantity(order.value));
            let update = format!(
                "UPDATE stock SET quantity = quantity - {quantity}, orders = orders + 1, last_order = {id},
                    out_of_order = out_of_order + CASE WHEN last_order < {id} THEN 0 ELSE 1 END
                WHERE product = {id} % {PRODUCT_COUNT}"
            );
            (&mut *transaction).execute(AssertSqlSafe(update)).await?;
            transaction.publish(Outgoing::to(format!("{}-events", order.group())).json(&id));
        }
        Ok(())
    }

    async fn run_service(service: Service, inbox: Inbox<DB>) -> () {
        let listener = Listener::new(format!("{}-orders", service.name));
        let listener = if service.uses_store_first { listener.store_first(&service.database) } else { listener };
        let log = std::fs::File::options().create(true).append(true).open(service.directory.join(&service.instance));
        let app = App::new(service.name, Arc::new(log.unwrap()))
            .set("group.instance.id", service.instance)
            .set("session.timeout.ms", "6000")
            .set("linger.ms", "0")
            .wrap(|log, call| {
                (&*log).write_all(&vec![b'.'; call.records().len()]).unwrap();
                call.run()
            });
        let app = if service.uses_batches {
            let handler = inbox.once_batch(Json, |_, orders, transaction| decrease_stock(orders, transaction));
            app.listen(listener.concurrency(4), handler.max_records(50))
        } else {
            app.listen(listener, inbox.once(Json, |_, order, transaction| decrease_stock(vec![order], transaction)))
        };
        app.run(service.kafka.as_str(), keylane::signal()).await.unwrap();
    }

    async fn query_numbers(inbox: &Inbox<DB>, sql: &'static str) -> Vec<i64> {
        sqlx::query_scalar(sql).fetch_all(inbox.pool()).await.unwrap()
    }

    // Each fault occurs while a new share of the orders is being handled.
    async fn assert_stock_after_faults(
        mut service: Service,
        inbox: Inbox<DB>,
        faults: &[Fault],
        server: Option<&Server>
    ) -> () {
        let format_row = |product| format!("({product}, {INITIAL_STOCK}, 0, -1, 0)");
        let rows = Vec::from_iter((0..PRODUCT_COUNT).map(format_row)).join(",");
        let create = format!(
            "CREATE TABLE stock (product bigint PRIMARY KEY, quantity bigint, orders integer, last_order bigint,
                out_of_order integer);
            INSERT INTO stock VALUES {rows}"
        );
        inbox.pool().execute(AssertSqlSafe(create)).await.unwrap();
        let producer = service.create_topics().await;
        let count_handled = || async { query_numbers(&inbox, "SELECT sum(orders) FROM stock").await[0] };
        // Waits for one order at a time, so that only a stall times out.
        let wait_for_handled_count = async |count: i64| {
            while let next = count_handled().await + 1
                && next <= count
            {
                wait_until("another order is handled", async || count_handled().await >= next).await;
            }
        };
        let orders_per_fault = ORDER_COUNT / (faults.len() as i64 + 1);

        let (mut first, mut added) = (service.start("first"), None);
        for (index, fault) in (0..).zip(faults) {
            let is_slow = server.is_none() && !service.uses_batches;
            let target = if is_slow {
                count_handled().await + SQLITE_SINGLE_ORDER_COUNT
            } else {
                index * orders_per_fault + orders_per_fault / 4
            };
            service.send_orders(&producer, index * orders_per_fault..(index + 1) * orders_per_fault).await;
            wait_for_handled_count(target).await;
            match fault {
                Fault::Kill => {
                    drop(first);
                    service.uses_batches ^= true;
                    first = service.start("first");
                }
                Fault::AddInstance => {
                    added = Some(service.start("added"));
                    let log_path = service.directory.join("added");
                    wait_until("the added instance has joined", async || log_path.exists()).await;
                }
                Fault::KillAddedInstance => drop(added.take()),
                Fault::RestartDatabase => {
                    server.unwrap().run_script("down");
                    server.unwrap().run_script("up");
                }
            }
        }
        // Each product's last order is delivered after every redelivery of its earlier orders.
        service.send_orders(&producer, faults.len() as i64 * orders_per_fault..ORDER_COUNT).await;
        wait_for_handled_count(ORDER_COUNT).await;
        let get_min_last_order = async || query_numbers(&inbox, "SELECT min(last_order) FROM stock").await[0];
        let is_complete = async || get_min_last_order().await >= ORDER_COUNT - PRODUCT_COUNT;
        wait_until("every product's last order is handled", is_complete).await;

        let get_expected_stock = |product| {
            INITIAL_STOCK - (product..ORDER_COUNT).step_by(PRODUCT_COUNT as usize).map(get_quantity).sum::<i64>()
        };
        let expected = Vec::from_iter((0..PRODUCT_COUNT).map(get_expected_stock));
        assert_eq!(query_numbers(&inbox, "SELECT quantity FROM stock ORDER BY product").await, expected);
        assert_eq!(query_numbers(&inbox, "SELECT sum(out_of_order) FROM stock").await, [0]);
        service.wait_for_one_event_per_order().await;
        let count_deliveries = |instance| {
            std::fs::metadata(service.directory.join(instance)).map_or(0, |file| file.len() as i64)
        };
        let (first_count, added_count) = (count_deliveries("first"), count_deliveries("added"));
        println!("{first_count} deliveries to the first instance, {added_count} to the added one");
        assert!(first_count + added_count > ORDER_COUNT, "no record was redelivered");
        assert_eq!(added_count > 0, server.is_some());
        if service.uses_store_first {
            let done = "SELECT count(*) FROM keylane_inbox WHERE status = 'done'";
            wait_until("every row is done", async || query_numbers(&inbox, done).await == [ORDER_COUNT]).await;
            assert_eq!(query_numbers(&inbox, "SELECT count(*) FROM keylane_inbox").await, [ORDER_COUNT]);
        }
    }
}

impl Service {
    fn new(test: &str, database: String, directory: &tempfile::TempDir) -> Self {
        Self {
            test: format!("postgres_only::crashes::{test}"),
            kafka: get_kafka_bootstrap(),
            name: make_unique_name("inbox"),
            database,
            uses_store_first: false,
            uses_batches: false,
            instance: String::new(),
            directory: directory.path().into(),
        }
    }

    fn read_from_environment() -> Option<Self> {
        let service = serde_json::from_str(&std::env::var(SERVICE_VARIABLE).ok()?).unwrap();
        tracing_subscriber::fmt().with_env_filter("keylane=warn").with_writer(std::io::stderr).init();
        Some(service)
    }

    fn start(&self, instance: &str) -> Process {
        let service = serde_json::to_string(&Self { instance: instance.into(), ..self.clone() }).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&self.test, "--exact", "--nocapture"]).env(SERVICE_VARIABLE, service).stdout(Stdio::null());
        Process(command.spawn().unwrap())
    }

    async fn create_topics(&self) -> Producer {
        let mut settings = Settings::default();
        settings.set("bootstrap.servers", &self.kafka).unwrap();
        let client = Client::connect(settings).await.unwrap();
        for (topic, partitions) in [("orders", 4), ("events", 1)] {
            let topic = NewTopic::new(format!("{}-{topic}", self.name)).partitions(partitions);
            client.admin().ensure_topic(&topic).await.unwrap();
        }
        Producer::new(&client)
    }

    async fn send_orders(&self, producer: &Producer, ids: Range<i64>) {
        let order =
            |id: i64| Outgoing::to(format!("{}-orders", self.name)).key((id % PRODUCT_COUNT).to_string()).json(&id);
        producer.send_all(ids.map(order)).await.unwrap();
    }

    async fn wait_for_one_event_per_order(&self) {
        let missing = Arc::new(parking_lot::Mutex::new(BTreeSet::from_iter(0..ORDER_COUNT)));
        let handler_missing = missing.clone();
        let handler = each(Json, move |(), event: Record<i64>| {
            handler_missing.lock().remove(&event.value);
            async { Ok(()) }
        });
        let events = Listener::new(format!("{}-events", self.name));
        let all_seen = wait_until("every order has an event", async || missing.lock().is_empty());
        let app = App::new(format!("{}-audit", self.name), ()).listen(events, handler);
        run_app_during(app, self.kafka.as_str(), all_seen).await;
    }
}

async fn run_faults_on_postgres(test: &str, uses_store_first: bool) {
    use Fault::{AddInstance, Kill, KillAddedInstance, RestartDatabase};
    if let Some(service) = Service::read_from_environment() {
        let inbox = Inbox::postgres(&service.database).await.unwrap();
        return run_service(service, inbox).await;
    }
    let (server, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let service = Service { uses_store_first, ..Service::new(test, server.url.clone(), &directory) };
    let faults = [&[Kill; 3][..], &[AddInstance], &[Kill; 3], &[RestartDatabase, Kill, KillAddedInstance], &[Kill; 3]];
    assert_stock_after_faults(service, open_inbox(&server).await.unwrap(), &faults.concat(), Some(&server)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn once_applies_each_order_once_across_kills_rebalances_and_database_restart() {
    run_faults_on_postgres("once_applies_each_order_once_across_kills_rebalances_and_database_restart", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn store_first_applies_each_order_once_across_kills_rebalances_and_restart() {
    run_faults_on_postgres("store_first_applies_each_order_once_across_kills_rebalances_and_restart", true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn once_on_sqlite_applies_each_order_once_across_kills() {
    if let Some(service) = Service::read_from_environment() {
        let inbox = Inbox::sqlite(&service.database).await.unwrap();
        return run_service(service, inbox).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("inbox.db").display().to_string();
    let inbox = Inbox::sqlite(&file).await.unwrap();
    let service = Service::new("once_on_sqlite_applies_each_order_once_across_kills", file, &directory);
    assert_stock_after_faults(Service { uses_batches: true, ..service }, inbox, &[Fault::Kill; 10], None).await;
}
