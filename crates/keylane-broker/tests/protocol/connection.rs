//! A raw connection that sends single requests, and constructors for the most common requests.

use std::io;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchRequest, ProduceRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use keylane_broker::Broker;
use keylane_wire::{BatchBuilder, Compression, ProducerInfo};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

pub(crate) const TOPIC: &str = "orders";

pub(crate) fn to_protocol_string<T: From<StrBytes>>(value: &str) -> T {
    StrBytes::from_string(value.to_owned()).into()
}

pub(crate) fn add_test_topic(broker: Broker) -> Broker {
    broker.create_topic(TOPIC, 2);
    broker
}

/// Builds a batch with one record for each of `keys`, at timestamps 1,000 ms, 2,000 ms and so on.
pub(crate) fn make_producer_batch(keys: &[&str], producer: ProducerInfo) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for (second, key) in (1..).zip(keys) {
        builder.append(second * 1000, Some(key.as_bytes()), Some(b"value"), &[]);
    }
    builder.finish(producer, Compression::None).unwrap()
}

pub(crate) fn make_batch(keys: &[&str]) -> Vec<u8> {
    make_producer_batch(keys, ProducerInfo::NONE)
}

pub(crate) fn make_produce_request(batch: Vec<u8>) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(batch.into()));
    let topic = TopicProduceData::default().with_name(to_protocol_string(TOPIC)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

pub(crate) fn make_fetch_partition(offset: i64) -> FetchPartition {
    FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 20)
}

pub(crate) fn make_fetch_request(partitions: Vec<FetchPartition>) -> FetchRequest {
    let topic = FetchTopic::default().with_topic(to_protocol_string(TOPIC)).with_partitions(partitions);
    FetchRequest::default().with_min_bytes(1).with_max_wait_ms(5000).with_topics(vec![topic])
}

/// Encodes `request` without its length prefix.
pub(crate) fn encode_request<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut frame = Vec::new();
    header
        .with_client_id(Some(to_protocol_string("test-client")))
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();
    frame
}

pub(crate) struct TestConnection(pub(crate) DuplexStream);

impl TestConnection {
    pub(crate) fn connect_to_node(broker: &Broker, node: usize) -> io::Result<Self> {
        let bootstrap = broker.bootstrap();
        let (host, port) = bootstrap.split(',').nth(node - 1).unwrap().split_once(':').unwrap();
        broker.connect(host, port.parse().unwrap()).map(Self)
    }

    pub(crate) fn new(broker: &Broker) -> Self {
        Self::connect_to_node(broker, 1).unwrap()
    }

    pub(crate) async fn write_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.0.write_u32(frame.len() as u32).await?;
        self.0.write_all(frame).await
    }

    pub(crate) async fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut frame = vec![0; self.0.read_u32().await? as usize];
        self.0.read_exact(&mut frame).await?;
        Ok(frame.into())
    }

    /// Returns once the broker has received the request, since a paused clock advances only when all tasks are idle.
    pub(crate) async fn send<R: Request>(&mut self, version: i16, request: R) {
        self.write_frame(&encode_request(version, &request)).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }

    pub(crate) async fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> io::Result<R> {
        let mut frame = self.read_frame().await?;
        ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        Ok(R::decode(&mut frame, version).unwrap())
    }

    pub(crate) async fn try_call<R: Request>(&mut self, version: i16, request: R) -> io::Result<R::Response> {
        self.write_frame(&encode_request(version, &request)).await?;
        self.receive(version).await
    }

    pub(crate) async fn call<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.try_call(version, request).await.unwrap()
    }

    pub(crate) async fn produce(&mut self, batch: Vec<u8>) -> PartitionProduceResponse {
        self.call(9, make_produce_request(batch)).await.responses.remove(0).partition_responses.remove(0)
    }

    pub(crate) async fn fetch(&mut self, partition: FetchPartition) -> PartitionData {
        self.call(12, make_fetch_request(vec![partition])).await.responses.remove(0).partitions.remove(0)
    }
}
