//! `keylane demo`: processes orders with two successive instances, and verifies the result against the handler's own
//! log.

mod cleanup;
mod dashboard;
mod shop;

use std::io::{self, IsTerminal, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};
use keylane::{App, Json, Listener, Retry, Target, each};
use keylane_broker::Broker;
use keylane_client::{Client, Message, NewTopic, OffsetSpec, Producer, Settings, TopicPartition};
use tokio::time::Instant;

use self::cleanup::delete_topics_and_groups;
use self::dashboard::DashboardDemo;
use self::shop::{
    CUSTOMER_COUNT, CallLog, HANDLER_MILLIS, ORDER_COUNT, Order, PARTITION_COUNT, Shop, TRANSIENT_FAILURE_PERIOD,
};
use crate::common::CommonArgs;
use crate::error::{Error, Result};
use crate::output::print_notice;
use crate::{interrupt, progress};

const CONCURRENCY: usize = 256;
const BACKOFF: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// With no progress for this long, the demo stops waiting and counts what is left as lost.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Then keep running, with the dashboard on this port or address [default: a free port]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "0")]
    dashboard: Option<String>,
}

pub(crate) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    let mut settings = common.load_settings()?;
    let _embedded = if common.has_cluster_flag() {
        None
    } else {
        let listening = Broker::new().listen((Ipv4Addr::LOCALHOST, 0).into()).await?;
        settings.set("bootstrap.servers", &listening.address().to_string())?;
        print_notice(format_args!("Started the embedded broker on {}.", listening.address()));
        Some(listening)
    };
    let demo = Demo::new(settings).await?;
    let prefix = if common.has_cluster_flag() { format!("{}-", demo.name) } else { String::new() };
    let dashboard_demo =
        args.dashboard.map(|address| DashboardDemo::new(&demo.client, &prefix, &address)).transpose()?;
    let interrupted = interrupt::watch_signals()?;
    let result = tokio::select! {
        result = demo.run_scenario() => result,
        () = interrupted.cancelled() => Err(Error::failed("the demo was interrupted")),
    };
    delete_topics_and_groups(&demo.client.admin(), &[demo.name.clone(), demo.dead_letters], &[demo.name]).await;
    result?;
    print_result(&demo.shop.lock_call_log())?;
    match dashboard_demo {
        Some(dashboard_demo) => dashboard_demo.run(&interrupted).await,
        None => Ok(()),
    }
}

struct Demo {
    client: Client,
    /// The name of the topic and of the group.
    name: String,
    dead_letters: String,
    shop: Shop,
}

impl Demo {
    async fn new(settings: Settings) -> Result<Self> {
        let name = format!("keylane-demo-{:08x}", fastrand::u32(..));
        Ok(Self {
            client: Client::connect(settings).await?,
            dead_letters: format!("{name}.dlq"),
            name,
            shop: Shop::default(),
        })
    }

    async fn run_scenario(&self) -> Result<()> {
        self.send_orders().await?;
        print_notice(format_args!(
            "Sent {} orders of {} customers to {PARTITION_COUNT} partitions of {}.",
            format_count(ORDER_COUNT),
            format_count(CUSTOMER_COUNT),
            self.name
        ));
        print_notice(format_args!(
            "The handler takes {} to {} ms, fails on 1 order in {TRANSIENT_FAILURE_PERIOD} at first, and rejects one permanently.",
            HANDLER_MILLIS.start(),
            HANDLER_MILLIS.end()
        ));
        let bar = progress::create_bar(ORDER_COUNT as u64);
        print_notice(format_args!(
            "Instance 1 starts, with up to {CONCURRENCY} concurrent orders, in order per customer."
        ));
        self.run_instance(ORDER_COUNT / 2, &bar).await?;
        let finished = self.shop.lock_call_log().count_finished();
        print_notice(format_args!(
            "Instance 1 was stopped after {} orders. Instance 2 takes over.",
            format_count(finished)
        ));
        self.run_instance(ORDER_COUNT, &bar).await?;
        drop(bar);
        self.read_dead_letters().await
    }

