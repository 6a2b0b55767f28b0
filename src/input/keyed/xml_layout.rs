//! Finding the records of an XML document by its tags alone.

use encoding_rs::Encoding;
use indexmap::IndexSet;
use memchr::memmem;
use quick_xml::events::Event;

use super::cut::{Step, Walk};
use super::{Layout, MAX_DEPTH};

/// How far down, and at how many elements, the search for the records goes.
const MOST_ELEMENTS: usize = 8;
const MOST_LAYOUTS: usize = 64;

/// Whether text that does not start with white space is XML. A CSV header such as `<DATE>,<OPEN>` is not.
pub(super) fn is_xml(text: &[u8]) -> bool {
    match (text.first() == Some(&b'<')).then(|| tag(text, 0)) {
        Some(Some((Tag::Start(_) | Tag::Empty(_), end))) => {
            matches!(text[end..].trim_ascii_start().first(), None | Some(b'<')) && !text[end..].starts_with(b"\t<")
        }
        Some(_) => text.starts_with(b"<?") || text.starts_with(b"<!"),
        None => false,
    }
}

/// The encoding that the declaration names. Text that could be read this far without a byte order mark is not UTF-16.
pub(super) fn declared_encoding(text: &[u8]) -> Option<&'static Encoding> {
    let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_reader(text.trim_ascii_start()).read_event() else {
        return None;
    };
    Encoding::for_label_no_replacement(declaration.encoding()?.ok()?.as_bytes()).map(Encoding::output_encoding)
}

