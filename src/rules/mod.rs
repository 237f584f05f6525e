//! A line of any list format becomes a [`Rule`], or a [`Skip`] that says why it cannot. No I/O.

mod detect;
mod extent;
mod formats;
mod glob;
mod parser;
mod pattern;
mod rule;
mod skip;

pub use detect::{SAMPLE_BYTES, Unreadable};
pub use formats::Format;
pub use glob::UNKNOWN_PATH;
pub use parser::{Options, Parser};
pub use pattern::{Pattern, Subject, Syntax, UrlText, compile_regex};
pub use rule::{Effect, Matcher, Reach, Rule, Site};
pub use skip::Skip;

/// Receives each rule of a line, or the reason why there is none.
pub type Emit<'e> = &'e mut dyn FnMut(Result<Rule<'_>, Skip>);
