//! Prints the time to verify, decompress and parse one 100-byte record, in each codec: `cargo bench -p keylane-wire`.

use std::hint::black_box;
use std::time::Instant;

use keylane_wire::{BATCH_HEADER_BYTES, BatchBuilder, Compression, ProducerInfo, WireError, batches};

const BATCH_BYTES: usize = 64 << 10;
const BATCH_COUNT: u64 = 32;
const ROUND_COUNT: usize = 200;

fn main() -> Result<(), WireError> {
    for compression in Compression::ALL {
        let log = write_log(compression)?;
        // The fastest round is the one that other processes disturbed least.
        let rounds: Result<Vec<f64>, _> = (0..ROUND_COUNT).map(|_| measure_nanoseconds_per_record(&log)).collect();
        println!("{:>6}: {:5.1} ns per record", compression.name(), rounds?.into_iter().fold(f64::MAX, f64::min));
    }
    Ok(())
}

fn write_log(compression: Compression) -> Result<Vec<u8>, WireError> {
    let mut log = Vec::new();
    for batch in 0..BATCH_COUNT {
        let mut builder = BatchBuilder::new();
        while builder.size() < BATCH_BYTES {
            let index = batch * 1000 + builder.record_count() as u64;
            let random = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let key = format!("key-{:08}", random % 100_000);
            let value = format!(r#"{{"id":{index},"token":"{random:x}","state":"placed","amount":{}}}"#, random % 977);
            builder.append(index as i64 / 100, Some(key.as_bytes()), Some(format!("{value:100}").as_bytes()), &[]);
        }
        log.extend(builder.finish(ProducerInfo::NONE, compression)?);
    }
    Ok(log)
}

fn measure_nanoseconds_per_record(log: &[u8]) -> Result<f64, WireError> {
    let (mut decompressed, mut records, mut record_count) = (vec![0; 2 * BATCH_BYTES], Vec::with_capacity(1024), 0);
    let start = Instant::now();
    for batch in batches(log) {
        let batch = batch?;
        batch.verify_crc()?;
        if batch.compression() == Compression::None {
            batch.parse_records(batch.bytes(), BATCH_HEADER_BYTES..batch.bytes().len(), 0, &mut records)?;
        } else {
            let size = batch.decompress_to_slice(&mut decompressed)?;
            batch.parse_records(&decompressed, 0..size, 0, &mut records)?;
        }
        record_count += black_box(&records).len();
        records.clear();
    }
    Ok(start.elapsed().as_nanos() as f64 / record_count as f64)
}
