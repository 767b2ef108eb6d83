//! Lane keys. Records with the same lane key are processed sequentially, in offset order.

/// How a listener groups the records of a partition into lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrderMode {
    /// One lane per key, and one for all records without a key.
    Key,
    /// One lane for the whole partition.
    Partition,
    /// Every record is a lane of its own.
    None,
    /// A user-supplied function returns each record's lane.
    Custom,
}

/// The identity of a lane within its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneKey {
    /// The records whose key has this hash. Keys that collide share a lane.
    Key(u64),
    /// The records without a key.
    NullKey,
    /// Every record of the partition.
    Partition,
    /// A lane whose key may differ in the next deployment, so it is never stored.
    Transient(u64),
}

impl LaneKey {
    /// Returns the lane key for `OrderMode::Key`. Stored progress maps contain this hash, so it must never change.
    #[inline]
    pub fn of_key(key: Option<&[u8]>) -> Self {
        key.map_or(Self::NullKey, |key| Self::Key(xxhash_rust::xxh3::xxh3_64(key)))
    }

    /// Whether a progress map can store this key.
    pub(crate) fn is_storable(self) -> bool {
        !matches!(self, Self::Transient(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_hash_is_xxh3_with_seed_zero() {
        assert_eq!(LaneKey::of_key(Some(b"")), LaneKey::Key(0x2D06_8005_38D3_94C2));
        assert_eq!(LaneKey::of_key(Some(b"abc")), LaneKey::Key(0x78AF_5F94_892F_3950));
        assert_eq!(LaneKey::of_key(None), LaneKey::NullKey);
    }
}
