//! What the last word of an unfinished command line could become.

use clap::{Arg, Command, ValueHint};

#[derive(Default)]
pub struct Candidates {
    pub words: Vec<String>,
    pub may_be_path: bool,
}

pub fn after(mut definition: Command, typed: &[String]) -> Candidates {
    definition.build();
    let (last, earlier) = typed.split_last().map_or(("", typed), |(last, rest)| (last, rest));
    let command = earlier
        .iter()
        .fold(&definition, |parent, word| parent.find_subcommand(word).unwrap_or(parent));
    let awaiting = |word: &str| command.get_arguments().find(|flag| takes_value_after(flag, word));
    // After `--flag=`, kubectl's scripts put the flag back themselves.
    let (flag, start) = match last.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") => (Some(flag), value),
        _ => (earlier.last().map(String::as_str), last),
    };
    let mut found = match flag.and_then(awaiting) {
        Some(flag) => values(flag),
        None if start.starts_with('-') => {
            let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
            words(shown.filter_map(Arg::get_long).map(|name| format!("--{name}")))
        }
        None => command.get_positionals().next().map_or_else(
            || words(command.get_subcommands().map(|subcommand| subcommand.get_name().to_owned())),
            values,
        ),
    };
    found.words.retain(|word| word.starts_with(start));
    found
}

fn takes_value_after(flag: &Arg, word: &str) -> bool {
    let is_named = flag.get_long().is_some_and(|name| word == format!("--{name}"))
        || flag.get_short().is_some_and(|letter| word == format!("-{letter}"));
    is_named && flag.get_action().takes_values()
}

fn values(argument: &Arg) -> Candidates {
    let known = argument.get_possible_values().into_iter().filter(|value| !value.is_hide_set());
    Candidates {
        may_be_path: argument.get_value_hint() == ValueHint::AnyPath,
        ..words(known.map(|value| value.get_name().to_owned()))
    }
}

fn words(all: impl Iterator<Item = String>) -> Candidates {
    Candidates { words: all.collect(), may_be_path: false }
}
