//! A line of any list format becomes a [`Rule`], or a [`Skip`] that says why it cannot. No I/O.

mod adapt;
mod conditions;
mod detect;
mod extent;
mod fetch;
mod fit;
mod formats;
pub mod glob;
mod likeness;
mod parser;
mod pattern;
mod rule;
mod skip;
mod unreadable;
mod url_text;

pub use conditions::Conditions;
pub use detect::SAMPLE_BYTES;
pub use fetch::{FetchContext, Methods, ResourceTypes};
pub use formats::Format;
pub use formats::json::Item as JsonItem;
pub use formats::stance::Stance;
pub use parser::{Options, Parser, included_path};
pub use pattern::{Pattern, Subject, Syntax, compile_regex, regex_literals};
pub use rule::{Effect, Matcher, Reach, Rule, Site};
pub use skip::Skip;
pub use unreadable::Unreadable;
pub use url_text::{Stretch, UrlText};

/// Receives each rule of a line, or the reason why there is none.
pub type Emit<'e> = &'e mut dyn FnMut(Result<Rule<'_>, Skip>);
