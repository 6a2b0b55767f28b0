//! Telling a file's format by its content, and the interface of the formats that are read from their start.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};

use encoding_rs::UTF_8;

use super::csv::{Chunk, Csv};
use super::decode::{Packing, decode};
use super::delivery::{Records, Source};
use super::keyed::{Keyed, Syntax};
use super::workbook::Workbook;
use super::{MAX_RECORDS, Wanted};
use crate::error::{Problem, Result};
use crate::storage::Blob;

/// How much text is looked at to tell its format.
const SAMPLE: u64 = 16 << 10;

/// Some records that have been counted, and the work that is left to make them, given the first one's number.
pub(super) struct Run {
    pub len: u64,
    pub read: Box<dyn FnOnce(u64) -> Result<Records> + Send>,
}

pub(super) type Runs = Box<dyn Iterator<Item = Result<Run>> + Send>;

/// A file, or a member of a zip, in a format that yields text.
pub(super) trait Reader: Debug + Send + Sync {
    /// Whether it has each of [`Wanted::columns`]. Fails if it lacks one that is needed. This comes before any read.
    fn find_columns(self: Arc<Self>, blob: &Blob) -> Result<Vec<bool>>;

    /// All its records, in order.
    fn runs(self: Arc<Self>, blob: Blob) -> Result<Runs>;

    /// Its columns that the model lacks, as far as it has been read.
    fn extra_columns(&self) -> Vec<String>;

    /// Where it can be cut, if it can.
    fn chunks(&self) -> Option<&[Chunk]> {
        None
    }

    /// The records of one of [`Self::chunks`].
    fn read_chunk(&self, _: &Blob, _: &Chunk) -> Result<Records> {
        Err(Problem::new("this format cannot be read in parts").refused())
    }

    /// The hub source that it says it comes from.
    fn stated_source(&self) -> Option<&str> {
        None
    }

    /// Whether its dates may come as ISO 8601 whatever the model's formats, because they were never text.
    fn has_date_cells(&self) -> bool {
        false
    }
}

/// What a file holds.
pub(super) enum Content {
    Delimited(Packing),
    Keyed(Box<Keyed>),
    Other(Arc<dyn Reader>),
}

impl Content {
    pub(super) fn of(source: &Source, blob: &Blob, wanted: &Wanted) -> Result<Self> {
        let members = Packing::members(blob, &wanted.input.files).map_err(source.unreadable())?;
        if let [(_, packing)] = members[..] {
            return Self::within(source, blob, packing, wanted);
        }
        let open = |(name, packing): (String, Packing)| -> Result<Arc<dyn Reader>> {
            let source = source.member(&name);
            let reader = Self::within(&source, blob, packing, wanted).and_then(|content| {
                Ok(match content {
                    Self::Delimited(packing) => {
                        let csv = Csv::open(&source, blob, packing, wanted)?.into();
                        Arc::new(Delimited { csv, source }) as Arc<dyn Reader>
                    }
                    Self::Keyed(keyed) => Arc::new(*keyed),
                    Self::Other(reader) => reader,
                })
            });
            reader.map_err(Members::with_hint)
        };
        let members = members.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self::Other(Arc::new(Members { source: source.clone(), members })))
    }

    fn within(source: &Source, blob: &Blob, packing: Packing, wanted: &Wanted) -> Result<Self> {
        let (mut head, mut text) = (Vec::new(), Vec::new());
        packing
            .unpack(blob)
            .and_then(|bytes| bytes.take(SAMPLE).read_to_end(&mut head))
            .map_err(source.unreadable())?;
        if head.starts_with(b"PK\x03\x04") {
            return Ok(Self::Other(Arc::new(Workbook::new(source, packing, wanted))));
        }
        if let Some((what, hint)) = unsupported(&head) {
            return Err(source.refuse(Problem::new(format!("this is {what}, which cannot be loaded")).hint(hint)));
        }
        let encoding = wanted.input.encoding().unwrap_or(UTF_8);
        decode(Box::new(std::io::Cursor::new(head)), encoding).read_to_end(&mut text).map_err(source.unreadable())?;
        // An empty file has no content to go by, and is a whole delivery of JSON Lines.
        let is_named_lines = || [".jsonl", ".ndjson"].iter().any(|ending| source.name.contains(ending));
        let empty_lines = (text.trim_ascii().is_empty() && is_named_lines()).then_some(Syntax::Json);
        Ok(match Syntax::of(&text).or(empty_lines) {
            Some(syntax) => Self::Keyed(Keyed::open(source, blob, packing, syntax, &text, wanted)?.into()),
            None => Self::Delimited(packing),
        })
    }
}

/// What some first bytes are, if they are a format that people bring and that is not read.
fn unsupported(head: &[u8]) -> Option<(&'static str, &'static str)> {
    const REPACK: &str = "unpack it, or pack it with gzip, zstd or zip";
    Some(match head {
        [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            ("an .xls workbook or one with a password", "save it as .xlsx with no password")
        }
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => ("a bzip2 file", REPACK),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => ("an xz file", REPACK),
        [b'7', b'z', 0xBC, 0xAF, ..] => ("a 7z archive", REPACK),
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("a Parquet file inside an archive", "unpack it"),
        [b'O', b'b', b'j', 1, ..] => ("an Avro file", "export it as Parquet, JSON Lines or CSV"),
        [b'%', b'P', b'D', b'F', b'-', ..] => ("a PDF document", "export the data as CSV or xlsx"),
        _ if head.get(257..262) == Some(b"ustar") && head[..257].contains(&0) => ("a tar archive", REPACK),
        _ => return None,
    })
}

