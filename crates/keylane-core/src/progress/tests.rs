use proptest::prelude::*;

use super::size::{Shape, capacity_bits};
use super::*;

fn make_fingerprint() -> Fingerprint {
    Fingerprint::new("cluster", &TopicPartition::new("orders", 3))
}

fn make_sample_map() -> ProgressMap {
    ProgressMap {
        committed: 100,
        frontier: 901,
        leader_epoch: Some(7),
        order: OrderMode::Key,
        unfinished: 44,
        listed: vec![640, 641, 650, 900],
        entries: vec![
            Entry { lane: LaneKey::of_key(Some(b"abc")), offset: 100, attempts: 3 },
            Entry { lane: LaneKey::NullKey, offset: 350, attempts: 0 },
        ],
    }
}

prop_compose! {
    fn any_map()(committed in 0..1i64 << 50, span_bits in 1..40u32)(
        committed in Just(committed),
        span in Just(1i64 << span_bits),
        listed in prop::collection::btree_set(0..1i64 << span_bits, 0..300),
        entries in prop::collection::vec((any::<u64>(), 0..1i64 << span_bits, 0..4096u32), 0..40),
    ) -> ProgressMap {
        let entry = |(hash, offset, attempts)| Entry { lane: LaneKey::Key(hash), offset: committed + offset, attempts };
        ProgressMap {
            frontier: committed + span,
            listed: listed.into_iter().map(|offset| committed + offset).collect(),
            entries: entries.into_iter().map(entry).collect(),
            ..ProgressMap::empty(committed, OrderMode::Key)
        }
    }
}

#[test]
fn format_version_1_is_stable() {
    let stored = "kl1:AAAAAAAAAGTCTOK6WuqdmgAAAAcKyELAACHivX5SJLzlQAAANPoAAABBYcgoAcjWWSYX";
    assert_eq!(make_sample_map().encode(make_fingerprint(), DEFAULT_LIMIT_CHARS), stored);
    assert_eq!(ProgressMap::decode(stored, 100, make_fingerprint()), Ok(Some(make_sample_map())));
}

#[test]
fn decode_rejects_wrong_offset_wrong_fingerprint_and_corrupt_text() {
    let text = make_sample_map().encode(make_fingerprint(), DEFAULT_LIMIT_CHARS);
    let mirror = Fingerprint::new("mirror", &TopicPartition::new("orders", 3));
    assert_eq!(ProgressMap::decode(&text, 150, make_fingerprint()), Err(MapError::OffsetMismatch(100)));
    assert_eq!(ProgressMap::decode(&text, 100, mirror), Err(MapError::FingerprintMismatch));
    assert_eq!(ProgressMap::decode(&text[..text.len() - 4], 100, make_fingerprint()), Err(MapError::Corrupt));
}

#[test]
fn metadata_of_other_clients_decodes_to_none() {
    for foreign in ["", "bAAFGgA=", "kgo-1f0c"] {
        assert_eq!(ProgressMap::decode(foreign, 100, make_fingerprint()), Ok(None));
    }
}

#[test]
fn default_limit_fits_200_entries_and_1000_listed_offsets() {
    let shape = Shape { span: 4_000_000_000, entries: 200, listed: 1000, listed_span: 2000 };
    assert!(shape.bits() <= capacity_bits(DEFAULT_LIMIT_CHARS));
}

proptest! {
    #[test]
    fn map_round_trips_within_its_size_bound(map in any_map()) {
        let text = map.encode(make_fingerprint(), usize::MAX);
        prop_assert_eq!(ProgressMap::decode(&text, map.committed, make_fingerprint()), Ok(Some(map.clone())));
        let shape = Shape {
            span: (map.frontier - map.committed) as u64,
            entries: map.entries.len() as u64,
            listed: map.listed.len() as u64,
            listed_span: (map.frontier - map.resume_offset()) as u64,
        };
        prop_assert!(capacity_bits(text.len()) <= shape.bits());
    }

    #[test]
    fn oversized_map_is_truncated_at_a_lower_frontier(map in any_map(), limit in 0..600usize) {
        let text = map.encode(make_fingerprint(), limit);
        prop_assert!(text.len() <= limit);
        if let Some(truncated) = ProgressMap::decode(&text, map.committed, make_fingerprint()).unwrap() {
            prop_assert_eq!(&truncated, &map.truncate_at(truncated.frontier));
        }
    }

    #[test]
    fn arbitrary_body_is_rejected_or_decodes_to_a_consistent_map(body in prop::collection::vec(any::<u8>(), 0..80)) {
        codec::check_any_body(&body);
    }
}
