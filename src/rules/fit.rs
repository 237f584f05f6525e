//! The burden of proof. Much text can be read as rules, so a file whose format nobody has set loads only if most
//! of it is what a list would hold.

use super::formats::stance::{Stance, simplified};
use super::{Effect, Format, Matcher, Reach, Rule, Skip, Unreadable};
use crate::canonical::Host;

/// Names are weighed until this many have convinced. Beyond that, a rule is taken at its word.
const WEIGHED_RULES: u64 = 5000;
/// One line that no list would have counts as much as this many that convince. A title is forgiven.
const MISFIT_WEIGHT: u64 = 3;
/// With nothing but weak rules, there must be this many for each doubt.
const WEAK_PER_DOUBT: u64 = 10;
const MAX_HEADING_WORDS: usize = 6;
/// Reserved, or in common use on private networks.
const PRIVATE_TOP_LEVEL: &str =
    "test example invalid localhost local localdomain internal intranet private lan home corp onion i2p svc consul";
/// Top-level domains that are better known as the ends of files' names.
const FILE_ENDINGS: &str = "py rs md sh so pm pl cc in am ac mk mo ps java zip";

/// What one line says about its file, the least in its favour first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// No list has such a line, but by mistake.
    Misfit,
    /// A heading, a single word, or a name under no known top-level domain.
    Doubtful,
    Neutral,
    /// A good rule that other files hold too, such as `setup.py` or `*cache*`.
    Weak,
    Convincing,
}

#[derive(Default)]
pub(super) struct Fit {
    /// By [`Evidence`].
    lines: [u64; 5],
    has_contrary_heading: bool,
    /// It has rules or a heading that are not under that one.
    has_other_part: bool,
}

impl Evidence {
    pub fn of_skip(reason: Skip, line: &str) -> Self {
        match reason {
            Skip::Malformed if is_heading(line) => Self::Doubtful,
            Skip::Malformed | Skip::Port | Skip::UndeclaredRegex => Self::Misfit,
            Skip::Scheme => Self::Doubtful,
            _ => Self::Neutral,
        }
    }

    fn of_host(host: &Host, reach: Reach) -> Self {
        let name = host.as_str();
        let (rest, last) = name.rsplit_once('.').unwrap_or(("", name));
        let is_among = |names: &str| names.split(' ').any(|known| known == last);
        if host.address().is_some() || name == "localhost" {
            Self::Convincing
        } else if rest.is_empty() && reach == Reach::Exact {
            Self::Doubtful
        } else if is_among(FILE_ENDINGS) {
            if name.contains('_') { Self::Doubtful } else { Self::Weak }
        } else if host.has_public_suffix() || is_among(PRIVATE_TOP_LEVEL) {
            Self::Convincing
        } else {
            Self::Doubtful
        }
    }
}

impl Fit {
    #[inline]
    pub fn weigh(&self, rule: &Rule) -> Evidence {
        if self.lines[Evidence::Convincing as usize] >= WEIGHED_RULES {
            return Evidence::Convincing;
        }
        match &rule.matcher {
            // Any DNS server's config has these.
            _ if rule.effect == Effect::Carve => Evidence::Neutral,
            Matcher::Range(_) => Evidence::Convincing,
            Matcher::Site(site) => Evidence::of_host(&site.host, site.reach),
            Matcher::Pattern(pattern) => match (&pattern.anchor, pattern.home()) {
                (Some((host, reach)), _) => Evidence::of_host(host, *reach),
                (None, Some(home)) => Evidence::of_host(&home, Reach::Subtree),
                (None, None) if rule.conditions.is_some() => Evidence::Convincing,
                (None, None) => Evidence::Weak,
            },
        }
    }

    /// Counts a line, given the best evidence among its rules. Returns what it was counted as.
    #[inline]
    pub fn count(
        &mut self,
        line: &str,
        format: Format,
        evidence: Evidence,
        has_rule: bool,
        stance: Stance,
    ) -> Evidence {
        let evidence = match evidence {
            Evidence::Convincing | Evidence::Neutral => evidence,
            _ if has_rule && names_its_format(line, format) => Evidence::Convincing,
            // A name of one word on an allow list is a machine nearby, and grants next to nothing if it is not.
            Evidence::Doubtful if has_rule && stance == Stance::Allow => Evidence::Weak,
            _ => evidence,
        };
        if evidence != Evidence::Convincing && is_heading(line) {
            self.note_heading(line, stance);
        }
        self.lines[evidence as usize] += 1;
        evidence
    }

    fn note_heading(&mut self, line: &str, stance: Stance) {
        let first_word = line.split_whitespace().next().unwrap_or_default();
        match Stance::of_word(&simplified(line)).or(Stance::of_word(&simplified(first_word))) {
            Some(said) if said == stance => self.has_other_part = true,
            Some(_) => {
                self.has_other_part |= self.lines[Evidence::Convincing as usize] > 0;
                self.has_contrary_heading = true;
            }
            None => {}
        }
    }

    /// `likely` says what the file is if it is no list.
    pub fn verdict(&self, likely: &'static str) -> Result<(), Unreadable> {
        if self.has_contrary_heading && self.has_other_part {
            return Err(Unreadable::MixedSections);
        }
        let [misfits, doubtful, _, weak, convincing] = self.lines;
        let against = doubtful + misfits * MISFIT_WEIGHT;
        let is_only_weak = convincing == 0 && against > weak / WEAK_PER_DOUBT;
        let has_proof = convincing + weak > 0 && !is_only_weak && convincing + weak + MISFIT_WEIGHT > against;
        if has_proof || against == 0 { Ok(()) } else { Err(Unreadable::Unfit(likely)) }
    }
}

/// Whether only a list would write a line so, whatever name is in it.
fn names_its_format(line: &str, format: Format) -> bool {
    matches!(
        format,
        Format::Hosts
            | Format::Dnsmasq
            | Format::Unbound
            | Format::Rpz
            | Format::Privoxy
            | Format::Clash
            | Format::V2ray
    ) || ["||", "@@", "|http", "=", "http://", "https://", "*://"].iter().any(|start| line.starts_with(start))
}

/// A few words, as in `Social media:` or `[games]`.
fn is_heading(line: &str) -> bool {
    let words = line.trim().trim_matches(['[', ']', ':', '=', '-', '*', '"', ' ', ',', ';']);
    words.chars().all(|c| c.is_alphabetic() || matches!(c, ' ' | '&' | '\''))
        && words.split_whitespace().count() <= MAX_HEADING_WORDS
}
