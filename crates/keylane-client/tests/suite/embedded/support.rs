//! Connects clients to an embedded broker.

use std::io;
use std::sync::Arc;

use keylane_broker::Broker;
use keylane_client::{BoxFuture, Client, Settings, Stream, Transport};

pub(crate) struct PipeTransport(pub(crate) Broker);

impl Transport for PipeTransport {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let pipe = self.0.connect(host, port).map(|pipe| Box::new(pipe) as Box<dyn Stream>);
        Box::pin(std::future::ready(pipe))
    }
}

pub(crate) async fn connect(broker: &Broker, properties: &[(&str, &str)]) -> Client {
    keylane_log::set_thread_synchronous();
    let mut settings = Settings::new(&broker.bootstrap()).unwrap();
    for (name, value) in properties {
        settings.set(name, value).unwrap();
    }
    Client::connect_with(settings, Arc::new(PipeTransport(broker.clone())), 1).await.unwrap()
}
