//! A Parquet writer built for the speed of a load.
//!
//! It gathers the selected rows of a column straight into a page that is still in cache, and chooses each column
//! chunk's encoding from the values it sees:
//!
//! | Values | While few are distinct | Otherwise |
//! |---|---|---|
//! | Integers, decimals to 18 digits, dates, times, timestamps | Dictionary | The smaller of deltas and plain |
//! | Doubles | Dictionary | Plain |
//! | Text | Dictionary | Delta-encoded lengths, then the bytes |
//! | Booleans | Plain | Plain |
//! | Anything else | The `parquet` crate's own column writers | The same |
//!
//! A page is compressed only when that pays: with Snappy, or with Zstandard for text that has few long repeats. Every
//! chunk has its minimum, maximum and null count; there are no page indexes, and no Arrow schema is embedded.

mod bit_pack;
mod booleans;
mod choice;
mod column;
mod compression;
mod delegated;
mod delta;
mod flat;
mod key_table;
mod number_dictionary;
mod numbers;
mod pages;
mod rle;
mod statistics;
#[cfg(test)]
mod tests;
mod text;
mod text_dictionary;
mod writer;

pub(crate) use writer::{ParquetWriter, WriterOptions};
