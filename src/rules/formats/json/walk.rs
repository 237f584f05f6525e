//! Streams JSON as events, with nothing held but the keys on the way to each value.

use std::fmt;
use std::io::Read;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::ARRAY;

pub trait Listener {
    fn open_object(&mut self);
    /// Returning an error ends the walk, here and below.
    fn close_object(&mut self) -> Result<(), &'static str>;
    /// Numbers and booleans come as text too.
    fn scalar(&mut self, path: &[String], text: &str) -> Result<(), &'static str>;
}

/// Walks any number of documents that follow one another.
pub fn walk(input: &mut dyn Read, listener: &mut dyn Listener) -> serde_json::Result<()> {
    let mut deserializer = serde_json::Deserializer::from_reader(input);
    let mut walker = Walker { path: Vec::new(), listener };
    loop {
        match deserializer.end() {
            Err(error) if error.is_syntax() => (&mut walker).deserialize(&mut deserializer)?,
            outcome => return outcome,
        }
    }
}

struct Walker<'l> {
    path: Vec<String>,
    listener: &'l mut dyn Listener,
}

impl<'de> DeserializeSeed<'de> for &mut Walker<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.listener.scalar(&self.path, text).map_err(E::custom)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.visit_str(if value { "true" } else { "false" })
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.visit_str(itoa::Buffer::new().format(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.visit_str(itoa::Buffer::new().format(number))
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        self.visit_str("")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.visit_str("")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.path.push(ARRAY.into());
        while items.next_element_seed(&mut *self)?.is_some() {}
        self.path.pop();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.listener.open_object();
        while let Some(key) = fields.next_key()? {
            self.path.push(key);
            fields.next_value_seed(&mut *self)?;
            self.path.pop();
        }
        self.listener.close_object().map_err(A::Error::custom)
    }
}
