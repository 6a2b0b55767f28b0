//! Finding the records of a JSON document by its brackets alone.

use super::cut::{Step, Walk};
use super::{Layout, lines};
use crate::input::csv::{find, positions, prefix_xor};

/// How far down, and at how many arrays, the search for the records goes.
const MOST_KEYS: usize = 8;
const MOST_LAYOUTS: usize = 64;

fn after_space(text: &[u8], at: usize) -> usize {
    text.len() - text[at..].trim_ascii_start().len()
}

/// Whether text that does not start with white space is JSON. A CSV header such as `[id],[name]` is not.
pub(super) fn is_json(text: &[u8]) -> bool {
    let second = || text[1..].trim_ascii_start().first();
    match text.first() {
        Some(b'[') if matches!(second(), None | Some(b'{' | b'[' | b']' | b'/')) => true,
        Some(b'{') if matches!(second(), None | Some(b'"' | b'\'' | b'}' | b'/')) => true,
        // Such a file is then refused as JSON, and not for lacking a header.
        Some(b'/' | b'`') if lines::spans(text).take(20).any(|line| matches!(text[line].trim_ascii(), b"[" | b"{")) => {
            true
        }
        _ => is_lines(text, true),
    }
}

/// Whether the first line is an object, or most are. Any line may be a bad one.
fn is_lines(text: &[u8], is_whole: bool) -> bool {
    let ended = lines::spans(text).filter(|span| is_whole || span.end < text.len()).take(200);
    let lines: Vec<_> = ended.map(|span| text[span].trim_ascii_end()).collect();
    let is_object = |line: &[u8]| line.starts_with(b"{") && line.ends_with(b"}") && line.contains(&b'"');
    let objects = lines.iter().filter(|line| is_object(line)).count();
    let is_one_value = || text.starts_with(b"{") && container_end(text, 0) == Some(text.trim_ascii_end().len());
    let are_most = || 2 * objects >= lines.len() && !is_one_value();
    lines.first().is_some_and(|first| is_object(first.trim_ascii_start()) || are_most())
}

/// Where the records could be, the outermost first.
pub(super) fn possible(text: &[u8], is_whole: bool) -> Vec<Layout> {
    let start = after_space(text, 0);
    let is_lines = text.get(start) != Some(&b'[') && is_lines(text, is_whole);
    let mut layouts = vec![if is_lines { Layout::Lines } else { Layout::Json(Vec::new()) }];
    find_arrays(text, start, &[], &mut layouts);
    layouts
}

/// The layout of a document in which no column was found: the outermost, unless it is an export of no records.
pub(super) fn usual(text: &[u8], is_whole: bool) -> Layout {
    let mut layouts = possible(text, is_whole);
    let is_empty_export = |layout: &Layout| {
        let names = ["data", "items", "records", "results", "rows", "value"];
        layout.path().last().is_some_and(|key| names.iter().any(|name| name.eq_ignore_ascii_case(key)))
            && layout.sample(text, true).is_empty()
    };
    // An API reports a failure in the same envelope.
    let has_failed = memchr::memmem::find(text, b"\"error").is_some();
    let empty = layouts.iter().position(is_empty_export).filter(|_| is_whole && !has_failed);
    layouts.swap_remove(empty.unwrap_or(0))
}

fn find_arrays(text: &[u8], start: usize, path: &[String], layouts: &mut Vec<Layout>) {
    let mut at = (text.get(start) == Some(&b'{') && path.len() < MOST_KEYS).then_some(start + 1);
    while let Some(Ok(Some((key, value)))) = at.map(|at| member(text, after_space(text, at))) {
        let path = [path, &[key]].concat();
        if layouts.len() < MOST_LAYOUTS && text[value] == b'[' {
            layouts.push(Layout::Json(path));
        } else {
            find_arrays(text, value, &path, layouts);
        }
        at = value_end(text, value, false).map(|end| after_space(text, end) + 1).filter(|at| *at < text.len());
    }
}

/// The key at `at`, and where its value starts. `None` if that is past the end of the text.
fn member(text: &[u8], at: usize) -> Result<Option<(String, usize)>, String> {
    let wrong = || "this is not valid JSON: a key in double quotes and a `:` should be here".to_owned();
    if text.get(at).is_some_and(|byte| *byte != b'"') {
        return Err(wrong());
    }
    let Some(end) = text.get(at).and_then(|_| value_end(text, at, false)) else { return Ok(None) };
    let colon = after_space(text, end);
    match text.get(colon) {
        None => Ok(None),
        Some(b':') => {
            let key = serde_json::from_slice(&text[at..end]).map_err(|_| wrong())?;
            Ok(Some((key, after_space(text, colon + 1))).filter(|(_, value)| *value < text.len()))
        }
        Some(_) => Err(wrong()),
    }
}

