//! A store with one folder of this machine laid over it, so that a dry run's plans can read both.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

/// Keys under `scratch` are local files. Every other key can only be read.
#[derive(Clone, Debug)]
pub(super) struct Overlay {
    below: Arc<dyn ObjectStore>,
    local: Arc<dyn ObjectStore>,
    scratch: Path,
}

impl Overlay {
    pub(super) fn new(below: Arc<dyn ObjectStore>, scratch: Path) -> Self {
        Self { below, local: Arc::new(LocalFileSystem::new()), scratch }
    }

    fn reading(&self, key: Option<&Path>) -> &dyn ObjectStore {
        if key.is_some_and(|key| key.prefix_matches(&self.scratch)) { &self.local } else { &self.below }
    }

    fn writing(&self, key: &Path) -> Result<&dyn ObjectStore> {
        let refusal = || Error::NotSupported { source: format!("a dry run does not change {key}").into() };
        key.prefix_matches(&self.scratch).then_some(&*self.local).ok_or_else(refusal)
    }
}

impl fmt::Display for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.below.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Overlay {
    async fn put_opts(&self, key: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.writing(key)?.put_opts(key, payload, options).await
    }

    async fn put_multipart_opts(&self, key: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.writing(key)?.put_multipart_opts(key, options).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.reading(Some(key)).get_opts(key, options).await
    }

    async fn get_ranges(&self, key: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.reading(Some(key)).get_ranges(key, ranges).await
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let overlay = self.clone();
        let delete = move |key: Result<Path>| {
            let overlay = overlay.clone();
            async move {
                let key = key?;
                overlay.writing(&key)?.delete(&key).await.map(|()| key)
            }
        };
        keys.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.reading(prefix).list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.reading(prefix).list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.writing(to)?.copy_opts(from, to, options).await
    }
}
