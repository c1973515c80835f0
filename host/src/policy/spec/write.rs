//! Writes a spec as a policy file. What an earlier file already says stays as it was written.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use toml_edit::{Array, DocumentMut, Item, TableLike, Value};

use super::origin::{Origin, PolicyError};
use super::{Spec, VERSION};
use crate::base::printable::{escaped, escaped_json};

const INDENT: &str = "    ";
/// A list goes on one line if its items are no longer than this together.
const MAX_INLINE_CHARS: usize = 72;
/// The tables that are written as `[sections]`. The others go on one line.
const SECTIONS: [&str; 3] = ["team", "limits", "expect"];
/// The lists that are written as `[[sections]]`.
const REPEATED_SECTIONS: [&str; 2] = ["run", "http"];

/// The comments that go above new keys and new items of lists.
#[derive(Default)]
pub(crate) struct Comments {
    on_keys: HashMap<String, String>,
    /// Each comment is filed under its list's key and its item's words.
    on_items: HashMap<(String, Vec<String>), String>,
}

impl Comments {
    pub fn on_key(&mut self, key: &str, comment: &str) {
        self.on_keys.insert(key.into(), comment.into());
    }

    pub fn on_item(&mut self, key: &str, words: &[impl AsRef<str>], comment: impl Into<String>) {
        let words = words.iter().map(|word| word.as_ref().into()).collect();
        self.on_items.entry((key.into(), words)).or_insert_with(|| comment.into());
    }
}

impl Spec {
    /// Adds to the policy file `earlier` whatever this spec says beyond it. This spec's `[[run]]`
    /// tables must start with those of that file. It fails for a path that is not UTF-8.
    pub fn to_toml(&self, earlier: &str, comments: &Comments) -> Result<String, PolicyError> {
        let origin = Origin::new("the policy");
        let mut document: DocumentMut = earlier.parse().map_err(|error| origin.error(error))?;
        // As one inline table, its keys keep the order in which the spec declares them.
        let mut text = String::new();
        let spec = Self { version: Some(VERSION.into()), ..self.clone() };
        spec.serialize(toml::ser::ValueSerializer::new(&mut text))
            .map_err(|error| origin.error(error))?;
        let wanted: Value = text.parse().map_err(|error| origin.error(error))?;
        merge(document.as_table_mut(), &wanted, comments);
        Ok(document.to_string())
    }
}

fn merge(table: &mut dyn TableLike, wanted: &Value, comments: &Comments) {
    for (key, value) in wanted.as_inline_table().into_iter().flatten() {
        if !table.contains_key(key) {
            table.insert(key, empty_item(key, value));
            if let Some((mut key, comment)) = table.key_mut(key).zip(comments.on_keys.get(key)) {
                key.leaf_decor_mut().set_prefix(format!("\n# {}\n", escaped(comment)));
            }
        }
        let Some(item) = table.get_mut(key) else { continue };
        match value {
            Value::Array(tables) if REPEATED_SECTIONS.contains(&key) => {
                merge_each(item, tables, comments)
            }
            // The order of arguments matters, and they may repeat.
            Value::Array(items) if key != "args" => {
                item.as_array_mut().into_iter().for_each(|list| extend(list, key, items, comments));
            }
            Value::InlineTable(_) => {
                item.as_table_like_mut()
                    .into_iter()
                    .for_each(|table| merge(table, value, comments));
            }
            _ => {}
        }
    }
}

/// What a new key starts as. A list or a table is filled afterwards.
fn empty_item(key: &str, value: &Value) -> Item {
    match value {
        Value::InlineTable(_) if SECTIONS.contains(&key) => toml_edit::table(),
        Value::Array(_) if REPEATED_SECTIONS.contains(&key) => toml_edit::array(),
        Value::Array(_) if key != "args" => toml_edit::value(Array::new()),
        _ => Item::Value(written(value)),
    }
}

fn merge_each(item: &mut Item, wanted: &Array, comments: &Comments) {
    let mut tables = std::mem::take(item).into_array_of_tables().unwrap_or_default();
    for (index, wanted) in wanted.iter().enumerate() {
        if index == tables.len() {
            tables.push(Default::default());
        }
        tables.get_mut(index).into_iter().for_each(|table| merge(table, wanted, comments));
    }
    *item = Item::ArrayOfTables(tables);
}

/// Adds the items that `list` lacks.
fn extend(list: &mut Array, key: &str, wanted: &Array, comments: &Comments) {
    let mut known: HashSet<_> = list.iter().map(words).collect();
    let with_comment = |item| (written(item), comments.on_items.get(&(key.into(), words(item))));
    let new =
        Vec::from_iter(wanted.iter().filter(|item| known.insert(words(item))).map(with_comment));
    let text = list.to_string();
    let width = text.len() + new.iter().map(|(item, _)| item.to_string().len()).sum::<usize>();
    let is_inline = !text.contains('\n')
        && width <= MAX_INLINE_CHARS
        && new.iter().all(|(_, comment)| comment.is_none());
    for (item, comment) in new {
        if is_inline { list.push(item) } else { push_line(list, item, comment) }
    }
}

fn push_line(list: &mut Array, value: Value, comment: Option<&String>) {
    // A comment after the last item belongs to that item, and has to stay before the new one.
    let mut before = String::new();
    if let Some(last) = list.len().checked_sub(1).and_then(|index| list.get_mut(index)) {
        before += last.decor().suffix().and_then(|text| text.as_str()).unwrap_or_default();
        last.decor_mut().set_suffix("");
    }
    before += list.trailing().as_str().unwrap_or_default();
    let comment = comment.map(|text| format!("\n{INDENT}# {}", escaped(text))).unwrap_or_default();
    list.push_formatted(value.decorated(format!("{}{comment}\n{INDENT}", before.trim_end()), ""));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

/// What a list's item says, however it is quoted and spaced.
fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::InlineTable(table) => {
            let mut entries = Vec::from_iter(table);
            entries.sort_by_key(|(key, _)| *key);
            entries.into_iter().flat_map(|(_, value)| words(value)).collect()
        }
        Value::String(text) => vec![text.value().clone()],
        Value::Integer(number) => vec![number.value().to_string()],
        other => vec![other.to_string().trim().into()],
    }
}

fn written(value: &Value) -> Value {
    match value {
        // JSON's strings are TOML's too. Unlike TOML's own, they always stay on one line, and these
        // hold nothing that could mislead whoever reviews the file.
        Value::String(text) => {
            let quoted = escaped_json(&serde_json::Value::from(&**text.value()).to_string());
            quoted.parse().unwrap_or_else(|_| text.value().into())
        }
        Value::Array(items) => Value::Array(items.iter().map(written).collect()),
        Value::InlineTable(table) => {
            Value::InlineTable(table.iter().map(|(key, value)| (key, written(value))).collect())
        }
        other => {
            let mut bare = other.clone();
            bare.decor_mut().clear();
            bare
        }
    }
}
