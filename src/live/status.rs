//! What is in force and what is held back, as the API, the metrics and `lists` show it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::machine::{Cause, Hold, State, Subject};
use crate::config::Config;
use crate::lists::{self, LoadedList, Summary};

#[derive(Default)]
pub struct Status {
    /// False until the first lists are loaded.
    pub has_started: bool,
    pub holds: Vec<Hold>,
    /// The lists in force, then those that only a waiting config has.
    pub(super) lists: Vec<ListStatus>,
}

pub(super) struct ListStatus {
    pub config: Arc<Config>,
    pub position: usize,
    pub version: Option<LoadedList>,
    pub state: State,
    pub held_back: Option<String>,
    pub download_error: Option<String>,
    pub is_waiting: bool,
}

/// One list, or one category of it.
#[derive(Serialize, Deserialize)]
pub struct ListRow {
    #[serde(flatten)]
    pub summary: Summary,
    pub state: State,
    /// Why its newest version is not in force.
    pub held_back: Option<String>,
    /// It belongs to a config that is not in force yet.
    pub is_waiting: bool,
}

impl Status {
    pub fn rows(&self) -> Vec<ListRow> {
        let mut rows = Vec::new();
        for list in &self.lists {
            for summary in lists::summaries(&list.config, &list.config.lists[list.position], list.version.as_ref()) {
                // A failure that could not be written to the state folder is known only here.
                let summary = Summary { last_error: list.download_error.clone(), ..summary };
                rows.push(ListRow {
                    summary,
                    state: list.state,
                    held_back: list.held_back.clone(),
                    is_waiting: list.is_waiting,
                });
            }
        }
        rows
    }

    /// Why a list has no rules to serve.
    pub fn why_missing(&self, name: &str) -> String {
        let hold = self.holds.iter().find(|hold| matches!(&hold.subject, Subject::List(list) if list == name));
        match hold {
            Some(hold) if hold.cause == Cause::NoCopy => hold.to_string(),
            Some(hold) => format!("list \"{name}\" is not in force yet: {}", hold.detail),
            None => format!("list \"{name}\" is not in force yet"),
        }
    }

    /// The first thing that the operator wrote which stands refused.
    pub fn refusal(&self) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.cause.is_refusal())
    }
}
