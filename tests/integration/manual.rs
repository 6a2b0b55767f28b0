//! The commands in the manual and in `--help` work as they are written.
//!
//! A page's `sh` blocks run in order, in the sample project. A block with a `title=FILE` is saved under that name
//! first. The commands of a `shell` block need a server or never end, so they are only parsed.

use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;

use crate::project::{Project, files_under};

struct Block {
    language: String,
    file: Option<String>,
    text: String,
}

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = files_under(&root.join("docs")).into_iter().chain([root.join("README.md")]);
    pages.filter(|page| page.extension().is_some_and(|kind| kind == "md")).collect()
}

fn blocks(page: &Path) -> Vec<Block> {
    let block = |fenced: &str| {
        let (fence, text) = fenced.split_once('\n').unwrap();
        let (language, file) = fence.split_once(" title=").map_or((fence, None), |(kind, file)| (kind, Some(file)));
        Block { language: language.into(), file: file.map(String::from), text: format!("{text}\n") }
    };
    std::fs::read_to_string(page).unwrap().split("\n```").skip(1).step_by(2).map(block).collect()
}

/// What went wrong with a page, if anything did.
fn follow(page: &Path) -> Option<String> {
    let blocks = blocks(page);
    blocks.iter().find(|block| block.language == "sh")?;
    let leaves_the_folder = ["://", "cargo ", "pip ", "python", "sluicebox serve", "sluicebox cluster"];
    let mut scripts = blocks.iter().filter(|block| block.language == "sh" || block.file.is_some());
    if let Some(block) = scripts.find(|block| leaves_the_folder.iter().any(|word| block.text.contains(word))) {
        return Some(format!(
            "{}: this needs more than the project, so fence it as `shell`:\n{}",
            page.display(),
            block.text
        ));
    }
    let step = |block: &Block| match &block.file {
        Some(file) => {
            format!("mkdir -p \"$(dirname {file})\"\ncat > {file} <<'END OF FILE'\n{}END OF FILE\n", block.text)
        }
        None if block.language == "sh" => block.text.clone(),
        None => String::new(),
    };
    let has_init = blocks.iter().any(|block| block.language == "sh" && block.text.contains("sluicebox init"));
    let failure = run(&blocks.iter().map(step).collect::<String>(), has_init);
    failure.map(|failure| format!("{}:\n{failure}", page.display()))
}

/// Runs a script in the sample project, or in an empty folder. Returns what its last command said, if it failed.
fn run(script: &str, starts_empty: bool) -> Option<String> {
    let project = Project::new();
    if !starts_empty {
        project.json(0, &["init"]);
        project.json(0, &["run", "pipelines/retail.yaml"]);
    }
    let folder = Path::new(env!("CARGO_BIN_EXE_sluicebox")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-exc", script]).current_dir(project.path(""));
    shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())).env_remove("SLUICEBOX_LAKE");
    let output = shell.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    (!output.status.success()).then(|| said[said.rfind("+ sluicebox").unwrap_or(0)..].to_owned())
}

/// What is wrong with each `sluicebox` command in a script.
fn mistakes(script: &str) -> Vec<String> {
    let joined = script.replace("\\\n", " ");
    let commands = joined.lines().filter_map(|line| format!(" {line}").find(" sluicebox ").map(|start| &line[start..]));
    let mistake = |command: &str| {
        let words = shlex::split(command).unwrap_or_else(|| panic!("unbalanced quotes in {command}"));
        let own = words.iter().take_while(|word| !["|", ">", "&", "&&", "||", ">>"].contains(&word.as_str()));
        Some(format!("{command}: {}", sluicebox::cli::command().try_get_matches_from(own).err()?))
    };
    commands.filter_map(mistake).collect()
}

#[test]
fn every_page_can_be_followed() {
    let failures: Vec<_> = pages().par_iter().filter_map(|page| follow(page)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_commands_that_cannot_run_here_are_well_formed() {
    let blocks = pages().into_iter().flat_map(|page| blocks(&page)).filter(|block| block.language == "shell");
    let found: Vec<_> = blocks.flat_map(|block| mistakes(&block.text)).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
    assert_eq!(mistakes("sluicebox run p.yaml --no-such-option").len(), 1);
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let (link, mut broken) = (regex::Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap(), Vec::new());
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    for page in pages() {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |wanted: regex::Match<'_>| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            if !(target.exists() && found.get(2).is_none_or(has)) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_command_has_examples_that_work() {
    let (mut waiting, mut found, mut scripts) = (vec![sluicebox::cli::command()], Vec::new(), Vec::new());
    // The sample project has no `person`, with approvals and learned matching.
    let needs_more = [" person", " cluster ", " serve ", "~/", "://"];
    while let Some(command) = waiting.pop() {
        waiting.extend(command.get_subcommands().cloned());
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        if !command.has_subcommands() && !examples.contains(&format!(" {}", command.get_name())) {
            found.push(format!("`{}` has no example", command.get_name()));
        }
        if let Some((_, examples)) = examples.split_once("Example").and_then(|(_, rest)| rest.split_once('\n')) {
            found.extend(mistakes(examples));
            let lines = examples.lines().filter(|line| needs_more.iter().all(|word| !line.contains(word)));
            scripts.extend(Some(lines.collect::<Vec<_>>().join("\n")).filter(|script| !script.is_empty()));
        }
    }
    assert!(scripts.len() > 30, "{scripts:?}");
    found.par_extend(scripts.par_iter().filter_map(|script| run(script, false)));
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Project::new().call(&["completions", shell]).stdout;
        assert!(script.contains("quarantine") && script.contains("older-than"), "{shell}");
    }
}
