//! The flags for the control plane's settings, made from the model's table.

use clap::{Arg, ArgMatches, Command};
use nodeloss_index::Overrides;
use nodeloss_model::{FLAGS, SettingError, Settings, Version};

const HEADING: &str = "Control-plane settings (these override what the cluster shows)";
const VERSION: &str = "kubernetes-version";

pub struct SettingFlags(pub Overrides);

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        let version = Arg::new(VERSION)
            .value_name("VERSION")
            .value_parser(str::parse::<Version>)
            .help("The Kubernetes version whose behaviour applies [default: the API server's, or the newest kubelet's]");
        let flags = FLAGS.iter().map(|flag| {
            let check = |value: &str| match Settings::check(flag.name, value) {
                Err(SettingError::Value(_, cause)) => Err(cause),
                _ => Ok(value.to_owned()),
            };
            let argument =
                Arg::new(flag.name).value_name(flag.value_name).value_parser(check).help(flag.help);
            match flag.value_name {
                "BOOL" => {
                    argument.num_args(0..=1).require_equals(true).default_missing_value("true")
                }
                _ => argument,
            }
        });
        let named = |argument: Arg| {
            let name = argument.get_id().to_string();
            argument.long(name).help_heading(HEADING).hide_short_help(true)
        };
        command.args(std::iter::once(version).chain(flags).map(named))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name: &str| Some((name.to_owned(), matches.get_one::<String>(name)?.clone()));
        let flags = FLAGS.iter().filter_map(|flag| given(flag.name)).collect();
        Ok(Self(Overrides {
            version: matches.get_one(VERSION).copied(),
            flags,
            scenario: Vec::new(),
        }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
