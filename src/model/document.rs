//! YAML or JSON text as a tree that remembers where each value stood.
//!
//! Scalars stay text until a field asks for a type, so `default: 007` and `values: [NO, 1.10]` mean what they say.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span};

use crate::error::{Error, Place, Problem, Result};

const MAX_DEPTH: usize = 64;
/// Bounds what aliases can expand to.
const MAX_NODES: usize = 2_000_000;
pub(super) const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Position {
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub value: Value,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    /// Nothing, `~` or `null`, with its spelling.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub(super) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Null(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn child(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(entries) => entries.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value),
            Value::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => None,
        }
    }

    /// The same value, with every part of it at one position.
    pub(super) fn moved_to(self, position: Position) -> Self {
        let moved = |node: Self| node.moved_to(position);
        let value = match self.value {
            Value::List(items) => Value::List(items.into_iter().map(moved).collect()),
            Value::Map(entries) => Value::Map(entries.into_iter().map(|(k, v)| (moved(k), moved(v))).collect()),
            scalar => scalar,
        };
        Self { value, position }
    }

    /// Whether two nodes hold the same, wherever they stood.
    pub(super) fn says_the_same_as(&self, other: &Self) -> bool {
        let plain = |node: &Self| node.clone().moved_to(self.position);
        plain(self) == plain(other)
    }

    fn size(&self) -> usize {
        match &self.value {
            Value::List(items) => 1 + items.iter().map(Node::size).sum::<usize>(),
            Value::Map(entries) => 1 + entries.iter().map(|(_, value)| 1 + value.size()).sum::<usize>(),
            Value::Text(text) | Value::Null(text) => 1 + text.len() / 64,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Document {
    file: String,
    text: String,
    pub root: Node,
}

pub(super) fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Problem::new(format!("cannot read {}: {cause}", path.display())).invalid()
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_BYTES) {
        return Err(unreadable(path, format!("a model or pipeline may have at most {} MB", MAX_BYTES >> 20)));
    }
    std::fs::read(path).map_err(|error| unreadable(path, error))
}

pub(super) fn read_text(path: &Path) -> Result<String> {
    match encoding_rs::UTF_8.decode(&read_bytes(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(unreadable(path, format!("it is not {} text", encoding.name()))),
    }
}

impl Document {
    /// A tree that was not parsed from `text`, but whose positions are in it.
    pub(super) fn new(file: &str, text: String, root: Node) -> Self {
        Self { file: file.into(), text, root }
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        Self::parse(&path.display().to_string(), &read_text(path)?)
    }

    pub(super) fn parse(file: &str, text: &str) -> Result<Self> {
        let start = Position { line: 1, column: 0 };
        let root = Node { value: Value::Null(String::new()), position: start };
        let mut document = Self { file: file.into(), text: text.into(), root };
        let mut reader = Reader { events: Parser::new_from_str(text), anchors: HashMap::new(), nodes: 0 };
        let invalid = |(message, position)| Problem::new(message).at(document.place(position)).invalid();
        let root = reader.node(0).map_err(invalid)?.ok_or(("the file is empty".into(), start)).map_err(invalid)?;
        if let Some(second) = reader.node(0).map_err(invalid)?.filter(|node| !matches!(node.value, Value::Null(_))) {
            return Err(invalid(("a file holds one document, but a second starts here".into(), second.position)));
        }
        document.root = root;
        Ok(document)
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, node: &Node) -> Result<T> {
        T::deserialize(node)
            .map_err(|error| error.problem.at(self.place(error.position.unwrap_or(node.position))).invalid())
    }

    pub(super) fn place(&self, position: Position) -> Place {
        let line = self.text.lines().nth(position.line.saturating_sub(1)).unwrap_or_default();
        let excerpt = Some((position.column + 1, crate::secret::redact(line)));
        Place { excerpt, ..Place::line(&self.file, position.line as u64) }
    }
}

/// Where a model or a step was read from, for pointing at its mistakes. It takes no part in comparisons.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    document: Option<Arc<Document>>,
    prefix: String,
    /// Those of the pipeline that it is, or that it is read for.
    pub(crate) variables: Arc<super::Variables>,
}

