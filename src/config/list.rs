//! One configured list.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

use super::secret::{Secret, Secrets};
use super::values::one_or_many;
use super::{Schedule, presets};
use crate::rules::{Format, Methods, Options};

/// In order of precedence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    ForceBlock,
    Allow,
    #[default]
    Block,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ForceBlock => "force-block",
            Self::Allow => "allow",
            Self::Block => "block",
        }
    }
}

#[derive(Clone, Debug)]
pub struct List {
    pub name: String,
    pub source: Source,
    pub action: Action,
    pub options: Options,
    pub categories: Vec<String>,
    pub schedule: Option<Schedule>,
    /// False for a list on trial, whose blocks are only logged.
    pub enforce: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Path(PathBuf),
    Subscription(Subscription),
    /// The file that `bloomgate allow` or `block` writes. It need not exist.
    Own(PathBuf),
    Starter,
}

#[derive(Clone, PartialEq)]
pub struct Subscription {
    pub url: Url,
    pub headers: HeaderMap,
    /// `None` leaves it to the list's own `Expires` line.
    pub refresh: Option<Duration>,
    /// The variable or file that the URL came from, which is shown in its place.
    secret_place: Option<String>,
}

/// Feeds put keys in the userinfo, the query or a folder of the path, so none of those is shown.
impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.secret_place {
            return write!(f, "the URL in {place}");
        }
        let file = file_name(&self.url);
        let elision = if self.url.path().len() > file.len() + 1 { "/..." } else { "" };
        write!(f, "{}{elision}/{file}", self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) | Self::Own(path) => path.display().fmt(f),
            Self::Subscription(subscription) => subscription.fmt(f),
            Self::Starter => f.write_str("(built in)"),
        }
    }
}

/// The URL's last segment, unless that could be a key.
fn file_name(url: &Url) -> &str {
    let last = url.path().rsplit('/').next().unwrap_or_default();
    let is_word =
        |part: &str| part.len() <= 16 && (part.len() <= 6 || part.bytes().all(|byte| byte.is_ascii_alphabetic()));
    if last.split(['.', '-', '_']).all(is_word) { last } else { "" }
}

/// A `[[list]]` table as written.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ListTable {
    name: Option<String>,
    path: Option<PathBuf>,
    url: Option<Secret>,
    preset: Option<String>,
    action: Action,
    enforce: Option<bool>,
    format: Format,
    column: Option<toml::Value>,
    field: Option<String>,
    #[serde(deserialize_with = "some_one_or_many")]
    methods: Option<Vec<String>>,
    subdomains: Option<bool>,
    #[serde(deserialize_with = "one_or_many")]
    categories: Vec<String>,
    #[serde(with = "humantime_serde")]
    refresh: Option<Duration>,
    headers: BTreeMap<String, Secret>,
    #[serde(deserialize_with = "one_or_many")]
    days: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    hours: Vec<String>,
    time_zone: Option<String>,
}

impl ListTable {
    /// Reads a path, a URL or `preset:NAME`. `#games+ads` after it chooses categories.
    pub fn from_argument(argument: &str, action: Action) -> Self {
        let is_file = Path::new(argument).exists();
        let (source, categories) = argument.rsplit_once('#').filter(|_| !is_file).unwrap_or((argument, ""));
        let categories = categories.split('+').filter(|name| !name.is_empty()).map(String::from).collect();
        let table = Self { action, categories, ..Self::default() };
        match source.strip_prefix("preset:") {
            Some(preset) => Self { preset: Some(preset.into()), ..table },
            None if source.contains("://") => Self { url: Some(Secret::Text(source.into())), ..table },
            None => Self { path: Some(source.into()), ..table },
        }
    }

