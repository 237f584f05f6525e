//! Feeds in JSON and JSON Lines. One field of each record holds the rule, and the others must not be blocked.

mod extract;
mod survey;
mod walk;

pub use extract::Item;

use super::columns::RowReader;

/// Which values of a feed are its rules.
#[derive(Clone)]
pub struct Json {
    field: Field,
    reader: RowReader,
}

#[derive(Clone)]
enum Field {
    /// By the setting: the last keys on the way to the value.
    Named(Vec<String>),
    /// By the content: its key, and how deep it is.
    Found(String, usize),
    /// The `value` of each attribute whose `type` is a place on the network.
    Misp,
}

/// Stands for an array among the keys on the way to a value.
const ARRAY: &str = "[]";

pub fn is_opening(sample: &str) -> bool {
    let visible = sample.chars().filter(|&c| !c.is_whitespace() && c != '\u{feff}');
    matches!(&*visible.take(2).collect::<String>(), "{\"" | "[{" | "[\"" | "[]" | "{}")
}

impl Json {
    /// As `lists` shows it.
    pub fn field_name(&self) -> String {
        match &self.field {
            Field::Named(keys) => keys.join("."),
            Field::Found(key, _) => key.clone(),
            Field::Misp => "Attribute.value".into(),
        }
    }
}

/// The keys on the way to a value, from the innermost.
fn keys(path: &[String]) -> impl Iterator<Item = &str> {
    path.iter().rev().map(String::as_str).filter(|&step| step != ARRAY)
}

fn key(path: &[String]) -> &str {
    keys(path).next().unwrap_or_default()
}
