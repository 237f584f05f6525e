//! Takes a feed's rules out, each with what the rest of its record says about it.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use super::walk::{Listener, walk};
use super::{ARRAY, Field, Json, key, keys};
use crate::rules::formats::columns::{Column, FlagTally, RULE_HEADINGS, holds_rule};
use crate::rules::formats::stance::{Stance, simplified};
use crate::rules::{Skip, Unreadable};

/// Values wait for the end of the objects around them, whose later fields may object. No more than this wait.
const MAX_WAITING: usize = 4096;
/// Feeds carry samples of files.
const MAX_VALUE_BYTES: usize = 16 << 20;
const MAX_RULE_BYTES: usize = 256 << 10;
/// Those of MISP's types that are somewhere a client may go.
const MISP_TYPES: [&str; 7] = ["domain", "hostname", "url", "ip-dst", "domain|ip", "hostname|port", "ip-dst|port"];

/// Data sets mark their rows with these, and do not say which way.
const LABELS: [&str; 5] = ["label", "class", "result", "flag", "status"];

/// One value of the rule field.
pub struct Item {
    pub line: u64,
    pub text: String,
    pub objection: Option<Skip>,
    /// How many objects it is in.
    depth: usize,
}

#[derive(Default)]
struct Object {
    first_item: usize,
    /// One of its own fields is a rule, so that rule should wait for the others.
    is_record: bool,
    /// To everything in it.
    objection: Option<Skip>,
    /// To its own fields, and not to the objects in it.
    own_objection: Option<Skip>,
    port: String,
    path: String,
    misp_type: Option<&'static str>,
    has_let_go: bool,
}

struct Extractor<'e> {
    json: &'e Json,
    position: &'e Position,
    open: Vec<Object>,
    waiting: Vec<Item>,
    visit: &'e mut dyn FnMut(Item) -> bool,
    is_field_seen: bool,
    has_values: bool,
    /// For each of [`LABELS`].
    labels: [FlagTally; LABELS.len()],
}

#[derive(Default)]
struct Position {
    line_breaks: Cell<u64>,
    bytes_since_value: Cell<usize>,
}

impl Json {
    /// `visit` returns whether to go on.
    pub fn read(&self, input: impl BufRead, visit: &mut dyn FnMut(Item) -> bool) -> Result<(), Unreadable> {
        let position = &Position::default();
        let mut extractor = Extractor {
            json: self,
            position,
            open: Vec::new(),
            waiting: Vec::new(),
            visit,
            is_field_seen: false,
            has_values: false,
            labels: Default::default(),
        };
        walk(&mut Tracked { input, position }, &mut extractor)
            .map_err(|error| Unreadable::InvalidJson(error.to_string()))?;
        let _ = extractor.let_go();
        if !self.reader.is_lenient
            && let Some(label) = extractor.labels.iter().position(|tally| tally.is_divided())
        {
            return Err(Unreadable::UnexplainedField { flags: LABELS[label].into(), rules: self.field_name() });
        }
        if extractor.has_values && !extractor.is_field_seen && !matches!(self.field, Field::Misp) {
            return Err(Unreadable::NoSuchField(self.field_name()));
        }
        Ok(())
    }

    fn selects(&self, path: &[String]) -> bool {
        match &self.field {
            Field::Named(names) => {
                let mut keys = keys(path);
                names.iter().rev().all(|name| keys.next().is_some_and(|key| key.eq_ignore_ascii_case(name)))
            }
            Field::Found(name, depth) => path.len() == *depth && key(path) == name,
            Field::Misp => key(path) == "value" && keys(path).nth(1).is_none_or(|parent| parent == "Attribute"),
        }
    }

    /// Whether it is in a part of the file such as `"allow": [...]`, which the settings have not asked for.
    fn is_under_contrary_key(&self, path: &[String]) -> bool {
        let named = if let Field::Named(names) = &self.field { names.len() } else { 0 };
        keys(path).skip(named).any(|key| self.reader.stance.is_contradicted_by(key))
    }

    /// A second array of hosts beside the chosen one must not go unseen.
    fn is_stray(&self, path: &[String], text: &str) -> bool {
        matches!(self.field, Field::Found(_, depth) if depth == path.len())
            && RULE_HEADINGS.split_whitespace().any(|known| simplified(key(path)).starts_with(known))
            && holds_rule(text)
    }
}

