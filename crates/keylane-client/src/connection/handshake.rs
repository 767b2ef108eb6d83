//! The handshake before a connection's first request: version negotiation, authentication and the cluster id check.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use tokio::time::Instant;

use super::context::ConnectionContext;
use super::writer::Writer;
use crate::protocol::{Api, BrokerVersions, RequestSender, to_str_bytes};
use crate::{Error, ErrorKind, Result};

/// What the handshake established.
pub(super) struct Session {
    /// When the login must be renewed, if ever.
    pub(super) renew_at: Option<Instant>,
    /// The version of ApiVersions that the broker accepted.
    pub(super) api_versions_version: i16,
    pub(super) round_trip_time: Duration,
}

pub(super) async fn perform_handshake(writer: &mut Writer<'_>) -> Result<Session> {
    let state = writer.state;
    let context = &state.context;
    let protocol = context.settings.security.protocol;
    let set_hint = |applies: bool, text| *state.disconnect_hint.lock() = if applies { text } else { "" };
    set_hint(protocol.uses_tls(), "; it may require a client certificate (ssl.keystore.location)");
    let started_at = Instant::now();
    let api_versions_version = negotiate_versions(writer).await?;
    let round_trip_time = started_at.elapsed();
    set_hint(!protocol.uses_sasl(), "; it may want a SASL login");
    context.security.start_login(writer, &state.address).await?;
    let renew_at = context.security.finish_login(writer, &state.address).await?;
    check_cluster(context, writer).await?;
    set_hint(false, "");
    Ok(Session { renew_at, api_versions_version, round_trip_time })
}

/// Versions before 3 leave out the software's name and version.
pub(super) fn make_api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(to_str_bytes("keylane"))
        .with_client_software_version(to_str_bytes(env!("CARGO_PKG_VERSION")))
}

/// Stores the broker's versions, and returns the version of ApiVersions that it accepted.
async fn negotiate_versions(writer: &mut Writer<'_>) -> Result<i16> {
    let request = make_api_versions_request();
    let mut version = *ApiVersionsRequest::SUPPORTED_VERSIONS.end();
    let mut frame = writer.exchange_frames(&request, version).await?;
    // The error response has the layout of version 0, so only its error code, after the correlation id, can be parsed.
    if frame.get(4..6) == Some(&ResponseError::UnsupportedVersion.code().to_be_bytes()) {
        version = 0;
        frame = writer.exchange_frames(&request, version).await?;
    }
    let response = writer.state.decode::<ApiVersionsRequest>(frame, version)?;
    Error::check_code(response.error_code, || format!("cannot negotiate API versions with {}", writer.state.address))?;
    writer.state.versions.get_or_init(|| BrokerVersions::from_response(&response));
    Ok(version)
}

/// An address can be reassigned to another cluster, where the same topics and offsets identify other records.
async fn check_cluster(context: &ConnectionContext, writer: &mut Writer<'_>) -> Result<()> {
    let request = MetadataRequest::default().with_topics(Some(Vec::new())).with_allow_auto_topic_creation(false);
    let Some(found) = writer.send_request(&request).await?.cluster_id else { return Ok(()) };
    let expected = context.cluster_id.get_or_init(|| found.to_string());
    if expected == found.as_str() {
        return Ok(());
    }
    let address = &writer.state.address;
    let message = format!("{address} now belongs to cluster {found}, not {expected}; restart to use the new cluster");
    Err(Error::new(ErrorKind::WrongCluster, message))
}
