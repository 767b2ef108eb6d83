//! A checker for loss and order that uses one bit per record, so that it adds little to the measured memory.

use std::sync::Arc;
use std::time::Duration;

use keylane::RawRecord;
use parking_lot::Mutex;

/// Records are numbered from 0. A record's value is its number, a space, and the number of its key's previous record,
/// if there is one.
#[derive(Clone)]
pub(crate) struct DeliveryBitmap(Arc<Mutex<Counts>>);

struct Counts {
    handled_bits: Vec<u64>,
    handled_count: usize,
    duplicate_count: usize,
    reordered_count: usize,
}

impl Counts {
    fn is_handled(&self, number: usize) -> bool {
        self.handled_bits[number / 64] >> (number % 64) & 1 == 1
    }
}

pub(crate) fn make_value(number: usize, previous: Option<usize>) -> String {
    previous.map_or_else(|| format!("{number} "), |previous| format!("{number} {previous}"))
}

impl DeliveryBitmap {
    pub(crate) fn new(record_count: usize) -> Self {
        let counts = Counts {
            handled_bits: vec![0; record_count.div_ceil(64)],
            handled_count: 0,
            duplicate_count: 0,
            reordered_count: 0,
        };
        Self(Arc::new(Mutex::new(counts)))
    }

    pub(crate) fn record_delivery(&self, record: &RawRecord) {
        let mut fields = record.raw_value().unwrap().split(|&byte| byte == b' ');
        let mut parse_next_number = || str::from_utf8(fields.next()?).ok()?.parse::<usize>().ok();
        let (number, previous) = (parse_next_number().unwrap(), parse_next_number());
        let mut counts = self.0.lock();
        if counts.is_handled(number) {
            counts.duplicate_count += 1;
            return;
        }
        counts.handled_bits[number / 64] |= 1 << (number % 64);
        counts.handled_count += 1;
        counts.reordered_count += usize::from(previous.is_some_and(|previous| !counts.is_handled(previous)));
    }

    /// Waits until `record_count` records are handled. The timeout restarts whenever the count increases.
    pub(crate) async fn wait_for_handled_count(&self, record_count: usize) {
        let get_handled_count = || self.0.lock().handled_count;
        while get_handled_count() < record_count {
            let previous_count = get_handled_count();
            crate::support::wait_until("more records are handled", async || {
                get_handled_count() > previous_count || previous_count >= record_count
            })
            .await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Asserts that no record was lost or reordered, and returns the number of duplicate deliveries.
    #[track_caller]
    pub(crate) fn assert_complete(&self, record_count: usize) -> usize {
        let counts = self.0.lock();
        assert_eq!((counts.handled_count, counts.reordered_count), (record_count, 0));
        counts.duplicate_count
    }
}
