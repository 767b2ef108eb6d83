use keylane::*;

static COUNT: std::sync::Mutex<u64> = std::sync::Mutex::new(0);

async fn handle(_: (), record: Record<String>) -> Result<(), Failure> {
    let mut guard = COUNT.lock().unwrap();
    record.draining().await;
    *guard += 1;
    Ok(())
}

fn main() {
    let _app = App::new("group", ()).listen(Listener::new("topic"), each(Text, handle));
}
