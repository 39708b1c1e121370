//! One way to switch a machine: a program, and the `key=value` lines that it reads.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodeloss_model::Span;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::agents::{self, Agent, Family, canonical};
use super::credentials::{is_credential, is_written_in};

const NODE: &str = "{node}";
const SHORTEST_DEFAULT_TIMEOUT: Span = Span::secs(60);
/// An agent sleeps for one second between two questions, and each question takes time too.
const TIME_PER_POLL: Span = Span::secs(3);
/// These run the agent that is their last argument.
const LAUNCHERS: [&str; 3] = ["sudo", "doas", "env"];
const WHERE_CREDENTIALS_GO: &str = "{file: PATH} or {secret: NAMESPACE/NAME, key: KEY}";
const ATTEMPTS: u32 = 2;
const MOST_ATTEMPTS: u32 = 10;

const REFUSED: [(&[&str], &str); 3] = [
    (&["action", "option"], "nodeloss chooses the action"),
    (&["missing_as_off"], "a machine that cannot be found may still be running"),
    (
        &["verbose", "verbose_level", "debug", "debug_file", "boto3_debug"],
        "it makes agents write credentials out",
    ),
];
/// The options with which fence agents choose a machine.
const TARGETS: [&str; 4] = ["plug", "uuid", "target", "ip"];

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Fields")]
pub struct Method {
    pub program: String,
    pub arguments: Vec<String>,
    pub options: BTreeMap<String, Setting>,
    /// For each run of the program.
    pub timeout: Span,
    pub attempts: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Plain(String),
    File(PathBuf),
    Secret(SecretKey),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretKey {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

/// One way to switch a machine, with either `agent` or `command`. `{node}` stands for the node's name.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", schemars(rename = "Method"))]
pub(super) struct Fields {
    /// A ClusterLabs fence agent, such as `fence_ipmilan`.
    agent: Option<String>,
    /// A program that speaks the agents' protocol, and its arguments.
    #[serde(default, deserialize_with = "unquoted")]
    command: Vec<String>,
    /// Each is written to its standard input as `key=value`.
    #[serde(default, deserialize_with = "unquoted")]
    #[cfg_attr(feature = "schemas", schemars(with = "BTreeMap<String, Written>"))]
    options: BTreeMap<String, Value>,
    /// The time limit for each run of the program. By default `60s`, or longer for an agent that
    /// waits longer.
    #[serde(default, deserialize_with = "super::duration")]
    #[cfg_attr(feature = "schemas", schemars(with = "Option<String>"))]
    timeout: Option<Span>,
    /// From 1 to 10. By default 2.
    attempts: Option<u32>,
}

/// An option's value, or where to read it.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(untagged, deny_unknown_fields)]
#[cfg_attr(feature = "schemas", schemars(rename = "OptionValue"))]
enum Written {
    Text(String),
    Number(i64),
    Switch(bool),
    /// The one line of a file.
    File {
        file: String,
    },
    /// One key of the Secret `NAMESPACE/NAME`.
    Secret {
        secret: String,
        key: String,
    },
}

/// serde's own error would quote the value, which may hold a credential.
fn unquoted<'de, D: Deserializer<'de>, T: Deserialize<'de>>(given: D) -> Result<T, D::Error> {
    T::deserialize(Value::deserialize(given)?).map_err(|_| {
        serde::de::Error::custom(
            "`command` is a list of strings, with numbers in quotes, and `options` is a mapping",
        )
    })
}

/// A second line would be a second option, such as `action=reboot`.
pub fn is_one_line(value: &str) -> bool {
    !value.is_empty()
        && !value.chars().any(|c| c.is_control() || ('\u{2028}'..='\u{2029}').contains(&c))
}

impl TryFrom<Fields> for Method {
    type Error = String;

