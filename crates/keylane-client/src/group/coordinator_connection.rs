//! A connection to a group's coordinator that follows it when it moves.

use std::fmt::Display;
use std::sync::Arc;

use kafka_protocol::messages::GroupId;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::coordinator::Coordinator;
use crate::connection::{Connection, RequestOptions};
use crate::error::RecoveryAction;
use crate::protocol::{Api, to_str_bytes};
use crate::{Address, Client, Error, ErrorKind, Result};

/// One dedicated connection to the coordinator, opened on demand. Clones share it.
#[derive(Clone)]
pub(super) struct CoordinatorConnection {
    pub(super) client: Client,
    pub(super) group: Arc<str>,
    pub(super) coordinator: Arc<Coordinator>,
    /// The connection, and the token that is cancelled when the coordinator moves to another broker.
    connection: Arc<Mutex<Option<(Connection, CancellationToken)>>>,
}

impl CoordinatorConnection {
    pub(super) fn new(client: &Client, group: &str) -> Self {
        let group = Arc::<str>::from(group);
        let coordinator = Arc::new(Coordinator::new(client, group.clone()));
        Self { client: client.clone(), group, coordinator, connection: Arc::default() }
    }

    /// Another connection that follows the same coordinator.
    pub(super) fn create_sibling(&self) -> Self {
        Self { connection: Arc::default(), ..self.clone() }
    }

    pub(super) fn get_group_id(&self) -> GroupId {
        GroupId(to_str_bytes(&self.group))
    }

    pub(super) async fn send<R: Api>(&self, request: &R) -> Result<R::Response> {
        self.send_with(request, RequestOptions::default()).await
    }

    /// Sends `request` to the coordinator. It fails without waiting for the response if the coordinator moves.
    pub(super) async fn send_with<R: Api>(&self, request: &R, options: RequestOptions) -> Result<R::Response> {
        let (connection, moved) = self.get_connection().await?;
        let result = self.run_until_moved(&moved, connection.send_with(request, options)).await;
        if result.is_err() && !moved.is_cancelled() {
            self.coordinator.invalidate();
        }
        result
    }

    /// Opens the connection unless it is open, and returns the coordinator's address.
    pub(super) async fn connect(&self) -> Result<Address> {
        let (connection, _) = self.get_connection().await?;
        Ok(connection.address().clone())
    }

    async fn get_connection(&self) -> Result<(Connection, CancellationToken)> {
        let previous = self.connection.lock().clone().filter(|(_, moved)| !moved.is_cancelled());
        match previous {
            Some((connection, _)) if connection.is_closed() => self.disconnect(),
            Some(open) => return Ok(open),
            None => {}
        }
        let location = self.coordinator.find_location().await?;
        let connection = self.run_until_moved(&location.moved, self.client.open_connection_to(&location.broker)).await;
        if connection.is_err() && !location.moved.is_cancelled() {
            self.coordinator.invalidate();
        }
        Ok(self.connection.lock().insert((connection?, location.moved)).clone())
    }

    async fn run_until_moved<T>(
        &self,
        moved: &CancellationToken,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            // A response from a replaced coordinator must not renew the lease.
            biased;
            () = moved.cancelled() => {
                Err(Error::new(ErrorKind::NoLeader, format!("the coordinator of group {} has moved", self.group)))
            }
            result = future => result,
        }
    }

    /// Makes the next request look the coordinator up again.
    pub(super) fn disconnect(&self) {
        self.connection.lock().take();
        self.coordinator.invalidate();
    }

    /// Converts an error code to an error, and disconnects if it says that another broker is the coordinator.
    pub(super) fn check_error_code(&self, code: i16, action: impl Display) -> Result<()> {
        let Err(error) = Error::check_code(code, || format!("{action} group {}", self.group)) else { return Ok(()) };
        if error.get_default_action() == RecoveryAction::FindCoordinator {
            self.disconnect();
        }
        Err(match self.coordinator.get_broker() {
            Some(broker) => error.with_broker(&broker),
            None => error,
        })
    }
}

/// The Kafka error code of `error`, if it has one.
pub(super) fn get_response_error(error: &Error) -> Option<kafka_protocol::ResponseError> {
    error.code().and_then(kafka_protocol::ResponseError::try_from_code)
}
