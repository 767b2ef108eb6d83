//! `keylane run`: consumes into HTTP endpoints until it receives a signal.

mod endpoint;
mod flags;
mod request;
mod setting_flags;

use std::io::{self, Write};
use std::sync::Arc;

use keylane::config::{Config, ListenerConfig, UnmatchedRecords};
use keylane::{App, Raw, Target, Unmatched, by_header, each};

use self::endpoint::{Endpoint, Sender};
pub(crate) use self::flags::Args;
use crate::common::{CommonArgs, log_warnings};
use crate::error::{Error, Result};

pub(crate) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    let config = args.apply_to(common.build_loader()?).load()?;
    if args.check {
        return check_config(&config);
    }
    log_warnings(&config);
    let (app, _server) = args.observability.apply_to(build_app(&config)?)?;
    let control = app.control();
    let report = app.run(Target::from_settings(), keylane::signal()).await.map_err(|error| match control.report() {
        Some(report) if !error.is_settings() => Error::failed(format_args!("{error} ({report})")),
        _ => error.into(),
    })?;
    if report.is_clean() {
        Ok(())
    } else {
        Err(Error::Unfinished(format!("the shutdown left work that will run again: {report}")))
    }
}

/// Prints the effective settings. A missing topic or endpoint is listed and is not an error, since a flag can supply
/// it.
fn check_config(config: &Config) -> Result<()> {
    config.kafka.validate()?;
    let mut missing = Vec::new();
    for listener in config.listeners() {
        if let Err(error) = listener.build() {
            missing.push(error.to_string());
        }
        match describe_missing_endpoint(listener) {
            Some(reason) => missing.push(reason),
            None => drop(build_endpoints(listener)?),
        }
    }
    if missing.is_empty() {
        build_app(config)?.check()?;
    }
    let mut out = io::stdout().lock();
    write!(out, "{config}")?;
    if !missing.is_empty() {
        writeln!(out, "\nStill needed to run:")?;
    }
    for reason in &missing {
        writeln!(out, "  - {reason}")?;
    }
    Ok(())
}

fn describe_missing_endpoint(listener: &ListenerConfig) -> Option<String> {
    let (name, http) = (&listener.name, &listener.http);
    match (&http.url, http.unmatched) {
        (None, _) if http.routes.is_empty() => {
            Some(format!("listener {name} has no endpoint: give --http URL, or set `http` in the settings"))
        }
        (None, None) => Some(format!(
            "listener {name} must specify what happens to records that match no route: set `http`, or `unmatched` to skip or fail"
        )),
        _ => None,
    }
}

struct Endpoints {
    routes: Vec<(String, Endpoint)>,
    fallback: Option<Endpoint>,
}

fn build_endpoints(listener: &ListenerConfig) -> Result<Endpoints> {
    let http = &listener.http;
    let sender = Sender::new(http, listener.get_handler_timeout())?;
    let routes = http.routes.iter().map(|(value, url)| Ok((value.clone(), sender.create_endpoint(url)?)));
    let fallback = http.url.as_deref().map(|url| sender.create_endpoint(url)).transpose()?;
    Ok(Endpoints { routes: routes.collect::<Result<_>>()?, fallback })
}

fn build_app(config: &Config) -> Result<App<()>> {
    config.listeners().iter().try_fold(config.app(()), add_listener)
}

fn add_listener(app: App<()>, settings: &ListenerConfig) -> Result<App<()>> {
    let listener = settings.build()?;
    if let Some(reason) = describe_missing_endpoint(settings) {
        return Err(Error::usage(reason));
    }
    let make_handler = |endpoint: Endpoint| {
        let endpoint = Arc::new(endpoint);
        each(Raw, move |(), record| Arc::clone(&endpoint).post(record))
    };
    let Endpoints { routes, fallback } = build_endpoints(settings)?;
    let has_routes = !routes.is_empty();
    let router = by_header(&settings.http.route_by);
    let router = routes.into_iter().fold(router, |router, (value, endpoint)| router.on(&value, make_handler(endpoint)));
    Ok(match (fallback, settings.http.unmatched) {
        (Some(endpoint), _) if !has_routes => app.listen(listener, make_handler(endpoint)),
        (Some(endpoint), None) => app.listen(listener, router.otherwise(make_handler(endpoint))),
        (_, Some(UnmatchedRecords::Skip)) => app.listen(listener, router.otherwise(Unmatched::Skip)),
        _ => app.listen(listener, router.otherwise(Unmatched::Fail)),
    })
}
