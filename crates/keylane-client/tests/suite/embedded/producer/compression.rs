//! Compression on the thread pool, which only a multi-thread runtime uses. These tests run on the real clock.

use super::*;

/// Large and small batches alternate, so later compressions can finish before earlier ones.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn compressed_batches_stay_in_order_through_retries() {
    let (broker, producer) = create_producer(
        2,
        &[("compression.type", "gzip"), ("batch.size", "100"), ("retry.backoff.ms", "1"), ("buffer.memory", "200000")],
    )
    .await;
    let faults = [Fault::LoseReply, Fault::Disconnect, Fault::Error(ResponseError::NotEnoughReplicas.code())];
    let mut random = fastrand::Rng::with_seed(1);
    broker.intercept(move |request| {
        random.choice(faults).filter(|_| request.api == Api::Produce && random.u8(..20) == 0)
    });

    let expected =
        Vec::from_iter((0..100).map(|index| format!("{index} ").repeat(if index % 3 == 0 { 5000 } else { 30 })));
    for value in &expected {
        for partition in 0..2 {
            producer.send(Message::new("t").partition(partition).value(value)).await.unwrap();
        }
    }
    producer.flush().await.unwrap();
    assert!(read_values(&broker, 0) == expected && read_values(&broker, 1) == expected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn compressed_batch_that_is_too_large_is_split_and_compressed_again() {
    let broker = Broker::builder().max_message_bytes(2000).build();
    broker.create_topic("t", 1);
    let producer = Producer::new(&connect(&broker, &[("compression.type", "gzip"), ("linger.ms", "600000")]).await);
    let mut random = fastrand::Rng::with_seed(1);
    let expected = Vec::from_iter((0..40).map(|_| String::from_iter((0..200).map(|_| random.alphanumeric()))));
    for value in &expected {
        producer.send(Message::new("t").value(value)).await.unwrap();
    }
    producer.flush().await.unwrap();

    assert_eq!(read_values(&broker, 0), expected);
    let log = broker.read("t", 0).concat();
    let codecs = Vec::from_iter(batches(&log).map(|batch| batch.unwrap().compression()));
    assert!(codecs.len() > 1 && codecs.iter().all(|&codec| codec == Compression::Gzip), "{codecs:?}");
}
