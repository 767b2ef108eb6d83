//! Maps the paths of the operational endpoints to their handlers.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};

use super::findings::Overview;
use super::settings::Ops;
use super::{access, actions, assets, dead_letters, metrics, probes};

impl Ops {
    /// Returns the endpoints, to merge or nest into your own router. The listening address is unknown here, so only
    /// probes and metrics are accessible until you call [`token`](Self::token) or
    /// [`without_token`](Self::without_token).
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let ops = Arc::new(self);
        Router::new()
            .route("/", get(assets::get_root))
            .route("/dashboard", get(assets::get_page))
            .route("/assets/{name}", get(assets::get_asset))
            .route("/api/status", get(get_status))
            .route("/api/actions", post(actions::post_action))
            .route("/api/dead-letters", get(dead_letters::get_causes))
            .route_layer(middleware::from_fn_with_state(Arc::new(ops.access.clone()), access::authorize_request))
            .route("/livez", get(probes::get_liveness))
            .route("/readyz", get(probes::get_readiness))
            .route("/metrics", get(metrics::get_metrics))
            .with_state(ops)
    }
}

async fn get_status(State(ops): State<Arc<Ops>>) -> Json<Overview> {
    Json(ops.control.status().into())
}
