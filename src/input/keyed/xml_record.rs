//! Parsing XML elements into columns. Only XML's own entities are expanded, and nothing outside the file is read.

use std::borrow::Cow;
use std::ops::Range;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use serde_json::{Map, Value};

use super::MAX_DEPTH;
use super::table::{RECORD, Table};
use crate::input::OPERATION;

/// An element or an attribute. Those inside it follow it.
#[derive(Default)]
struct Node<'a> {
    /// In [`Tree::names`].
    name: Range<usize>,
    text: Cow<'a, str>,
    /// The node after the last one inside it.
    end: usize,
    is_attribute: bool,
    has_elements: bool,
    is_nil: bool,
}

/// One record. It is used again for the next, so that parsing seldom allocates.
#[derive(Default)]
struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    names: String,
    open: Vec<usize>,
    /// For each key, the visit to an outer element in which it was last met, and whether it repeated there.
    met: Vec<(u64, bool)>,
    visits: u64,
    is_hub: bool,
}

/// Parses elements, which should be named `expected`.
pub(super) fn parse(table: &mut Table<'_>, spans: &[Range<usize>], expected: &str) {
    let (text, mut tree) = (table.text, Tree { is_hub: table.is_hub(), ..Tree::default() });
    for span in spans {
        let parsed = tree.read(&text[span.clone()]).and_then(|()| match tree.name(0) {
            name if name.eq_ignore_ascii_case(expected) => Ok(()),
            name => Err(format!("the record is a `<{name}>`, where the others are `<{expected}>`")),
        });
        if parsed.is_ok() {
            tree.fill(table, 0, RECORD);
        }
        table.end_record(span.clone(), parsed);
    }
}

/// The parser's own messages quote the text, which may hold a masked value.
fn invalid(cause: &str) -> String {
    format!("the record is not valid XML: {cause}")
}

impl<'a> Tree<'a> {
    fn read(&mut self, record: &'a str) -> Result<(), String> {
        self.nodes.clear();
        self.names.clear();
        self.open.clear();
        let mut reader = Reader::from_str(record);
        loop {
            let text = match reader
                .read_event()
                .map_err(|_| invalid("a tag is not closed, or a `<` or `&` is not escaped"))?
            {
                Event::Start(start) => {
                    self.start(&start)?;
                    continue;
                }
                Event::Empty(start) => {
                    self.start(&start)?;
                    self.end();
                    continue;
                }
                Event::End(_) => {
                    self.end();
                    continue;
                }
                Event::Text(text) => text.xml10_content(),
                Event::CData(text) => text.xml10_content(),
                Event::GeneralRef(entity) => {
                    match entity.resolve_char_ref().map_err(|_| invalid("a character reference is wrong"))? {
                        Some(character) => character.to_string().into(),
                        None => quick_xml::escape::resolve_xml_entity(&entity)
                            .ok_or_else(|| invalid("it has an `&` that starts none of XML's own entities"))?
                            .into(),
                    }
                }
                Event::Eof if self.open.is_empty() && !self.nodes.is_empty() => return Ok(()),
                Event::Eof => return Err(invalid("an element is never closed")),
                _ => continue,
            };
            match self.open.last().map(|node| &mut self.nodes[*node]) {
                Some(node) if node.has_elements && text.trim_ascii().is_empty() => {}
                Some(node) if node.text.is_empty() => node.text = text,
                Some(node) => node.text.to_mut().push_str(&text),
                None => {}
            }
        }
    }

    fn add_name(&mut self, name: &str) -> Range<usize> {
        self.names.push_str(name);
        self.names.len() - name.len()..self.names.len()
    }

    fn start(&mut self, start: &BytesStart<'_>) -> Result<(), String> {
        if self.open.len() >= MAX_DEPTH {
            return Err(format!("the record nests more than {MAX_DEPTH} deep"));
        }
        if let Some(outer) = self.open.last() {
            self.nodes[*outer].has_elements = true;
        }
        let (element, name) = (self.nodes.len(), self.add_name(start.local_name().as_ref()));
        self.nodes.push(Node { name, ..Node::default() });
        self.open.push(element);
        for attribute in start.attributes() {
            let attribute = attribute.map_err(|_| invalid("an attribute is repeated, or lacks its value or quotes"))?;
            let value = attribute
                .normalized_value(XmlVersion::Implicit1_0)
                .map_err(|_| invalid("an attribute has a bad `&`"))?;
            let (full, local) = (attribute.key.into_inner(), attribute.key.local_name().into_inner());
            if local == "nil" {
                self.nodes[element].is_nil = matches!(&*value, "true" | "1");
            } else if local == "name" && element > 0 && matches!(start.local_name().as_ref(), "field" | "column") {
                // As database dumps write a field.
                self.nodes[element].name = self.add_name(&value);
            } else if !["xmlns", "xsi:", "xml:"].iter().any(|prefix| full.starts_with(prefix)) {
                let name = self.add_name(if self.is_hub && local == "op" { OPERATION } else { local });
                let (text, end) = (value.into_owned().into(), self.nodes.len() + 1);
                self.nodes.push(Node { name, text, end, is_attribute: true, ..Node::default() });
            }
        }
        Ok(())
    }

