//! Keeps text from a guest or a user as text in messages.

use std::fmt::Write;

pub(crate) use super::printable::escaped;

/// A longer word is cut in messages: nobody reads it, and the guest chooses its length.
const MAX_WORD_CHARS: usize = 1024;
const MAX_WORDS: usize = 32;

/// `text` as one shell word that is safe both to print and to paste.
pub(crate) fn word(text: &str) -> String {
    let mut kept: String = text.chars().take(MAX_WORD_CHARS).collect();
    if kept.len() < text.len() {
        kept.push('…');
    }
    let kept = escaped(&kept);
    let plain = |c: char| c.is_alphanumeric() || "/._-+:,@=".contains(c);
    if !kept.is_empty() && kept.chars().all(plain) {
        return kept;
    }
    format!("'{}'", kept.replace('\'', r"'\''"))
}

/// [`word`] for a path.
pub(crate) fn path(path: &std::path::Path) -> String {
    word(&path.to_string_lossy())
}

/// [`word`] for each, joined by spaces.
pub(crate) fn words<S: AsRef<str>>(all: &[S]) -> String {
    let shown: Vec<_> = all.iter().take(MAX_WORDS).map(|one| word(one.as_ref())).collect();
    let mut line = shown.join(" ");
    if all.len() > MAX_WORDS {
        let _ = write!(line, " … ({} more)", all.len() - MAX_WORDS);
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_word_back_unchanged() {
        for text in ["", "a b", "it's", "$(id)", "{a,b}", "!!", "*", "café/ü.txt", "~"] {
            assert_eq!(shell_words::split(&word(text)).unwrap(), [text]);
        }
        assert_eq!(word("$(id)"), "'$(id)'");
    }

    #[test]
    fn terminal_controls_become_escapes() {
        assert_eq!(escaped("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
    }
}
