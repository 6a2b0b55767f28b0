//! The references of commands, keys and functions are made from the program's own definitions.

use serde_json::Value;

use crate::project::Project;

/// Checks a page from a heading on, or with `$UPDATE_DOCS` writes it.
fn ends_with(page: &str, heading: &str, text: &str) {
    let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let found = std::fs::read_to_string(&path).unwrap();
    let wanted = format!("{}{}\n", &found[..found.find(heading).unwrap()], text.trim_end());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &wanted).unwrap();
    } else {
        assert!(found == wanted, "docs/{page} is out of date: run `UPDATE_DOCS=1 cargo test references::`");
    }
}

fn options(command: &clap::Command, is_global: bool) -> String {
    let row = |argument: &clap::Arg| {
        let value =
            argument.get_value_names().map_or(argument.get_id().as_str().to_uppercase(), |names| names.join(" "));
        let name = match (argument.get_long(), argument.get_action().takes_values()) {
            (Some(long), true) => format!("--{long} {value}"),
            (Some(long), false) => format!("--{long}"),
            (None, _) => value,
        };
        let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
        if argument.get_action().takes_values() {
            let choices: Vec<_> =
                argument.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
            help.extend((!choices.is_empty()).then(|| format!(" ({})", choices.join(", "))));
            help.extend(argument.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
        }
        format!("| `{}` | {} |\n", name.replace('|', r"\|"), help.trim().replace('|', r"\|"))
    };
    let is_shown = |argument: &&clap::Arg| {
        argument.is_global_set() == is_global
            && !matches!(argument.get_action(), clap::ArgAction::Help | clap::ArgAction::Version)
    };
    let rows: String = command.get_arguments().filter(is_shown).map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn section(path: &str, command: &clap::Command) -> String {
    let name = format!("{path}{}", command.get_name());
    if command.has_subcommands() {
        let own = command.get_subcommands().filter(|inner| inner.get_name() != "help");
        return own.map(|inner| section(&format!("{name} "), inner)).collect();
    }
    let name = name.strip_prefix("sluicebox ").unwrap();
    format!("\n### {name}\n\n{}.\n{}", command.get_about().unwrap(), options(command, false))
}

#[test]
fn the_commands_are_those_of_the_program() {
    let command = sluicebox::cli::command();
    let text =
        format!("## Reference\n\nEvery command takes these.\n{}{}", options(&command, true), section("", &command));
    ends_with("commands.md", "## Reference\n", &text);
}

#[test]
fn the_functions_are_those_of_the_program() {
    ends_with("rules.md", "### Conditions", &sluicebox::rules::function_reference());
}

/// The definitions that a schema refers to, at any depth.
fn referred(schema: &Value) -> Vec<&str> {
    match schema {
        Value::String(text) => Vec::from_iter(text.strip_prefix("#/definitions/")),
        Value::Array(items) => items.iter().flat_map(referred).collect(),
        Value::Object(entries) => entries.values().flat_map(referred).collect(),
        _ => Vec::new(),
    }
}

/// The rows of a definition's table: its keys, or the words that it may be.
fn rows(definition: &Value, all: &Value) -> String {
    let meaning =
        |part: &Value| part["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', r"\|");
    let key = |(name, property): (&String, &Value)| {
        let is_required = definition["required"].as_array().is_some_and(|keys| keys.contains(&name.as_str().into()));
        let described = referred(property).into_iter().filter(|name| has_table(&all[name]));
        let links: String = described.map(|name| format!(" See [{name}](#{}).", name.to_lowercase())).collect();
        assert!(!meaning(property).is_empty(), "the key `{name}` has no description");
        format!("| `{name}` | {}{}{links} |\n", if is_required { "Required. " } else { "" }, meaning(property))
    };
    let word = |choice: &Value| Some(format!("| `{}` | {} |\n", choice["const"].as_str()?, meaning(choice)));
    match definition["properties"].as_object() {
        Some(properties) => format!("| Key | Meaning |\n|---|---|\n{}", properties.iter().map(key).collect::<String>()),
        None => {
            let words: String = definition["oneOf"].as_array().into_iter().flatten().filter_map(word).collect();
            format!("| Value | Meaning |\n|---|---|\n{words}")
        }
    }
}

fn has_table(definition: &Value) -> bool {
    definition["properties"].is_object() || definition["oneOf"][0]["const"].is_string()
}

#[test]
fn the_keys_are_those_of_the_program() {
    let all = &Project::new().json(0, &["model", "schema"])["definitions"];
    let section = |(name, definition): (&String, &Value)| {
        let about = definition["description"].as_str().unwrap_or_default().split("\n\n").next().unwrap_or_default();
        format!("## {name}\n\n{about}\n\n{}\n", rows(definition, all))
    };
    let described = all.as_object().unwrap().iter().filter(|(_, definition)| has_table(definition));
    ends_with("keys.md", "## Model\n", &described.map(section).collect::<String>());
}
