//! Recognises a credential that is written out, so that it is refused before anything prints it.

/// A name that contains one of these is a credential's.
const PARTS: [&str; 12] = [
    "passw",
    "passphrase",
    "passcode",
    "secret",
    "token",
    "apikey",
    "api_key",
    "auth_key",
    "private_key",
    "community",
    "hexadecimal_kg",
    "authorization",
];
/// These count only as a whole word of a name, unlike in `bypass`.
const WORDS: [&str; 8] =
    ["pass", "pwd", "pw", "psk", "bearer", "creds", "credential", "credentials"];
/// With one of these as its last word, a name says where a credential is, or how it is given.
const REFERENCES: [&str; 12] = [
    "script", "file", "path", "dir", "env", "stdin", "fd", "name", "url", "uri", "profile",
    "command",
];
/// Programs, and a flag of each that takes a credential.
const SHORT_FLAGS: [(&str, &str); 8] = [
    ("ipmitool", "-P"),
    ("ipmitool", "-k"),
    ("ipmitool", "-y"),
    ("sshpass", "-p"),
    ("racadm", "-p"),
    ("ipmipower", "-p"),
    ("snmpget", "-c"),
    ("snmpset", "-c"),
];

pub fn is_credential(name: &str) -> bool {
    let mut spaced = String::new();
    for (before, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && letter.is_uppercase()).then_some('_'));
        spaced.push(if "-.".contains(letter) { '_' } else { letter.to_ascii_lowercase() });
    }
    let words: Vec<&str> = spaced.split('_').collect();
    let joined = name.to_ascii_lowercase();
    (PARTS.iter().any(|part| spaced.contains(part) || joined.contains(part))
        || words.iter().any(|word| WORDS.contains(word)))
        && !words.last().is_some_and(|word| REFERENCES.contains(word))
}

/// `text` without the `user:password@` of a URL, and without its query.
pub fn without_url_credentials(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.to_owned() };
    let rest = rest.rsplit_once('@').map_or(rest, |(_, host)| host);
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_kept = |pair: &&str| !is_credential(pair.split('=').next().unwrap_or_default());
    format!("{scheme}://{place}?{}", Vec::from_iter(query.split('&').filter(is_kept)).join("&"))
}

/// Whether a command line or a value has a credential written in it. A shell script among the
/// arguments is read word by word too.
pub(super) fn is_written_in<'a>(texts: impl IntoIterator<Item = &'a str>) -> bool {
    let words: Vec<&str> = texts.into_iter().flat_map(str::split_whitespace).collect();
    let runs = |program: &str| words.iter().any(|word| word.rsplit('/').next() == Some(program));
    let short_flags: Vec<&str> =
        SHORT_FLAGS.iter().filter(|(program, _)| runs(program)).map(|(_, flag)| *flag).collect();
    words.iter().enumerate().any(|(position, word)| {
        let next = words.get(position + 1).copied().unwrap_or_default();
        let (flag, value) = word.split_once('=').unwrap_or((word, next));
        let is_named = flag.starts_with('-') && !flag.starts_with("--no-") && is_credential(flag);
        let is_login = ["-u", "--user", "--auth", "--login"].contains(&flag)
            && value.split_once(':').is_some_and(|(_, password)| is_literal(password));
        let follows_short_flag = |flag: &&str| {
            word.strip_prefix(flag)
                .is_some_and(|rest| is_literal(if rest.is_empty() { next } else { rest }))
        };
        is_named && is_literal(value) && !next_is_flag(word, next)
            || is_login
            || short_flags.iter().any(follows_short_flag)
            || has_url_password(word)
            || has_assignment(word, next)
    })
}

fn next_is_flag(word: &str, next: &str) -> bool {
    !word.contains('=') && next.starts_with("--")
}

/// A shell variable or a substitution is read when the command runs, and is not in the file.
fn is_literal(value: &str) -> bool {
    let value = value.trim_matches(['"', '\'', '\\']);
    !value.is_empty() && !value.starts_with(['$', '`', '%'])
}

fn has_url_password(word: &str) -> bool {
    let login = word.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    let login = login.and_then(|(login, _)| login.split_once(':'));
    // In `https://host:443/a@b` the colon starts a port.
    let is_port =
        |text: &str| text.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    login.is_some_and(|(user, password)| {
        !user.contains(['/', '[']) && is_literal(password) && !is_port(password)
    })
}

/// As in `PASSWORD=x`, `?token=x`, `{"password":"x"}` and `Authorization: Bearer x`.
fn has_assignment(word: &str, next: &str) -> bool {
    word.match_indices(['=', ':']).any(|(at, sign)| {
        let before = word[..at].trim_end_matches(['"', '\'', '\\']);
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let name = &before[before.trim_end_matches(is_in_name).len()..];
        let is_host_or_path =
            sign == ":" && before[..before.len() - name.len()].ends_with(['/', '.']);
        let value = match &word[at + 1..] {
            "" if sign == ":" => next,
            rest => rest,
        };
        // After a header's scheme, the credential is in a later word.
        let is_scheme = ["Bearer", "Basic"].contains(&value);
        // ssh has options such as `PasswordAuthentication=no`.
        let is_switch = ["yes", "no", "true", "false"].contains(&value);
        is_credential(name) && is_literal(value) && !is_host_or_path && !is_scheme && !is_switch
    }) || ["Bearer", "Basic"].iter().any(|scheme| word.ends_with(scheme)) && is_literal(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_told_from_a_place_where_one_is_kept() {
        for written in [
            "pdu --password x",
            "pdu --password=x",
            "pdu --pass -x",
            "pdu --apiToken x",
            "env IPMI_PASSWORD=x pdu",
            "/usr/bin/ipmitool -H h -P x",
            "ipmitool -Px",
            "sshpass -p x ssh h",
            "curl -u admin:x h",
            "curl -H 'Authorization: Bearer x' h",
            "curl -H X-Auth-Token: x h",
            r#"curl -d {"password":"x"} h"#,
            "https://admin:x@pdu.example/7",
            "https://admin:x/y@pdu.example/7",
            "https://pdu.example/7?user=a&pwd=x",
        ] {
            assert!(is_written_in([written]), "{written}");
        }
        for harmless in [
            "pdu --outlet 7 -p 8080",
            "pdu --password-file /etc/pdu",
            "pdu --password-stdin --outlet 7",
            "pdu --no-password 7",
            "pdu --bypass 7",
            r#"pdu --password "$PASSWORD""#,
            r#"curl -H "Authorization: Bearer $(cat /run/token)" h"#,
            "ssh -o PasswordAuthentication=no admin@pdu.example",
            "https://admin@pdu.example:443/7",
            "https://secrets:8443/a@b",
            "https://[2001:db8::1]/a@b",
        ] {
            assert!(!is_written_in([harmless]), "{harmless}");
        }
    }
}
