//! Makes text from a cluster or a node safe in a command that a person will paste.

/// One word to a POSIX shell, whatever it holds.
pub fn shell_word(text: &str) -> String {
    // No name that a cluster accepts has these, and they could end the line.
    let visible = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    let text: String = text.chars().map(visible).collect();
    shlex::try_quote(&text).expect("it has no NUL").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_on_one_line() {
        let command = ["a; rm $(x) 'y'", "b\nc\0", ""].map(shell_word).join(" ");
        assert_eq!(shlex::split(&command).unwrap(), ["a; rm $(x) 'y'", r"b\nc\u{0}", ""]);
    }
}
