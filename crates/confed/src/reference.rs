//! Keeps `docs/commands.md` equal to the program's own help.

use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

use crate::cli::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");

#[test]
fn the_command_reference_is_fresh() {
    let page = render();
    if env::var_os("CONFED_WRITE_REFERENCE").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    let stored = fs::read_to_string(PAGE).unwrap_or_default();
    assert!(stored == page, "docs/commands.md is out of date; run `make generate`");
}

fn render() -> String {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut page =
        "<!-- Generated from the program's help by `make generate`. -->\n\n# Commands\n\n\
        [Incidents](incidents.md) leads from a symptom to the command for it.\n\n\
        | Command | What it does |\n|---|---|\n"
            .to_owned();
    for command in root.get_subcommands() {
        let name = command.get_name();
        page += &format!("| [`{name}`](#confed-{name}) | {} |\n", command.get_about().unwrap());
    }
    describe(&mut root, "confed", &mut page);
    page
}

fn describe(command: &mut Command, path: &str, page: &mut String) {
    let usage = command.render_usage().to_string();
    let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
    let about = about.replacen("\n\n", ".\n\n", 1);
    let stop = if about.ends_with('.') { "" } else { "." };
    *page += &format!("\n## {path}\n\n{about}{stop}\n\n```text\n{usage}\n```\n");
    let is_own = |argument: &&Arg| {
        let is_shared = argument.is_global_set() || argument.get_id() == "help";
        !argument.is_hide_set() && (path == "confed" || !is_shared)
    };
    let rows: String = command.get_arguments().filter(is_own).map(row).collect();
    if !rows.is_empty() {
        *page += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
    }
    if let Some(examples) = command.get_after_help() {
        *page += &format!("\n```text\n{examples}\n```\n");
    }
    for inner in command.get_subcommands_mut() {
        describe(inner, &format!("{path} {}", inner.get_name()), page);
    }
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().filter(|_| argument.get_long().is_some());
    let short = short.map(|short| format!("-{short}, ")).unwrap_or_default();
    let help = argument.get_long_help().or(argument.get_help()).unwrap();
    let mut meaning = help.to_string().replace('\n', " ").replace('|', "\\|");
    let choices = argument.get_possible_values().into_iter().map(|it| it.get_name().to_owned());
    let defaults = argument.get_default_values().iter().map(|it| it.display().to_string());
    let variables = argument.get_env().map(|name| name.display().to_string());
    let facts: [(_, Vec<_>); 3] = [
        ("one of", choices.collect()),
        ("default", defaults.collect()),
        ("env", Vec::from_iter(variables)),
    ];
    for (label, values) in facts {
        if argument.get_action().takes_values() && !values.is_empty() {
            meaning += &format!(" [{label}: {}]", values.join(", "));
        }
    }
    format!("| `{short}{argument}` | {meaning} |\n")
}
