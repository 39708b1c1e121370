//! Takes keys, tokens and passwords out of text.
//!
//! A secret is known by where it stands, by its issuer's prefix, or by looking random. Add a shape
//! as a row of [`SHAPES`], with an example in the tests below.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

/// The end of a name whose value is a password, however short or plain that is.
const PASSWORD: &str =
    r"(?:pass(?:word|wd|phrase)|requirepass|masterauth|(?:\b|_)(?:pass|pwd|psk))[0-9]?";
/// The end of a name whose value is any other secret.
const SECRET: &str = r"(?:token|secret|credentials?|creds|signature|cookie|(?:\b|_)(?:auth|sig|dsn)|(?:api|access|account|secret|private|auth|client|shared|signing|encryption|license|master|join|certificate)[_.-]?key|_key|key-data)";
/// A log may quote a line that quotes another, so any quotation mark may be escaped.
const QUOTED: &str = r#"\\+"[^\n]*?(?:\\+"|(?m:$))|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?"#;

/// The group `secret` is taken out, or else the whole match. The three constants above stand in
/// angle brackets.
#[rustfmt::skip]
const SHAPES: [&str; 21] = [
    // Keys: PEM, even if it is cut short, and PEM in base64.
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:.*?-----END [A-Z ]*-----|[A-Za-z0-9+/=\\\s]*)",
    r"LS0tLS1CRUdJTi[A-Za-z0-9+/=]+",
    // The kubelet logs whole container specs. Their environments and command lines go, unread.
    r"(?m)Name:[\w.-]+, ?Value:(?<secret>.*?)(?:, ?ValueFrom:|$)",
    r"(?m)\bCommand:(?<secret>\[.*?)(?:,WorkingDir:|$)",
    r#"(?i)\bname\\*"?: ?\\*"?[\w.-]+\\*"?,? ?\\*"?value\\*"?: ?(?<secret><QUOTED>|[^\s,}]+)"#,
    r#"(?i)\b(?:command|args|argv|env)\\*"?[:=] ?(?<secret>\[(?:\[[^\]\n]*\]|[^\]\n])*\]?)"#,
    // In a URL, or in a database's connection string. A port before a path is no password.
    r#"://(?<secret>[^\s/:"]*:(?:[0-9]*[^0-9\s"/][^\s"]*|[^\s"/]*)|[^\s/:@"]{8,})@"#,
    r#"(?<secret>[^\s/:"=]+:[^\s"]+)@(?:tcp|unix)\("#,
    // In HTTP headers.
    r#"(?i)(?:\bbearer|authorization\\*"?[:=] ?\[?\\*"?(?:basic|token|negotiate|apikey)) (?<secret>[\w.~+/=-]{4,})"#,
    // After a flag, also as the next item of a list.
    r#"(?i)(?:^|[\s"'\[])--?[\w.-]*(?:<PASSWORD>|<SECRET>|-key)(?: +|\\*["'], ?)(?<secret><QUOTED>|[^\s-]\S*)"#,
    r"\b(?:mysql\w*|mariadb|sshpass|mongo\w*|login)\b[^\n]*? -p ?(?<secret><QUOTED>|\S+)",
    r"\b(?:(?:redis|valkey)-cli\b[^\n]*? -a|ipmitool\b[^\n]*? -P|curl\b[^\n]*? (?:-u|--user)) ?(?<secret><QUOTED>|\S+)",
    // After a name. A short word after "token: " is the next part of an error.
    r#"(?i)<PASSWORD>\\*["']?(?: ?= ?|: ?)(?<secret><QUOTED>|[^\s"',]+)"#,
    r#"(?i)<SECRET>\\*["']? ?= ?(?<secret><QUOTED>|[^\s,&"']+)"#,
    r#"(?i)<SECRET>\\*["']?: ?(?<secret><QUOTED>|[^\s,&"']{6,}|[^\s,&"']*[0-9][^\s,&"']*)"#,
    // Kubernetes' own: service account tokens and other JWTs, k3s's and RKE2's, and kubeadm's.
    r"eyJ[\w-]{8,}\.[\w.-]+",
    r#"K10[0-9a-f]{16,}::[^\s"'\\]+"#,
    r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b",
    // By their issuers' prefixes: clouds, source hosts, registries, vaults, chat and networks.
    r"\b(?:A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|AGE-SECRET-KEY-[A-Z0-9]+|SG\.[\w.-]{20,}|hv[sb]\.[\w-]{20,})",
    r"\b(?:gh[opsru]_|github_pat_|gl(?:pat|rt|dt|ptt|cbt|ffct|soat|agent)-|pul-|PMAK-|xkeysib-|A3-|dp\.[a-z]{2}\.|dckr_pat_|npm_|pypi-Ag|hf_|[rs]k_(?:live|test)_|xox[a-z]-|xapp-|tskey-|sha256~)[\w-]{10,}",
    r"\b[a-z]{2,8}(?:_[a-z0-9]{1,8})?_[0-9a-f]{32,}\b|hooks\.slack\.com/[\w/]+",
];