    async fn send_orders(&self) -> Result<()> {
        let admin = self.client.admin();
        admin.create_topic(&NewTopic::new(&self.name).partitions(PARTITION_COUNT as i32)).await?;
        let producer = Producer::new(&self.client);
        let mut deliveries = Vec::with_capacity(ORDER_COUNT);
        for order in (0..ORDER_COUNT).map(Order::new) {
            let (key, value) = (order.format_customer_key(), serde_json::to_vec(&order).map_err(Error::failed)?);
            deliveries.push(producer.send(Message::new(&self.name).key(key.as_bytes()).value(&value)).await?);
        }
        for delivery in deliveries {
            delivery.await?;
        }
        Ok(())
    }

    /// Runs one instance of the app until `orders` have finished in total, and then shuts it down gracefully.
    async fn run_instance(&self, orders: usize, bar: &ProgressBar) -> Result<()> {
        let listener = Listener::new(&self.name)
            .concurrency(CONCURRENCY)
            .retry(Retry::default().backoff(BACKOFF))
            .dead_letter(&self.dead_letters)
            .dead_letter_partitions(1);
        let app = self.build_app().listen(listener, each(Json, shop::reserve_stock));
        let stop = self.wait_until_count(orders, |call_log| {
            show_progress(bar, call_log);
            call_log.count_finished()
        });
        app.run(Target::from_settings(), stop).await?;
        Ok(())
    }

    /// A rejected order counts as dead-lettered only once it has been read back from that topic.
    async fn read_dead_letters(&self) -> Result<()> {
        let ends = self
            .client
            .list_offsets(&[TopicPartition::new(self.dead_letters.as_str(), 0)], OffsetSpec::Latest)
            .require_all()
            .await?;
        let app = self.build_app().listen(Listener::new(&self.dead_letters), each(Json, shop::record_dead_letter));
        app.run(
            Target::from_settings(),
            self.wait_until_count(ends.iter().sum::<i64>() as usize, CallLog::count_dead_lettered),
        )
        .await?;
        Ok(())
    }

    fn build_app(&self) -> App<Shop> {
        App::new(&self.name, self.shop.clone())
            .settings(self.client.settings().clone())
            .set("auto.offset.reset", "earliest")
    }

    /// Waits until `get_count` reaches `expected_count`, or has stalled.
    async fn wait_until_count(&self, expected_count: usize, get_count: impl Fn(&CallLog) -> usize) {
        let (mut current_count, mut progressed_at) = (0, Instant::now());
        while current_count < expected_count && progressed_at.elapsed() < STALL_TIMEOUT {
            tokio::time::sleep(POLL_INTERVAL).await;
            let new_count = get_count(&self.shop.lock_call_log());
            if new_count > current_count {
                current_count = new_count;
                progressed_at = Instant::now();
            }
        }
    }
}

fn show_progress(bar: &ProgressBar, call_log: &CallLog) {
    let status = format!("{} running, {} retried, {} rejected", call_log.running, call_log.retried, call_log.rejected);
    let to_tenths = |finished: usize| finished * 10 / ORDER_COUNT;
    // Without a terminal there is no bar, so a line is printed every 10%.
    if !io::stderr().is_terminal() && to_tenths(call_log.count_finished()) > to_tenths(bar.position() as usize) {
        print_notice(format_args!(
            "  {:>6}/{} {status}",
            format_count(call_log.count_finished()).to_string(),
            format_count(ORDER_COUNT)
        ));
    }
    bar.set_position(call_log.count_finished() as u64);
    bar.set_message(status);
}

fn print_result(call_log: &CallLog) -> Result<()> {
    let (elapsed, serial) = (call_log.get_duration().as_secs_f64(), call_log.get_serial_duration().as_secs_f64());
    let (lost, repeated, out_of_order) = (call_log.count_lost(), call_log.repeated, call_log.out_of_order);
    let mut out = io::stdout().lock();
    writeln!(
        out,
        "handled {}, retried {}, dead-lettered {}",
        call_log.handled,
        call_log.retried,
        call_log.count_dead_lettered()
    )?;
    writeln!(
        out,
        "speed-up {:.0}x: {elapsed:.1} s, against {serial:.0} s at one record at a time per partition",
        serial / elapsed
    )?;
    writeln!(out, "lost {lost}, repeated {repeated}, out of order {out_of_order}")?;
    if lost + repeated + out_of_order > 0 {
        return Err(Error::failed("the demo found a violated guarantee: run it with -v, and please report the log"));
    }
    Ok(())
}

fn format_count(number: usize) -> HumanCount {
    HumanCount(number as u64)
}
