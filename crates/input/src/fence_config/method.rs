//! One way to switch a machine: a program, and the `key=value` lines that it reads.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodeloss_model::Span;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

const NODE: &str = "{node}";
const TIMEOUT: Span = Span::secs(60);
const ATTEMPTS: u32 = 2;
const MOST_ATTEMPTS: u32 = 10;

const REFUSED: [(&[&str], &str); 3] = [
    (&["action", "option"], "nodeloss chooses the action"),
    (&["missing_as_off"], "a machine that cannot be found may still be running"),
    (&["verbose", "verbose_level", "debug", "debug_file"], "it makes agents write credentials out"),
];
/// Parts of the names that fence agents give to credentials.
const CREDENTIALS: [&str; 7] =
    ["passw", "secret", "token", "apikey", "api_key", "community", "hexadecimal_kg"];
/// The options with which fence agents choose a machine.
const TARGETS: [&str; 6] = ["plug", "port", "uuid", "target", "ip", "ipaddr"];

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
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Method")]
pub(super) struct Fields {
    /// A ClusterLabs fence agent, such as `fence_ipmilan`.
    agent: Option<String>,
    /// A program that speaks the agents' protocol, and its arguments.
    #[serde(default)]
    command: Vec<String>,
    /// Each is written to its standard input as `key=value`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Written>")]
    options: BTreeMap<String, Value>,
    /// For each run of the program. By default `60s`.
    #[serde(default, deserialize_with = "super::duration")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Span>,
    /// From 1 to 10. By default 2.
    attempts: Option<u32>,
}

/// An option's value, or where to read it.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[schemars(rename = "OptionValue")]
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
        if program.contains(NODE) || !is_one_line(&program) {
            return Err(format!("{program:?} is not the name or path of one program"));
        }
        if arguments.iter().any(|own| own.replace('-', "_").contains("missing_as_off")) {
            return Err(format!("missing_as_off is refused: {}", REFUSED[1].1));
        }
        let is_agent_with_flag = |pair: &[String]| {
            pair[0].rsplit('/').next().is_some_and(|name| name.starts_with("fence_"))
                && pair[1].starts_with('-')
        };
        if command.windows(2).any(is_agent_with_flag) {
            return Err("a fence agent that is given flags ignores its standard input, and \
                        reboots the machine; use `agent` and `options`"
                .to_owned());
        }
        let (timeout, attempts) = (timeout.unwrap_or(TIMEOUT), attempts.unwrap_or(ATTEMPTS));
        if !(1..=MOST_ATTEMPTS).contains(&attempts) || timeout == Span::ZERO {
            return Err(format!(
                "a method has 1 to {MOST_ATTEMPTS} attempts, and a timeout above 0"
            ));
        }
        let option = |(key, value): (String, Value)| match setting(&key, &value) {
            Ok(setting) => Ok((key, setting)),
            Err(cause) => Err(format!("the option {key:?} {cause}")),
        };
        let options = options.into_iter().map(option).collect::<Result<_, _>>()?;
        Ok(Self { program, arguments, options, timeout, attempts })
    }
}

/// Its errors never quote the value, which may be a credential.
fn setting(key: &str, value: &Value) -> Result<Setting, String> {
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        return Err("may have only letters, digits, _ and - in its name".to_owned());
    }
    // Agents take either spelling.
    let key = key.to_ascii_lowercase().replace('-', "_");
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
        Ok(Written::Secret { secret, key }) if let Some(own) = secret_key(&secret, &key) => {
            return Ok(Setting::Secret(own));
        }
        _ => {
            return Err("takes a value, {file: PATH} or {secret: NAMESPACE/NAME, key: KEY}; \
                        put a value that starts with {node} in quotes"
                .to_owned());
        }
    };
    let names_a_file = ["_script", "_file", "_path"].iter().any(|end| key.ends_with(end));
    if CREDENTIALS.iter().any(|part| key.contains(part)) && !names_a_file {
        return Err(
            "is a credential; give {file: PATH} or {secret: NAMESPACE/NAME, key: KEY}".to_owned()
        );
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
    let key = Some(key).filter(|own| is_one_line(own))?;
    Some(SecretKey { namespace: namespace.to_owned(), name: name.to_owned(), key: key.to_owned() })
}

impl Method {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretKey> {
        self.options.values().filter_map(|setting| match setting {
            Setting::Secret(key) => Some(key),
            _ => None,
        })
    }

    /// A password of its own does not tell one machine from another.
    pub(super) fn names_its_node(&self) -> bool {
        let (one, other) = (self.for_node("a"), self.for_node("b"));
        let differs = |key: &String| {
            let name = key.to_ascii_lowercase();
            one.options[key] != other.options[key]
                && !CREDENTIALS.iter().any(|part| name.contains(part))
        };
        one.arguments != other.arguments || self.options.keys().any(differs)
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
            arguments: self.arguments.iter().map(|own| fill(own)).collect(),
            options: self.options.iter().map(|(key, own)| (key.clone(), filled(own))).collect(),
            ..self.clone()
        }
    }
}