impl Origin {
    pub(super) fn new(document: Document) -> Self {
        Self { document: Some(Arc::new(document)), ..Self::default() }
    }

    /// The origin of the part at `path`.
    pub(crate) fn within(&self, path: &str) -> Self {
        Self { prefix: format!("{}/{path}", self.prefix), ..self.clone() }
    }

    /// The folder of its file, unless it was read from a lake.
    pub(crate) fn folder(&self) -> Option<std::path::PathBuf> {
        let file = std::path::absolute(&self.document.as_ref()?.file).ok().filter(|file| file.is_file())?;
        Some(file.parent()?.to_owned())
    }

    /// A text with each `${name}` replaced, from the pipeline's variables or the environment.
    pub(crate) fn expand(&self, text: &str) -> std::result::Result<String, Problem> {
        super::variables::substitute(text, &self.variables)
    }

    /// Places `problem` at `path`, such as `attributes/2/validate`, or as near to it as the text allows.
    pub(crate) fn locate(&self, path: &str, problem: Problem) -> Problem {
        let Some(document) = &self.document else { return problem };
        let keys = self.prefix.split('/').chain(path.split('/')).filter(|key| !key.is_empty());
        let (Ok(node) | Err(node)) = keys.into_iter().try_fold(&document.root, |node, key| node.child(key).ok_or(node));
        problem.at(document.place(node.position))
    }

    pub(crate) fn invalid(&self, path: &str, problem: Problem) -> Error {
        self.locate(path, problem).invalid()
    }
}

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.document.as_ref().map_or("(no file)", |document| &document.file))
    }
}

type Parsed<T> = std::result::Result<T, (String, Position)>;

struct Reader<I> {
    events: I,
    anchors: HashMap<usize, Node>,
    nodes: usize,
}

impl<'a, I: Iterator<Item = std::result::Result<(Event<'a>, Span), serde_saphyr::granit_parser::ScanError>>> Reader<I> {
    /// The next node, or `None` where the enclosing list, map or stream ends.
    fn node(&mut self, depth: usize) -> Parsed<Option<Node>> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| {
                (error.info(), Position { line: error.marker().line(), column: error.marker().col() })
            })?;
            let position = Position { line: span.start.line(), column: span.start.col() };
            if depth > MAX_DEPTH || self.nodes > MAX_NODES {
                return Err((format!("a file may nest {MAX_DEPTH} deep and hold {MAX_NODES} values"), position));
            }
            let (value, anchor) = match event {
                Event::Scalar { value, style, anchor_id, .. } => {
                    let null = matches!(style, ScalarStyle::Plain { .. })
                        && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                    (if null { Value::Null(value.into()) } else { Value::Text(value.into()) }, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (Value::List(items.collect::<Parsed<_>>()?), anchor_id)
                }
                Event::MappingStart { anchor_id, .. } => (Value::Map(self.entries(depth + 1)?), anchor_id),
                Event::Alias { anchor_id, .. } => {
                    let node =
                        self.anchors.get(&anchor_id).ok_or(("an alias may not refer to itself".into(), position))?;
                    self.nodes += node.size();
                    (node.value.clone(), 0)
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            self.nodes += 1;
            let node = Node { value, position };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn entries(&mut self, depth: usize) -> Parsed<Vec<(Node, Node)>> {
        let (mut entries, mut merged) = (indexmap::IndexMap::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let name = key.text().ok_or(("a key must be plain text".into(), key.position))?.to_owned();
            let value = self.node(depth)?.ok_or((format!("`{name}` has no value"), key.position))?;
            match value.value {
                Value::Map(shared) if name == "<<" => merged.extend(shared),
                _ if entries.contains_key(&name) => return Err((format!("`{name}` is given twice"), key.position)),
                _ => drop(entries.insert(name, (key, value))),
            }
        }
        for (key, value) in merged {
            entries.entry(key.text().unwrap_or_default().to_owned()).or_insert((key, value));
        }
        Ok(entries.into_values().collect())
    }
}
