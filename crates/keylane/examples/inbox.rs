//! An inventory service that lowers the stock once for each `OrderPlaced`, however often it is killed, and publishes
//! a `StockLowered`.
//!
//! ```sh
//! keylane broker & sleep 1
//! keylane topics --create --topic orders
//! keylane topics --create --topic stock
//! echo '{"id":1,"sku":"tea","quantity":2}' | keylane produce --topic orders
//! cargo run -p keylane --features sqlite --example inbox
//! ```
//!
//! An optional argument replaces `localhost:9092`. The stock is kept in `inventory.db` in the current directory.

use keylane::inbox::sqlx::{self, Sqlite};
use keylane::inbox::{Inbox, Transaction};
use keylane::{App, Failure, Json, Listener, Outgoing, Record};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct OrderPlaced {
    id: u64,
    sku: String,
    quantity: u32,
}

#[derive(Serialize)]
struct StockLowered {
    order: u64,
    left: i64,
}

async fn lower_stock(_: (), order: Record<OrderPlaced>, mut transaction: Transaction<Sqlite>) -> Result<(), Failure> {
    let OrderPlaced { id, sku, quantity } = order.value;
    let left = sqlx::query_scalar("UPDATE stock SET quantity = quantity - $1 WHERE sku = $2 RETURNING quantity")
        .bind(quantity)
        .bind(&sku)
        .fetch_optional(&mut *transaction)
        .await?
        .ok_or_else(|| Failure::permanent(format!("there is no product {sku}")))?;
    println!("order {id} leaves {left} of {sku}");
    transaction.publish(Outgoing::to("stock").key(sku).json(&StockLowered { order: id, left }));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init();
    let inbox = Inbox::sqlite("inventory.db").await?;
    sqlx::raw_sql(
        "CREATE TABLE IF NOT EXISTS stock (sku text PRIMARY KEY, quantity integer NOT NULL);
         INSERT INTO stock VALUES ('tea', 1000) ON CONFLICT DO NOTHING",
    )
    .execute(inbox.pool())
    .await?;

    let orders = Listener::new("orders").dead_letter("orders.dlq");
    let app = App::new("inventory", ()).listen(orders, inbox.once(Json, lower_stock));
    let brokers = std::env::args().nth(1).unwrap_or_else(|| "localhost:9092".into());
    println!("{}", app.run(brokers, keylane::signal()).await?);
    Ok(())
}
