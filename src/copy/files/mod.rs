//! Tables of Parquet files, in a folder or in the lake, as a source and as a target.

mod bucket;
mod catalog;
mod draft;
mod folder;
mod integrity;
mod manifest;
mod reader;
mod writer;

pub(super) use catalog::Catalog;
pub(super) use folder::RehearsedFolders;
pub(super) use reader::Reader;
pub(super) use writer::Writer;
