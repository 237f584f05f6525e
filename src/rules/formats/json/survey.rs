//! Finds the rule field from the start of a file, and tells a feed from other JSON that has a URL in it.

use std::collections::BTreeMap;

use super::walk::{Listener, walk};
use super::{ARRAY, Field, Json, key, keys};
use crate::rules::Unreadable;
use crate::rules::formats::columns::{RULE_HEADINGS, RowReader, holds_rule, is_foreign};
use crate::rules::formats::indicator::is_file_hash;
use crate::rules::formats::stance::{Stance, simplified};

/// A feed is nearly all records. This many values may stand outside them, and one more for every four inside.
const WRAPPER_VALUES: usize = 3;
const MAX_SUGGESTIONS: usize = 5;

/// A key, and its depth.
type Place = (String, usize);

#[derive(Default)]
struct Tally {
    values: usize,
    rules: usize,
    /// All the values of the records that have this field.
    record_values: usize,
    is_in_array: bool,
}

#[derive(Default)]
struct Survey {
    places: BTreeMap<Place, Tally>,
    /// For each open object: how many values came before it, and its fields.
    open: Vec<(usize, Vec<Place>)>,
    values: usize,
    is_nested: bool,
    is_misp: bool,
}

impl Json {
    pub fn detect(sample: &str, is_whole: bool, field: Option<&str>, stance: Stance) -> Result<Self, Unreadable> {
        let mut survey = Survey::default();
        match walk(&mut sample.trim_start_matches('\u{feff}').as_bytes(), &mut survey) {
            Err(error) if is_whole || !error.is_eof() => return Err(Unreadable::InvalidJson(error.to_string())),
            _ => {}
        }
        while !survey.open.is_empty() {
            let _ = survey.close_object();
        }
        let reader = RowReader { stance, is_lenient: field.is_some() };
        let field = match field {
            None | Some("value") if survey.is_misp => Field::Misp,
            Some(name) => Field::Named(name.split('.').map(String::from).collect()),
            None => survey.choose(stance, sample.trim().lines().count() == 1)?,
        };
        Ok(Self { field, reader })
    }
}

impl Survey {
    fn choose(&self, stance: Stance, is_one_line: bool) -> Result<Field, Unreadable> {
        if self.values == 0 {
            return Ok(Field::Found(String::new(), 0));
        }
        let candidates = || self.places.iter().filter(|(_, tally)| tally.rules * 2 > tally.values);
        let is_feed = |tally: &Tally| {
            let is_repeated = tally.is_in_array || tally.values > 1 || (is_one_line && !self.is_nested);
            is_repeated && self.values.saturating_sub(tally.record_values) <= WRAPPER_VALUES + tally.record_values / 4
        };
        let rank = |name: &str| {
            let name = simplified(name);
            let says_what_to_do = name.is_empty() || Stance::of_word(&name) == Some(stance);
            RULE_HEADINGS.split_whitespace().position(|known| known == name).or(says_what_to_do.then_some(usize::MAX))
        };
        let has_foreign_field =
            |depth: usize| self.places.keys().any(|(name, other)| *other == depth && is_foreign(name));
        let feeds = candidates().filter(|((_, depth), tally)| is_feed(tally) && !has_foreign_field(*depth));
        match feeds.filter_map(|((name, depth), _)| Some((*depth, rank(name)?, name))).min() {
            Some((depth, _, name)) => Ok(Field::Found(name.clone(), depth)),
            None => {
                let names: Vec<_> =
                    candidates().take(MAX_SUGGESTIONS).map(|((name, _), _)| format!("{name:?}")).collect();
                Err(if names.is_empty() { Unreadable::OtherJson } else { Unreadable::UnclearField(names.join(", ")) })
            }
        }
    }
}

impl Listener for Survey {
    fn open_object(&mut self) {
        self.open.push((self.values, Vec::new()));
    }

    fn close_object(&mut self) -> Result<(), &'static str> {
        let (values_before, fields) = self.open.pop().unwrap_or_default();
        for place in fields {
            self.places.entry(place).or_default().record_values += self.values - values_before;
        }
        Ok(())
    }

    fn scalar(&mut self, path: &[String], text: &str) -> Result<(), &'static str> {
        self.values += 1;
        self.is_nested |= keys(path).count() > 1;
        self.is_misp |= key(path) == "to_ids" || keys(path).skip(1).take(2).eq(["Orgc", "Event"]);
        if text.is_empty() {
            return Ok(());
        }
        let place = (key(path).to_owned(), path.len());
        let tally = self.places.entry(place.clone()).or_default();
        tally.values += 1;
        tally.rules += usize::from(holds_rule(text) || (is_file_hash(text) && place.0.starts_with("ioc")));
        tally.is_in_array |= path.iter().any(|step| step == ARRAY);
        match self.open.last_mut() {
            Some((_, fields)) if path.last().is_some_and(|step| step != ARRAY) => fields.push(place),
            _ => tally.record_values += 1,
        }
        Ok(())
    }
}