const MASK: &[u8] = b"[redacted]";

pub(crate) fn redact(text: &str) -> String {
    static PATTERNS: LazyLock<[Regex; SHAPES.len()]> = LazyLock::new(|| SHAPES.map(compile));
    // One word alone, and base64, whose slashes also join the words of a path.
    static WORDS: LazyLock<[Regex; 2]> =
        LazyLock::new(|| ["[A-Za-z0-9+/_-]{24,}=*", "[A-Za-z0-9]{20,}"].map(compile));
    let mut text = text.as_bytes().to_vec();
    for pattern in PATTERNS.iter() {
        text = mask(pattern, &text, |_| true);
    }
    for pattern in WORDS.iter() {
        text = mask(pattern, &text, looks_random);
    }
    String::from_utf8_lossy(&text).into_owned()
}

fn compile(shape: &str) -> Regex {
    let shape = shape.replace("<PASSWORD>", PASSWORD).replace("<SECRET>", SECRET);
    RegexBuilder::new(&shape.replace("<QUOTED>", QUOTED))
        .unicode(false)
        .build()
        .expect("a fixed pattern")
}

fn mask(pattern: &Regex, text: &[u8], is_secret: fn(&[u8]) -> bool) -> Vec<u8> {
    let masked = |found: &Captures<'_>| {
        let whole = found.get_match();
        let secret = found.name("secret").unwrap_or(whole);
        let rest = secret.as_bytes().strip_prefix(MASK);
        let is_masked = rest.is_some_and(|rest| rest.iter().all(u8::is_ascii_punctuation));
        let new = if !is_masked && is_secret(secret.as_bytes()) { MASK } else { secret.as_bytes() };
        [&text[whole.start()..secret.start()], new, &text[secret.end()..whole.end()]].concat()
    };
    pattern.replace_all(text, masked).into_owned()
}

