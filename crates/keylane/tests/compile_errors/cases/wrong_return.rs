use keylane::*;

async fn handle(_: (), _: Record<String>) -> std::io::Result<()> {
    Ok(())
}

fn main() {
    let _app = App::new("group", ()).listen(Listener::new("topic"), each(Text, handle));
}
