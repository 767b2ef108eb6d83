//! The session timeout of a KIP-848 group, which is a broker setting that no heartbeat response carries.

use std::time::Duration;

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use keylane_core::membership::Session;
use tokio::time::sleep;

use super::coordinator_connection::CoordinatorConnection;
use super::heartbeat::InFlight;
use crate::protocol::to_str_bytes;
use crate::{Error, ErrorKind, Result};

/// Kafka's default for `group.consumer.session.timeout.ms`.
pub(super) const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// Kafka's default for `group.consumer.max.session.timeout.ms`.
const MAX_SESSION_TIMEOUT: Duration = Duration::from_secs(60);

const GROUP_RESOURCE: i8 = 32;
const CONFIG_NAME: &str = "consumer.session.timeout.ms";

/// A group's timeout can be changed while it runs.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The broker logs every denied request.
const DENIED_RETRY_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct SessionTimeout {
    connection: CoordinatorConnection,
    /// `None` until the broker has reported it.
    known: Option<Duration>,
    request: InFlight<Result<Duration>>,
    has_logged_failure: bool,
}

impl SessionTimeout {
    pub(super) fn new(connection: CoordinatorConnection) -> Self {
        let mut timeout = Self { connection, known: None, request: InFlight::idle(), has_logged_failure: false };
        timeout.schedule_request(Duration::ZERO);
        timeout
    }

    /// Waits for the next response, and stores it. Safe to cancel.
    pub(super) async fn refresh(&mut self) {
        let delay = match self.request.wait_for_result().await {
            Ok(timeout) => {
                self.known = Some(timeout);
                REFRESH_INTERVAL
            }
            Err(error) if error.is_retriable() => RETRY_INTERVAL,
            Err(error) => {
                if self.known.is_none() && !self.has_logged_failure {
                    self.has_logged_failure = true;
                    tracing::info!(
                        "{error}; without the DescribeConfigs ACL on the group, work pauses whenever no heartbeat is \
                         confirmed for the broker's heartbeat interval"
                    );
                }
                DENIED_RETRY_INTERVAL
            }
        };
        self.schedule_request(delay);
    }

    fn schedule_request(&mut self, delay: Duration) {
        let connection = self.connection.clone();
        self.request.start(async move {
            sleep(delay).await;
            read_session_timeout(&connection).await
        });
    }

    /// Kafka requires its session timeout to exceed `broker_heartbeat_interval`, so that interval is a safe lower
    /// bound. A member that cannot read the timeout pauses after that interval, and keeps its partitions for the
    /// default timeout.
    pub(super) fn configure_session(&self, session: &mut Session, broker_heartbeat_interval: Duration) {
        session.set_session_timeout(self.known.unwrap_or(DEFAULT_SESSION_TIMEOUT));
        session.set_pause_timeout(self.known.is_none().then_some(broker_heartbeat_interval));
    }

    /// How long the session of a crashed member may last.
    pub(super) fn get_upper_bound(&self) -> Duration {
        self.known.unwrap_or(MAX_SESSION_TIMEOUT)
    }
}

/// Reads the group's effective timeout from its coordinator. This needs the DescribeConfigs ACL on the group.
async fn read_session_timeout(connection: &CoordinatorConnection) -> Result<Duration> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(GROUP_RESOURCE)
        .with_resource_name(to_str_bytes(&connection.group))
        .with_configuration_keys(Some(vec![to_str_bytes(CONFIG_NAME)]));
    let response = connection.send(&DescribeConfigsRequest::default().with_resources(vec![resource])).await?;
    for result in response.results {
        connection.check_error_code(result.error_code, format_args!("reading {CONFIG_NAME} of"))?;
        let config = result.configs.iter().find(|config| config.name.as_str() == CONFIG_NAME);
        if let Some(millis) = config.and_then(|config| config.value.as_ref()?.parse::<u32>().ok()) {
            return Ok(Duration::from_millis(millis.into()));
        }
    }
    Err(Error::new(
        ErrorKind::Unsupported,
        format!("the broker does not report {CONFIG_NAME} of group {}", connection.group),
    ))
}
