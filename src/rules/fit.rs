//! The burden of proof. Much text can be read as rules, so a file whose format nobody has set loads only if most
//! of it is what a list would hold.

use super::formats::columns;
use super::formats::stance::Stance;
use super::{Effect, Format, Matcher, Reach, Rule, Skip, Unreadable};
use crate::canonical::Host;

/// Names are weighed until this many have convinced. Beyond that, a rule is taken at its word.
const WEIGHED_RULES: u64 = 5000;
/// One line that no list would have counts as much as this many that convince. A title is forgiven.
const MISFIT_WEIGHT: u64 = 3;
/// With nothing but weak rules, there must be this many for each doubt.
const WEAK_PER_DOUBT: u64 = 10;
const MAX_HEADING_WORDS: usize = 6;
const MAX_TITLE_LINES: u8 = 4;
/// Reserved, or in common use on private networks.
const PRIVATE_TOP_LEVEL: &str =
    "test example invalid localhost local localdomain internal intranet private lan home corp onion i2p svc consul";
/// Top-level domains that are better known as the ends of files' names.
const FILE_ENDINGS: &str = "py rs md sh so pm pl cc in am ac mk mo ps java zip";
const FILE_STEMS: &str = "readme changelog license setup main index lib mod run build install configure makefile";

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

#[derive(Clone, Copy)]
pub(super) struct Fit {
    stance: Stance,
    /// By [`Evidence`].
    lines: [u64; 5],
    title_lines: u8,
    /// What the last heading that said anything said, and whether it was a comment.
    heading: Option<(Stance, bool)>,
    /// Whether there are rules under a heading that agrees with the list, under none, and under one that does not.
    has_agreed_part: bool,
    has_unheaded_part: bool,
    has_contrary_part: bool,
    /// A published list's comments say all sorts of things, so this counts only beside an agreed part.
    has_contrary_comment: bool,
}

/// What has come of one line.
#[derive(Default)]
pub(super) struct Line<'l> {
    pub text: &'l str,
    /// The best among its rules.
    pub evidence: Option<Evidence>,
    pub has_rule: bool,
    pub has_exception: bool,
}

impl Evidence {
    fn of_skip(reason: Skip, line: &str) -> Self {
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
            let is_file = name.contains('_') || FILE_STEMS.split(' ').any(|stem| stem == rest);
            if is_file { Self::Doubtful } else { Self::Weak }
        } else if rest.is_empty() && host.has_public_suffix() {
            // Files' endings are written so too.
            Self::Weak
        } else if host.has_public_suffix() || is_among(PRIVATE_TOP_LEVEL) {
            Self::Convincing
        } else {
            Self::Doubtful
        }
    }
}

impl Fit {
    pub fn new(stance: Stance) -> Self {
        Self {
            stance,
            lines: [0; 5],
            title_lines: 0,
            heading: None,
            has_agreed_part: false,
            has_unheaded_part: false,
            has_contrary_part: false,
            has_contrary_comment: false,
        }
    }

    #[inline]
    pub fn weigh_outcome(&self, line: &mut Line, outcome: &Result<Rule, Skip>) {
        let evidence = match outcome {
            Ok(rule) if rule.may_lift() => {
                line.has_exception = true;
                self.weigh(rule)
            }
            Ok(rule) => {
                line.has_rule = true;
                self.weigh(rule)
            }
            Err(reason) => Evidence::of_skip(*reason, line.text),
        };
        line.evidence = line.evidence.max(Some(evidence));
    }

