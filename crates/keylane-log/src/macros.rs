//! The event macros. They accept `tracing`'s syntax for fields with identifiers as names, followed by a message.

/// Logs at the error level, without blocking.
#[macro_export]
macro_rules! error {
    ($($arguments:tt)+) => { $crate::capture_event!($crate::Level::ERROR, [] $($arguments)+) };
}

/// Logs at the warning level, without blocking.
#[macro_export]
macro_rules! warn {
    ($($arguments:tt)+) => { $crate::capture_event!($crate::Level::WARN, [] $($arguments)+) };
}

/// Logs at the info level, without blocking.
#[macro_export]
macro_rules! info {
    ($($arguments:tt)+) => { $crate::capture_event!($crate::Level::INFO, [] $($arguments)+) };
}

/// Logs at the debug level, without blocking.
#[macro_export]
macro_rules! debug {
    ($($arguments:tt)+) => { $crate::capture_event!($crate::Level::DEBUG, [] $($arguments)+) };
}

/// Logs at the trace level, without blocking.
#[macro_export]
macro_rules! trace {
    ($($arguments:tt)+) => { $crate::capture_event!($crate::Level::TRACE, [] $($arguments)+) };
}

/// Moves one field at a time into the bracketed list as `(name, value)`, until only the message is left.
#[doc(hidden)]
#[macro_export]
macro_rules! capture_event {
    ($level:expr, [$($parsed:tt)*] $name:ident = %$value:expr, $($rest:tt)+) => {
        $crate::capture_event!($level, [$($parsed)* ($name, $crate::field::display(&$value))] $($rest)+)
    };
    ($level:expr, [$($parsed:tt)*] $name:ident = ?$value:expr, $($rest:tt)+) => {
        $crate::capture_event!($level, [$($parsed)* ($name, $crate::field::debug(&$value))] $($rest)+)
    };
    ($level:expr, [$($parsed:tt)*] $name:ident = $value:expr, $($rest:tt)+) => {
        $crate::capture_event!($level, [$($parsed)* ($name, $value)] $($rest)+)
    };
    ($level:expr, [$($parsed:tt)*] %$name:ident, $($rest:tt)+) => {
        $crate::capture_event!($level, [$($parsed)*] $name = %$name, $($rest)+)
    };
    ($level:expr, [$($parsed:tt)*] ?$name:ident, $($rest:tt)+) => {
        $crate::capture_event!($level, [$($parsed)*] $name = ?$name, $($rest)+)
    };
    ($level:expr, [$($parsed:tt)*] $name:ident, $($rest:tt)+) => {
        $crate::capture_event!($level, [$($parsed)* ($name, $name)] $($rest)+)
    };
    ($level:expr, [$(($name:ident, $value:expr))*] $($message:tt)+) => {
        if $crate::macro_support::is_level_enabled($level) {
            let event = $crate::macro_support::OwnedEvent {
                level: $level,
                message: ::std::fmt::format(::std::format_args!($($message)+)),
                fields: ::std::vec![
                    $((::std::stringify!($name), $crate::macro_support::FieldValue::capture(&$value))),*
                ],
                emit_to_subscriber: |event| {
                    if let [$((_, $name)),*] = event.fields.as_slice() {
                        $crate::event!($level, { $($name = $name.as_value(),)* }, "{}", event.message);
                    }
                },
            };
            event.submit();
        }
    };
}
