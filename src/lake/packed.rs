//! A table's files in a checkpoint. Every command reads them all, so they are packed: as JSON objects, ten thousand
//! took longer to read than a small load takes.
//!
//! They are one Base64 string. Each file is its path, rows, bytes and checksum, and then its number of notes and each
//! one's name and value. Numbers are LEB128. A text is the number of its first bytes that the one before it in the
//! same role has too, and then the length and bytes of the rest.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

use super::DataFile;

pub(super) fn serialize<S: Serializer>(files: &[DataFile], serializer: S) -> Result<S::Ok, S::Error> {
    let (mut packed, mut last_path) = (Vec::new(), "");
    let mut last_names = Vec::new();
    for file in files {
        write_text(&mut packed, &file.path, &mut last_path);
        let notes = file.notes.iter();
        [file.rows, file.bytes, file.checksum, notes.len() as u64]
            .into_iter()
            .for_each(|n| write_number(&mut packed, n));
        last_names.resize(last_names.len().max(notes.len()), "");
        for ((name, value), last_name) in notes.zip(&mut last_names) {
            write_text(&mut packed, name, last_name);
            write_number(&mut packed, value);
        }
    }
    serializer.serialize_str(&BASE64_STANDARD.encode(packed))
}

fn write_number(packed: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        packed.push(number as u8 | 0x80);
        number >>= 7;
    }
    packed.push(number as u8);
}

fn write_text<'a>(packed: &mut Vec<u8>, text: &'a str, last: &mut &'a str) {
    let shared = text.bytes().zip(last.bytes()).take_while(|(own, others)| own == others && own.is_ascii()).count();
    write_number(packed, shared as u64);
    write_number(packed, (text.len() - shared) as u64);
    packed.extend(&text.as_bytes()[shared..]);
    *last = text;
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<DataFile>, D::Error> {
    let packed = BASE64_STANDARD.decode(<&str>::deserialize(deserializer)?).map_err(Error::custom)?;
    unpack(&packed).ok_or_else(|| Error::custom("a list of files is damaged"))
}

fn unpack(mut packed: &[u8]) -> Option<Vec<DataFile>> {
    let (mut files, mut path, mut names, packed) = (Vec::new(), String::new(), Vec::new(), &mut packed);
    while !packed.is_empty() {
        read_text(packed, &mut path)?;
        let (rows, bytes, checksum) = (read_number(packed)?, read_number(packed)?, read_number(packed)?);
        let mut file = DataFile { path: path.clone(), rows, bytes, checksum, notes: Default::default() };
        for at in 0..read_number(packed)? as usize {
            names.resize(names.len().max(at + 1), String::new());
            read_text(packed, &mut names[at])?;
            file.notes.insert(&names[at], read_number(packed)?);
        }
        files.push(file);
    }
    Some(files)
}

fn read_number(packed: &mut &[u8]) -> Option<u64> {
    let bytes = packed.split_off(..=packed.iter().position(|byte| *byte < 0x80)?)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
}

/// Turns the text before into the next one.
fn read_text(packed: &mut &[u8], text: &mut String) -> Option<()> {
    let (shared, rest) = (read_number(packed)? as usize, read_number(packed)? as usize);
    text.truncate(text.get(..shared)?.len());
    text.push_str(simdutf8::basic::from_utf8(packed.split_off(..rest)?).ok()?);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_come_back_as_they_were() {
        let file = |path: &str, number: u64, notes: &[&str]| {
            let mut file =
                DataFile { path: path.into(), rows: number, bytes: 128, checksum: !number, notes: Default::default() };
            notes.iter().for_each(|name| file.notes.insert(name, number));
            file
        };
        let files =
            [file("a/é1", 0, &["least", "most"]), file("a/è2", 127, &[]), file("a", u64::MAX, &["level", "m", "z"])];
        let text = serialize(&files, serde_json::value::Serializer).unwrap().to_string();
        assert_eq!(deserialize(&mut serde_json::Deserializer::from_str(&text)).unwrap(), files);
    }
}
