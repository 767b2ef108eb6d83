//! `keylane run` with an endpoint whose response body never ends.

use keylane_client::{OffsetSpec, TopicPartition};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::{Service, TopicFixture};

#[tokio::test]
async fn response_status_determines_the_outcome_although_the_body_never_ends() {
    for (status, expected_dead_letter_count) in [(200, 0), (422, 2)] {
        let fixture = TopicFixture::new(1).await;
        fixture.send_numbers(0..2, 1).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (name, address) = (&fixture.name, listener.local_addr().unwrap());
        let dead_letter_topic = fixture.kafka.create_topic("rejected", "--partitions 1").await;
        let flags = format!("--topic {name} --group {name} --http http://{address} --dead-letter {dead_letter_topic}");
        let mut service = Service::start(&mut fixture.kafka.make_command(&format!("run {flags}")));
        let server = tokio::spawn(async move {
            let mut open_streams = Vec::new();
            loop {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                let response = format!("HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n");
                stream.write_all(response.as_bytes()).await.unwrap();
                open_streams.push(stream);
            }
        });
        fixture.wait_for_zero_lag().await;
        service.stop().await;
        server.abort();
        let partitions = [TopicPartition::new(dead_letter_topic.as_str(), 0)];
        let end_offsets = fixture.client.list_offsets(&partitions, OffsetSpec::Latest).require_all().await.unwrap();
        assert_eq!(end_offsets, [expected_dead_letter_count]);
    }
}