/// The offset after the value that starts at `start`, if it ends within the text.
fn value_end(text: &[u8], start: usize, is_last: bool) -> Option<usize> {
    match text[start] {
        b'{' | b'[' => container_end(text, start),
        b'"' => {
            let mut at = start + 1;
            loop {
                at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
                if text[at] == b'"' {
                    return Some(at + 1);
                }
                at += 2;
            }
        }
        _ => {
            let len = text[start + 1..].iter().position(|byte| b",]}".contains(byte) || byte.is_ascii_whitespace());
            len.map(|len| start + 1 + len).or(is_last.then_some(text.len()))
        }
    }
}

/// Counts the brackets outside strings, 64 bytes at a time.
fn container_end(text: &[u8], start: usize) -> Option<usize> {
    let (blocks, rest) = text[start..].as_chunks::<64>();
    let (mut depth, mut carried_inside, mut carried_escape) = (0_usize, 0, 0);
    let mut scan = |index: usize, block: &[u8; 64]| {
        let (mut escaped, mut backslashes) = (std::mem::take(&mut carried_escape), find(block, [b'\\']));
        while backslashes & !escaped != 0 {
            backslashes &= !escaped;
            let first = backslashes & backslashes.wrapping_neg();
            (escaped, backslashes, carried_escape) = (escaped | first << 1, backslashes ^ first, first >> 63);
        }
        let inside = prefix_xor(find(block, [b'"']) & !escaped) ^ carried_inside;
        carried_inside = ((inside as i64) >> 63) as u64;
        positions(0, find(block, *b"{}[]") & !inside).find_map(|at| {
            depth = if matches!(block[at], b'{' | b'[') { depth + 1 } else { depth - 1 };
            (depth == 0).then_some(start + index * 64 + at + 1)
        })
    };
    blocks.iter().enumerate().find_map(|(index, block)| scan(index, block)).or_else(|| {
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        scan(blocks.len(), &last)
    })
}

/// The way to the records. Commas between them are not insisted on, since no record depends on them.
pub(super) struct Document {
    path: Vec<String>,
    /// How many of the objects on the path are open, and whether the array in the last is.
    objects: usize,
    in_array: bool,
}

impl Document {
    pub(super) fn new(path: &[String]) -> Self {
        Self { path: path.to_vec(), objects: 0, in_array: false }
    }

    fn in_object(&mut self, text: &[u8], at: usize, is_last: bool) -> Result<Step, String> {
        let Some((key, value)) = member(text, at)? else { return Ok(Step::More) };
        let is_innermost = self.objects == self.path.len();
        match (key == self.path[self.objects - 1], text[value]) {
            (true, b'[') if is_innermost => self.in_array = true,
            (true, b'{') if !is_innermost => self.objects += 1,
            _ => {
                let Some(end) = value_end(text, value, is_last) else { return Ok(Step::More) };
                let holds_objects = text[value] == b'[' && text[after_space(text, value + 1)] == b'{';
                return Ok(if holds_objects { Step::Stray { name: key, span: end..end } } else { Step::Past(end) });
            }
        }
        Ok(Step::Past(value + 1))
    }
}

impl Walk for Document {
    fn step(&mut self, text: &[u8], at: usize, is_last: bool) -> Result<Step, String> {
        let record = || Ok(value_end(text, at, is_last).map_or(Step::More, |end| Step::Record(at..end)));
        match text[at] {
            b',' => return Ok(Step::Past(after_space(text, at + 1))),
            byte if byte.is_ascii_whitespace() => return Ok(Step::Past(after_space(text, at))),
            b']' if self.in_array => self.in_array = false,
            b'{' | b'[' | b'"' | b'-' | b'0'..=b'9' | b'n' | b't' | b'f' if self.in_array => return record(),
            _ if self.in_array => return Err("this is not valid JSON: a record or a `]` should be here".into()),
            b'}' if self.objects > 0 => self.objects -= 1,
            _ if self.objects > 0 => return self.in_object(text, at, is_last),
            b'[' if self.path.is_empty() => self.in_array = true,
            b'{' if self.path.is_empty() => return record(),
            b'{' => self.objects = 1,
            b'[' => return Err(format!("the records are in an array at the top, not at `{}`", self.path.join("/"))),
            _ => return Err("this is not valid JSON: a `{` or a `[` should be here".into()),
        }
        Ok(Step::Past(at + 1))
    }

    fn is_complete(&self) -> bool {
        self.objects == 0 && !self.in_array
    }
}
