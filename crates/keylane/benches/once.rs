//! What `once` costs: the rate of one-row stock updates with it and without it, from Kafka into PostgreSQL.
//!
//! `scripts/test-inbox bench [RECORDS [ROUNDS [CONCURRENCY]]]` starts both servers and runs this.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use keylane::client::{Client, NewTopic};
use keylane::inbox::Inbox;
use keylane::inbox::sqlx::{self, PgConnection, Postgres};
use keylane::{App, Failure, Json, Listener, Outgoing, Producer, Record, Settings, each};

const PRODUCT_COUNT: usize = 1000;

type BenchResult<T> = Result<T, Box<dyn Error>>;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Plain,
    Once,
    StoreFirstAndOnce,
}

struct Bench {
    kafka: String,
    topic: String,
    record_count: usize,
    concurrency: usize,
    inbox: Inbox<Postgres>,
}

async fn lower_stock(connection: &mut PgConnection, product: i32) -> Result<(), Failure> {
    sqlx::query("UPDATE stock SET sold = sold + 1 WHERE product = $1").bind(product).execute(connection).await?;
    Ok(())
}

impl Bench {
    /// Records per second, from the first call to the last. Every mode has the same pool and concurrency.
    async fn measure_rate(&self, mode: Mode) -> BenchResult<f64> {
        let pool = self.inbox.pool().clone();
        let reset = "DROP TABLE IF EXISTS stock; TRUNCATE keylane_seen, keylane_inbox;
            CREATE TABLE stock (product integer PRIMARY KEY, sold bigint NOT NULL DEFAULT 0)";
        sqlx::raw_sql(reset).execute(&pool).await?;
        sqlx::query("INSERT INTO stock SELECT generate_series(0, $1)")
            .bind(PRODUCT_COUNT as i32)
            .execute(&pool)
            .await?;

        let handler = match mode {
            Mode::Plain => each(Json, async |pool: sqlx::PgPool, order: Record<i32>| {
                let mut transaction = pool.begin().await?;
                lower_stock(&mut transaction, order.value).await?;
                Ok(transaction.commit().await?)
            }),
            _ => self.inbox.once(Json, async |_, order: Record<i32>, mut transaction| {
                lower_stock(&mut transaction, order.value).await
            }),
        };
        let listener = Listener::new(&self.topic).concurrency(self.concurrency);
        let listener = if mode == Mode::StoreFirstAndOnce { listener.store_first(&self.inbox) } else { listener };
        let handled = Arc::new(AtomicUsize::new(0));
        let counter = handled.clone();
        let app = App::new(format!("once-{}", fastrand::u64(..)), pool.clone()).listen(listener, handler).wrap(
            move |_, call| {
                let (counter, call) = (counter.clone(), call.run());
                async move {
                    call.await?;
                    counter.fetch_add(1, Ordering::Relaxed);
                    Ok(())
                }
            },
        );
        let wait_for_handled_count = async |count| {
            while handled.load(Ordering::Relaxed) < count {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Instant::now()
        };
        let mut elapsed = Duration::ZERO;
        let timing = async {
            let started_at = wait_for_handled_count(1).await;
            elapsed = wait_for_handled_count(self.record_count).await - started_at;
        };
        app.run(self.kafka.as_str(), timing).await?;

        let sold: i64 = sqlx::query_scalar("SELECT sum(sold)::bigint FROM stock").fetch_one(&pool).await?;
        if sold != self.record_count as i64 {
            return Err(format!("{sold} updates for {} records", self.record_count).into());
        }
        Ok(self.record_count as f64 / elapsed.as_secs_f64())
    }
}

#[tokio::main]
async fn main() -> BenchResult<()> {
    let get_variable = |name| std::env::var(name).map_err(|_| format!("set {name}, or run scripts/test-inbox bench"));
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<usize>().ok());
    let (record_count, rounds) = (numbers.next().unwrap_or(50_000), numbers.next().unwrap_or(5).max(1));
    let concurrency = numbers.next().unwrap_or(64);
    let (kafka, topic) = (get_variable("KEYLANE_TEST_KAFKA")?, format!("once-{}", fastrand::u64(..)));

    let mut settings = Settings::default();
    settings.set("bootstrap.servers", &kafka)?;
    let client = Client::connect(settings).await?;
    client.admin().ensure_topic(&NewTopic::new(&topic).partitions(4)).await?;
    let order = |product: usize| Outgoing::to(&topic).key(product.to_string()).json(&product);
    Producer::new(&client).send_all((0..record_count).map(|index| order(index % PRODUCT_COUNT))).await?;
    let inbox = Inbox::postgres(&get_variable("KEYLANE_TEST_POSTGRES")?).await?;
    let bench = Bench { kafka, topic, record_count, concurrency, inbox };

    let modes = [("no inbox", Mode::Plain), ("once", Mode::Once), ("store-first and once", Mode::StoreFirstAndOnce)];
    let mut rates = modes.map(|_| Vec::new());
    for _ in 0..rounds {
        for (rates, (_, mode)) in rates.iter_mut().zip(modes) {
            rates.push(bench.measure_rate(mode).await?);
        }
    }
    for mode_rates in &mut rates {
        mode_rates.sort_by(f64::total_cmp);
    }
    println!("{record_count} records, concurrency {concurrency}, median of {rounds} rounds");
    for ((name, _), mode_rates) in modes.iter().zip(&rates) {
        let (median, percentage) = (mode_rates[rounds / 2], 100.0 * mode_rates[rounds / 2] / rates[0][rounds / 2]);
        println!(
            "{name:<21} {median:>7.0} records/s {percentage:>4.0}%  ({:.0} to {:.0})",
            mode_rates[0],
            mode_rates[rounds - 1]
        );
    }
    Ok(())
}
