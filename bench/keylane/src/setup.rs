//! Builds and runs an app from the arguments, for all of keylane's handlers.

use anyhow::{Result, ensure};
use bench_meter::{Arguments, meter};
use keylane::{App, Listener, Record, Settings, State};

/// Like the peers, the handlers borrow the value's bytes.
pub type BytesRecord = Record<()>;

#[inline]
pub fn count_record(record: &BytesRecord) {
    meter::count_record(record.partition(), record.offset(), record.raw_value().map_or(0, <[u8]>::len));
}

/// Parses the number in a key such as `key-00000042`.
pub fn parse_key_number(record: &BytesRecord) -> usize {
    let digits = record.key().unwrap_or_default().iter().filter(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}

pub fn make_settings(arguments: &Arguments) -> Result<Settings> {
    let mut settings = Settings::default();
    settings.set("bootstrap.servers", arguments.get_required("bootstrap")?)?;
    if let Some(path) = arguments.get("ca") {
        settings.set("security.protocol", "SSL")?;
        settings.set("ssl.truststore.type", "PEM")?;
        settings.set("ssl.truststore.location", path)?;
    }
    for (name, value) in arguments.list_kafka_settings() {
        settings.set(name, value)?;
    }
    Ok(settings)
}

pub fn make_app<S: State>(arguments: &Arguments, state: S) -> Result<App<S>> {
    let app = App::new(arguments.get_required("group")?, state).settings(make_settings(arguments)?);
    Ok(match arguments.get("buffer_mib") {
        Some(_) => app.buffer(arguments.get_number("buffer_mib")? << 20),
        None => app,
    })
}

pub fn make_listener(arguments: &Arguments) -> Result<Listener> {
    let listener = Listener::new(arguments.get_required("topic")?);
    Ok(match arguments.get("concurrency") {
        Some(_) => listener.concurrency(arguments.get_number("concurrency")?),
        None => listener,
    })
}

/// Runs `work` on a new thread. Unlike `spawn_blocking`, that does not delay the exit after an error.
pub fn spawn_thread(work: impl FnOnce() + Send + 'static) -> impl Future<Output = ()> + Send + 'static {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        work();
        sender.send(())
    });
    async move { receiver.await.expect("`work` does not panic") }
}

/// Runs `app` until `monitor` returns. Fails unless the shutdown is clean.
pub async fn run_until<S: State>(
    arguments: &Arguments,
    app: App<S>,
    monitor: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let report = app.run(arguments.get_required("bootstrap")?, spawn_thread(monitor)).await?;
    ensure!(report.is_clean(), "the shutdown was not clean: {report:?}");
    Ok(())
}

/// Runs `app` and measures it, until it has counted every record.
pub async fn run_measured<S: State>(arguments: &Arguments, app: App<S>) -> Result<()> {
    let records = arguments.get_number("records")?;
    run_until(arguments, app, move || meter::measure_records(records)).await
}
