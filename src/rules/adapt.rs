//! A rule as its format wrote it becomes the rule that its list's settings make of it.

use super::formats::adblock;
use super::{Effect, Matcher, Methods, Options, Pattern, Reach, Rule, Site, Skip, Subject, Syntax};
use crate::canonical::{Host, canonical_resource};

pub(super) fn adapt<'a>(mut rule: Rule<'a>, options: &Options) -> Result<Rule<'a>, Skip> {
    // In an ordered format, an exception takes back some of what the allow list gives. It is read as widely as a block.
    let is_ordered = matches!(rule.effect, Effect::Section(_));
    let allows = options.allows && !(is_ordered && rule.effect.is_exception());
    let subdomains = options.subdomains.filter(|&widens| widens || allows == options.allows);
    if allows && !is_ordered {
        if rule.conditions.as_ref().is_some_and(|conditions| conditions.needs_headers()) {
            return Err(Skip::AllowCondition);
        }
        rule.effect = Effect::Plain;
    }
    if let Some(methods) = options.methods {
        let conditions = rule.conditions.get_or_insert_default();
        conditions.methods = conditions.methods.intersection(methods);
    }
    if rule.methods() == Methods::NONE {
        return Err(Skip::OtherMethods);
    }
    if options.paths_are_prefixes
        && !allows
        && let Matcher::Site(site) = &rule.matcher
        && let Some(pattern) = as_prefix(site)
    {
        rule.matcher = Matcher::Pattern(Box::new(pattern));
    }
    let adjust = |host: &Host, reach: &mut Reach, has_path: bool| {
        // Widening a bare word would turn a title into a top-level domain.
        if host.address().is_none() && !host.is_bare_word() && *reach != Reach::Below {
            match subdomains.or((allows && has_path).then_some(false)) {
                Some(true) => *reach = Reach::Subtree,
                Some(false) => *reach = Reach::Exact,
                None => {}
            }
        }
    };
    match &mut rule.matcher {
        Matcher::Site(site) => {
            adjust(&site.host, &mut site.reach, site.path.is_some());
            site.match_case = allows && site.path.is_some();
            if let Some(path) = site.path.as_mut().filter(|_| !allows) {
                *path = canonical_resource(path).to_ascii_lowercase().into();
            }
        }
        Matcher::Pattern(pattern) => {
            let is_open_ended = pattern.syntax == Syntax::Glob && pattern.text.ends_with('*');
            if allows && pattern.anchor.is_none() && (pattern.needs_path() || is_open_ended) {
                confine_to_host(pattern)?;
            }
            // A regex that cannot tell where its text ends matches the URL whenever it matches the host.
            if pattern.subject == Subject::HostOrUrl && !pattern.text.contains(['^', '$', '\\']) {
                pattern.subject = Subject::Url;
            }
            let needs_path = pattern.needs_path();
            if let Some((host, reach)) = &mut pattern.anchor {
                adjust(host, reach, needs_path);
            }
            pattern.allows = allows;
            pattern.match_case = needs_path && (pattern.match_case || allows);
            if pattern.syntax == Syntax::Glob && !pattern.match_case {
                pattern.text.make_ascii_lowercase();
            }
        }
        Matcher::Range(_) => {}
    }
    Ok(rule)
}

/// `None` where the site's rule says the same already, or has text that a wildcard would read otherwise.
fn as_prefix(site: &Site) -> Option<Pattern> {
    let path = site.path.as_deref().filter(|path| !path.ends_with('/') && !path.contains(['*', '^']))?;
    let has_quoted_query = path.split_once('?').is_some_and(|(_, query)| query.contains(['%', '/', ':']));
    if has_quoted_query || canonical_resource(path) != path {
        return None;
    }
    let port = site.port.map_or(String::new(), |port| format!(":{port}"));
    let written = format!("{}{port}{path}", site.host).to_ascii_lowercase();
    Some(
        Pattern::glob(Subject::AfterHost, &format!("{port}{path}*"), &written)
            .tied_to(site.host.borrowed(), site.reach),
    )
}

/// Anyone can put any text in a path or under their own domain, so an allow pattern with no
/// literal host may look at the host alone, and to its end.
fn confine_to_host(pattern: &mut Pattern) -> Result<(), Skip> {
    if pattern.subject == Subject::HostOrUrl {
        pattern.subject = Subject::Host;
        return Ok(());
    }
    let host = pattern.text.strip_suffix('*').unwrap_or(&pattern.text).trim_end_matches('^');
    if pattern.syntax == Syntax::Regex || !adblock::is_host_glob(host) || !host.contains('.') || host.ends_with('.') {
        return Err(Skip::LooseAllow);
    }
    let whole_labels = host.strip_prefix('*').filter(|rest| rest.starts_with(char::is_alphanumeric));
    pattern.subject = if matches!(pattern.subject, Subject::UrlFromHost | Subject::Host) {
        Subject::Host
    } else {
        Subject::HostFromLabel
    };
    pattern.text = whole_labels.unwrap_or(host).into();
    Ok(())
}
