//! Runs an app beside a test's scenario.

use std::pin::pin;

use keylane::{App, Report, Target};

/// Runs `app` until `scenario` completes, and then stops it. Unlike the stop future of `App::run`, `scenario` need not
/// be `Send`, which the compiler cannot prove for a future that calls `wait_until`.
pub(crate) async fn run_app_during(
    app: App<()>,
    target: impl Into<Target>,
    scenario: impl Future<Output = ()>,
) -> Report {
    let control = app.control();
    let mut run = pin!(app.run(target, std::future::pending::<()>()));
    tokio::select! {
        result = &mut run => panic!("the app exited before the scenario completed: {result:?}"),
        () = scenario => control.stop(),
    }
    run.await.unwrap()
}
