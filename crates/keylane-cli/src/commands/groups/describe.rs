//! The three views of `groups --describe`: offsets, members and state.

use std::collections::{BTreeMap, BTreeSet};

use keylane_client::{Client, GroupDescription, Isolation, OffsetSpec, TopicPartition};
use serde::Serialize;

use super::committed_progress::decode_progress;
use crate::error::{Error, Result};
use crate::output::{Row, format_or_dash, print_notice};
use crate::progress;

pub(super) async fn describe_groups(client: &Client, ids: &[String]) -> Result<Vec<GroupDescription>> {
    let mut groups = Vec::new();
    for id in progress::create_bar(ids.len() as u64).wrap_iter(ids.iter()) {
        let make_missing_error =
            || Error::failed(format_args!("group {id:?} does not exist; see `keylane groups --list`"));
        groups.push(client.admin().describe_group(id).await?.ok_or_else(make_missing_error)?);
    }
    Ok(groups)
}

#[derive(Serialize)]
pub(super) struct OffsetRow<'a> {
    group: &'a str,
    topic: String,
    partition: i32,
    current_offset: Option<i64>,
    /// Unknown while the partition is unavailable, and so are the next two.
    log_end_offset: Option<i64>,
    lag: Option<i64>,
    /// The lag, minus what the progress map shows to be finished above the committed offset.
    unfinished: Option<u64>,
    consumer_id: Option<&'a str>,
    host: Option<&'a str>,
    client_id: Option<&'a str>,
}

impl Row for OffsetRow<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "GROUP",
        "TOPIC",
        "PARTITION",
        "CURRENT-OFFSET",
        "LOG-END-OFFSET",
        "LAG",
        "UNFINISHED",
        "CONSUMER-ID",
        "HOST",
        "CLIENT-ID",
    ];

    fn format_cells(&self) -> Vec<String> {
        vec![
            self.group.to_owned(),
            self.topic.clone(),
            self.partition.to_string(),
            format_or_dash(self.current_offset),
            format_or_dash(self.log_end_offset),
            format_or_dash(self.lag),
            format_or_dash(self.unfinished),
            format_or_dash(self.consumer_id),
            format_or_dash(self.host),
            format_or_dash(self.client_id),
        ]
    }
}

pub(super) async fn build_offset_rows<'a>(
    client: &Client,
    groups: &'a [GroupDescription],
) -> Result<Vec<OffsetRow<'a>>> {
    let mut described = Vec::new();
    let mut all_partitions = BTreeSet::new();
    for group in progress::create_bar(groups.len() as u64).wrap_iter(groups.iter()) {
        let commits = client.admin().offsets(&group.id).list_committed().await?;
        let owners: BTreeMap<_, _> = group
            .members
            .iter()
            .flat_map(|member| member.partitions.iter().map(move |owned| (owned, member)))
            .collect();
        let partitions = BTreeSet::from_iter(commits.keys().chain(owners.keys().copied()).cloned());
        if partitions.is_empty() {
            print_notice(format_args!("Group {:?} has no offsets and no assigned partitions.", group.id));
        }
        all_partitions.extend(partitions.iter().cloned());
        described.push((group, commits, owners, partitions));
    }
    // One lookup for all groups, so that an unavailable partition costs one delay and one warning.
    let ends = load_end_offsets(client, &Vec::from_iter(all_partitions)).await;
    let mut rows = Vec::new();
    for (group, commits, owners, partitions) in described {
        for partition in &partitions {
            let end = ends.get(partition).copied();
            let (commit, owner) = (commits.get(partition), owners.get(partition));
            let offset = commit.map(|commit| commit.position.offset);
            rows.push(OffsetRow {
                group: &group.id,
                topic: partition.topic.to_string(),
                partition: partition.partition,
                current_offset: offset,
                log_end_offset: end,
                lag: offset.zip(end).map(|(offset, end)| end - offset),
                unfinished: commit
                    .zip(end)
                    .map(|(commit, end)| decode_progress(client, partition, commit).count_remaining_records(end)),
                consumer_id: owner.map(|owner| owner.id.as_str()),
                host: owner.map(|owner| owner.host.as_str()),
                client_id: owner.map(|owner| owner.client_id.as_str()),
            });
        }
    }
    Ok(rows)
}

