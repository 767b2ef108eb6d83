//! A partition of a dead-letter topic loses its leader after the topic was opened.

use keylane::dlq::{DeadLetters, Filter, Replay, ReplayError, ReplayOptions};
use keylane::testing::broker::Broker;
use tokio::time::Instant;

use crate::support::Cluster;
use crate::support::replay::{create_dlq, read_keys, run_replay};

/// Opens a dead-letter topic with two dead letters in each of three partitions.
async fn open_dead_letters(broker: &Broker) -> (Cluster, String, DeadLetters) {
    let kafka = Cluster::with_broker(broker, 2).await;
    let dlq = create_dlq(&kafka, 3, &[&b"a"[..]; 6]).await;
    let letters = DeadLetters::open(&kafka.client, &dlq).await.unwrap();
    (kafka, dlq, letters)
}

#[tokio::test(start_paused = true)]
async fn scan_continues_with_the_other_partitions_and_names_the_leaderless_one() {
    let broker = Broker::new();
    let (_kafka, dlq, letters) = open_dead_letters(&broker).await;
    broker.remove_leader(&dlq, 1);
    let (mut scan, mut partitions, started_at) = (letters.scan(Filter::default()), Vec::new(), Instant::now());
    while let Some(letter) = scan.next().await.unwrap() {
        partitions.push(letter.partition);
    }
    assert_eq!(partitions, [0, 0, 2, 2]);
    assert!(started_at.elapsed().as_secs() < 10, "{:?}", started_at.elapsed());
    let errors = letters.list_unavailable_partitions(&Filter::default());
    assert!(matches!(&errors[..], [error] if error.to_string().contains(&format!("{dlq}-1"))), "{errors:?}");
}

#[tokio::test(start_paused = true)]
async fn replay_continues_with_the_other_partitions_and_resumes_without_duplicates() {
    for is_lost_during_plan in [true, false] {
        let broker = Broker::new();
        let (kafka, dlq, letters) = open_dead_letters(&broker).await;
        if is_lost_during_plan {
            broker.remove_leader(&dlq, 1);
        }
        let replay = Replay::plan(&letters, ReplayOptions::default(), |_| ()).await.unwrap();
        // A partition that the plan excluded has no checkpoint, so the replay must skip it although it has recovered.
        if is_lost_during_plan {
            broker.move_leader(&dlq, 1, 1);
        } else {
            broker.remove_leader(&dlq, 1);
        }
        let result = replay.run(std::future::pending(), |_| ()).await;
        let Err(ReplayError::Incomplete(report)) = result else { panic!("{result:?}") };
        assert!(report.sent_count == 4 && report.to_string().contains(&format!("{dlq}-1")), "{report}");
        broker.move_leader(&dlq, 1, 1);
        assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 2);
        assert_eq!(read_keys(&kafka).await, Vec::from_iter(0..6));
    }
}
