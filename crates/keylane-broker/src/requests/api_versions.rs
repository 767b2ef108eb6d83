//! ApiVersions: which requests the broker serves.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, ApiVersionsResponse};

use super::context::{Context, get_error_code};
use crate::Api;
use crate::error::ConnectionError;

pub(super) fn handle(context: &Context<'_>) -> Result<Vec<u8>, ConnectionError> {
    let settings = &context.broker.settings;
    let api_versions = Api::ALL.iter().filter(|&&api| !settings.get_versions(api).is_empty()).map(|&api| {
        let (min, max) = settings.get_versions(api).into_inner();
        // Like Kafka, advertise Produce from v0 but reject those old versions: otherwise librdkafka disables
        // compression.
        let min = if api == Api::Produce { 0 } else { min };
        ApiVersion::default().with_api_key(api.key() as i16).with_min_version(min).with_max_version(max)
    });
    let response = ApiVersionsResponse::default().with_api_keys(api_versions.collect());
    if settings.get_versions(Api::ApiVersions).contains(&context.version()) {
        context.encode(response.with_error_code(get_error_code(&context.check_injected_error())))
    } else {
        context.encode_as(0, response.with_error_code(ResponseError::UnsupportedVersion.code()))
    }
}
