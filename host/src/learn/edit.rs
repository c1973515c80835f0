//! Adds to a TOML table, and leaves what is there as it was written.

use toml::Value as Plain;
use toml_edit::{Array, Item, TableLike, Value};

use crate::base::printable::{escaped, escaped_json};

const INDENT: &str = "    ";
/// A list goes on one line if its items are no longer than this together.
const MAX_INLINE_CHARS: usize = 72;

/// An item for a list, with a comment to go above it.
pub(super) type Entry = (Plain, Option<String>);

/// Sets `key`, unless the table has it already.
pub(super) fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Plain>) {
    if !table.contains_key(key) {
        table.insert(key, Item::Value(written(&value.into())));
    }
}

/// Puts a comment above `key`, unless it has one.
pub(super) fn explain(table: &mut dyn TableLike, key: &str, comment: &str) {
    if let Some(mut key) = table.key_mut(key)
        && key.leaf_decor().prefix().is_none()
    {
        key.leaf_decor_mut().set_prefix(format!("\n# {}\n", escaped(comment)));
    }
}

/// The strings in the list under `key`.
pub(super) fn strings<'a>(table: &'a dyn TableLike, key: &str) -> impl Iterator<Item = &'a str> {
    table.get(key).and_then(Item::as_array).into_iter().flatten().filter_map(Value::as_str)
}

/// Adds the entries that the list under `key` lacks. With none to add, it makes no list.
pub(super) fn extend(
    table: &mut dyn TableLike,
    key: &str,
    entries: impl IntoIterator<Item = Entry>,
) {
    let old = table.get(key).and_then(Item::as_array).into_iter().flatten();
    let mut known = Vec::from_iter(old.map(words));
    let mut new = Vec::new();
    for (value, comment) in entries {
        let value = written(&value);
        if !known.contains(&words(&value)) {
            known.push(words(&value));
            new.push((value, comment));
        }
    }
    if new.is_empty() {
        return;
    }
    set(table, key, Plain::Array(Vec::new()));
    let Some(list) = table.get_mut(key).and_then(Item::as_array_mut) else { return };
    let text = list.to_string();
    let width = text.len() + new.iter().map(|(value, _)| value.to_string().len()).sum::<usize>();
    let is_inline = !text.contains('\n')
        && width <= MAX_INLINE_CHARS
        && new.iter().all(|(_, comment)| comment.is_none());
    for (value, comment) in new {
        if is_inline { list.push(value) } else { push_line(list, value, comment) }
    }
}

fn push_line(list: &mut Array, value: Value, comment: Option<String>) {
    // A comment after the last item belongs to that item, and has to stay before the new one.
    let mut before = String::new();
    if let Some(last) = list.iter_mut().last() {
        before += last.decor().suffix().and_then(|text| text.as_str()).unwrap_or_default();
        last.decor_mut().set_suffix("");
    }
    before += list.trailing().as_str().unwrap_or_default();
    let comment = comment.map(|text| format!("\n{INDENT}# {}", escaped(&text))).unwrap_or_default();
    list.push_formatted(value.decorated(format!("{}{comment}\n{INDENT}", before.trim_end()), ""));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

/// What a list's item says, however it is quoted.
fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::String(text) => vec![text.value().clone()],
        other => vec![other.to_string().trim().into()],
    }
}

fn written(value: &Plain) -> Value {
    match value {
        // JSON's strings are TOML's too. Unlike TOML's own, they always stay on one line, and these
        // hold nothing that could mislead whoever reviews the file.
        Plain::String(text) => {
            let quoted = escaped_json(&serde_json::Value::from(&**text).to_string());
            quoted.parse().unwrap_or_else(|_| text.into())
        }
        Plain::Array(items) => Value::Array(items.iter().map(written).collect()),
        Plain::Table(table) => {
            Value::InlineTable(table.iter().map(|(key, value)| (key, written(value))).collect())
        }
        Plain::Boolean(switch) => (*switch).into(),
        other => other.as_integer().unwrap_or_default().into(),
    }
}
