//! The invariants of decoding arbitrary bytes. The fuzz targets include this file too.

use keylane_wire::batches;

const MAX_BUFFER_BYTES: usize = 1 << 16;

/// Decodes every batch in `data` without verifying CRCs, and asserts that the accepted records are consistent.
pub(crate) fn check_decoding(data: &[u8]) {
    for batch in batches(data).flatten() {
        let (mut buffer, mut views) = (Vec::new(), Vec::new());
        let parsed = batch
            .decompress_into_vec(&mut buffer, MAX_BUFFER_BYTES)
            .and_then(|()| batch.parse_records(&buffer, 0..buffer.len(), 0, &mut views));
        assert!(buffer.len() <= MAX_BUFFER_BYTES);
        // Only a record that repeats an offset is skipped, and only if the batch has no offset reserved for it.
        let (record_count, offset_count) = (batch.record_count() as usize, batch.next_offset() - batch.base_offset());
        match parsed {
            Ok(()) if record_count as i64 == offset_count => assert_eq!(views.len(), record_count),
            Ok(()) => assert!((record_count.min(1)..=record_count).contains(&views.len())),
            Err(_) => assert!(views.is_empty()),
        }
        assert!(views.is_sorted_by(|earlier, later| earlier.offset < later.offset));
        for view in views {
            assert!((batch.base_offset()..batch.next_offset()).contains(&view.offset));
            assert_eq!(view.headers(&buffer).count(), view.headers(&buffer).len());
            let fields = [view.key(&buffer), view.value(&buffer)];
            assert!(fields.iter().flatten().map(|field| field.len()).sum::<usize>() < view.size());
        }
    }
}
