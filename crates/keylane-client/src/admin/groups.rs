//! Lists, describes and deletes consumer groups of either protocol.

use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
};

use super::{Admin, take_single_entry};
use crate::connection::Connection;
use crate::group::{Offsets, decode_assignment};
use crate::protocol::to_str_bytes;
use crate::{BrokerMetadata, Error, ErrorKind, GroupProtocol, Result, TopicPartition};

/// A group in a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its `group.id`.
    pub id: String,
    /// Its state as Kafka names it, such as `Stable` or `Empty`.
    pub state: String,
    /// Its rebalance protocol.
    pub protocol: GroupProtocol,
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its `group.id`.
    pub id: String,
    /// Its state as Kafka names it, such as `Stable` or `Empty`.
    pub state: String,
    /// Its rebalance protocol.
    pub protocol: GroupProtocol,
    /// The assignor in use; empty if there is none now.
    pub assignor: String,
    /// The broker that coordinates it.
    pub coordinator: BrokerMetadata,
    /// Its members, sorted by id.
    pub members: Vec<MemberDescription>,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberDescription {
    /// Its member id.
    pub id: String,
    /// Its `group.instance.id`.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The address that it connects from.
    pub host: String,
    /// Its assigned partitions, sorted.
    pub partitions: Vec<TopicPartition>,
}

/// A group's state, protocol, assignor and members.
type GroupDetails = (String, GroupProtocol, String, Vec<MemberDescription>);

impl Admin {
    /// Lists the consumer groups that the principal may describe, sorted by id.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let attempt = || async {
            let cluster = self.client.refresh_metadata().await?;
            try_join_all(cluster.brokers.values().map(|broker| self.list_broker_groups(broker))).await
        };
        let mut groups = self.client.run_with_retries(attempt).await?.concat();
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        groups.dedup_by(|a, b| a.id == b.id);
        Ok(groups)
    }

    async fn list_broker_groups(&self, broker: &BrokerMetadata) -> Result<Vec<GroupListing>> {
        let response = self.client.get_connection_to(broker).await?.send(&ListGroupsRequest::default()).await?;
        Error::check_code(response.error_code, || format!("cannot list the groups of broker {}", broker.id))
            .map_err(|error| error.with_broker(broker))?;
        // A group that only ever committed offsets has no protocol type. Connect and Streams groups have their own.
        let groups =
            response.groups.into_iter().filter(|group| matches!(group.protocol_type.as_str(), "consumer" | ""));
        let listings = groups.map(|group| GroupListing {
            id: group.group_id.to_string(),
            state: group.group_state.to_string(),
            protocol: if group.group_type.eq_ignore_ascii_case("consumer") {
                GroupProtocol::Consumer
            } else {
                GroupProtocol::Classic
            },
        });
        Ok(listings.collect())
    }

    /// Describes `group`, or returns `None` if it does not exist.
    pub async fn describe_group(&self, group: &str) -> Result<Option<GroupDescription>> {
        let attempt = || async {
            let coordinator = self.client.find_coordinator(group).await?;
            let connection = self.client.get_connection_to(&coordinator).await?;
            let details = match describe_consumer_group(&connection, group).await? {
                None => describe_classic_group(&connection, group).await?,
                details => details,
            };
            Ok(details.map(|(state, protocol, assignor, mut members)| {
                members.sort_by(|a, b| a.id.cmp(&b.id));
                for member in &mut members {
                    member.partitions.sort();
                }
                GroupDescription { id: group.to_owned(), state, protocol, assignor, coordinator, members }
            }))
        };
        self.client.run_with_retries(attempt).await
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![GroupId(to_str_bytes(group))]);
        let attempt = || async {
            let connection = self.client.get_connection_to(&self.client.find_coordinator(group).await?).await?;
            let code = take_single_entry(connection.send(&request).await?.results)?.error_code;
            let reason = match ResponseError::try_from_code(code) {
                Some(ResponseError::NonEmptyGroup) => "it has members; stop them first",
                Some(ResponseError::GroupIdNotFound) => "it does not exist",
                _ => return Error::check_code(code, || format!("cannot delete group {group:?}")),
            };
            Err(Error::new(ErrorKind::Broker(code), format!("cannot delete group {group:?}: {reason}")))
        };
        self.client.run_with_retries(attempt).await
    }

    /// Returns a handle that reads and commits the offsets of `group`. Brokers accept such a commit only while the
    /// group has no members.
    pub fn offsets(&self, group: &str) -> Offsets {
        Offsets::new(&self.client, group)
    }
}

/// `None` if the group is not a KIP-848 group, or the broker has no such groups.
async fn describe_consumer_group(connection: &Connection, group: &str) -> Result<Option<GroupDetails>> {
    if connection.get_version::<ConsumerGroupDescribeRequest>().is_err() {
        return Ok(None);
    }
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![GroupId(to_str_bytes(group))]);
    let found = take_single_entry(connection.send(&request).await?.groups)?;
    if let Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) =
        ResponseError::try_from_code(found.error_code)
    {
        return Ok(None);
    }
    Error::check_code(found.error_code, || format!("cannot describe group {group:?}"))?;
    let members = found.members.into_iter().map(|member| {
        let topics = member.assignment.topic_partitions.iter();
        let partitions = topics.flat_map(|topic| {
            topic.partitions.iter().map(|index| TopicPartition::new(topic.topic_name.as_str(), *index))
        });
        MemberDescription {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: partitions.collect(),
        }
    });
    Ok(Some((
        found.group_state.to_string(),
        GroupProtocol::Consumer,
        found.assignor_name.to_string(),
        members.collect(),
    )))
}

async fn describe_classic_group(connection: &Connection, group: &str) -> Result<Option<GroupDetails>> {
    let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(to_str_bytes(group))]);
    let found = take_single_entry(connection.send(&request).await?.groups)?;
    Error::check_code(found.error_code, || format!("cannot describe group {group:?}"))?;
    if found.group_state.as_str() == "Dead" {
        return Ok(None);
    }
    let is_consumer = found.protocol_type.as_str() == "consumer";
    let members = found.members.into_iter().map(|member| {
        let has_assignment = is_consumer && !member.member_assignment.is_empty();
        Ok(MemberDescription {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: if has_assignment { decode_assignment(member.member_assignment)? } else { Vec::new() },
        })
    });
    Ok(Some((
        found.group_state.to_string(),
        GroupProtocol::Classic,
        found.protocol_data.to_string(),
        members.collect::<Result<_>>()?,
    )))
}
