//! A one-shot flag that a test and its handlers share.

use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub(crate) struct Flag(CancellationToken);

impl Flag {
    pub(crate) fn set(&self) {
        self.0.cancel();
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }

    pub(crate) fn wait_until_set(&self) -> impl Future<Output = ()> + use<> {
        self.0.clone().cancelled_owned()
    }
}
