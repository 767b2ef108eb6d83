//! The kind, name and hint of each of Kafka's error codes.

use kafka_protocol::ResponseError;

use super::kind::ErrorKind;

/// Returns the kind of a Kafka error code, and a hint to append to the message.
pub(super) fn classify_code(code: i16) -> (ErrorKind, &'static str) {
    use ResponseError::*;
    match ResponseError::try_from_code(code) {
        Some(UnknownTopicOrPartition | UnknownTopicId) => (ErrorKind::UnknownTopic, ""),
        Some(TopicAuthorizationFailed) => (ErrorKind::Auth, "; grant this user an ACL on the topic"),
        Some(GroupAuthorizationFailed) => (ErrorKind::Auth, "; grant this user an ACL on the group"),
        Some(ClusterAuthorizationFailed) => (ErrorKind::Auth, "; grant this user an ACL on the cluster"),
        Some(SaslAuthenticationFailed | UnsupportedSaslMechanism | IllegalSaslState) => (ErrorKind::Auth, ""),
        Some(OffsetMetadataTooLarge) => (ErrorKind::MetadataTooLarge, ""),
        Some(MessageTooLarge | RecordListTooLarge) => (ErrorKind::TooLarge, "; raise the topic's max.message.bytes"),
        Some(UnsupportedVersion) => (ErrorKind::Unsupported, ""),
        Some(InvalidTopicException) => (ErrorKind::Broker(code), "; a topic's name is 1 to 249 of a-z A-Z 0-9 . _ -"),
        _ => (ErrorKind::Broker(code), ""),
    }
}

/// The name that Kafka's logs and documentation use, such as `NOT_LEADER_OR_FOLLOWER`.
pub(super) fn format_code_name(code: i16) -> String {
    let Some(known) = ResponseError::try_from_code(code).filter(|error| !matches!(error, ResponseError::Unknown(_)))
    else {
        return format!("error code {code}");
    };
    let mut name = String::new();
    for character in known.to_string().chars() {
        if character.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(character.to_ascii_uppercase());
    }
    name
}