    fn end(&mut self) {
        if let Some(node) = self.open.pop() {
            self.nodes[node].end = self.nodes.len();
        }
    }

    fn name(&self, node: usize) -> &str {
        &self.names[self.nodes[node].name.clone()]
    }

    fn inner(&self, outer: usize) -> impl Iterator<Item = usize> {
        let end = self.nodes[outer].end;
        std::iter::successors(Some(outer + 1), move |node| self.nodes.get(*node).map(|node| node.end))
            .take_while(move |node| *node < end)
    }

    /// Gives the table the fields of an element.
    fn fill(&mut self, table: &mut Table<'_>, outer: usize, outer_key: usize) {
        self.visits += 1;
        let (visit, mut next) = (self.visits, outer + 1);
        while next < self.nodes[outer].end {
            let index = next;
            let Node { end, is_attribute, has_elements, is_nil, .. } = self.nodes[index];
            next = end;
            let key = table.key(outer_key, if is_attribute { '@' } else { '.' }, self.name(index));
            self.met.resize(table.keys.len(), (0, false));
            let (last_visit, had_repeated) = self.met[key];
            self.met[key] = (visit, last_visit == visit);
            if last_visit == visit && !table.is_wanted(key) {
                table.pass(key);
            } else if last_visit == visit && !had_repeated {
                let twins = self.inner(outer).filter(|other| self.name(*other) == self.name(index));
                table.set_copy(key, &twins.map(|twin| self.json(twin)).collect::<Value>().to_string(), true);
            } else if last_visit == visit {
                continue;
            } else if is_nil {
                table.set_null(key);
            } else if !has_elements && (!self.nodes[index].text.is_empty() || table.is_wanted(key)) {
                table.set_copy(key, &self.nodes[index].text, false);
            } else if has_elements && table.is_wanted(key) {
                table.set_copy(key, &self.json(index).to_string(), false);
            } else if has_elements && (!table.keys[key].is_entered || self.is_list(index) || self.has_text(index)) {
                table.pass(key);
            }
            if end > index + 1 && (table.keys[key].is_entered || !has_elements) {
                table.entered(key);
                self.fill(table, index, key);
            }
        }
    }

    fn has_text(&self, node: usize) -> bool {
        !self.nodes[node].text.trim_ascii().is_empty()
    }

    /// Whether an element only wraps items: several of one name, or one as in `<phones><phone>`.
    fn is_list(&self, node: usize) -> bool {
        let mut items = self.inner(node).filter(|item| self.name(*item) != OPERATION).peekable();
        let Some(first) = items.next().filter(|_| !self.has_text(node)) else { return false };
        let (item, list) = (self.name(first), self.name(node));
        let is_plural = list != item && list.starts_with(item.trim_end_matches('y')) || item == "item";
        !self.nodes[first].is_attribute
            && (items.peek().is_some() || is_plural)
            && items.all(|other| self.name(other) == item)
    }

    /// A node that one attribute takes whole, as JSON.
    fn json(&self, index: usize) -> Value {
        let node = &self.nodes[index];
        if node.is_nil {
            return Value::Null;
        } else if node.end == index + 1 {
            return node.text.as_ref().into();
        } else if self.is_list(index) && self.inner(index).all(|item| !self.nodes[item].is_attribute) {
            return self.inner(index).map(|item| self.json(item)).collect();
        }
        let mut fields = indexmap::IndexMap::<&str, Vec<Value>>::new();
        self.inner(index).for_each(|inner| fields.entry(self.name(inner)).or_default().push(self.json(inner)));
        fields.extend(self.has_text(index).then(|| ("#text", vec![node.text.as_ref().into()])));
        let field = |(name, mut values): (&str, Vec<Value>)| {
            (name.to_owned(), if values.len() == 1 { values.swap_remove(0) } else { values.into() })
        };
        fields.into_iter().map(field).collect::<Map<_, _>>().into()
    }
}
