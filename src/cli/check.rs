use std::io::{IsTerminal, Write, stdin, stdout};
use std::net::IpAddr;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::json;

use super::input::{MAX_LINE_BYTES, answer_lines};
use super::judge::Judge;
use super::terminal::{count, note};
use super::{Sources, advice};
use crate::canonical::{Invalid, Target};
use crate::index::Wait;
use crate::observe::printable;
use crate::policy::{Client, Decision, Denial, Error, Explanation, Policy, RequestContext};
use crate::rules::{FetchContext, Methods, ResourceTypes};

/// Each hint costs a second lookup, and a few make the point.
const MAX_HINTS: u32 = 5;
/// A long input earns a table in memory: reading this much of it costs about what one line's own read does.
const PRELOADED_BYTES_PER_LINE: u64 = 1 << 10;
const MAX_PRELOADED_BYTES: u64 = 256 << 20;
const LINES_PER_PRELOAD: u64 = 4096;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    sources: Sources,
    /// Judge for the client at this address
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    client: IpAddr,
    /// Judge for this proxy user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Judge as of this time, such as 2027-03-01T21:30Z. With no zone it is local time, and 21:30 is today's
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<SystemTime>,
    /// Judge a request with this method
    #[arg(long, default_value = "GET", value_parser = parse_method)]
    method: Methods,
    /// Judge a request that this page makes
    #[arg(long, alias = "referrer", value_name = "URL", value_parser = parse_page)]
    referer: Option<Target<'static>>,
    /// Judge a request for this type of resource, such as document, subdocument, script, image or xhr
    #[arg(long = "type", value_name = "TYPE")]
    resource_type: Option<ResourceTypes>,
    /// Show the canonical form, the filter's answer, and every matching rule with its file and line
    #[arg(long)]
    why: bool,
    /// Print a JSON object for each input
    #[arg(long)]
    json: bool,
    /// URLs or bare hosts [default: one for each line of standard input]
    #[arg(value_name = "URL")]
    urls: Vec<String>,
}

struct Checker {
    options: Check,
    judge: Judge,
    client: Client,
    fetch: FetchContext<'static>,
    /// How many inputs it has had.
    checked: u64,
    hints_left: u32,
    is_all_allowed: bool,
}

impl Check {
    pub fn run(mut self) -> Result<ExitCode> {
        let config = self.sources.load()?;
        let own_addresses =
            config.settings.listen.iter().map(|listen| listen.0).chain(config.settings.admin.listen).collect();
        let (judge, client) =
            (Judge::load(config, own_addresses)?, Client::new(self.client, self.user.as_deref().map(Into::into)));
        let policy = &judge.policy;
        if !policy.config.settings.groups.is_empty() {
            let user = self.user.as_ref().map_or(String::new(), |user| format!(", user: {user}"));
            note(format_args!(
                "client: {}{user}, group: {}",
                self.client,
                policy.context(&client, Wait::Allowed).group().map_or("none", |name| name)
            ));
        }
        if self.why {
            advice::lines(&policy.config, &policy.compiled.summaries(&policy.config)).iter().for_each(note);
        }
        let (urls, hints_left) =
            (std::mem::take(&mut self.urls), if policy.compiled.path_rules() > 0 { MAX_HINTS } else { 0 });
        let fetch = FetchContext::described(self.method, self.resource_type, self.referer.as_ref()).into_owned();
        let mut checker = Checker { options: self, judge, client, fetch, checked: 0, hints_left, is_all_allowed: true };
        if urls.is_empty() {
            if stdin().is_terminal() {
                note("type URLs or hosts, one on each line; Ctrl-D ends");
            }
            answer_lines(stdin().lock(), |line, out| checker.check(line, out))?;
        }
        for url in urls {
            let mut out = Vec::new();
            checker.check(url.trim(), &mut out)?;
            stdout().write_all(&out)?;
        }
        Ok(u8::from(!checker.is_all_allowed).into())
    }
}

