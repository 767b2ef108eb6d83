//! One Metadata request to one broker.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::{Topics, parse_topics};
use crate::connection::Connection;
use crate::protocol::to_topic_name;
use crate::{Error, ErrorKind, Result};

/// A request for the topics `names`, or for all topics. It never creates one.
pub(crate) fn build_metadata_request(names: Option<&BTreeSet<Arc<str>>>) -> MetadataRequest {
    let make_entry = |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(to_topic_name(name)));
    MetadataRequest::default()
        .with_topics(names.map(|names| names.iter().map(make_entry).collect()))
        .with_allow_auto_topic_creation(false)
}

pub(super) async fn request_metadata(
    connection: &Connection,
    names: Option<&BTreeSet<Arc<str>>>,
) -> Result<MetadataResponse> {
    let response = connection.send(&build_metadata_request(names)).await?;
    let address = connection.address();
    Error::check_code(response.error_code, || format!("{address} rejected the Metadata request"))
        .map_err(|error| error.with_broker_address(address))?;
    Ok(response)
}

/// A broker that is starting lists no brokers. It knows no topics either, which must not count as their deletion.
pub(super) fn check_started(connection: &Connection, response: &MetadataResponse) -> Result<()> {
    if response.brokers.is_empty() {
        let address = connection.address();
        return Err(
            Error::new(ErrorKind::NotReady, format!("{address} is still starting")).with_broker_address(address)
        );
    }
    Ok(())
}

/// One broker's view of the topics `names`.
pub(super) async fn request_topics(connection: &Connection, names: &BTreeSet<Arc<str>>) -> Result<Topics> {
    let response = request_metadata(connection, Some(names)).await?;
    check_started(connection, &response)?;
    Ok(parse_topics(&response).collect())
}