    /// `taken` holds the earlier lists, whose names this one must not have.
    pub fn resolve(self, locate: &dyn Fn(&Path) -> PathBuf, secrets: &mut Secrets, taken: &[List]) -> Result<List> {
        ensure!(
            self.enforce != Some(false) || self.action != Action::Allow,
            "`enforce = false` is for a list that blocks; to try an allow list, set it at the top or in a group"
        );
        let (source, default_name) = match (&self.path, &self.url, &self.preset) {
            (Some(path), None, None) => {
                ensure!(
                    !path.to_string_lossy().contains("://"),
                    "`path` names a file or folder; use `url` for a download"
                );
                ensure!(self.headers.is_empty(), "`headers` needs a `url`");
                (Source::Path(locate(path)), stem(&path.file_name().unwrap_or_default().to_string_lossy()))
            }
            (None, Some(url), None) => {
                let subscription = self.subscription(url, locate, secrets)?;
                let name = subscription.default_name();
                (Source::Subscription(subscription), name)
            }
            (None, None, Some(name)) => {
                let url = Secret::Text(presets::find(name)?.url.into());
                (Source::Subscription(self.subscription(&url, locate, secrets)?), name.clone())
            }
            _ => bail!("a list needs exactly one of `path`, `url` and `preset`"),
        };
        let is_free =
            |name: &String| !RESERVED_NAMES.contains(&name.as_str()) && taken.iter().all(|list| list.name != *name);
        let name = match self.name {
            Some(name) if name.is_empty() || name.contains(char::is_control) => {
                bail!("a list's name must be one line of text")
            }
            Some(name) if !is_free(&name) => bail!("the list name \"{name}\" is already in use"),
            Some(name) => name,
            None => std::iter::once(default_name.clone())
                .chain((2..).map(|n| format!("{default_name}-{n}")))
                .find(is_free)
                .unwrap_or_default(),
        };
        ensure!(
            self.column.is_none() || self.field.is_none(),
            "`column` is for CSV and `field` for JSON; set only one"
        );
        let column = self.column.map(|column| column.as_str().map_or_else(|| column.to_string(), String::from));
        Ok(List {
            name,
            source,
            action: self.action,
            options: Options {
                format: self.format,
                column: column.or(self.field),
                subdomains: self.subdomains,
                methods: self.methods.as_deref().map(methods).transpose()?,
                allows: self.action == Action::Allow,
                paths_are_prefixes: false,
            },
            categories: self.categories,
            schedule: Schedule::parse(&self.days, &self.hours, self.time_zone.as_deref())?,
            enforce: self.enforce.unwrap_or(true),
        })
    }

    fn subscription(
        &self,
        url: &Secret,
        locate: &dyn Fn(&Path) -> PathBuf,
        secrets: &mut Secrets,
    ) -> Result<Subscription> {
        let secret = url.clone().located(locate);
        let url = parse_url(secrets.reveal(&secret, "`url`").as_deref().unwrap_or(URL_OF_MISSING_SECRET))?;
        let is_sensible = |refresh: Duration| (1..=366 * 24 * 3600).contains(&refresh.as_secs());
        ensure!(self.refresh.is_none_or(is_sensible), "`refresh` must be from 1s to 1 year");
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let setting = format!("the header \"{name}\"");
            let value = secrets.reveal(&value.clone().located(locate), &setting).unwrap_or_default();
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = pair.with_context(|| format!("{setting} is not valid"))?;
            headers.append(name, value);
        }
        Ok(Subscription { url, headers, refresh: self.refresh, secret_place: secret.place() })
    }
}

fn some_one_or_many<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    one_or_many(deserializer).map(Some)
}

fn methods(texts: &[String]) -> Result<Methods> {
    let mut methods = Methods::NONE;
    for name in texts.iter().flat_map(|text| text.split([',', ' '])).filter(|name| !name.is_empty()) {
        let known = || format!("\"{name}\" is not one of the `methods`: {}", Methods::NAMES.join(", "));
        methods = methods.with(Methods::named(name).with_context(known)?);
    }
    ensure!(methods != Methods::NONE, "`methods` cannot be empty; leave it out for every method");
    Ok(methods)
}

/// Never fetched, since a download needs every secret.
const URL_OF_MISSING_SECRET: &str = "http://secret.invalid/";

fn parse_url(text: &str) -> Result<Url> {
    const ESCAPES: &str = "in a user name or password, write # as %23, / as %2F, ? as %3F and \\ as %5C";
    // Otherwise the user name is taken for the host, and is sent the rest of the password.
    let before_host = text.rsplit_once('@').map_or("", |(before, _)| before);
    ensure!(!before_host.contains(['#', '\\']), "the list's URL is ambiguous; {ESCAPES}");
    let url = match Url::parse(text) {
        Ok(url) => url,
        Err(error) if before_host.is_empty() => bail!("the list's URL is not valid: {error}"),
        Err(error) => bail!("the list's URL is not valid: {error}; {ESCAPES}"),
    };
    ensure!(matches!(url.scheme(), "http" | "https"), "a list's URL must start with http:// or https://");
    Ok(url)
}

impl Subscription {
    fn default_name(&self) -> String {
        match (&self.secret_place, file_name(&self.url)) {
            (Some(place), _) => stem(place.rsplit(['/', '$']).next().unwrap_or(place)).to_lowercase(),
            (None, "") => self.url.host_str().unwrap_or_default().into(),
            (None, file) => stem(file),
        }
    }
}

/// Names that verdicts use for other things.
const RESERVED_NAMES: [&str; 4] = ["guard", "default", "my-allow", "my-block"];

impl List {
    pub fn subscription(&self) -> Option<&Subscription> {
        if let Source::Subscription(subscription) = &self.source { Some(subscription) } else { None }
    }

    pub fn built_in(name: &str, source: Source, action: Action) -> Self {
        let options = Options { format: Format::Mixed, allows: action == Action::Allow, ..Options::default() };
        Self { name: name.into(), source, action, options, categories: Vec::new(), schedule: None, enforce: true }
    }
}

fn stem(file_name: &str) -> String {
    let name = file_name.trim_end_matches(".gz");
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem).replace(char::is_control, " ");
    if stem.is_empty() { "list".into() } else { stem }
}
