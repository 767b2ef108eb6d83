//! Schema migrations, and the pruning of expired rows.

use std::time::Duration;

use sqlx::Pool;

use super::database::{Database, begin};
use super::error::{make_schema_error, to_inbox_error};
use crate::error::Error;

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

/// Applies the migrations that are missing, in one transaction that other instances wait for.
pub(super) async fn migrate<DB: Database>(pool: &Pool<DB>) -> Result<(), Error> {
    let mut connection = pool.acquire().await.map_err(to_inbox_error("connect to the inbox"))?;
    // Reading the version first lets a role without the CREATE privilege use tables that are up to date.
    let stored_version = read_version::<DB>(&mut connection).await;
    drop(connection);
    let supported_version = DB::MIGRATIONS.len();
    let stored_version = match stored_version {
        Ok(stored_version) if stored_version >= supported_version => stored_version,
        _ => apply_migrations(pool).await.map_err(to_inbox_error("create the inbox's tables"))?,
    };
    if stored_version > supported_version {
        return Err(make_schema_error(format!(
            "its tables have version {stored_version}, and this keylane supports only {supported_version}; upgrade keylane"
        )));
    }
    Ok(())
}

/// Returns the schema version from before the migrations.
async fn apply_migrations<DB: Database>(pool: &Pool<DB>) -> sqlx::Result<usize> {
    let mut transaction = begin(pool).await?;
    DB::execute_script(&mut transaction, DB::PREPARE_MIGRATION).await?;
    let stored_version = read_version::<DB>(&mut transaction).await?;
    for (index, migration) in DB::MIGRATIONS.iter().enumerate().skip(stored_version) {
        DB::execute_script(&mut transaction, migration).await?;
        let insert_version = "INSERT INTO keylane_migrations (version) VALUES (CAST($1 AS integer))";
        DB::query(&mut transaction, insert_version, &[&(index + 1).to_string()]).await?;
    }
    DB::commit(transaction).await?;
    Ok(stored_version)
}

async fn read_version<DB: Database>(connection: &mut DB::Connection) -> sqlx::Result<usize> {
    Ok(DB::query(connection, "SELECT CAST(version AS text) FROM keylane_migrations", &[]).await?.len())
}

pub(super) async fn prune_periodically<DB: Database>(pool: Pool<DB>) {
    loop {
        match prune(&pool).await {
            Ok(rows) => tracing::debug!(rows, "pruned the inbox"),
            Err(error) => tracing::warn!("cannot prune the inbox, and will try again in an hour: {error}"),
        }
        tokio::time::sleep(PRUNE_INTERVAL).await;
    }
}

/// Deletes in small batches, and releases the connection between them so that handlers are not starved.
pub(super) async fn prune<DB: Database>(pool: &Pool<DB>) -> sqlx::Result<u64> {
    let mut deleted_count = 0;
    for statement in DB::PRUNE {
        loop {
            let mut connection = pool.acquire().await?;
            match DB::query(&mut connection, statement, &[]).await?.len() {
                0 => break,
                rows => deleted_count += rows as u64,
            }
        }
    }
    Ok(deleted_count)
}
