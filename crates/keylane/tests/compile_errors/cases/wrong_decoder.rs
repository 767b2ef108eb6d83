use keylane::*;

async fn handle(_: (), _: Record<u64>) -> Result<(), Failure> {
    Ok(())
}

fn main() {
    let _app = App::new("group", ()).listen(Listener::new("topic"), each(Text, handle));
}
