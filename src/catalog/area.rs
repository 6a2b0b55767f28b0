//! The stored tables of one area. Each is made only when a query names it, since a lake may have thousands.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::error::Result;

use crate::engine::LakeTable;
use crate::lake::{Area, Lake, Table};

#[derive(Debug)]
pub(super) struct AreaSchema {
    lake: Arc<Lake>,
    area: Area,
    /// Tables that a session is given in place of the lake's.
    registered: MemorySchemaProvider,
}

impl AreaSchema {
    pub(super) fn of(lake: &Arc<Lake>, area: Area) -> Self {
        Self { lake: lake.clone(), area, registered: MemorySchemaProvider::new() }
    }

    fn stored(&self) -> impl Iterator<Item = (&String, &Table)> {
        self.lake.snapshot().tables().filter(|(id, _)| id.area == self.area).map(|(id, table)| (&id.name, table))
    }

    fn find(&self, name: &str) -> Option<&Table> {
        let is_it = |own: &str| own.chars().flat_map(char::to_lowercase).eq(name.chars());
        self.stored().find(|(own, _)| is_it(own)).map(|(_, table)| table)
    }
}

#[async_trait]
impl SchemaProvider for AreaSchema {
    fn table_names(&self) -> Vec<String> {
        let stored = self.stored().map(|(name, _)| name.to_lowercase());
        stored.filter(|name| !self.registered.table_exist(name)).chain(self.registered.table_names()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let stored = || self.find(name).map(|table| LakeTable::of(self.lake.store(), &table.schema, &table.files) as _);
        Ok(self.registered.table(name).await?.or_else(stored))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.registered.table_exist(name) || self.find(name).is_some()
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        self.registered.deregister_table(&name)?;
        self.registered.register_table(name, table)
    }
}
