//! An app that copies the output of Kafka's VerifiableProducer to a topic that Kafka's Java consumer verifies, and the
//! measurement of its resume time after a fault.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keylane::client::{Client, NewTopic, OffsetSpec, PartitionMetadata};
use keylane::{App, Listener, Outgoing, Producer, Record, Settings, Text, each};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::brokers::{
    KillOnDrop, create_tool_command, make_kafka_script_command, run_command, send_signal, stop_broker,
    wait_for_in_sync_replicas,
};
use crate::support::*;

pub(crate) const PARTITION_COUNT: i32 = 6;
/// The value of the records that test whether the output topic accepts writes.
const PROBE: &str = "probe";
const MAX_RESUME_TIME: Duration = Duration::from_secs(5);

/// One call of the handler, as the output topic holds it.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Call {
    input: RecordId,
    key: String,
    value: String,
    pub process: u32,
    pub started_ns: u64,
}

/// The records that this process has copied.
pub(crate) type CopiedRecords = Arc<Mutex<HashSet<RecordId>>>;

pub(crate) fn get_unix_time_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

pub(crate) fn create_copy_app(
    listener: Listener,
    group: &str,
    delay: Duration,
    copied: &CopiedRecords,
) -> App<CopiedRecords> {
    let copy = move |copied: CopiedRecords, record: Record<String>| async move {
        let key = String::from_utf8(record.key().unwrap().into()).unwrap();
        let output = Outgoing::to(format!("{}-output", record.topic())).key(key.clone());
        let (input, value) = ((record.partition(), record.offset()), record.value.clone());
        let call = Call { input, key, value, process: std::process::id(), started_ns: get_unix_time_ns() };
        sleep(delay).await;
        record.producer().send(output.json(&call)).await?;
        copied.lock().insert(input);
        Ok(())
    };
    App::new(group, copied.clone()).listen(listener, each(Text, copy))
}

pub(crate) struct Pipeline {
    pub kafka: Cluster,
    pub app: Instance,
    output_topic: String,
    copied: CopiedRecords,
    input: KillOnDrop,
    directory: TempDir,
    resume_times: Vec<(String, Duration)>,
}

impl Pipeline {
    pub(crate) async fn start() -> Self {
        let (kafka, directory) = (Cluster::with_partitions(PARTITION_COUNT).await, tempfile::tempdir().unwrap());
        let output_topic =
            kafka.create_topic(NewTopic::new(kafka.make_name("output")).partitions(PARTITION_COUNT)).await;
        let copied = CopiedRecords::default();
        let app = kafka.start_app(create_copy_app(kafka.make_listener(), &kafka.group, ms(5), &copied));
        let input = start_verifiable_producer(&kafka.topic, directory.path());
        wait_until("records arrive", async || read_acknowledged(directory.path()).len() > 100).await;
        app.wait_for_partitions(PARTITION_COUNT as usize).await;
        let pipeline = Self { kafka, app, output_topic, copied, input, directory, resume_times: Vec::new() };
        pipeline.wait_for_replicas().await;
        pipeline
    }

    pub(crate) fn list_topics(&self) -> [&str; 3] {
        [&self.kafka.topic, &self.output_topic, "__consumer_offsets"]
    }

    pub(crate) async fn find_coordinator(&self) -> i32 {
        self.kafka.client.admin().describe_group(&self.kafka.group).await.unwrap().unwrap().coordinator.id
    }

    pub(crate) async fn wait_for_replicas(&self) {
        wait_for_in_sync_replicas(&self.kafka.client, &self.list_topics(), 3).await;
    }

    /// Waits until a new client sees `is_recovered` hold for every partition, and then measures the resume time.
    pub(crate) async fn measure_recovery(
        &mut self,
        fault: &str,
        failed_broker: Option<i32>,
        is_recovered: impl Fn(&PartitionMetadata) -> bool,
    ) {
        let addresses = list_brokers_except(failed_broker);
        wait_until("the cluster has recovered", async || {
            let client = connect(&addresses).await;
            for topic in self.list_topics() {
                if !client.describe_topic(topic).await.is_ok_and(|topic| topic.partitions.iter().all(&is_recovered)) {
                    sleep(ms(100)).await;
                    return false;
                }
            }
            true
        })
        .await;
        self.measure_resume_time(fault, &addresses, None).await;
    }

    pub(crate) async fn measure_failover(&mut self, fault: &str, broker: i32) {
        let is_replaced =
            |partition: &PartitionMetadata| partition.leader.is_some() && !partition.in_sync_replicas.contains(&broker);
        self.measure_recovery(fault, Some(broker), is_replaced).await;
    }

    /// Measures the time from `recovered_at` until the app has copied and committed a new record on every partition.
    /// Those records have unique keys, so they do not wait for the backlog. A new client sends them and reads the
    /// commits, so that the errors of an existing client do not affect the measurement.
    ///
    /// If `recovered_at` is `None`, it is the time at which the cluster has acknowledged a write on every partition.
    /// Metadata does not show that: a Kafka 2.7 leader may wait for a failed replica for 30 s after the controller has
    /// removed it.
    pub(crate) async fn measure_resume_time(&mut self, fault: &str, addresses: &str, recovered_at: Option<Instant>) {
        let started_at = Instant::now();
        let client = connect(addresses).await;
        let offsets = client.admin().offsets(&self.kafka.group);
        let make_marker =
            |partition| self.kafka.make_record().partition(partition).key(format!("m{partition}")).value(fault);
        let initial_commits = offsets.list_committed().await.unwrap();
        let producer = Producer::new(&client);
        let make_probe = |partition| Outgoing::to(&self.output_topic).partition(partition).value(PROBE);
        producer.send_all((0..PARTITION_COUNT).map(make_probe)).await.unwrap();
        let markers = producer.send_all((0..PARTITION_COUNT).map(make_marker)).await.unwrap();
        let marker_time = started_at.elapsed();
        let recovered_at = recovered_at.unwrap_or_else(Instant::now);
        wait_until("work resumes", async || {
            let commits = offsets.list_committed().await.unwrap();
            markers.iter().all(|marker| self.copied.lock().contains(&(marker.partition, marker.offset)))
                && initial_commits.iter().all(|(partition, commit)| commits[partition] != *commit)
        })
        .await;
        let resume_time = recovered_at.elapsed();
        println!("after {fault}, work resumed in {resume_time:.1?} (markers acknowledged in {marker_time:.1?})");
        self.resume_times.push((fault.into(), resume_time));
    }

