//! The first page of `--help`, which groups the commands by job, as the manual does.

use std::fmt::Write;

use clap::Command;

const JOBS: [(&str, &[&str]); 5] = [
    ("Before a loss", &["forecast", "sweep", "plan", "check", "certs", "drill"]),
    ("During a loss", &["explain", "watch", "triage", "hold", "release", "fence"]),
    ("After a loss", &["unfence", "postmortem"]),
    ("In the cluster", &["controller", "exporter", "webhook"]),
    ("Installing", &["install-plugin", "completion", "man"]),
];

pub fn grouped(command: Command) -> Command {
    let styles = command.get_styles();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let width =
        command.get_subcommands().map(|subcommand| subcommand.get_name().len()).max().unwrap_or(0);
    let mut list = String::new();
    for (job, names) in JOBS {
        let _ = writeln!(list, "{heading}{job}:{heading:#}");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let (name, about) =
                (subcommand.get_name(), subcommand.get_about().cloned().unwrap_or_default());
            let _ = writeln!(list, "  {literal}{name:width$}{literal:#}  {about}");
        }
        list.push('\n');
    }
    let called = command.get_bin_name().unwrap_or_default();
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}\n\n\
         {heading}Try it:{heading:#}\n  {called} forecast --demo\n"
    );
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_under_one_job() {
        let command = crate::Arguments::command();
        let mut defined =
            Vec::from_iter(command.get_subcommands().map(|subcommand| subcommand.get_name()));
        let mut listed = super::JOBS.map(|(_, names)| names).concat();
        defined.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, defined);
    }
}
