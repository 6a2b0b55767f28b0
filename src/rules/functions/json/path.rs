//! The paths of `get_json_object`: `$`, then `.name`, `['name']`, `[0]` and `[*]`.

use super::document::{Json, write_all};

#[derive(Debug, Clone)]
pub(super) struct Path(Vec<Step>);

#[derive(Debug, Clone)]
enum Step {
    Name(String),
    Index(usize),
    Every,
}

/// Where a match is written, which decides its quotes and brackets.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// As the whole result.
    Alone,
    /// Among other matches.
    Among,
    /// Among other matches, with arrays replaced by their items.
    Flattened,
}

impl Path {
    pub(super) fn new(path: &str) -> Option<Self> {
        let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
        while !rest.is_empty() {
            let (step, after) = if let Some(after) = rest.strip_prefix('.') {
                let (name, after) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
                (Some(name).filter(|name| !name.is_empty()).map(|name| Step::Name(name.to_owned()))?, after)
            } else if let Some(after) = rest.strip_prefix("['") {
                after.split_once("']").map(|(name, after)| (Step::Name(name.to_owned()), after))?
            } else {
                let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
                (if index == "*" { Step::Every } else { Step::Index(index.parse().ok()?) }, after)
            };
            steps.push(step);
            rest = after;
        }
        Some(Self(steps))
    }

    /// Writes what the path leads to, if anything.
    pub(super) fn write(&self, document: &Json, out: &mut String) -> Option<()> {
        let mut matches = Vec::new();
        collect(document, &self.0, Place::Alone, &mut matches);
        matches.first().map(|found| out.push_str(found))
    }
}

fn bracketed(matches: &[String]) -> String {
    let mut array = String::new();
    write_all(['[', ']'], matches, &mut array, |found, out| out.push_str(found));
    array
}

/// Adds the text of each match to `out`.
fn collect(value: &Json, steps: &[Step], place: Place, out: &mut Vec<String>) {
    let each = |items: &[Json], steps: &[Step], place: Place| {
        let mut matches = Vec::new();
        items.iter().for_each(|item| collect(item, steps, place, &mut matches));
        matches
    };
    match (value, steps) {
        (Json::Array(items), []) if place == Place::Flattened => out.extend(each(items, steps, place)),
        (_, []) => {
            let mut text = String::new();
            if place == Place::Alone {
                value.write_unquoted(&mut text)
            } else {
                value.write(&mut text)
            }
            out.push(text);
        }
        (Json::Object(members), [Step::Name(name), rest @ ..]) => {
            let before = out.len();
            for (_, member) in members.iter().filter(|(key, member)| key == name && *member != Json::Null) {
                if out.len() == before {
                    collect(member, rest, place, out);
                }
            }
        }
        (Json::Array(items), [Step::Index(index), rest @ ..]) if let Some(item) = items.get(*index) => {
            collect(item, rest, if matches!(rest, [Step::Every, ..]) { Place::Among } else { place }, out);
        }
        (Json::Array(items), [Step::Every, rest @ ..]) => {
            let (inner, rest) = match rest {
                [Step::Every, rest @ ..] => (Place::Flattened, rest),
                _ => (if place == Place::Flattened { place } else { Place::Among }, rest),
            };
            let matches = each(items, rest, inner);
            // A single match needs no brackets, unless they were asked for by an enclosing step.
            match matches.len() {
                0 => {}
                1 if place != Place::Among && steps.len() == rest.len() + 1 => out.extend(matches),
                _ => out.push(bracketed(&matches)),
            }
        }
        _ => {}
    }
}
