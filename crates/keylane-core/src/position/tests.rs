use super::MoveReason::*;
use super::*;

/// A leader's log, which responds as Kafka's leader epoch cache does.
struct Log {
    /// Each epoch with its first offset. The last one is the leader's.
    epochs: Vec<(i32, i64)>,
    end_offset: i64,
    /// The highest leader epoch that another broker knows.
    highest_epoch: i32,
    supports_epochs: bool,
    batch: Option<BatchFingerprint>,
}

impl Log {
    fn new(epochs: &[(i32, i64)], end_offset: i64) -> Self {
        let highest_epoch = epochs[epochs.len() - 1].0;
        Self { epochs: epochs.to_vec(), end_offset, highest_epoch, supports_epochs: true, batch: None }
    }

    fn find_epoch_end(&self, requested: i32) -> EpochEnd {
        let later = self.epochs.iter().find(|(epoch, _)| *epoch > requested);
        let floor = self.epochs.iter().rfind(|(epoch, _)| *epoch <= requested);
        EpochEnd {
            epoch: floor.map_or(requested, |(epoch, _)| *epoch),
            end_offset: later.map_or(self.end_offset, |(_, first_offset)| *first_offset),
        }
    }

    fn validate(&self, position: Position, history: ReadHistory) -> ValidationStep {
        let leader_epoch = self.epochs.last().map(|(epoch, _)| *epoch);
        let mut validator = PositionValidator::new(position, leader_epoch, history, true);
        for _ in 0..10 {
            match validator.next_step() {
                ValidationStep::ReadHighestLeaderEpoch => validator.handle_highest_leader_epoch(self.highest_epoch),
                ValidationStep::ReadEpochEnd(epoch) => {
                    validator.handle_epoch_end(self.supports_epochs.then(|| self.find_epoch_end(epoch)));
                }
                ValidationStep::ReadBatch(_) => validator.handle_batch(self.batch),
                ValidationStep::ReadLogRange => validator.handle_log_range(self.epochs[0].1..=self.end_offset),
                last_step => return last_step,
            }
        }
        panic!("no result after 10 requests: {validator:?}");
    }

    fn validate_commit(&self, offset: i64, epoch: i32) -> ValidationStep {
        self.validate(Position::new(offset, epoch), ReadHistory::default())
    }
}

const VALID: ValidationStep = ValidationStep::Finish(PositionCheck::Valid);

fn make_move(offset: i64, epoch: i32, why: MoveReason) -> ValidationStep {
    ValidationStep::Finish(PositionCheck::Invalid { to: Position::new(offset, epoch), why })
}

fn make_history(epoch_ends: &[(i32, i64)]) -> ReadHistory {
    let mut history = ReadHistory::default();
    history.has_fetched = true;
    for &(epoch, end_offset) in epoch_ends {
        history.record_epoch_end(EpochEnd { epoch, end_offset });
    }
    history
}

#[test]
fn position_in_the_log_is_valid() {
    let log = Log::new(&[(0, 0), (2, 50)], 100);
    for (offset, epoch) in [(0, -1), (50, 0), (70, 2), (100, 2), (100, -1)] {
        assert_eq!(log.validate_commit(offset, epoch), VALID, "offset {offset}, epoch {epoch}");
    }
}

#[test]
fn epoch_without_records_is_no_divergence() {
    assert_eq!(Log::new(&[(0, 0), (2, 50)], 100).validate_commit(50, 1), VALID);
}

#[test]
fn truncation_moves_to_the_end_of_the_last_common_epoch() {
    let log = Log::new(&[(0, 0), (2, 50)], 100);
    assert_eq!(log.validate_commit(60, 0), make_move(50, 0, Truncated));
    assert_eq!(log.validate_commit(60, 1), make_move(50, 0, Truncated));
}

#[test]
fn divergence_below_the_leaders_epoch_end_is_found_from_the_history() {
    let position = Position::new(100, 5);
    let log = Log::new(&[(3, 0), (4, 40), (6, 120)], 130);
    assert_eq!(log.validate(position, make_history(&[(3, 40), (4, 90)])), make_move(90, 4, Truncated));
    // The reader never saw epoch 4, so the logs diverge within epoch 3.
    assert_eq!(log.validate(position, make_history(&[(3, 30)])), make_move(30, 3, Truncated));
    assert_eq!(log.validate(position, make_history(&[(3, 60)])), make_move(40, 3, Truncated));
}

#[test]
fn divergence_without_a_history_moves_to_the_start_of_the_conflicting_epoch() {
    assert_eq!(Log::new(&[(3, 0), (4, 40), (6, 120)], 130).validate_commit(100, 5), make_move(40, 3, Truncated));
    assert_eq!(Log::new(&[(0, 7), (6, 120)], 130).validate_commit(100, 5), make_move(7, -1, Truncated));
}

#[test]
fn retention_moves_to_the_log_start() {
    let log = Log::new(&[(400, 200), (600, 220)], 230);
    for epoch in [-1, 5, 400, 500] {
        assert_eq!(log.validate_commit(100, epoch), make_move(200, -1, Retention), "epoch {epoch}");
    }
}

#[test]
fn stale_leader_moves_nothing() {
    let log = Log { highest_epoch: 1, ..Log::new(&[(0, 0)], 5) };
    for (offset, epoch) in [(3, 1), (8, 1), (8, -1)] {
        assert_eq!(log.validate_commit(offset, epoch), ValidationStep::WaitForMetadata(1));
    }
}

#[test]
fn unknown_epoch_or_shorter_log_in_the_same_epoch_is_a_recreation() {
    let log = Log::new(&[(0, 0)], 5);
    assert_eq!(log.validate_commit(3, 1), make_move(0, -1, Recreated));
    assert_eq!(log.validate_commit(8, 0), make_move(0, -1, Recreated));
}

#[test]
fn offset_past_the_end_moves_to_the_end() {
    assert_eq!(Log::new(&[(0, 0)], 5).validate_commit(999, -1), make_move(5, -1, Truncated));
}

#[test]
fn log_range_decides_when_the_broker_has_no_epoch_ends() {
    let log = Log { supports_epochs: false, ..Log::new(&[(0, 0), (2, 50)], 100) };
    assert_eq!(log.validate_commit(60, 0), VALID);
    assert_eq!(log.validate(Position::new(160, 0), make_history(&[])), make_move(0, -1, Truncated));
}

#[test]
fn last_batch_distinguishes_recreation_from_compaction() {
    let read = BatchFingerprint {
        base_offset: 7,
        next_offset: 10,
        leader_epoch: 0,
        max_timestamp_ms: 500,
        record_count: 3,
        checksum: Some(1),
    };
    let recreated = make_move(0, -1, Recreated);
    for (batch, expected) in [
        (None, VALID),
        (Some(read), VALID),
        (Some(BatchFingerprint { record_count: 2, max_timestamp_ms: 400, checksum: Some(2), ..read }), VALID),
        (Some(BatchFingerprint { base_offset: 10, next_offset: 12, checksum: Some(2), ..read }), VALID),
        (Some(BatchFingerprint { checksum: Some(2), ..read }), recreated),
        (Some(BatchFingerprint { base_offset: 6, checksum: None, ..read }), recreated),
        (Some(BatchFingerprint { record_count: 2, max_timestamp_ms: 900, checksum: Some(2), ..read }), recreated),
    ] {
        let mut history = make_history(&[]);
        history.last_batch = Some(read);
        let log = Log { batch, ..Log::new(&[(0, 0)], 20) };
        assert_eq!(log.validate(Position::new(10, 0), history), expected, "{batch:?}");
    }
}
