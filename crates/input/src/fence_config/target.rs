//! Which machine a method switches.

use std::collections::BTreeMap;

use super::agents::{Agent, Family, canonical, is_false};
use super::credentials::is_credential;
use super::{Method, Setting};

/// An agent that does not pick by one of these still accepts it without a word.
const SILENTLY_IGNORED: [&str; 2] = ["plug", "nodename"];

/// Two methods with the same target switch the same machine.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    command: Vec<String>,
    options: BTreeMap<String, Setting>,
}

impl Method {
    /// Whether the option has a part in picking the machine. With a program that is not a known
    /// agent, any option may have, but for a credential.
    pub fn picks_by(&self, option: &str) -> bool {
        let option = canonical(option);
        match self.agent() {
            None => !is_credential(&option),
            Some(agent) if agent.family != Family::Plug && self.is_on("port_as_ip") => {
                option == "plug" || option != "ip" && agent.picks_by(&option)
            }
            Some(agent) => agent.picks_by(&option) || option == "plug" && self.is_chassis(agent),
        }
    }

    /// `fence_drac5` uses `plug` with a blade chassis, and ignores it with a single server.
    fn is_chassis(&self, agent: Agent<'_>) -> bool {
        let names_a_chassis =
            |version: &str| version.to_uppercase().trim_matches('"').ends_with("MC");
        agent.name == "drac5" && self.plain("drac_version").is_some_and(names_a_chassis)
    }

    pub(super) fn is_on(&self, option: &str) -> bool {
        self.option(option).is_some() && !self.plain(option).is_some_and(is_false)
    }

    pub(super) fn target(&self) -> Target {
        let picking = self.options.iter().filter(|(key, _)| self.picks_by(key));
        // Several agents can reach one management controller or one power strip.
        let command = match self.agent() {
            Some(agent) if agent.family != Family::Plug || self.option("ip").is_some() => {
                Vec::new()
            }
            _ => self.command().map(str::to_owned).collect(),
        };
        let options = picking.map(|(key, setting)| (canonical(key), setting.clone())).collect();
        Target { command, options }
    }

    pub(super) fn names_its_node(&self) -> bool {
        self.for_node("a").target() != self.for_node("b").target()
    }

    /// Refuses a known agent's options unless they pick a machine, and only seem to if they do.
    pub(super) fn check_target(&self) -> Result<(), String> {
        let Some(agent) = self.agent() else { return Ok(()) };
        let (name, main) = (agent.name, agent.main_option());
        let advice = match agent.family {
            Family::Redfish => "`ip`, and `systems_uri` if that address serves several".to_owned(),
            Family::Address if name == "drac5" => {
                "`ip`, or `plug` together with `drac_version: DRAC CMC`".to_owned()
            }
            _ => format!("`{main}`"),
        };
        let is_ignored =
            |key: &&String| SILENTLY_IGNORED.contains(&&*canonical(key)) && !self.picks_by(key);
        if let Some(key) = self.options.keys().find(is_ignored) {
            return Err(format!(
                "fence_{name} ignores the option {key:?}, and may switch another machine; \
                 it picks the machine by {advice}"
            ));
        }
        let names_a_machine =
            |key: &String| [main, "plug", "uuid"].contains(&&*canonical(key)) && self.picks_by(key);
        if !self.options.keys().any(names_a_machine) {
            return Err(format!("fence_{name} has no machine to switch; give it {advice}"));
        }
        Ok(())
    }
}