/// Omits each unavailable partition, with a warning.
async fn load_end_offsets(client: &Client, partitions: &[TopicPartition]) -> BTreeMap<TopicPartition, i64> {
    let lookup = client.list_offsets_with_isolation(partitions, OffsetSpec::Latest, Isolation::ReadUncommitted);
    let mut ends = BTreeMap::new();
    for (partition, result) in lookup.wait_for_responses().await {
        match result {
            Ok(end) => _ = ends.insert(partition, end),
            Err(error) => tracing::warn!("{error}"),
        }
    }
    ends
}

#[derive(Serialize)]
pub(super) struct MemberRow<'a> {
    group: &'a str,
    consumer_id: &'a str,
    group_instance_id: Option<&'a str>,
    host: &'a str,
    client_id: &'a str,
    assignment: BTreeMap<&'a str, Vec<i32>>,
}

impl Row for MemberRow<'_> {
    const HEADINGS: &'static [&'static str] =
        &["GROUP", "CONSUMER-ID", "GROUP-INSTANCE-ID", "HOST", "CLIENT-ID", "#PARTITIONS", "ASSIGNMENT"];

    fn format_cells(&self) -> Vec<String> {
        let join_partitions = |partitions: &[i32]| partitions.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
        let topics: Vec<_> =
            self.assignment.iter().map(|(topic, owned)| format!("{topic}:{}", join_partitions(owned))).collect();
        vec![
            self.group.to_owned(),
            self.consumer_id.to_owned(),
            format_or_dash(self.group_instance_id),
            self.host.to_owned(),
            format_or_dash(Some(self.client_id)),
            self.assignment.values().map(Vec::len).sum::<usize>().to_string(),
            format_or_dash(Some(topics.join(";"))),
        ]
    }
}

pub(super) fn build_member_rows(groups: &[GroupDescription]) -> Vec<MemberRow<'_>> {
    let mut rows = Vec::new();
    for group in groups {
        if group.members.is_empty() {
            print_notice(format_args!("Group {:?} has no members.", group.id));
        }
        for member in &group.members {
            let mut assignment = BTreeMap::<_, Vec<_>>::new();
            for owned in &member.partitions {
                assignment.entry(&*owned.topic).or_default().push(owned.partition);
            }
            rows.push(MemberRow {
                group: &group.id,
                consumer_id: &member.id,
                group_instance_id: member.instance_id.as_deref(),
                host: &member.host,
                client_id: &member.client_id,
                assignment,
            });
        }
    }
    rows
}

#[derive(Serialize)]
pub(super) struct StateRow<'a> {
    group: &'a str,
    coordinator: String,
    coordinator_id: i32,
    assignment_strategy: &'a str,
    state: &'a str,
    members: usize,
}

impl Row for StateRow<'_> {
    const HEADINGS: &'static [&'static str] =
        &["GROUP", "COORDINATOR (ID)", "ASSIGNMENT-STRATEGY", "STATE", "#MEMBERS"];

    fn format_cells(&self) -> Vec<String> {
        vec![
            self.group.to_owned(),
            format!("{} ({})", self.coordinator, self.coordinator_id),
            format_or_dash(Some(self.assignment_strategy)),
            self.state.to_owned(),
            self.members.to_string(),
        ]
    }
}

pub(super) fn build_state_rows(groups: &[GroupDescription]) -> Vec<StateRow<'_>> {
    let rows = groups.iter().map(|group| StateRow {
        group: &group.id,
        coordinator: group.coordinator.address.to_string(),
        coordinator_id: group.coordinator.id,
        assignment_strategy: &group.assignor,
        state: &group.state,
        members: group.members.len(),
    });
    rows.collect()
}
