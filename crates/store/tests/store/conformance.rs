use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use quoron_store::types::Types;
use quoron_store::{Log, Machine, Store};
use tempfile::TempDir;

use crate::harness::Driver;

struct Fresh;

impl StoreBuilder<Types, Log, Machine, (Store, TempDir)> for Fresh {
    async fn build(&self) -> Result<((Store, TempDir), Log, Machine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let store = Driver::open(folder.path()).await.unwrap().store;
        let (log, machine) = (store.log(), store.machine());
        Ok(((store, folder), log, machine))
    }
}

#[tokio::test]
async fn openraft_storage_suite_passes() {
    Suite::test_all(Fresh).await.unwrap();
}