    /// Stops `broker` cleanly, and starts it again on `new_port` or else on its old one.
    pub(crate) async fn restart_broker(&mut self, broker: i32, new_port: Option<u16>) {
        stop_broker(broker, "TERM");
        self.measure_failover(&format!("a clean stop of broker {broker}"), broker).await;
        run_command(
            make_kafka_script_command(&["up", &broker.to_string()]).args(new_port.map(|port| port.to_string())),
        );
        self.wait_for_replicas().await;
    }

    /// Stops the producer and the app. Asserts that no record was lost, reordered or written twice by one call, and
    /// that every resume time is within `MAX_RESUME_TIME`. Returns the calls of each record that was handled more than
    /// once.
    pub(crate) async fn finish(mut self) -> Vec<Vec<Call>> {
        send_signal(self.input.0.id(), "TERM");
        tokio::task::block_in_place(|| self.input.0.wait()).unwrap();
        self.kafka.wait_for_zero_lag().await;
        self.app.stop_cleanly().await;
        let acknowledged = read_acknowledged(self.directory.path());
        let duplicates = check_output(&acknowledged, read_with_java(&self.kafka.client, &self.output_topic).await);
        println!("{} acknowledged, none lost or reordered, {} repeated", acknowledged.len(), duplicates.len());
        self.resume_times.retain(|(_, time)| *time > MAX_RESUME_TIME);
        assert_eq!(self.resume_times, [], "work resumed later than {MAX_RESUME_TIME:?} after recovery");
        duplicates
    }
}

/// Returns the current addresses of all brokers except `excluded`, as a `bootstrap.servers` value.
pub(crate) fn list_brokers_except(excluded: Option<i32>) -> String {
    let output = run_command(&mut make_kafka_script_command(&["bootstrap"]));
    let included = (1..).zip(output.trim().split(',')).filter(|&(broker, _)| Some(broker) != excluded);
    Vec::from_iter(included.map(|(_, address)| address)).join(",")
}

async fn connect(addresses: &str) -> Client {
    Client::connect(Settings::new(addresses).unwrap()).await.unwrap()
}

fn start_verifiable_producer(topic: &str, directory: &Path) -> KillOnDrop {
    let settings = directory.join("producer.properties");
    let properties = "enable.idempotence=true\nretries=1000\nrequest.timeout.ms=5000\ndelivery.timeout.ms=300000\n";
    fs::write(&settings, properties).unwrap();
    let mut producer = create_tool_command(&["verifiable-producer", "--topic", topic]);
    producer.args(["--throughput", "50", "--repeating-keys", "60", "--command-config"]).arg(settings);
    // It logs a warning for every retry, which would flood the test's output.
    producer.stderr(File::create(directory.join("log")).unwrap());
    KillOnDrop(producer.stdout(File::create(directory.join("events")).unwrap()).spawn().unwrap())
}

fn read_acknowledged(directory: &Path) -> Vec<(RecordId, String)> {
    let events = fs::read_to_string(directory.join("events")).unwrap();
    let events = events.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let record = |event: Value| {
        let id = (event["partition"].as_i64().unwrap() as i32, event["offset"].as_i64().unwrap());
        (id, event["value"].as_str().unwrap().to_owned())
    };
    events.filter(|event| event["name"] == "producer_send_success").map(record).collect()
}

async fn read_with_java(client: &Client, topic: &str) -> Vec<Call> {
    let partitions = client.describe_topic(topic).await.unwrap().topic_partitions();
    let count: i64 = client.list_offsets(&partitions, OffsetSpec::Latest).require_all().await.unwrap().iter().sum();
    let mut consumer = create_tool_command(&["consume", "--topic", topic, "--from-beginning"]);
    let output = run_command(consumer.args(["--timeout-ms", "180000", "--max-messages", &count.to_string()]));
    let calls = Vec::from_iter(output.lines().filter_map(|line| serde_json::from_str(line).ok()));
    let probe_count = output.lines().filter(|&line| line == PROBE).count();
    assert_eq!((calls.len() + probe_count) as i64, count);
    calls
}

fn check_output(acknowledged: &[(RecordId, String)], calls: Vec<Call>) -> Vec<Vec<Call>> {
    let (mut written, mut latest_inputs) = (HashSet::new(), HashMap::new());
    let mut calls_by_input = HashMap::<RecordId, Vec<Call>>::new();
    for call in calls {
        assert!(written.insert((call.input, call.started_ns)), "the producer wrote {call:?} twice");
        if !calls_by_input.contains_key(&call.input) {
            assert!(latest_inputs.insert(call.key.clone(), call.input) < Some(call.input), "{call:?} is out of order");
        }
        calls_by_input.entry(call.input).or_default().push(call);
    }
    for (id, value) in acknowledged {
        assert!(calls_by_input.get(id).is_some_and(|calls| calls[0].value == *value), "{id:?} was lost");
    }
    calls_by_input.into_values().filter(|calls| calls.len() > 1).collect()
}
