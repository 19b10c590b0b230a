//! Makes `docs/commands.md` from the definitions of the commands, and checks that it is current.

use std::collections::HashSet;

use clap::{Arg, Command, CommandFactory};

use super::commands::Cli;

const HEAD: &str = "# Commands

This page is made from the program's `--help`, which also has examples. A command exits 0, or 1 on an error, unless it says otherwise. Durations are Go's, such as `90s` or `24h`. [Output](output.md) describes what is printed.
";

/// On one line, and with the full stops that clap takes off.
fn sentence(text: Option<&clap::builder::StyledStr>) -> String {
    let text = text.map(ToString::to_string).unwrap_or_default();
    let text = text.replace(".\n\n", "\n\n").replace("\n\n", ". ");
    format!("{}.", text.trim_end_matches('.'))
}

fn value_name(argument: &Arg) -> String {
    let name = argument.get_value_names().and_then(|names| names.first());
    name.map_or(
        argument.get_id().as_str().to_uppercase(),
        ToString::to_string,
    )
}

fn item(argument: &Arg) -> String {
    let takes_value = argument.get_action().takes_values() && !argument.is_hide_default_value_set();
    let mut name = Vec::from_iter(argument.get_short().map(|short| format!("-{short},")));
    name.extend(argument.get_long().map(|long| format!("--{long}")));
    let mut name = name.join(" ");
    if takes_value && argument.is_require_equals_set() {
        name += &format!("[={}]", value_name(argument));
    } else if takes_value {
        name += &format!(" {}", value_name(argument));
    }
    let mut text = format!("- `{}` {}", name.trim(), sentence(argument.get_help()));
    let mut notes = Vec::new();
    if takes_value {
        let values = argument.get_possible_values();
        let values = Vec::from_iter(values.iter().map(|it| it.get_name()));
        if !values.is_empty() {
            notes.push(format!("`{}`", values.join("|")));
        }
        let default = argument.get_default_values().first();
        notes.extend(default.map(|it| format!("default `{}`", it.display())));
    }
    notes.extend(argument.get_env().map(|it| format!("`${}`", it.display())));
    if !notes.is_empty() {
        text = format!("{} ({}).", text.trim_end_matches('.'), notes.join(", "));
    }
    text + "\n"
}

/// A flag that means the same for several commands is explained for the first.
fn section(command: &Command, path: &str, explained: &mut HashSet<String>) -> String {
    let mut arguments = Vec::from_iter(command.get_arguments().filter(|it| !it.is_hide_set()));
    let usage = (arguments.iter().filter(|it| it.is_positional())).map(|it| {
        let more = if matches!(it.get_action(), clap::ArgAction::Append) {
            "..."
        } else {
            ""
        };
        match it.is_required_set() {
            true => format!(" {}{more}", value_name(it)),
            false => format!(" [{}{more}]", value_name(it)),
        }
    });
    let mut text = match path {
        "" => "\n## Every command\n".to_owned(),
        _ => format!(
            "\n## `{}{}`\n\n{}\n",
            path.trim(),
            String::from_iter(usage),
            sentence(command.get_long_about().or(command.get_about()))
        ),
    };
    arguments.retain(|it| it.get_help().is_some());
    let (new, known): (Vec<_>, Vec<_>) = arguments
        .into_iter()
        .partition(|it| explained.insert(item(it)));
    if !new.is_empty() {
        text += &format!("\n{}", String::from_iter(new.into_iter().map(item)));
    }
    let known = Vec::from_iter(
        known
            .iter()
            .filter_map(|it| Some(format!("`--{}`", it.get_long()?))),
    );
    if !known.is_empty() {
        text += &format!("\nAs above: {}.\n", known.join(", "));
    }
    text
}

fn sections(command: &Command, path: &str, explained: &mut HashSet<String>) -> String {
    let mut text = match path.is_empty() || !command.has_subcommands() {
        true => section(command, path, explained),
        false => String::new(),
    };
    for inner in command.get_subcommands() {
        text += &sections(inner, &format!("{path} {}", inner.get_name()), explained);
    }
    text
}

#[test]
fn the_page_of_commands_is_current() {
    let page = HEAD.to_owned() + &sections(&Cli::command(), "", &mut HashSet::new());
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
    if std::env::var_os("CHANNELS_WRITE_DOCS").is_some() {
        std::fs::write(file, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == page,
        "run `CHANNELS_WRITE_DOCS=1 cargo test --lib page_of_commands`"
    );
}
