//! Upkeep that changes no row: joining small files, and removing those that nothing needs.

mod compact;
mod redact;
mod vacuum;

pub use compact::CompactedTable;
pub(crate) use compact::compact;
pub use vacuum::VacuumReport;
pub(crate) use vacuum::vacuum;
