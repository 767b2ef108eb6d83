//! Chooses the partitions of one fetch request, and divides the budget between them.

use tokio::time::Instant;

use super::budget::FetchBudget;
use super::command::CursorId;
use super::cursor::Cursor;
use super::cursor_table::CursorTable;
use crate::FetchSettings;

/// The minimum share per partition. With less, a response is more overhead than data.
const MIN_SHARE_BYTES: usize = 32 << 10;
/// A batch's length field ends after this many bytes, so a limit with that much to spare reveals the next batch's size.
const SIZE_PREFIX_BYTES: usize = 12;

/// The partitions of one request.
#[derive(Default)]
pub(super) struct FetchPlan {
    /// The limit on the whole response.
    pub(super) max_bytes: usize,
    /// Each cursor with its size limit, in the order in which the broker should serve them.
    pub(super) requested: Vec<(CursorId, usize)>,
    /// The requested cursors whose logs are known to have more records.
    pub(super) behind: Vec<CursorId>,
    /// The estimated size of the first batch, which the broker sends even if it exceeds every limit.
    pub(super) first_batch_bytes: usize,
    pub(super) omits_cursors: bool,
    /// Whether a cursor has had no response at its position yet, so that the request must not wait at the broker.
    pub(super) has_new_position: bool,
}

/// Plans a request of at most `max_bytes` to broker `node`, and updates which of its cursors are over their share.
pub(super) fn plan_fetch(
    cursors: &mut CursorTable,
    budget: &FetchBudget,
    settings: &FetchSettings,
    node: i32,
    max_bytes: usize,
    now: Instant,
) -> FetchPlan {
    let share_bytes = get_share_bytes(cursors, budget);
    let max_partition_bytes = to_byte_count(settings.max_partition_bytes).max(1);
    let mut candidates = Vec::from_iter(cursors.iter_mut().filter(|(_, cursor)| cursor.get_node() == Some(node)));
    candidates.sort_by_key(|(_, cursor)| cursor.served_sequence);
    let mut plan = FetchPlan { max_bytes, ..FetchPlan::default() };
    let mut expected_bytes = 0;
    let mut needs_scan = false;
    for (id, cursor) in candidates {
        let available_bytes = share_bytes.saturating_sub(cursor.held_bytes);
        let min_useful_bytes = (share_bytes / 2).min(max_partition_bytes).max(cursor.batch_bytes);
        cursor.is_over_share = cursor.held_bytes > 0 && available_bytes < min_useful_bytes;
        let is_response_full = cursor.is_behind() && expected_bytes >= max_bytes;
        if cursor.is_over_share || is_response_full || !cursor.can_fetch() {
            plan.omits_cursors = true;
            continue;
        }
        if cursor.is_unobserved(now) {
            cursor.require_replacement_check();
            plan.omits_cursors = true;
            needs_scan = true;
            continue;
        }
        plan.has_new_position |= cursor.is_new_to_broker || cursor.log_range.is_none();
        let limit_bytes =
            round_to_batches(available_bytes.min(max_partition_bytes), cursor.batch_bytes).min(max_partition_bytes);
        if cursor.is_behind() {
            if plan.behind.is_empty() {
                plan.first_batch_bytes = cursor.batch_bytes;
            }
            plan.behind.push(id);
            expected_bytes += limit_bytes;
        }
        plan.requested.push((id, limit_bytes));
    }
    if needs_scan {
        cursors.schedule_scan(now);
    }
    plan
}

/// The most that one partition may hold. Stalled bytes are subtracted first, so each further partition that stalls
/// takes less, and some budget always remains.
fn get_share_bytes(cursors: &CursorTable, budget: &FetchBudget) -> usize {
    let is_active = |cursor: &Cursor| cursor.held_bytes > 0 || cursor.log_range.is_none() || cursor.is_behind();
    let active_count = cursors.iter().filter(|(_, cursor)| is_active(cursor)).count().max(1);
    let min_share_bytes = MIN_SHARE_BYTES.min(budget.limit_bytes() / 64);
    (budget.get_usable_bytes() / (active_count + 1)).max(min_share_bytes)
}

/// A limit near `available_bytes` that ends just after a batch, and covers at least one. A broker fills the limit
/// exactly, and the truncated last batch is discarded and fetched again.
fn round_to_batches(available_bytes: usize, batch_bytes: usize) -> usize {
    match available_bytes.checked_div(batch_bytes) {
        Some(count) => count.max(1) * batch_bytes + batch_bytes / 16 + SIZE_PREFIX_BYTES,
        None => available_bytes.max(SIZE_PREFIX_BYTES),
    }
}

/// Converts a size setting to a byte count. A negative value counts as 0.
pub(super) fn to_byte_count(setting: i32) -> usize {
    setting.max(0) as usize
}