    fn try_from(
        Fields { agent, command, options, timeout, attempts }: Fields,
    ) -> Result<Self, String> {
        let (program, arguments) = match (agent, command.split_first()) {
            (Some(agent), None) => (agent, Vec::new()),
            (None, Some((program, arguments))) => (program.clone(), arguments.to_vec()),
            _ => return Err("a method has either `agent` or `command`".to_owned()),
        };
        if is_written_in([&program].into_iter().chain(&arguments).map(String::as_str)) {
            return Err(format!(
                "the command has a credential in it, which the process list would show; \
                 give it under `options`, as {WHERE_CREDENTIALS_GO}"
            ));
        }
        if program.contains(NODE) || !is_one_line(&program) {
            return Err(format!("{program:?} is not the name or path of one program"));
        }
        if arguments.iter().any(|argument| argument.replace('-', "_").contains("missing_as_off")) {
            return Err(format!("missing_as_off is refused: {}", REFUSED[1].1));
        }
        let is_agent_with_flag = |pair: &[String]| {
            pair[0].rsplit('/').next().is_some_and(|name| name.starts_with("fence_"))
                && pair[1].starts_with('-')
        };
        if command.windows(2).any(is_agent_with_flag)
            || Agent::named(&program).is_some() && !arguments.is_empty()
        {
            return Err("a fence agent that is given arguments ignores its standard input, and \
                        reboots the machine; use `agent` and `options`"
                .to_owned());
        }
        let attempts = attempts.unwrap_or(ATTEMPTS);
        if !(1..=MOST_ATTEMPTS).contains(&attempts) || timeout == Some(Span::ZERO) {
            return Err(format!(
                "a method has 1 to {MOST_ATTEMPTS} attempts, and a timeout above 0"
            ));
        }
        let option = |(key, value): (String, Value)| match setting(&key, &value) {
            Ok(setting) => Ok((key, setting)),
            Err(cause) => Err(format!("the option {key:?} {cause}")),
        };
        let options = options.into_iter().map(option).collect::<Result<_, _>>()?;
        let method = Self { program, arguments, options, timeout: Span::ZERO, attempts };
        method.check_spellings()?;
        method.check_target()?;
        method.check_ipmi_password()?;
        Ok(Self { timeout: timeout.unwrap_or_else(|| method.default_timeout()), ..method })
    }
}

/// Its errors never quote the value, which may be a credential.
fn setting(key: &str, value: &Value) -> Result<Setting, String> {
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        return Err("may have only letters, digits, _ and - in its name".to_owned());
    }
    let (takes_credential, key) = (is_credential(key), canonical(key));
    if let Some((_, why)) = REFUSED.iter().find(|(keys, _)| keys.contains(&&*key)) {
        return Err(format!("is refused: {why}"));
    }
    let plain = match Written::deserialize(value) {
        Ok(Written::Text(text)) => text,
        _ if value.is_number() && TARGETS.contains(&&*key) || value.is_f64() => {
            return Err("needs quotes, since YAML reads 010 as 8, and 1.10 as 1.1".to_owned());
        }
        Ok(Written::Number(number)) => number.to_string(),
        Ok(Written::Switch(switch)) => switch.to_string(),
        Ok(Written::File { file }) if is_one_line(&file) => return Ok(Setting::File(file.into())),
        Ok(Written::Secret { secret, key }) if let Some(reference) = secret_key(&secret, &key) => {
            return Ok(Setting::Secret(reference));
        }
        _ => {
            return Err("takes a value, {file: PATH} or {secret: NAMESPACE/NAME, key: KEY}; \
                        put a value that starts with {node} in quotes"
                .to_owned());
        }
    };
    let prints_itself = key.ends_with("_script")
        && ["echo ", "printf "]
            .iter()
            .any(|program| plain.trim_start_matches("/bin/").starts_with(program))
        && !plain.contains('$');
    if takes_credential {
        return Err(format!("is a credential; give {WHERE_CREDENTIALS_GO}"));
    }
    if prints_itself || is_written_in([&*plain]) {
        return Err(format!("has a credential in it; give it as {WHERE_CREDENTIALS_GO}"));
    }
    is_one_line(&plain)
        .then_some(Setting::Plain(plain))
        .ok_or("must be one line of text".to_owned())
}