/// Gives each run its first record's number, and says whether it is the last.
pub(super) fn numbered(
    source: &Source,
    runs: Runs,
) -> impl Iterator<Item = Result<(impl FnOnce() -> Result<Records> + Send + use<>, bool)>> + Send + use<> {
    let (source, mut next, mut runs) = (source.clone(), 1, runs.peekable());
    std::iter::from_fn(move || {
        let number = |Run { len, read }| {
            let first = next;
            next += len;
            if next > MAX_RECORDS as u64 {
                return Err(
                    source.refuse(Problem::new(format!("a delivery must have fewer than {MAX_RECORDS} records")))
                );
            }
            Ok(move || read(first))
        };
        Some(runs.next()?.and_then(number).map(|read| (read, runs.peek().is_none())))
    })
}

/// Names that the model lacks, noted from any thread as they are met.
#[derive(Debug, Default)]
pub(super) struct Strays(Mutex<HashMap<String, Stray>>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Stray {
    /// Where it was first met, which puts the names in the file's order.
    pub order: (u64, usize),
    pub has_value: bool,
}

impl Strays {
    /// Returns how many there now are.
    pub(super) fn note(&self, found: impl IntoIterator<Item = (String, Stray)>) -> usize {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (name, stray) in found {
            let known = all.entry(name).or_insert(stray);
            *known = Stray { order: known.order.min(stray.order), has_value: known.has_value || stray.has_value };
        }
        all.len()
    }

    /// Of `a` and `a.b`, only `a` is listed if it ever had a value of its own, and otherwise only `a.b`.
    pub(super) fn names(&self) -> Vec<String> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        fn outer(name: &str) -> impl Iterator<Item = &str> {
            name.match_indices('.').map(|(dot, _)| &name[..dot])
        }
        let holders: std::collections::HashSet<&str> = all.keys().flat_map(|name| outer(name)).collect();
        let is_listed = |(name, stray): &(&String, &Stray)| {
            (stray.has_value || !holders.contains(name.as_str()))
                && !outer(name).any(|outer| all.get(outer).is_some_and(|outer| outer.has_value))
        };
        let mut listed: Vec<_> = all.iter().filter(is_listed).collect();
        listed.sort_by_key(|(name, stray)| (stray.order, *name));
        listed.into_iter().map(|(name, _)| name.clone()).collect()
    }
}

/// Delimited text among a zip's members.
#[derive(Debug)]
struct Delimited {
    csv: Arc<Csv>,
    source: Source,
}

impl Reader for Delimited {
    fn find_columns(self: Arc<Self>, _: &Blob) -> Result<Vec<bool>> {
        Ok(self.csv.mapping.present())
    }

    fn runs(self: Arc<Self>, blob: Blob) -> Result<Runs> {
        Ok(Box::new(self.csv.stream(&self.source, blob)?))
    }

    fn extra_columns(&self) -> Vec<String> {
        self.csv.mapping.extra.clone()
    }
}

/// The files of a zip, in order of name, as one delivery.
#[derive(Debug)]
struct Members {
    source: Source,
    members: Vec<Arc<dyn Reader>>,
}

impl Members {
    fn with_hint(error: crate::Error) -> crate::Error {
        let crate::Error::Refused(problem) = error else { return error };
        let own = problem.hint.as_ref().map(|hint| format!("{hint}; ")).unwrap_or_default();
        problem.hint(own + "every file of a zip is loaded, unless `input.files` names some").refused()
    }
}

/// The columns of several files or sheets. A merge treats a delivery's columns alike, so they must agree.
pub(super) fn common_columns(source: &Source, what: &str, mut each: Vec<Vec<bool>>) -> Result<Vec<bool>> {
    each.dedup();
    if each.len() > 1 {
        let problem = Problem::new(format!("its {what} do not all have the same optional columns"));
        return Err(source.refuse(problem.hint(format!("load them apart, naming each in `input.{what}`"))));
    }
    Ok(each.pop().unwrap_or_default())
}

impl Reader for Members {
    fn find_columns(self: Arc<Self>, blob: &Blob) -> Result<Vec<bool>> {
        let each = self.members.iter().map(|member| member.clone().find_columns(blob).map_err(Self::with_hint));
        let each = each.collect::<Result<Vec<_>>>()?;
        if self.members.iter().any(|member| member.stated_source() != self.stated_source()) {
            return Err(self.source.refuse(Problem::new("its files name different sources").hint("load them apart")));
        }
        common_columns(&self.source, "files", each)
    }

    fn runs(self: Arc<Self>, blob: Blob) -> Result<Runs> {
        let open = move |member: Arc<dyn Reader>| {
            member.runs(blob.clone()).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        Ok(Box::new(self.members.clone().into_iter().flat_map(open)))
    }

    fn extra_columns(&self) -> Vec<String> {
        let all: indexmap::IndexSet<_> = self.members.iter().flat_map(|member| member.extra_columns()).collect();
        all.into_iter().collect()
    }

    fn stated_source(&self) -> Option<&str> {
        self.members.first()?.stated_source()
    }

    fn has_date_cells(&self) -> bool {
        self.members.iter().any(|member| member.has_date_cells())
    }
}