    #[inline]
    fn weigh(&self, rule: &Rule) -> Evidence {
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

    #[inline]
    pub fn count_domain(&mut self, text: &str, rule: &Rule) -> Evidence {
        self.count(
            &Line { text, evidence: Some(self.weigh(rule)), has_rule: true, has_exception: false },
            Some(Format::Domains),
        )
    }

    /// Returns what the line was counted as. A comment has no `format`.
    #[inline]
    pub fn count(&mut self, line: &Line, format: Option<Format>) -> Evidence {
        let Some((format, evidence)) = format.zip(line.evidence) else {
            self.note_heading(line.text.trim_start_matches(['#', '!', ';', '/']), true);
            return Evidence::Neutral;
        };
        let is_rule = line.has_rule || line.has_exception;
        if evidence == Evidence::Convincing || (is_rule && names_its_format(line.text, format)) {
            self.note_rule(line, format);
            let evidence = if evidence == Evidence::Neutral { evidence } else { Evidence::Convincing };
            self.lines[evidence as usize] += 1;
            return evidence;
        }
        let is_heading = self.note_heading(line.text, false);
        let is_title = is_heading && !is_rule && self.title_lines < MAX_TITLE_LINES && !self.has_rules();
        self.title_lines += u8::from(is_title);
        let evidence = match evidence {
            _ if is_title => Evidence::Neutral,
            // A name of one word on an allow list is a machine nearby, and grants next to nothing if it is not.
            Evidence::Doubtful if is_rule && self.stance == Stance::Allow => Evidence::Weak,
            Evidence::Weak => {
                self.note_rule(line, format);
                evidence
            }
            _ => evidence,
        };
        self.lines[evidence as usize] += 1;
        evidence
    }

    fn has_rules(&self) -> bool {
        self.lines[Evidence::Convincing as usize] + self.lines[Evidence::Weak as usize] > 0
    }

    #[inline]
    fn note_rule(&mut self, line: &Line, format: Format) {
        // An allow list takes all of such a file's rules, so one with both kinds would open what it blocks.
        if self.stance == Stance::Allow && matches!(format, Format::Privoxy | Format::Rpz) {
            self.has_agreed_part |= line.has_exception;
            self.has_contrary_part |= line.has_rule;
            return;
        }
        match self.heading {
            _ if !line.has_rule => {}
            None => self.has_unheaded_part = true,
            Some((said, _)) if said == self.stance => self.has_agreed_part = true,
            Some((_, true)) => self.has_contrary_comment = true,
            Some((_, false)) => self.has_contrary_part = true,
        }
    }

    /// Returns whether the text is a heading.
    fn note_heading(&mut self, text: &str, is_comment: bool) -> bool {
        if !is_heading(text) {
            return false;
        }
        // A table's headings are about its columns.
        if text.contains([',', ';', '\t']) && text.split([',', ';', '\t']).any(columns::names_rules) {
            return true;
        }
        let says = |stance| Stance::in_label(text).any(|said| said == stance);
        match (says(self.stance), says(self.stance.opposite())) {
            (true, true) if !is_comment => (self.has_agreed_part, self.has_contrary_part) = (true, true),
            (true, false) => self.heading = Some((self.stance, is_comment)),
            (false, true) if !is_comment || Stance::is_only_label(text) => {
                self.heading = Some((self.stance.opposite(), is_comment))
            }
            // Another comment ends what a comment began.
            _ if is_comment && !text.trim().is_empty() && self.heading.is_some_and(|(_, was_comment)| was_comment) => {
                self.heading = None
            }
            _ => {}
        }
        true
    }

    /// `likely` says what the file is if it is no list.
    pub fn verdict(&self, likely: &'static str) -> Result<(), Unreadable> {
        if (self.has_contrary_part && (self.has_agreed_part || self.has_unheaded_part))
            || (self.has_contrary_comment && self.has_agreed_part)
        {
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
    let words = line.trim().trim_matches(['[', ']', ':', '=', '-', '*', '"', ' ', ',', ';', '#']);
    let is_text = words.chars().all(|c| c.is_alphanumeric() || matches!(c, ' ' | '\t' | ',' | ';' | '&' | '\''));
    is_text && !words.starts_with(|c: char| c.is_ascii_digit()) && words.split_whitespace().count() <= MAX_HEADING_WORDS
}
