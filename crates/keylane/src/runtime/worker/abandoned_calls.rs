//! Keeps the lane of a cancelled `blocking` call occupied until its thread returns.

use std::sync::Weak;

use super::decode::get_lane;
use crate::record::TrackAbandonedCall;
use crate::runtime::shared::Shared;

/// Returns the function that a `blocking` call invokes when it is dropped. It runs the user's lane function.
pub(in crate::runtime) fn make_abandoned_call_tracker(shared: Weak<Shared>) -> TrackAbandonedCall {
    Box::new(move |record, ended| {
        let Some(shared) = shared.upgrade() else { return };
        let (name, lane) = (record.topic_partition().clone(), get_lane(&shared.listener, record));
        shared.update(|state| state.add_abandoned_call(name.clone(), lane));
        if let Some(unlogged) = shared.try_acquire_log_line() {
            let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
            tracing::warn!(
                topic,
                partition,
                offset,
                unlogged,
                "a cancelled blocking call still runs; its lane waits until the thread returns"
            );
        }
        shared.control_tasks.clone().spawn(async move {
            ended.cancelled().await;
            shared.update(|state| state.partitions.remove_abandoned_call(name, lane));
        });
    })
}
