//! What is not in force, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a list stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    InForce,
    /// Its files have changed, and may not be finished.
    Settling,
    /// Its new version is being read, or waits for a new config.
    Changed,
    Refused,
    Downloading,
    /// Its last download failed.
    Failing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Settling,
    KeepsChanging,
    OpenForWriting,
    Loading,
    Unreadable,
    Shrank,
    NoCopy,
    DownloadFailed,
    /// A download has shrunk, and must be confirmed.
    DownloadShrank,
    /// A new config needs a list that is on its way.
    Waiting,
    /// A new config needs a list that is refused or cannot be fetched.
    ListFailed,
    NeedsRestart,
    NotStored,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "what", content = "list")]
pub enum Subject {
    Config,
    Users,
    Index,
    List(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    #[serde(flatten)]
    pub subject: Subject,
    pub cause: Cause,
    pub detail: String,
}

impl Cause {
    /// Whether it is part of any change's way into force, and so no news.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Settling | Self::Loading)
    }

    /// Whether something that the operator wrote stays out of force until they act.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Unreadable | Self::Shrank | Self::ListFailed | Self::NeedsRestart)
    }
}

impl Hold {
    pub fn is_explained_by(&self, other: &Self) -> bool {
        self.subject == Subject::Config
            && self.detail.contains(&other.subject.to_string())
            && self.detail.ends_with(&other.detail)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Config => f.write_str("the config"),
            Self::Users => f.write_str("the users file"),
            Self::Index => f.write_str("the index"),
            Self::List(name) => write!(f, "list \"{name}\""),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            Cause::NoCopy => write!(f, "{} has no copy yet: {}", self.subject, self.detail),
            Cause::DownloadFailed | Cause::DownloadShrank => {
                write!(f, "cannot refresh {}: {}", self.subject, self.detail)
            }
            Cause::NotStored => write!(f, "{} is not stored: {}", self.subject, self.detail),
            _ => write!(f, "a change to {} is held back: {}", self.subject, self.detail),
        }
    }
}
