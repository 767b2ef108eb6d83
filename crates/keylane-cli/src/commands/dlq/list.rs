//! `keylane dlq list`: one row for each cause.

use jiff::Timestamp;
use keylane::dlq::Cause;

use super::selection::{Selection, check_availability};
use crate::common::CommonArgs;
use crate::error::Result;
use crate::output::{Row, format_or_dash, print_rows};
use crate::progress;

pub(super) async fn run(selection: Selection, common: &CommonArgs) -> Result<()> {
    let (letters, filter) = selection.open(common).await?;
    let bar = progress::create_bar(letters.get_offset_count());
    let causes = letters.causes(filter.clone(), move |scanned_count| bar.set_position(scanned_count)).await?;
    if causes.is_empty() {
        selection.print_empty_notice(&letters);
    }
    print_rows(&causes, selection.json)?;
    check_availability(&letters, &filter)
}

impl Row for Cause {
    const HEADINGS: &'static [&'static str] = &["COUNT", "REPLAYED", "OLDEST", "NEWEST", "TOPIC", "GROUP", "CAUSE"];

    fn format_cells(&self) -> Vec<String> {
        let (topic, group) = (format_or_dash(self.topic.as_ref()), format_or_dash(self.group.as_ref()));
        vec![
            self.count.to_string(),
            self.replayed.to_string(),
            format_age(self.oldest),
            format_age(self.newest),
            topic,
            group,
            self.cause.clone(),
        ]
    }
}

fn format_age(timestamp_ms: i64) -> String {
    match Timestamp::now().as_millisecond().saturating_sub(timestamp_ms).max(0) / 1000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
