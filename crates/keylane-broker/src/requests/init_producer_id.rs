//! InitProducerId: allocates an id for an idempotent producer. Transactional producers are rejected.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::context::Context;

pub(super) fn handle(context: &Context<'_>, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match context.check_injected_error().err().or(request.transactional_id.map(|_| ResponseError::InvalidRequest)) {
        Some(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
        None => response.with_producer_id((context.broker.lock_cluster().allocate_id() as i64).into()),
    }
}
