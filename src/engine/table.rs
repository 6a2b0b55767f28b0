//! Some of the lake's files as a table that queries can read.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::TableType;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::Expr;

use crate::lake::DataFile;
use crate::storage::Store;

/// The name under which sessions know a store. An executor finds the store by it.
pub(super) fn store_url(store: &Store) -> Result<ObjectStoreUrl> {
    ObjectStoreUrl::parse(format!("sluicebox://{}", hex::encode(store.address())))
}

/// The store that [`store_url`] named, with the credentials of this process.
#[cfg(feature = "cluster")]
pub(crate) fn store_at(url: &url::Url) -> crate::Result<Store> {
    let address =
        hex::decode(url.host_str().unwrap_or_default()).map_err(|error| crate::Error::io("find the lake", error))?;
    Store::at(&String::from_utf8_lossy(&address))
}

/// A fixed list of files. Nothing is ever listed, so a query sees exactly one snapshot.
#[derive(Debug)]
pub(crate) struct LakeTable {
    store: Store,
    schema: SchemaRef,
    files: FileGroup,
    rows: u64,
}

impl LakeTable {
    pub(crate) fn of(store: &Store, schema: &SchemaRef, files: &[DataFile]) -> Arc<Self> {
        let located = |file: &DataFile| {
            let mut located = PartitionedFile::new("", file.bytes);
            located.object_meta.location = store.key(&file.path);
            located
        };
        Arc::new(Self {
            store: store.clone(),
            schema: schema.clone(),
            files: files.iter().map(located).collect(),
            rows: files.iter().map(|file| file.rows).sum(),
        })
    }
}

#[async_trait]
impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(&self.schema, projection)?)));
        }
        let format = ParquetFormat::new();
        let config =
            FileScanConfigBuilder::new(store_url(&self.store)?, format.file_source(self.schema.clone().into()))
                .with_file_groups(self.files.clone().split_files(session.config().target_partitions()))
                .with_statistics(
                    Statistics::new_unknown(&self.schema).with_num_rows(Precision::Exact(self.rows as usize)),
                )
                .with_projection_indices(projection.cloned())?
                .with_limit(limit);
        format.create_physical_plan(session, config.build()).await
    }
}