/// The `src` of a `<batch>` at the root.
pub(super) fn stated_source(text: &[u8]) -> Option<String> {
    let mut reader = quick_xml::Reader::from_reader(text);
    loop {
        match reader.read_event().ok()? {
            Event::Start(root) | Event::Empty(root) => {
                let source = root.try_get_attribute("src").ok()?.filter(|_| root.local_name().as_ref() == "batch")?;
                return Some(source.value.trim().to_owned());
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}

/// A piece of markup, with its name less any prefix.
enum Tag<'a> {
    Start(&'a [u8]),
    Empty(&'a [u8]),
    End(&'a [u8]),
    Other,
}

/// The markup at a `<`, and the offset after it, if it ends within the text.
fn tag(text: &[u8], start: usize) -> Option<(Tag<'_>, usize)> {
    let rest = &text[start..];
    let until = |end: &[u8]| Some((Tag::Other, start + memmem::find(rest, end)? + end.len()));
    match rest.get(1)? {
        b'?' => return until(b"?>"),
        b'!' if rest.starts_with(b"<!--") => return until(b"-->"),
        b'!' if rest.starts_with(b"<![CDATA[") => return until(b"]]>"),
        _ => {}
    }
    let (first, is_declaration) = (1 + usize::from(rest[1] == b'/'), rest[1] == b'!');
    let mut end = first + rest[first..].iter().position(|byte| matches!(byte, b'>' | b'/' | ..=b' '))?;
    let name = rest[first..end].rsplit(|byte| *byte == b':').next().unwrap_or_default();
    loop {
        match *rest.get(end)? {
            b'>' => break,
            // The declarations inside a DOCTYPE are then met one by one.
            b'[' if is_declaration => break,
            quote @ (b'"' | b'\'') if is_declaration || rest[..end].trim_ascii_end().ends_with(b"=") => {
                end += 1 + memchr::memchr(quote, &rest[end + 1..])?;
            }
            // A `<` in text that should have been escaped. The record's parser says so.
            b'<' => return Some((Tag::Other, start + end)),
            _ => {}
        }
        end += 1;
    }
    let tag = match (rest[1], rest[end - 1]) {
        (b'!', _) => Tag::Other,
        (b'/', _) => Tag::End(name),
        (_, b'/') => Tag::Empty(name),
        _ => Tag::Start(name),
    };
    Some((tag, start + end + 1))
}

/// The next markup from `at` on, with its start and end.
fn next_tag(text: &[u8], at: usize) -> Option<(Tag<'_>, usize, usize)> {
    let start = at + memchr::memchr(b'<', &text[at..])?;
    tag(text, start).map(|(tag, end)| (tag, start, end))
}

fn starts_with_element(text: &[u8], at: usize) -> Option<bool> {
    next_tag(text, at).map(|(tag, ..)| matches!(tag, Tag::Start(_) | Tag::Empty(_)))
}

/// From after a start tag, the offset after its end tag. Only its own name is counted, so that a tag left open
/// inside one record does not take the next with it.
fn element_end(text: &[u8], mut at: usize, name: &[u8]) -> Option<usize> {
    let mut depth = 1;
    while depth > 0 {
        let tag;
        (tag, _, at) = next_tag(text, at)?;
        match tag {
            Tag::Start(found) if found == name => depth += 1,
            Tag::End(found) if found == name => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}

/// The paths of the elements that have attributes or other elements, in order.
pub(super) fn possible(text: &[u8]) -> Vec<Layout> {
    let (mut paths, mut open, mut at) = (IndexSet::<Vec<&[u8]>>::new(), Vec::new(), 0);
    while let Some((tag, start, end)) = next_tag(text, at).filter(|_| paths.len() < MOST_LAYOUTS) {
        let mut note = |path: &Vec<_>| {
            if (1..=MOST_ELEMENTS).contains(&path.len()) && !paths.contains(path) {
                paths.insert(path.clone());
            }
        };
        if let Tag::Start(name) | Tag::Empty(name) = tag {
            note(&open);
            open.push(name);
            if text[start..end].contains(&b'=') {
                note(&open);
            }
        }
        if let Tag::End(_) | Tag::Empty(_) = tag {
            open.pop();
        }
        at = end;
    }
    let layout = |path: Vec<&[u8]>| Layout::Xml(path.iter().map(|name| String::from_utf8_lossy(name).into()).collect());
    paths.into_iter().map(layout).collect()
}

/// The names of the elements in order, each with the offset after its start tag.
fn elements(text: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    let tags = std::iter::successors(next_tag(text, 0), |(.., end)| next_tag(text, *end));
    tags.filter_map(
        |(tag, _, end)| if let Tag::Start(name) | Tag::Empty(name) = tag { Some((name, end)) } else { None },
    )
}

pub(super) fn has_element(text: &[u8], wanted: &str) -> bool {
    elements(text).any(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// The layout of a document in which no column was found: the root's first child that has fields, or else the root.
/// A document of nothing but empty containers has no records.
pub(super) fn usual(text: &[u8], is_whole: bool) -> Layout {
    let has_text = |(_, end): (_, usize)| text[end..].trim_ascii_start().first().is_some_and(|next| *next != b'<');
    let mut path: Vec<_> = elements(text).take(3).map(|(name, _)| String::from_utf8_lossy(name).into_owned()).collect();
    if let Some(layout) = possible(text).into_iter().find(|layout| layout.path().len() == 2) {
        return layout;
    }
    path.resize(if is_whole && !elements(text).any(has_text) { 3 } else { 1 }, String::new());
    Layout::Xml(path)
}

/// The way to the records.
pub(super) struct Document {
    path: Vec<String>,
    open: Vec<String>,
}

impl Document {
    pub(super) fn new(path: &[String]) -> Self {
        Self { path: path.to_vec(), open: Vec::new() }
    }
}

impl Walk for Document {
    fn step(&mut self, text: &[u8], at: usize, _: bool) -> Result<Step, String> {
        if text[at] != b'<' {
            return Ok(Step::Past(memchr::memchr(b'<', &text[at..]).map_or(text.len(), |len| at + len)));
        }
        let Some((tag, end)) = tag(text, at) else { return Ok(Step::More) };
        let (bytes, is_empty) = match tag {
            Tag::Start(name) => (name, false),
            Tag::Empty(name) => (name, true),
            Tag::End(name) => {
                return match (self.open.pop(), String::from_utf8_lossy(name)) {
                    (Some(open), name) if open == name => Ok(Step::Past(end)),
                    (Some(open), name) => Err(format!("this is not valid XML: `</{name}>` does not close `<{open}>`")),
                    (None, name) => Err(format!("this is not valid XML: `</{name}>` closes nothing")),
                };
            }
            Tag::Other => return Ok(Step::Past(end)),
        };
        let (name, depth) = (String::from_utf8_lossy(bytes), self.open.len());
        let is_on_path =
            depth < self.path.len() && self.open.iter().zip(&self.path).all(|(a, b)| a.eq_ignore_ascii_case(b));
        let is_next = is_on_path && name.eq_ignore_ascii_case(&self.path[depth]);
        if is_on_path && depth + 1 == self.path.len() {
            let Some(end) = (if is_empty { Some(end) } else { element_end(text, end, bytes) }) else {
                return Ok(Step::More);
            };
            return Ok(if is_next { Step::Record(at..end) } else { Step::Stray { name: name.into(), span: at..end } });
        }
        if depth >= MAX_DEPTH {
            return Err(format!("elements may nest at most {MAX_DEPTH} deep"));
        }
        let leaves_path = is_on_path && !is_next && !is_empty;
        let Some(holds_elements) = (if leaves_path { starts_with_element(text, end) } else { Some(false) }) else {
            return Ok(Step::More);
        };
        self.open.extend((!is_empty).then(|| name.to_string()));
        Ok(if holds_elements { Step::Stray { name: name.into(), span: end..end } } else { Step::Past(end) })
    }

    fn is_complete(&self) -> bool {
        self.open.is_empty()
    }
}