impl Extractor<'_> {
    fn wait(&mut self, text: &str, objection: Option<Skip>) {
        let objection = objection.or((text.len() > MAX_RULE_BYTES).then_some(Skip::Malformed));
        let text = text[..text.floor_char_boundary(MAX_RULE_BYTES)].into();
        self.waiting.push(Item { line: self.position.line_breaks.get() + 1, text, objection, depth: self.open.len() });
    }

    fn note_field(&mut self, name: &str, text: &str) -> Result<(), &'static str> {
        if let Some(label) = LABELS.iter().position(|label| label.eq_ignore_ascii_case(name)) {
            self.labels[label].count(text);
        }
        let Some(object) = self.open.last_mut() else { return Ok(()) };
        if matches!(self.json.field, Field::Misp) && name == "type" {
            object.misp_type = MISP_TYPES.into_iter().find(|known| *known == text);
        }
        let column = Column::headed(name);
        // An API says so of its answer.
        let is_success = column == Column::Status && !object.is_record && matches!(text, "ok" | "success");
        match (column, self.json.reader.objection(column, text).filter(|_| !is_success)) {
            (Column::Port, _) => text.clone_into(&mut object.port),
            (Column::Path, _) => text.clone_into(&mut object.path),
            (Column::Action | Column::Flag { .. } | Column::Enabled(_), Some(_)) if object.has_let_go => {
                return Err("a field reverses the meaning of the many before it");
            }
            (Column::Action | Column::Flag { .. } | Column::Enabled(_), objection) => {
                object.objection = object.objection.or(objection);
            }
            (_, objection) => object.own_objection = object.own_objection.or(objection),
        }
        Ok(())
    }

    /// As in `"tags": ["whitelist"]` or `"action": {"type": "allow"}`. `owner` counts the objects from the innermost.
    fn note_nested_word(&mut self, text: &str, owner: usize) {
        if Stance::of_plain_word(text) == Some(self.json.reader.stance.opposite())
            && let Some(object) = self.open.iter_mut().nth_back(owner)
        {
            object.own_objection = Some(Skip::Contrary);
        }
    }

    fn let_go(&mut self) -> Result<(), &'static str> {
        for (at, object) in self.open.iter_mut().enumerate() {
            object.apply(&mut self.waiting, at + 1, self.json);
            object.first_item = 0;
            object.has_let_go = true;
        }
        if self.waiting.drain(..).all(&mut self.visit) { Ok(()) } else { Err("reading was stopped") }
    }
}

impl Object {
    fn apply(&self, items: &mut [Item], depth: usize, json: &Json) {
        for item in &mut items[self.first_item..] {
            item.objection = item.objection.or(self.objection);
            if item.depth != depth {
                continue;
            }
            item.objection = item.objection.or(self.own_objection);
            let text = &mut item.text;
            match (&json.field, self.misp_type) {
                (Field::Misp, None) => item.objection = Some(Skip::OtherIndicator),
                (_, Some("domain|ip")) => text.truncate(text.find('|').unwrap_or(text.len())),
                (_, Some("ip-dst|port")) if text.contains(':') => *text = format!("[{}", text.replace('|', "]:")),
                (_, Some("hostname|port" | "ip-dst|port")) => *text = text.replace('|', ":"),
                _ if self.port.is_empty() && self.path.is_empty() => {}
                _ => match json.reader.narrowed(text, &self.port, &self.path) {
                    Ok(narrowed) => *text = narrowed,
                    Err(reason) => item.objection = Some(reason),
                },
            }
        }
    }
}

impl Listener for Extractor<'_> {
    fn open_object(&mut self) {
        self.open.push(Object { first_item: self.waiting.len(), ..Object::default() });
    }

    fn close_object(&mut self) -> Result<(), &'static str> {
        self.position.bytes_since_value.set(0);
        let depth = self.open.len();
        self.open.pop().unwrap_or_default().apply(&mut self.waiting, depth, self.json);
        let has_open_item = self.open.iter().any(|object| object.is_record);
        if self.waiting.len() >= MAX_WAITING && !has_open_item { self.let_go() } else { Ok(()) }
    }

    fn scalar(&mut self, path: &[String], text: &str) -> Result<(), &'static str> {
        self.position.bytes_since_value.set(0);
        self.has_values = true;
        let is_in_array = path.last().is_none_or(|step| step == ARRAY);
        if self.json.selects(path) {
            self.is_field_seen = true;
            if let Some(object) = self.open.last_mut().filter(|_| !is_in_array) {
                object.is_record = true;
            }
            self.wait(text, self.json.is_under_contrary_key(path).then_some(Skip::Contrary));
        } else if !is_in_array {
            self.note_field(key(path), text)?;
            if path.iter().nth_back(1).is_some_and(|step| step != ARRAY) {
                self.note_nested_word(text, 1);
            }
        } else if self.json.is_stray(path, text) {
            self.wait(text, Some(Skip::OtherColumn));
        } else {
            self.note_nested_word(text, 0);
        }
        if self.waiting.len() >= 2 * MAX_WAITING { self.let_go() } else { Ok(()) }
    }
}

/// Counts lines, and holds one value to its limit. The parser asks for a byte at a time.
struct Tracked<'t, R> {
    input: R,
    position: &'t Position,
}

impl<R: BufRead> Read for Tracked<'_, R> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(first)) = (self.input.fill_buf()?.first(), buffer.first_mut()) else { return Ok(0) };
        *first = byte;
        self.input.consume(1);
        let Position { line_breaks, bytes_since_value } = self.position;
        line_breaks.set(line_breaks.get() + u64::from(byte == b'\n'));
        if bytes_since_value.replace(bytes_since_value.get() + 1) > MAX_VALUE_BYTES {
            return Err(io::Error::other("a value is over the limit of 16 MiB"));
        }
        Ok(1)
    }
}