fn secret_key(secret: &str, key: &str) -> Option<SecretKey> {
    let is_name = |name: &str| {
        let name = name.replace(NODE, "n");
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let (namespace, name) = secret.split_once('/').filter(|(a, b)| is_name(a) && is_name(b))?;
    let key = Some(key).filter(|key| is_one_line(key))?;
    Some(SecretKey { namespace: namespace.to_owned(), name: name.to_owned(), key: key.to_owned() })
}

impl Method {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretKey> {
        self.options.values().filter_map(|setting| match setting {
            Setting::Secret(key) => Some(key),
            _ => None,
        })
    }

    /// The program and its arguments.
    pub fn command(&self) -> impl Iterator<Item = &str> {
        [&self.program].into_iter().chain(&self.arguments).map(String::as_str)
    }

    /// The known agent that it runs, directly or through a launcher such as `sudo`.
    pub fn agent(&self) -> Option<Agent<'_>> {
        let is_launcher =
            self.program.rsplit('/').next().is_some_and(|name| LAUNCHERS.contains(&name));
        Agent::named(self.arguments.last().filter(|_| is_launcher).unwrap_or(&self.program))
    }

    /// By its [`canonical`] name.
    pub fn option(&self, name: &str) -> Option<&Setting> {
        self.options.iter().find(|(key, _)| canonical(key) == name).map(|(_, setting)| setting)
    }

    pub(super) fn plain(&self, name: &str) -> Option<&str> {
        match self.option(name)? {
            Setting::Plain(text) => Some(text),
            _ => None,
        }
    }

    /// Long enough for the agent to give up by itself, and say why.
    fn default_timeout(&self) -> Span {
        let number = |name| self.plain(name)?.parse::<u16>().ok().map(i64::from);
        let polls = number("power_timeout").unwrap_or_else(|| agents::polls(self.agent()));
        let pauses = ["delay", "power_wait"].into_iter().filter_map(number).sum();
        SHORTEST_DEFAULT_TIMEOUT.max(TIME_PER_POLL * polls) + Span::secs(pauses)
    }

    /// An agent takes the last of two spellings, which need not be the one that was checked.
    fn check_spellings(&self) -> Result<(), String> {
        let mut spellings = BTreeMap::new();
        for key in self.options.keys().filter(|_| self.agent().is_some()) {
            if let Some(other) = spellings.insert(canonical(key), key) {
                return Err(format!("{other:?} and {key:?} are the same option; keep one"));
            }
        }
        Ok(())
    }

    /// nodeloss gives `ipmitool` its password in the environment, which `sudo` does not pass on.
    fn check_ipmi_password(&self) -> Result<(), String> {
        let is_ipmi = self.agent().is_some_and(|agent| agent.family == Family::Ipmi);
        if is_ipmi && (self.is_on("use_sudo") || !self.arguments.is_empty()) {
            return Err("through sudo or another launcher, the IPMI password would show in the \
                        process list; use `agent` without `use_sudo`, since IPMI over LAN needs no root"
                .to_owned());
        }
        Ok(())
    }

    pub(super) fn for_node(&self, node: &str) -> Self {
        let fill = |text: &str| text.replace(NODE, node);
        let filled = |setting: &Setting| match setting {
            Setting::Plain(text) => Setting::Plain(fill(text)),
            Setting::File(path) => Setting::File(fill(&path.to_string_lossy()).into()),
            Setting::Secret(SecretKey { namespace, name, key }) => Setting::Secret(SecretKey {
                namespace: fill(namespace),
                name: fill(name),
                key: fill(key),
            }),
        };
        Self {
            arguments: self.arguments.iter().map(|argument| fill(argument)).collect(),
            options: self
                .options
                .iter()
                .map(|(key, setting)| (key.clone(), filled(setting)))
                .collect(),
            ..self.clone()
        }
    }
}
