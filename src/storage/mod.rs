//! Bytes in a folder or an object store, behind blocking calls.
//!
//! Parsers, decoders and the hub are plain blocking code, so the asynchronous stores are waited for here, once.

mod address;
mod blob;
mod blocks;
mod overlay;
mod remote;
mod store;
mod upload;

use std::sync::LazyLock;

pub(crate) use blob::{Blob, BlobReader};
pub(crate) use remote::{is_url, set_variable};
pub(crate) use store::{SCRATCH, Store, sync_path};
pub(crate) use upload::Upload;

/// Drives the connections of remote stores, so that they never wait behind computation.
static NETWORK: LazyLock<std::io::Result<tokio::runtime::Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build());

/// Blocks this thread until a call to a local store is done.
fn wait<T>(call: impl Future<Output = T>) -> T {
    // Inside a plan's task, Tokio's cooperative budget would otherwise run out and never be renewed.
    futures::executor::block_on(tokio::task::unconstrained(call))
}

/// Blocks this thread until a call to a remote store, a service or another process is done.
pub(crate) fn wait_remote<T>(call: impl Future<Output = T>) -> T {
    let _context = NETWORK.as_ref().map(tokio::runtime::Runtime::enter);
    wait(call)
}
