//! Takes keys, tokens and passwords out of text.

use std::sync::LazyLock;

use regex::Regex;

/// What group 1 of a pattern matches stays, and so does group 2. The rest is a secret.
const SECRETS: [&str; 10] = [
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----(?:.*?-----END [A-Z ]*PRIVATE KEY-----|[A-Za-z0-9+/=\\\s]*)",
    // The start of any PEM block, in base64.
    r"()LS0tLS1CRUdJTi[A-Za-z0-9+/=]+",
    r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]+",
    // The join tokens of k3s and RKE2, and kubeadm's bootstrap tokens.
    r#"()K10[0-9a-f]{16,}::[^\s"'\\]+"#,
    r"()(?-u:\b)[a-z0-9]{6}\.[a-z0-9]{16}(?-u:\b)",
    r"(?i)((?:bearer|authorization: basic) )[A-Za-z0-9._~+/=-]{6,}",
    r"(://)[^/\s:@]*:[^/\s]+(@)",
    // The kubelet logs whole container specs, environment and all.
    r#"(?m)(Name:[A-Za-z0-9_.-]+,Value:).*?(,ValueFrom:|$)"#,
    r#"(?i)(--[a-z-]*(?:token|password|secret|-key) +)[^\s-]\S*"#,
    r#"(?i)((?:token|passw(?:or)?d|secret|credentials?|signature|(?:api|access|secret|private)[_-]?key|key-data)\\?["']?(?:=|: ?))(?:\\?"[^"\n]*"|'[^'\n]*'|[^\s,&"']{6,}|[^\s,&"']*[0-9][^\s,&"']*)"#,
];

pub(crate) fn redact(text: &str) -> String {
    static PATTERNS: LazyLock<[Regex; SECRETS.len()]> =
        LazyLock::new(|| SECRETS.map(|text| Regex::new(text).expect("a fixed pattern")));
    PATTERNS.iter().fold(text.to_owned(), |text, pattern| {
        pattern.replace_all(&text, "${1}[redacted]${2}").into_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_their_surroundings_stay() {
        let cases = [
            ("k3s agent --token hunter2 --server x", "k3s agent --token [redacted] --server x"),
            ("K3S_TOKEN='two words' next", "K3S_TOKEN=[redacted] next"),
            (r#"{"password":"x","user":"y"}"#, r#"{"password":[redacted],"user":"y"}"#),
            ("cifs user=a,password=pw1,ro", "cifs user=a,password=[redacted],ro"),
            ("postgres://kine:p@ss@db:5432/k3s", "postgres://[redacted]@db:5432/k3s"),
            ("join with abcdef.0123456789abcdef now", "join with [redacted] now"),
            ("Authorization: Bearer abc.def-123", "Authorization: Bearer [redacted]"),
            ("sa eyJhbGciOiJSUzI1.eyJzdWIi.c2ln end", "sa [redacted] end"),
            ("got K10aaaaaaaaaaaaaaaaaaaa::server:b2 end", "got [redacted] end"),
            (
                "EnvVar{Name:DB,Value:a b,ValueFrom:nil}",
                "EnvVar{Name:DB,Value:[redacted],ValueFrom:nil}",
            ),
            (
                "a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----\nb",
                "a\n[redacted]\nb",
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(redact(text), expected);
            assert_eq!(redact(expected), expected);
        }
        let plain = "failed to fetch token: Post \"https://10.0.0.1:6443/api/v1\": i/o timeout";
        assert_eq!(redact(plain), plain);
    }
}