/// Names are words, IDs and digests are hexadecimal, and CamelCase has few capitals for its length.
fn looks_random(word: &[u8]) -> bool {
    let share = |is_kind: fn(&u8) -> bool| {
        100 * word.iter().filter(|byte| is_kind(byte)).count() / word.len()
    };
    let breaks_word = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let breaks = word.windows(2).filter(breaks_word).count();
    match share(u8::is_ascii_uppercase).min(share(u8::is_ascii_lowercase)) {
        15.. => 4 * breaks >= word.len(),
        _ => {
            share(u8::is_ascii_alphanumeric) == 100
                && share(u8::is_ascii_hexdigit) < 100
                && 5 * breaks >= word.len()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_their_surroundings_stay() {
        // The secret stands between the bars.
        let cases = [
            "k3s agent --token |hunter2| --server x",
            "K3S_TOKEN=|'two words'| next",
            r#"{"password":|"x\"y"|,"user":"y"}"#,
            r#"err="body {\"client_secret\":|\"a b\"|} refused""#,
            r#"cut short: password=|"two wor|"#,
            "cifs user=a,password=|pw1|,ro",
            "cifs user=a,pass=|p&w|,ro",
            "PGPASSWORD=|abc| psql",
            "Server=db;Pwd=|abc;| next",
            "password = |abc|",
            "AccountKey=|abc==|",
            "https://blob.example/a?sv=1&sig=|abc%2F|&se=2",
            "postgres://|kine:p@ss|@db:5432/k3s",
            "postgres://|kine:p/ss|@db:5432/k3s",
            "redis://|:123456|@cache",
            "https://|0123456789abcdef|@git.example/a",
            "mysql: |kine:pw|@tcp(db:3306)/k3s",
            "join with |abcdef.0123456789abcdef| now",
            "Authorization: Bearer |abc.def-123|",
            r#""Authorization":"Basic |dXNlcjpwdw==|""#,
            r#"{"auths":{"r":{"auth":|"dXNlcjpwdw=="|}}}"#,
            "X-Api-Key: |abcdef123|",
            "sa |eyJhbGciOiJSUzI1.eyJzdWIi.c2ln| end",
            "got |K10aaaaaaaaaaaaaaaaaaaa::server:b2| end",
            "EnvVar{Name:DB,Value:|a b|,ValueFrom:nil}",
            r#"[{"name":"DB","value":|"a b"|}]"#,
            "&Container{Name:a,Command:|[sh -c [ -f a ] ]; b],Args:[c]|,WorkingDir:,Ports:nil}",
            r#"args: |["agent","abc"]| next"#,
            r#"ran ["agent","--token",|"abc"|]"#,
            "redis-server --requirepass |abc| --port 1",
            "redis-cli -h a -a |abc| ping",
            "mysql -u root -p|abc| db",
            "curl -s -u |me:abc| https://a",
            "ipmitool -H a -P |abc| power",
            "kubeadm join --certificate-key |0a1b2c|",
            "id |AKIAIOSFODNN7EXAMPLE| key |wJalrXUtnFEMI/K7MDENG/bPxRfiCY3z9XAMPLEk2Y|",
            "clone with |ghp_aaaaaaaaaaaaaaaaaaaa| failed",
            "lin_api_|7wmy525kfs5c2s85u439v8vrui0gy75y| refused",
            "cloud said no to |dop_v1_0123456789abcdef0123456789abcdef|",
            "/var/lib/some/long/folder/of/plain/words/|q7Xk2LmP9vRt4ZbN8cWy3Hd6|/file",
            "a\n|-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----|\nb",
        ];
        for case in cases {
            let parts = case.split('|').enumerate();
            let expected: String =
                parts.map(|(at, part)| if at % 2 == 0 { part } else { "[redacted]" }).collect();
            assert_eq!(redact(&case.replace('|', "")), expected);
            assert_eq!(redact(&expected), expected);
        }
    }

    #[test]
    fn what_a_diagnosis_needs_is_not_taken_for_a_secret() {
        for plain in [
            r#"failed to fetch token: Post "https://10.0.0.1:6443/api/v1": i/o timeout"#,
            "https://registry.example:5000/app@sha256:0123456789abcdef0123456789abcdef",
            "/var/lib/kubelet/pods/0b1c2d3e-4f5a-6b7c-8d9e-0f1a2b3c4d5e/volumes/kubernetes.io~csi",
            "RotateKubeletServerCertificate *v1beta1.CertificateSigningRequest NodeHasNoDiskPressure",
            "lookup 0A1B2C3D4E5F60718293A4B5C6D7E8F9.gr7.eu-west-1.eks.example for web-5d9c7b8f6-x7k2p",
            "unknown flag: --pod-infra-container-image, bypass=true",
            "open /var/lib/kubelet/pki/kubelet-client-current.pem: no such file or directory",
        ] {
            assert_eq!(redact(plain), plain);
        }
    }
}
