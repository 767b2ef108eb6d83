use keylane::*;

struct Order;

async fn handle(_: (), _: Record<Order>) -> Result<(), Failure> {
    Ok(())
}

fn main() {
    let _app = App::new("group", ()).listen(Listener::new("topic"), each(Json, handle));
}