impl Checker {
    #[inline]
    fn check(&mut self, input: &str, out: &mut Vec<u8>) -> Result<()> {
        self.checked += 1;
        if self.checked.is_multiple_of(LINES_PER_PRELOAD) {
            self.judge
                .policy
                .compiled
                .index
                .preload((self.checked * PRELOADED_BYTES_PER_LINE).min(MAX_PRELOADED_BYTES));
        }
        let target = match Target::parse(input) {
            _ if input.len() > MAX_LINE_BYTES => {
                return self.invalid(
                    &input[..input.floor_char_boundary(100)],
                    "the line is over the limit of 256 KiB",
                    out,
                );
            }
            Ok(target) => target,
            Err(reason) => return self.invalid(input, &reason.to_string(), out),
        };
        let (client, time, wants_hint) = (&self.client, self.options.at, self.hints_left > 0);
        let fetch = &self.fetch;
        let (decision, hidden) = self.judge.ask(|policy| {
            verdict(policy, policy.context(client, Wait::Allowed).at(time).with_fetch(fetch), &target, wants_hint)
        })?;
        let (denial, waived) = match decision {
            Decision::Deny(denial) => (Some(denial), None),
            Decision::Pass(pass) => (None, pass.waived),
        };
        self.is_all_allowed &= denial.is_none();
        let explanation = self
            .options
            .why
            .then(|| self.judge.ask(|policy| policy.explain(client, time, fetch, &target)))
            .transpose()?;
        if self.options.json {
            let (list, rule) = denial.as_ref().or(waived.as_ref()).map(|denial| (denial.list(), &denial.rule)).unzip();
            let group = self.judge.policy.context(client, Wait::Allowed).group().map(|name| name.to_string());
            let verdict = if denial.is_some() { "block" } else { "allow" };
            let brief =
                || json!({ "verdict": verdict, "list": list, "rule": rule, "group": group, "user": self.options.user });
            let mut object = explanation.map_or_else(brief, |explanation| json!(explanation));
            object["url"] = input.into();
            writeln!(out, "{object}")?;
        } else {
            match &denial {
                Some(denial) => write_fields(out, &["block", input, denial.list(), &denial.rule]),
                None => write_fields(out, &["allow", input]),
            }
            explanation.iter().try_for_each(|explanation| write_explanation(out, explanation))?;
        }
        if let Some(denial) = hidden {
            self.hints_left -= 1;
            let remedy = if !self.judge.policy.config.settings.inspects_anyone() {
                advice::HOW_TO_INSPECT
            } else {
                "(this host is not inspected)"
            };
            let (list, rule) = (denial.list(), printable(&denial.rule));
            note(format_args!(
                "note: {} matches {rule} in \"{list}\", but that needs inspection to hold on HTTPS {remedy}",
                target.host
            ));
        }
        Ok(())
    }

    fn invalid(&mut self, input: &str, reason: &str, out: &mut Vec<u8>) -> Result<()> {
        self.is_all_allowed = false;
        if self.options.json {
            writeln!(out, "{}", json!({ "verdict": "invalid", "url": input, "reason": reason }))?
        } else {
            write_fields(out, &["invalid", input, reason])
        }
        Ok(())
    }
}

/// The proxy's decision and, if wanted, the denial that only a hidden path escapes.
#[inline]
fn verdict(
    policy: &Policy,
    mut context: RequestContext,
    target: &Target,
    wants_hint: bool,
) -> Result<(Decision, Option<Denial>), Error> {
    let (decision, is_path_seen) = policy.decide_url(&mut context, target)?;
    if wants_hint
        && !is_path_seen
        && target.resource.is_some()
        && !decision.is_denial()
        && let Decision::Deny(denial) = policy.decide(&mut context, target)?
    {
        return Ok((decision, Some(denial)));
    }
    Ok((decision, None))
}

fn parse_method(name: &str) -> Result<Methods, String> {
    Methods::named(name).ok_or_else(|| format!("the methods that rules can name are {}", Methods::NAMES.join(", ")))
}

fn parse_page(url: &str) -> Result<Target<'static>, Invalid> {
    Target::parse(url).map(Target::into_owned)
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let zone = jiff::tz::TimeZone::system();
    let today = |time| zone.to_datetime(jiff::Timestamp::now()).date().to_datetime(time);
    let local = || zone.to_timestamp(text.parse().or_else(|_| text.parse().map(today))?);
    let time = text.parse().or_else(|_| local()).and_then(SystemTime::try_from);
    time.map_err(|_| "expected a time such as 2027-03-01T21:30Z, \"2027-03-01 21:30\" or 21:30")
}

#[inline]
fn write_fields(out: &mut Vec<u8>, fields: &[&str]) {
    for field in fields {
        out.extend_from_slice(printable(field).as_bytes());
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}

fn write_explanation(out: &mut Vec<u8>, why: &Explanation) -> Result<()> {
    let mut line = |label: &str, text: &str| writeln!(out, "  {label:<11}{}", printable(text));
    line("canonical:", &why.canonical)?;
    for (label, text) in [("also read:", &why.second_reading), ("user:", &why.user), ("group:", &why.group)] {
        text.iter().try_for_each(|text| line(label, text))?;
    }
    if why.judged_by_host {
        line("seen:", "the host alone, as HTTPS that is not inspected")?;
    }
    let (maybes, false_positives) = (why.filter.maybes, count(why.filter.false_positives.into(), "false positive"));
    let answer = if maybes == 0 {
        "no; the index was not read".into()
    } else {
        format!("maybe; {} of the index, {false_positives}", count(maybes.into(), "read"))
    };
    line("filter:", &answer)?;
    if let (Some(list), "allow") = (&why.list, why.verdict) {
        line("waived:", &format!("{list} would block it, but enforce = false"))?;
    }
    if why.matches.is_empty() {
        line("rule:", "none matches")?;
    }
    for found in &why.matches {
        line("rule:", &format!("{} in {} ({}): {}", found.rule, found.list, found.action, found.outcome))?;
        found
            .places
            .iter()
            .try_for_each(|place| line("", &format!("{}:{}: {}", place.file, place.line, place.text)))?;
        line("", if found.applies_to_https { "holds on HTTPS" } else { "holds on HTTPS only with inspection" })?;
    }
    Ok(())
}
