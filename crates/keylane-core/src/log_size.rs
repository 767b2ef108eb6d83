//! Estimates where a partition's last N bytes begin, from the sizes of the ranges that were fetched.

use std::ops::Range;

/// Above this count, adjacent samples are merged.
const MAX_SAMPLE_COUNT: usize = 64;

#[derive(Clone, Debug)]
struct Sample {
    offsets: Range<i64>,
    bytes: f64,
}

/// The measured sizes of offset ranges of one partition.
#[derive(Debug, Default)]
pub struct LogSize {
    /// Ascending and disjoint.
    samples: Vec<Sample>,
}

impl LogSize {
    /// Records that `offsets` take `bytes` in the log.
    pub fn add_sample(&mut self, offsets: Range<i64>, bytes: usize) {
        let Some(gap) = self.find_gap(offsets.clone()) else { return };
        let bytes = bytes as f64 * (gap.end - gap.start) as f64 / (offsets.end - offsets.start) as f64;
        if self.samples.len() == MAX_SAMPLE_COUNT {
            self.merge_smallest_pair();
        }
        let index = self.samples.partition_point(|sample| sample.offsets.start < gap.start);
        self.samples.insert(index, Sample { offsets: gap, bytes });
    }

    /// Forgets the ranges that end at or below `offset`.
    pub fn drop_samples_below(&mut self, offset: i64) {
        self.samples.retain(|sample| sample.offsets.end > offset);
    }

    /// Returns the first part of `offsets` that no sample covers.
    pub fn find_gap(&self, mut offsets: Range<i64>) -> Option<Range<i64>> {
        for sample in &self.samples {
            if sample.offsets.start > offsets.start {
                offsets.end = offsets.end.min(sample.offsets.start);
                break;
            }
            offsets.start = offsets.start.max(sample.offsets.end);
        }
        (!offsets.is_empty()).then_some(offsets)
    }

    /// Prefers a pair without a gap between them, which merging would hide.
    fn merge_smallest_pair(&mut self) {
        let get_cost = |&index: &usize| {
            let (earlier, later) = (&self.samples[index - 1], &self.samples[index]);
            (earlier.offsets.end != later.offsets.start, (earlier.bytes + later.bytes) as u64)
        };
        if let Some(index) = (1..self.samples.len()).min_by_key(get_cost) {
            let later = self.samples.remove(index);
            self.samples[index - 1].offsets.end = later.offsets.end;
            self.samples[index - 1].bytes += later.bytes;
        }
    }

    /// Returns the offset from which the log up to `end_offset` takes `bytes`. Ranges that were not fetched count
    /// with the mean size of those that were.
    pub fn find_start_of_last(&self, bytes: u64, end_offset: i64) -> Option<i64> {
        let offset_count: i64 = self.samples.iter().map(|sample| sample.offsets.end - sample.offsets.start).sum();
        let sampled_bytes: f64 = self.samples.iter().map(|sample| sample.bytes).sum();
        if sampled_bytes == 0.0 {
            return None;
        }
        let mean_bytes = sampled_bytes / offset_count as f64;
        let (mut offset, mut remaining_bytes) = (end_offset, bytes as f64);
        for Sample { offsets, bytes } in self.samples.iter().rev() {
            let gap_bytes = (offset - offsets.end).max(0) as f64 * mean_bytes;
            if gap_bytes >= remaining_bytes {
                break;
            }
            remaining_bytes -= gap_bytes;
            if *bytes >= remaining_bytes {
                return Some(offsets.end - ((offsets.end - offsets.start) as f64 * remaining_bytes / bytes) as i64);
            }
            remaining_bytes -= bytes;
            offset = offsets.start;
        }
        Some(offset.saturating_sub((remaining_bytes / mean_bytes) as i64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fetched_ranges_count_with_their_size_and_others_with_the_mean() {
        let mut size = LogSize::default();
        size.add_sample(1000..1100, 100);
        size.add_sample(1100..1200, 1900);
        size.add_sample(1100..1200, 1900);
        let starts = [500, 1950, 2950, 4000].map(|bytes| size.find_start_of_last(bytes, 1300));
        assert_eq!(starts, [1250, 1150, 1050, 900].map(Some));
    }

    #[test]
    fn merging_keeps_the_total_size() {
        let mut size = LogSize::default();
        (0..1000).for_each(|index| size.add_sample(index * 10..index * 10 + 10, 100));
        assert_eq!((size.samples.len(), size.find_start_of_last(50_000, 10_000)), (MAX_SAMPLE_COUNT, Some(5000)));
    }
}
