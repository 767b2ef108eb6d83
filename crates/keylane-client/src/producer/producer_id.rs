//! The producer id under which partitions assign their sequence numbers.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use kafka_protocol::messages::InitProducerIdRequest;
use keylane_wire::ProducerInfo;
use tokio::time::{Instant, sleep};

use super::pipeline::Pipeline;
use super::retry::{AccessWarning, get_recovery_action};
use crate::error::Phase;
use crate::{BoxFuture, Client, Error, Result};

pub(super) struct ProducerId {
    state: ProducerIdState,
    /// `Running` once an id was granted.
    phase: Phase,
    warning: AccessWarning,
}

enum ProducerIdState {
    /// The producer is not idempotent.
    Disabled,
    Unknown,
    Requesting(BoxFuture<'static, Result<ProducerInfo>>),
    Known(ProducerInfo),
    Failed(Error),
}

impl ProducerId {
    pub(super) fn new(is_idempotent: bool) -> Self {
        let state = if is_idempotent { ProducerIdState::Unknown } else { ProducerIdState::Disabled };
        Self { state, phase: Phase::Starting, warning: AccessWarning::default() }
    }

    /// Gives `pipeline` a producer id if it needs one, and returns whether it has one now.
    pub(super) fn assign_to(&mut self, pipeline: &mut Pipeline, client: &Client) -> Result<bool> {
        use ProducerIdState::*;
        match &self.state {
            _ if pipeline.has_producer_id() => {}
            Disabled => pipeline.assign_sequences(ProducerInfo::NONE),
            Known(stamp) if pipeline.exhausted_id != Some(stamp.id) => pipeline.assign_sequences(*stamp),
            Known(_) | Unknown => self.state = Requesting(Box::pin(request_producer_id(client.clone()))),
            Failed(error) if get_recovery_action(error, self.phase).is_retry() => {
                self.warning.log_if_due(error, Instant::now());
                pipeline.last_error = Some(error.clone());
                let client = client.clone();
                self.state = Requesting(Box::pin(async move {
                    sleep(client.settings().retry_backoff_max).await;
                    request_producer_id(client).await
                }));
            }
            Failed(error) => return Err(error.clone()),
            Requesting(_) => {}
        }
        Ok(pipeline.has_producer_id())
    }

    /// Ready when an InitProducerId request has completed.
    pub(super) fn poll_response(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let ProducerIdState::Requesting(request) = &mut self.state else { return Poll::Pending };
        match ready!(request.poll_unpin(context)) {
            Ok(stamp) => {
                self.state = ProducerIdState::Known(stamp);
                self.phase = Phase::Running;
            }
            Err(error) => self.state = ProducerIdState::Failed(error),
        }
        Poll::Ready(())
    }

    /// Once the waiting batches have failed, the next one requests an id again, as an ACL may be granted meanwhile.
    pub(super) fn clear_failure(&mut self) {
        if let ProducerIdState::Failed(_) = self.state {
            self.state = ProducerIdState::Unknown;
        }
    }

    /// Makes new pipelines use another id. A broker would discard a batch that restarts at sequence 0 under the old
    /// id as a duplicate, so this must follow the removal of any pipeline.
    pub(super) fn invalidate_id(&mut self) {
        if let ProducerIdState::Known(_) = self.state {
            self.state = ProducerIdState::Unknown;
        }
    }
}

async fn request_producer_id(client: Client) -> Result<ProducerInfo> {
    let request = InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
    client
        .run_with_retries(|| async {
            let response = client.get_any_connection().await?.send(&request).await?;
            Error::check_code(response.error_code, || "cannot start an idempotent producer (enable.idempotence)")?;
            Ok(ProducerInfo { id: response.producer_id.0, epoch: response.producer_epoch, sequence: 0 })
        })
        .await
}
