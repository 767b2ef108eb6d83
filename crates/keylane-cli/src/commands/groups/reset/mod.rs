//! `groups --reset-offsets`: computes the new offsets of every group first, and commits them only under `--execute`.

mod args;
mod offsets_file;
mod plan;

use keylane_client::Client;

pub(super) use self::args::Args;
use self::plan::{Change, Plan};
use crate::error::{Error, Result};
use crate::output::{print_line, print_notice, print_rows};

pub(super) async fn run(client: &Client, groups: &[String], args: &Args, json: bool) -> Result<()> {
    let mut plan = Plan::default();
    for group in groups {
        plan.add_group(client, group, args).await?;
    }
    if plan.changes.is_empty() && plan.failures.is_empty() {
        return Err(Error::failed("there are no offsets to reset; check the group's name, or name a --topic"));
    }
    if args.execute {
        plan = commit_changes(client, plan).await;
    } else if !args.dry_run {
        print_notice("Nothing was changed: add --execute to commit these offsets.");
    }
    let kept_count: u64 = plan.changes.iter().map(|change| change.kept_count).sum();
    if kept_count > 0 {
        print_notice(format_args!(
            "{kept_count} unfinished record(s) from before that time are kept; --force drops them."
        ));
    }
    if args.export {
        for Change { group, topic, partition, new_offset, .. } in &plan.changes {
            match groups {
                [_] => print_line(format_args!("{topic},{partition},{new_offset}"))?,
                _ => print_line(format_args!("{group},{topic},{partition},{new_offset}"))?,
            }
        }
    } else {
        print_rows(&plan.changes, json)?;
    }
    if plan.failures.is_empty() { Ok(()) } else { Err(Error::for_partitions("left unchanged", &plan.failures)) }
}

/// Returns the plan with only the changes that were committed, and with the errors of the others.
async fn commit_changes<'a>(client: &Client, plan: Plan<'a>) -> Plan<'a> {
    let mut results = Vec::new();
    for group_changes in plan.changes.chunk_by(|left, right| left.group == right.group) {
        let commits = group_changes.iter().map(Change::to_commit).collect();
        results.extend(client.admin().offsets(group_changes[0].group).commit(commits).await);
    }
    let mut outcome = Plan { changes: Vec::new(), failures: plan.failures };
    for (change, result) in plan.changes.into_iter().zip(results) {
        match result {
            Ok(()) => outcome.changes.push(change),
            Err(error) => outcome.failures.push(error),
        }
    }
    outcome
}
