//! The reference in docs/commands.md is made from the command line's own definitions.

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
const HEADING: &str = "## Reference\n";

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
        argument.is_global_set() == is_global && !["help", "version"].contains(&argument.get_id().as_str())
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
fn the_reference_is_that_of_the_program() {
    let command = sluicebox::cli::command();
    let reference =
        format!("{HEADING}\nEvery command takes these.\n{}{}", options(&command, true), section("", &command));
    let page = std::fs::read_to_string(PAGE).unwrap();
    let wanted = page[..page.find(HEADING).unwrap()].to_owned() + &reference;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &wanted).unwrap();
    } else {
        assert!(
            page == wanted,
            "docs/commands.md is out of date: run `UPDATE_DOCS=1 cargo test --test integration commands::`"
        );
    }
}
