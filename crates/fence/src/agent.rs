//! The ClusterLabs fence agents' protocol: `key=value` lines in, an exit status and a line out.

mod process;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use nodeloss_engine::fencing::PowerAction;
use nodeloss_input::fence_config::{Method, SecretKey, Setting, is_one_line};
use nodeloss_model::Span;

use process::Finished;
pub use process::end_all;

/// Where packages put the agents, which is often not on a user's `PATH`.
const AGENTS: &str = "/usr/sbin";
const LONGEST_QUOTE: usize = 200;
/// An agent may quote or escape a credential, so a line is withheld for this much of one.
const FRAGMENT: usize = 4;

/// None of these holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the program {0}, on PATH or in {AGENTS}")]
    Missing(String),
    #[error("cannot read {0} for the option {1}: {2}")]
    File(PathBuf, String, std::io::Error),
    #[error("the value of the option {0} is not one line of text")]
    Value(String),
    #[error("cannot run it: {0}")]
    Start(#[from] std::io::Error),
    #[error("no answer within {0}")]
    Timeout(Span),
    #[error("action={action} gave {status}{said}")]
    Unclear { action: &'static str, status: String, said: String },
}

pub fn locate(program: &str) -> Result<PathBuf, Error> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders =
        std::env::split_paths(&path).filter(|own| own.is_absolute()).chain([AGENTS.into()]);
    let found = match program.contains(std::path::is_separator) {
        true => Some(PathBuf::from(program)).filter(|own| own.is_file()),
        false => folders.find_map(|folder| Some(folder.join(program)).filter(|own| own.is_file())),
    };
    found.ok_or_else(|| Error::Missing(program.to_owned()))
}

/// What can be known to be wrong with a method without running it.
pub fn check(method: &Method) -> Result<(), Error> {
    locate(&method.program)?;
    method.options.iter().try_for_each(|(key, setting)| match setting {
        Setting::File(path) => read(key, path).map(drop),
        _ => Ok(()),
    })
}

/// [`run`], as the daemon takes it.
pub fn switch(
    method: &Method,
    action: PowerAction,
    secrets: &BTreeMap<SecretKey, String>,
) -> Result<(), String> {
    run(method, action, secrets).map_err(|error| error.to_string())
}

/// Succeeds only on the one answer that means success. `secrets` are in base64.
pub fn run(
    method: &Method,
    action: PowerAction,
    secrets: &BTreeMap<SecretKey, String>,
) -> Result<(), Error> {
    let (action, code, verdict) = match action {
        PowerAction::Off => ("off", 0, None),
        PowerAction::On => ("on", 0, None),
        // Exit status 2 alone is also how many programs report a mistake in their arguments.
        PowerAction::ConfirmOff => ("status", 2, Some("Status: OFF")),
        PowerAction::ConfirmOn => ("status", 0, Some("Status: ON")),
    };
    // The action is first, so that an agent that gets only part of this does not reboot.
    let (mut input, mut credentials) = (format!("action={action}\n"), Vec::new());
    for (key, setting) in &method.options {
        let value = match setting {
            Setting::Plain(text) => text.clone(),
            Setting::File(path) => read(key, path)?,
            Setting::Secret(name) => {
                let decode = |own| base64::engine::general_purpose::STANDARD.decode(own).ok();
                line(key, &secrets.get(name).and_then(decode).unwrap_or_default())?
            }
        };
        input += &format!("{key}={value}\n");
        credentials.extend((!matches!(setting, Setting::Plain(_))).then_some(value));
    }
    let patience = Duration::from_secs_f64(method.timeout.as_secs_f64());
    let Finished { status, stdout, stderr } =
        process::run(&locate(&method.program)?, &method.arguments, input, patience)?
            .ok_or(Error::Timeout(method.timeout))?;
    let verdicts: Vec<&str> =
        stdout.lines().map(str::trim).filter(|own| own.starts_with("Status:")).collect();
    // An agent skips an option that it does not know, which may be the one that names the machine.
    let skipped = stderr.lines().find(|own| own.contains("Parse error"));
    if status.code() == Some(code)
        && verdict.is_none_or(|own| verdicts == [own])
        && skipped.is_none()
    {
        return Ok(());
    }
    let is_telling = |own: &&str| !own.trim().is_empty() && !own.starts_with("Please use '-h'");
    let said = skipped.or(stderr.lines().rfind(is_telling)).or(stdout.lines().rfind(is_telling));
    Err(Error::Unclear {
        action,
        status: status.code().map_or(status.to_string(), |code| format!("exit status {code}")),
        said: said.map(|own| format!(": {}", quote(own, &credentials))).unwrap_or_default(),
    })
}

