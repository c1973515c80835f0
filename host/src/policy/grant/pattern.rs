//! Patterns for a program's arguments.

#[derive(Clone, Debug, PartialEq)]
enum Item {
    Literal(String),
    /// `*`: one argument that cannot be taken for an option.
    Operand,
    /// `?`
    AnyOne,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    items: Vec<Item>,
    allows_more: bool,
}

impl Pattern {
    pub fn parse<S: AsRef<str>>(words: &[S]) -> Result<Self, &'static str> {
        let allows_more = words.last().is_some_and(|word| word.as_ref() == "**");
        let items = words[..words.len() - usize::from(allows_more)]
            .iter()
            .map(|word| match word.as_ref() {
                "**" => Err("`**` stands for all remaining arguments, so it must come last"),
                "*" => Ok(Item::Operand),
                "?" => Ok(Item::AnyOne),
                word if is_wildcard(word) => Ok(Item::Literal(word[1..].into())),
                word => Ok(Item::Literal(word.into())),
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { items, allows_more })
    }

    /// The word that matches exactly `argument`.
    pub fn literal(argument: &str) -> String {
        if is_wildcard(argument) { format!("\\{argument}") } else { argument.into() }
    }

    pub fn matches(&self, arguments: &[String]) -> bool {
        let count_fits = arguments.len() == self.items.len()
            || self.allows_more && arguments.len() > self.items.len();
        count_fits
            && self.items.iter().zip(arguments).all(|(item, argument)| match item {
                Item::Literal(text) => text == argument,
                Item::Operand => !argument.starts_with('-'),
                Item::AnyOne => true,
            })
    }
}

/// Whether `word` is a wildcard behind any number of backslashes.
fn is_wildcard(word: &str) -> bool {
    matches!(word.trim_start_matches('\\'), "*" | "?" | "**")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &[&str], arguments: &[&str]) -> bool {
        let arguments: Vec<String> = arguments.iter().map(|a| a.to_string()).collect();
        Pattern::parse(pattern).unwrap().matches(&arguments)
    }

    #[test]
    fn wildcards_match_whole_arguments() {
        assert!(matches(&["-dc", "*"], &["-dc", "a b"]));
        assert!(!matches(&["-dc", "*"], &["-dc", "--evil"]));
        assert!(!matches(&["-dc", "*"], &["-dc"]));
        assert!(!matches(&["-dc", "*"], &["-dc", "a", "b"]));
        assert!(matches(&["?"], &["--flag"]));
        assert!(matches(&["log", "**"], &["log"]));
        assert!(matches(&["log", "**"], &["log", "-p", "x"]));
        assert!(!matches(&["*.txt"], &["a.txt"]));
        assert!(!matches(&[], &["x"]));
        assert!(Pattern::parse(&["**", "x"]).is_err());
    }

    #[test]
    fn a_literal_matches_only_itself() {
        for argument in ["*", "?", "**", r"\*", r"\\?", r"\n", ""] {
            let literal = Pattern::literal(argument);
            assert!(matches(&[&literal], &[argument]));
            assert!(!matches(&[&literal], &["other"]));
        }
    }
}
