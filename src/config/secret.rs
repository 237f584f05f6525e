//! Values that need not stand in the config: `{ env = "NAME" }` or `{ file = "path" }`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::os::files::read_text;

const MAX_SECRET_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub(super) enum Secret {
    Text(String),
    Variable(String),
    File(PathBuf),
}

/// Reads secrets, and notes where they came from.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub(super) files: Vec<PathBuf>,
    /// Why one could not be read. Only what needs the secrets fails, so that `pause` works in any shell.
    missing: Option<String>,
}

impl Secret {
    pub fn located(self, locate: impl Fn(&Path) -> PathBuf) -> Self {
        match self {
            Self::File(path) => Self::File(locate(&path)),
            other => other,
        }
    }

    /// Where it is kept, unless that is the config itself.
    pub fn place(&self) -> Option<String> {
        match self {
            Self::Text(_) => None,
            Self::Variable(name) => Some(format!("${name}")),
            Self::File(path) => Some(path.display().to_string()),
        }
    }

    fn read(&self) -> Result<String> {
        let text = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::Variable(name) => {
                std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?
            }
            Self::File(path) => {
                let size = path.metadata().with_context(|| format!("cannot open {}", path.display()))?.len();
                ensure!(size <= MAX_SECRET_BYTES, "{} is over the limit of 64 KiB", path.display());
                read_text(path)?
            }
        };
        let text = text.trim();
        ensure!(!text.is_empty(), "{} is empty", self.place().unwrap_or_default());
        Ok(text.into())
    }
}

impl Secrets {
    pub(super) fn reveal(&mut self, secret: &Secret, setting: &str) -> Option<String> {
        if let Secret::File(path) = secret {
            self.files.push(path.clone());
        }
        match secret.read() {
            Ok(text) => Some(text),
            Err(error) => {
                self.missing.get_or_insert_with(|| format!("the secret for {setting} is missing: {error:#}"));
                None
            }
        }
    }

    pub fn require_all(&self) -> Result<()> {
        self.missing.clone().map_or(Ok(()), |cause| Err(anyhow::Error::msg(cause)))
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(input)?;
        let only_entry = value.as_table().filter(|table| table.len() == 1).and_then(|table| table.iter().next());
        match (value.as_str(), only_entry.map(|(key, value)| (key.as_str(), value.as_str()))) {
            (Some(text), _) => Ok(Self::Text(text.into())),
            (_, Some(("env", Some(name)))) => Ok(Self::Variable(name.into())),
            (_, Some(("file", Some(path)))) => Ok(Self::File(path.into())),
            _ => Err(Error::custom(r#"expected text in quotes, { env = "NAME" } or { file = "path" }"#)),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.place().as_deref().unwrap_or("(hidden)"))
    }
}
