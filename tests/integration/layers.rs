//! `src/lib.rs` lists the modules in groups, lowest first. Each may import only from earlier groups.

use std::collections::HashMap;
use std::path::Path;

use regex::Regex;

use crate::project::files_under;

fn source() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"))
}

/// Each module's layer, and that of each name that the crate exports from it.
fn layers() -> HashMap<String, usize> {
    let root = std::fs::read_to_string(source().join("lib.rs")).unwrap();
    let (module, export) =
        (Regex::new(r"(?m)^(?:pub )?mod (\w+);").unwrap(), Regex::new(r"(?m)^pub use (\w+)::([^;]+);").unwrap());
    let mut layers = HashMap::new();
    for (layer, group) in root.split("\n\n").enumerate() {
        layers.extend(module.captures_iter(group).map(|found| (found[1].to_owned(), layer)));
    }
    for found in export.captures_iter(&root) {
        let layer = layers[&found[1]];
        layers.extend(found[2].split(|c: char| !c.is_alphanumeric()).map(|name| (name.to_owned(), layer)));
    }
    layers.remove("");
    layers
}

/// The first name of each path that starts at the crate's root.
fn imports(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, vec![rest.trim_start_matches('{')]);
        for (at, character) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (character, depth) {
                (_, 0) => break,
                (',', 1) => starts.push(&rest[at + 1..]),
                _ => {}
            }
        }
        let first_words =
            starts.iter().map(|start| start.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_'));
        names.extend(first_words.filter_map(|mut words| words.next()));
    }
    names
}

/// Each file's module, path and code, without tests and comments.
fn product_code() -> Vec<(String, String, String)> {
    let files = files_under(source()).into_iter().filter(|file| file.extension().is_some_and(|kind| kind == "rs"));
    let read = |file: std::path::PathBuf| {
        let path = file.strip_prefix(source()).unwrap().to_str().unwrap().to_owned();
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code = code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        (path.split(['/', '.']).next().unwrap().to_owned(), path, code)
    };
    files.map(read).filter(|(module, path, _)| !path.contains("tests") && module != "lib" && module != "main").collect()
}

#[test]
fn paths_are_found_in_lists_and_alone() {
    assert_eq!(imports("use crate::{a, b::{c, d}, E};\nlet x = crate::f_g::h(i, j);"), ["a", "b", "E", "f_g"]);
}

#[test]
fn a_module_imports_only_from_the_layers_below_it() {
    let (layers, mut upward) = (layers(), Vec::new());
    for (module, path, code) in product_code() {
        let is_upward = |name: &&str| *name != module && layers.get(*name).is_some_and(|to| *to >= layers[&module]);
        upward.extend(imports(&code).into_iter().filter(is_upward).map(|name| format!("{path} imports {name}")));
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn only_the_command_line_prints() {
    let prints = Regex::new(r"\b(e?print(ln)?!|dbg!|io::std(out|err)\(\))").unwrap();
    let files = product_code().into_iter().filter(|(module, _, code)| module != "cli" && prints.is_match(code));
    assert_eq!(files.map(|(_, path, _)| path).collect::<Vec<_>>(), [""; 0]);
}
