//! Connects a listener before it starts, and validates its source and dead-letter topics.

use std::sync::Arc;
use std::time::Duration;

use keylane_client::{Client, ErrorKind, Settings, Subscription};

use super::plan::Plan;
use crate::dead_letter::publisher::DeadLetterPublisher;
use crate::error::Error;
use crate::listener::Storage;
use crate::table::Table;
use crate::target::Target;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// A listener's Kafka client, its dead-letter writer, and its inbox table if it uses `store_first`.
type Connections = (Client, DeadLetterPublisher, Option<Arc<dyn Table>>);

/// Connects the listener of `plan`, which has this `index` in its app. If `waits_for_kafka`, retriable errors are
/// retried indefinitely.
pub(super) fn connect_listener(
    plan: &Plan,
    target: Target,
    index: usize,
    waits_for_kafka: bool,
) -> impl Future<Output = Result<Connections, Error>> + use<> {
    let (settings, listener) = (plan.settings.clone(), plan.listener.clone());
    async move {
        let client = loop {
            match connect_to_kafka(target.clone(), settings.clone(), index, &listener.subscription).await {
                Err(Error::Kafka(error)) if waits_for_kafka && error.is_retriable() && !is_missing_topic(&error) => {
                    tracing::warn!(listener = listener.name, "waiting for Kafka: {error}");
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                result => break result?,
            }
        };
        let dead_letters = DeadLetterPublisher::new(
            &client,
            listener.subscription.clone(),
            listener.get_dead_letter_template(),
            listener.get_dead_letter_topic().is_some(),
            listener.dead_letter_partitions,
        );
        dead_letters.validate_topics().await?;
        let table = match listener.storage {
            Storage::Table(open_table) => Some(open_table().await?),
            Storage::Kafka | Storage::Invalid(_) => None,
        };
        Ok((client, dead_letters, table))
    }
}

async fn connect_to_kafka(
    target: Target,
    settings: Settings,
    index: usize,
    subscription: &Subscription,
) -> Result<Client, Error> {
    let client = target.connect_client(settings, index).await?;
    let Subscription::Topics(topics) = subscription else { return Ok(client) };
    for topic in topics {
        client.describe_topic(topic).await.map_err(|error| {
            if !is_missing_topic(&error) {
                return error;
            }
            let hint = format!("check its name, or create it: keylane topics --create --topic {topic}");
            error.with_message(format_args!("the topic {topic} does not exist; {hint}"))
        })?;
    }
    Ok(client)
}

fn is_missing_topic(error: &keylane_client::Error) -> bool {
    error.kind() == ErrorKind::UnknownTopic
}
