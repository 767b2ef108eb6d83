//! Records as ranges of a shared buffer. Nothing here copies or allocates per record.

use std::ops::Range;

use crate::{Batch, MAX_DECOMPRESSED_BYTES, Marker, WireError, varint};

/// A header's name and value. Names are bytes, since a broker does not check that they are UTF-8.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Seven fields of one byte each.
const MIN_RECORD_BYTES: usize = 7;

/// One record, as ranges of the buffer that it was parsed from.
///
/// The methods that take a buffer need that same one, and may panic on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordView {
    /// The record's offset in its partition.
    pub offset: i64,
    /// Milliseconds since the Unix epoch, or -1 for none.
    pub timestamp_ms: i64,
    key: Field,
    /// The headers are between the end of `value` and `end`.
    value: Field,
    end: u32,
}

/// A nullable byte range. A negative `length` means null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Field {
    start: u32,
    length: i32,
}

impl Field {
    /// Reads a length at `position` and advances past that many bytes. Returns `None` if they are not all in `data`.
    #[inline(always)]
    fn read(data: &[u8], position: &mut usize) -> Option<Field> {
        let length = varint::read(data, position)?;
        if length < -1 || length > (data.len() - *position) as i64 {
            return None;
        }
        let field = Field { start: *position as u32, length: length as i32 };
        *position += length.max(0) as usize;
        Some(field)
    }

    #[inline]
    fn end(self) -> usize {
        self.start as usize + self.length.max(0) as usize
    }

    #[inline]
    fn range(self) -> Option<Range<usize>> {
        (self.length >= 0).then(|| self.start as usize..self.end())
    }

    #[inline]
    fn get_bytes(self, buffer: &[u8]) -> Option<&[u8]> {
        self.range().map(|range| &buffer[range])
    }
}

impl RecordView {
    /// The key; `None` is a null key, which differs from an empty one.
    #[inline]
    pub fn key<'a>(&self, buffer: &'a [u8]) -> Option<&'a [u8]> {
        self.key.get_bytes(buffer)
    }

    /// The value; `None` is a tombstone.
    #[inline]
    pub fn value<'a>(&self, buffer: &'a [u8]) -> Option<&'a [u8]> {
        self.value.get_bytes(buffer)
    }

    /// The key's byte range in the buffer.
    #[inline]
    pub fn key_range(&self) -> Option<Range<usize>> {
        self.key.range()
    }

    /// The value's byte range in the buffer.
    #[inline]
    pub fn value_range(&self) -> Option<Range<usize>> {
        self.value.range()
    }

    /// Iterates over the headers, which are parsed lazily.
    #[inline]
    pub fn headers<'a>(&self, buffer: &'a [u8]) -> Headers<'a> {
        let data = &buffer[..self.end as usize];
        let mut position = self.value.end();
        let remaining_count = varint::read(data, &mut position).unwrap_or(0) as usize;
        Headers { data, position, remaining_count }
    }

    /// The encoded size of the key, value and headers, which is what [`copy_out`](Self::copy_out) allocates.
    #[inline]
    pub fn size(&self) -> usize {
        (self.end - self.key.start) as usize
    }

    /// Copies this record into a new buffer, so that retaining it does not retain all of `buffer`.
    pub fn copy_out(&self, buffer: &[u8]) -> (Vec<u8>, RecordView) {
        let start = self.key.start;
        let view = RecordView {
            key: Field { start: 0, ..self.key },
            value: Field { start: self.value.start - start, ..self.value },
            end: self.end - start,
            ..*self
        };
        (buffer[start as usize..self.end as usize].to_vec(), view)
    }
}

/// A record's headers, in order. Names may repeat.
#[derive(Clone, Debug, Default)]
pub struct Headers<'a> {
    data: &'a [u8],
    position: usize,
    remaining_count: usize,
}

