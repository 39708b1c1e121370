//! Makes text from a cluster or a node safe in a command.

/// One word to a POSIX shell, whatever it holds. No argument can hold a NUL, so those are dropped.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).expect("it has no NUL").into_owned()
}