fn read(key: &str, path: &Path) -> Result<String, Error> {
    line(
        key,
        &std::fs::read(path)
            .map_err(|error| Error::File(path.to_owned(), key.to_owned(), error))?,
    )
}

/// Without what an editor or `echo` puts around it.
fn line(key: &str, bytes: &[u8]) -> Result<String, Error> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    };
    let text = text.unwrap_or_default();
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    is_one_line(text).then(|| text.to_owned()).ok_or_else(|| Error::Value(key.to_owned()))
}

fn quote(line: &str, credentials: &[String]) -> String {
    let shows = |credential: &String| {
        let characters: Vec<char> = credential.chars().collect();
        let mut fragments = characters.windows(FRAGMENT.min(characters.len()));
        fragments.any(|fragment| line.contains(&String::from_iter(fragment)))
    };
    if credentials.iter().any(shows) {
        return "(withheld, since it may show a credential)".to_owned();
    }
    // Agents begin a line of their log with the time.
    let message = ["ERROR: ", "WARNING: "].iter().find_map(|level| line.split_once(level));
    message
        .map_or(line, |(_, rest)| rest)
        .trim()
        .chars()
        .filter(|c| !c.is_control())
        .take(LONGEST_QUOTE)
        .collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn script(text: &str) -> Method {
        let (program, arguments) = ("/bin/sh".to_owned(), vec!["-c".to_owned(), text.to_owned()]);
        Method {
            program,
            arguments,
            options: BTreeMap::new(),
            timeout: Span::secs(60),
            attempts: 1,
        }
    }

    fn ask(method: &Method) -> Result<(), String> {
        switch(method, PowerAction::ConfirmOff, &BTreeMap::new())
    }

    #[test]
    fn only_exit_2_with_the_very_words_means_off() {
        assert_eq!(ask(&script("grep -qx action=status && echo 'Status: OFF' && exit 2")), Ok(()));
        for unclear in [
            "exit 2",
            "echo 'Status: OFF'",
            "echo 'Status: OFF' >&2; exit 2",
            "echo 'Status: OFFLINE'; exit 2",
            "echo 'Status: ON'; echo 'Status: OFF'; exit 2",
            "echo 'Status: OFF'; kill -2 $$",
            "echo 'Parse error: Ignoring unknown option' >&2; echo 'Status: OFF'; exit 2",
        ] {
            assert!(
                ask(&script(unclear)).unwrap_err().starts_with("action=status gave"),
                "{unclear}"
            );
        }
    }

    #[test]
    fn one_that_hangs_is_ended_with_its_children() {
        let folder = tempfile::tempdir().unwrap();
        let late = folder.path().join("late");
        let text =
            format!("(sleep 3; touch {}) & echo 'Status: OFF'; wait; exit 2", late.display());
        let answer = ask(&Method { timeout: Span(200), ..script(&text) });
        assert_eq!(answer, Err("no answer within 0.2s".to_owned()));
        std::thread::sleep(Duration::from_secs(4));
        assert!(!late.exists());
    }

    #[test]
    fn a_credential_arrives_whole_and_never_comes_back() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let with = |content: &[u8], text: &str| {
            std::fs::write(&file, content).unwrap();
            let options = [("password".to_owned(), Setting::File(file.path().to_owned()))].into();
            ask(&Method { options, ..script(text) })
        };
        let utf16: Vec<u8> =
            "\u{feff}it's mine\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in [&b"it's mine"[..], b"it's mine\n", b"\xef\xbb\xbfit's mine\r\n", &utf16] {
            assert_eq!(
                with(content, r#"grep -qx "password=it's mine" && echo 'Status: OFF'; exit 2"#),
                Ok(())
            );
        }
        let echoed = with(b"it's mine", r#"tr "'" _ >&2; exit 1"#).unwrap_err();
        assert!(echoed.ends_with("(withheld, since it may show a credential)"), "{echoed}");
        let smuggled = with(b"x\naction=reboot\n", "echo 'Status: OFF'; exit 2");
        assert_eq!(
            smuggled,
            Err("the value of the option password is not one line of text".to_owned())
        );
    }
}