impl<'a> Headers<'a> {
    /// The value of the last header with this name, unless that is null.
    #[inline]
    pub fn last_value(self, name: &str) -> Option<&'a [u8]> {
        self.filter(|&(other, _)| other == name.as_bytes()).last()?.1
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.remaining_count = self.remaining_count.checked_sub(1)?;
        let name = Field::read(self.data, &mut self.position)?.get_bytes(self.data)?;
        Some((name, Field::read(self.data, &mut self.position)?.get_bytes(self.data)))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining_count, Some(self.remaining_count))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl Batch<'_> {
    /// Verifies the CRC, decompresses up to [`MAX_DECOMPRESSED_BYTES`] and parses the records, into new allocations.
    pub fn decode(&self) -> Result<(Vec<u8>, Vec<RecordView>), WireError> {
        self.verify_crc()?;
        let (mut buffer, mut records) = (Vec::new(), Vec::new());
        self.decompress_into_vec(&mut buffer, MAX_DECOMPRESSED_BYTES)?;
        self.parse_records(&buffer, 0..buffer.len(), 0, &mut records)?;
        Ok((buffer, records))
    }

    /// Returns the transaction marker in this batch, or `None` for a data batch, an empty control batch or another
    /// control type.
    pub fn parse_marker(&self) -> Result<Option<Marker>, WireError> {
        if !self.is_control() {
            return Ok(None);
        }
        let (buffer, records) = self.decode()?;
        let Some(record) = records.first() else { return Ok(None) };
        // The key is a version and then a type, of two bytes each.
        match record.key(&buffer) {
            Some([_, _, 0, 0, ..]) => Ok(Some(Marker::Abort)),
            Some([_, _, 0, 1, ..]) => Ok(Some(Marker::Commit)),
            Some([_, _, _, _, ..]) => Ok(None),
            _ => Err(WireError::Corrupt("its control record has no type")),
        }
    }

    /// Appends a view of each record at or past `first_offset`.
    ///
    /// `buffer[range]` holds this batch's [`payload`](Self::payload), decompressed if necessary, and the views
    /// index `buffer`. Every length is checked here, headers included. On an error nothing is appended.
    pub fn parse_records(
        &self,
        buffer: &[u8],
        range: Range<usize>,
        first_offset: i64,
        records: &mut Vec<RecordView>,
    ) -> Result<(), WireError> {
        let first_index = records.len();
        self.parse_records_as_produced(buffer, range, first_offset, records)?;
        self.apply_log_append_time(&mut records[first_index..]);
        Ok(())
    }

    /// If the batch uses `LogAppendTime`, sets the timestamp of each of `records` to the broker's.
    #[inline]
    pub fn apply_log_append_time(&self, records: &mut [RecordView]) {
        if self.is_log_append_time() {
            for record in records {
                record.timestamp_ms = self.max_timestamp();
            }
        }
    }

    /// Like [`parse_records`](Self::parse_records), but each view has the timestamp that its record stores. Under
    /// `LogAppendTime` that is still the producer's, unless compaction has rewritten the batch.
    pub fn parse_records_as_produced(
        &self,
        buffer: &[u8],
        range: Range<usize>,
        first_offset: i64,
        records: &mut Vec<RecordView>,
    ) -> Result<(), WireError> {
        const MAX_BUFFER_BYTES: usize = i32::MAX as usize;
        if range.end > MAX_BUFFER_BYTES {
            return Err(WireError::TooLarge { limit: MAX_BUFFER_BYTES });
        }
        let count = self.record_count() as usize;
        if count > range.len() / MIN_RECORD_BYTES {
            return Err(WireError::Corrupt("its record count is too high for its payload size"));
        }
        let initial_length = records.len();
        records.reserve(count);
        if self.parse_all(&buffer[..range.end], range.start, first_offset, records).is_none() {
            records.truncate(initial_length);
            return Err(WireError::Corrupt("its records' lengths or offsets are inconsistent"));
        }
        Ok(())
    }

    fn parse_all(
        &self,
        data: &[u8],
        mut position: usize,
        first_offset: i64,
        records: &mut Vec<RecordView>,
    ) -> Option<()> {
        let (base_offset, last_offset) = (self.base_offset(), self.last_offset());
        let base_timestamp = self.base_timestamp();
        let mut previous_offset = base_offset - 1;
        // Brokers do not check the offset deltas of an uncompressed batch, so a faulty producer can repeat one. They do
        // reserve an offset for each record, which then follows from its index, until compaction removes a record.
        let is_dense = i64::from(self.record_count()) == last_offset - previous_offset;
        for _ in 0..self.record_count() {
            let length = usize::try_from(varint::read(data, &mut position)?).ok()?;
            let end = position.checked_add(length)?;
            let record = data.get(..end)?;
            // The first byte holds attributes, of which none is defined.
            let mut field_position = position + 1;
            let timestamp_ms = base_timestamp.wrapping_add(varint::read(record, &mut field_position)?);
            let offset_delta = varint::read(record, &mut field_position)?;
            let offset = if is_dense { previous_offset + 1 } else { base_offset.wrapping_add(offset_delta) };
            let key = Field::read(record, &mut field_position)?;
            let value = Field::read(record, &mut field_position)?;
            if record.get(field_position..)? != [0] {
                check_headers(record, field_position)?;
            }
            if offset < base_offset || offset > last_offset {
                return None;
            }
            // A repeated offset in a compacted batch is skipped, as by Java's consumer.
            if offset > previous_offset {
                if offset >= first_offset {
                    records.push(RecordView { offset, timestamp_ms, key, value, end: end as u32 });
                }
                previous_offset = offset;
            }
            position = end;
        }
        (position == data.len()).then_some(())
    }
}

/// Checks that the headers fill the rest of the record exactly, so that reading them later cannot fail.
fn check_headers(record: &[u8], mut position: usize) -> Option<()> {
    let count = u32::try_from(varint::read(record, &mut position)?).ok()?;
    for _ in 0..count {
        Field::read(record, &mut position)?.range()?;
        Field::read(record, &mut position)?;
    }
    (position == record.len()).then_some(())
}
