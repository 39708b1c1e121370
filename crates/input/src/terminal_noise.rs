//! What gets pasted or piped along with the data, and what people give in its place.

use crate::error::Flaw;

/// What a line is, if it is surely no data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TerminalNoise {
    Prompt,
    Message,
}

const MESSAGES: [&str; 6] = [
    "Warning: ",
    "WARNING: ",
    "Error from server",
    "error: ",
    "No resources found",
    "Unable to connect to the server",
];

pub(crate) fn noise_in(line: &str) -> Option<TerminalNoise> {
    let line = line.trim_end();
    if line.starts_with([' ', '\t', '-', '"', '\'', '{', '#']) {
        return None;
    }
    // A Markdown fence parts documents as a prompt does.
    if line.starts_with("```") {
        return Some(TerminalNoise::Prompt);
    }
    // klog's header, as in `W0105 09:00:00.123456`.
    let is_klog =
        matches!(line.as_bytes(), [b'I' | b'W' | b'E', b'0' | b'1', _, _, _, b' ', _, _, b':', ..]);
    if is_klog || MESSAGES.iter().any(|start| line.starts_with(start)) {
        return Some(TerminalNoise::Message);
    }
    let (prompt, command) = line.split_once(['$', '%', '>', '#', '❯', '➜'])?;
    let is_shells =
        prompt.is_empty() || prompt.starts_with("PS ") || prompt.contains(['@', '~', '\\']);
    let is_key = prompt.contains(": ") || prompt.contains('"');
    (is_shells && !is_key && (command.is_empty() || command.starts_with([' ', 'k'])))
        .then_some(TerminalNoise::Prompt)
}

fn starts_data(line: &str) -> bool {
    let is_key = |key: &str| {
        key.starts_with(|c: char| c.is_ascii_lowercase()) && key.chars().all(char::is_alphanumeric)
    };
    let opens_array = line.trim_start().strip_prefix('[').is_some_and(|rest| {
        rest.trim_start().chars().next().is_none_or(|next| "{]".contains(next))
    });
    noise_in(line).is_none()
        && (line.trim_start().starts_with(['{', '"'])
            || opens_array
            || ["---", "- ", "%YAML"].iter().any(|start| line.starts_with(start))
            || line.split_once(':').is_some_and(|(key, rest)| {
                is_key(key.trim_start()) && rest.chars().next().is_none_or(char::is_whitespace)
            }))
}

type Line<'a> = (usize, &'a str);

/// How many lines are above the data, and those of them that are no comment.
pub(crate) fn preamble(head: &str) -> Result<(usize, Vec<Line<'_>>), Flaw> {
    let lines = || (1..).zip(head.lines());
    let is_said =
        |(_, line): &(usize, &str)| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    if let Some((number, first)) =
        lines().filter(is_said).find(|(_, line)| noise_in(line).is_none())
    {
        let columns: Vec<&str> = first.split_whitespace().collect();
        let is_heading = |word: &&str| !word.chars().any(char::is_lowercase);
        if columns.len() > 1 && columns.contains(&"NAME") && columns.iter().all(is_heading) {
            return Err(
                Flaw::at(number, "this is kubectl's table, which lacks most fields").wanting_dump()
            );
        }
        if first.starts_with("Name:  ") {
            return Err(Flaw::at(
                number,
                "this is the output of `kubectl describe`, which nodeloss cannot read",
            )
            .wanting_dump());
        }
    }
    let above = head.lines().position(starts_data).unwrap_or(0);
    let said: Vec<_> = lines().take(above).filter(is_said).collect();
    // Unless some of it is plainly a terminal's, it is left for the parser to judge.
    let names_kubectl = |line: &str| {
        ["kubectl ", "oc ", "helm ", "kustomize "].iter().any(|program| line.contains(program))
    };
    let is_terminals = said.is_empty()
        || said.iter().any(|(_, line)| noise_in(line).is_some() || names_kubectl(line));
    Ok(if is_terminals { (above, said) } else { (0, Vec::new()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_terminals_lines_from_data() {
        for line in [
            "$ kubectl get po",
            "sam@box:~$ k get po",
            "[root@a-1 ~]# kubectl",
            r"PS C:\> kubectl get",
            "$",
            "❯ kubectl get",
            "```yaml",
        ] {
            assert_eq!(noise_in(line), Some(TerminalNoise::Prompt), "{line}");
        }
        for line in
            ["Warning: v1 Endpoints is deprecated", "E0105 09:00:00.123456   7 memcache.go:265] no"]
        {
            assert_eq!(noise_in(line), Some(TerminalNoise::Message), "{line}");
        }
        for line in [
            "kind: Pod",
            "a: >",
            "a: me@b # c",
            "%YAML 1.1",
            "$patch: delete",
            "  $ x",
            "[\"a@b# \"]",
            "Warning:",
            "x: |",
        ] {
            assert_eq!(noise_in(line), None, "{line}");
        }
    }
}
