//! Whether the rest of a row, or of a record, says that its host is not meant as the list would take it.

use crate::rules::Skip;

#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Allow,
    Block,
}

const ALLOW_WORDS: &str = "allow allowed allowlist allowlisted alloweddomains allowedsites whitelist whitelisted white \
    permit permitted pass passthru bypass accept accepted approve approved direct proxy exempt exception exceptions \
    exclude excluded ignore ignored unblock unblocked notblocked donotblock dontblock safe benign clean good ok \
    harmless legit legitimate trusted falsepositive";
const BLOCK_WORDS: &str = "block blocked blocklist blocklisted blockeddomains blockedsites blacklist blacklisted black \
    deny denied denylist disallow disallowed reject rejected refuse drop ban banned forbid forbidden sinkhole unsafe \
    bad malicious malware phishing phish spam";
/// Under one of these headings, a row counts only if its cell agrees with the list.
const DECIDING_HEADINGS: [&str; 6] = ["action", "verdict", "policy", "decision", "access", "disposition"];
/// Kinds of indicator that may look like a host or a URL, and are not one to block.
const OTHER_INDICATORS: [&str; 8] = ["file", "email", "attachment", "link", "text", "comment", "regkey", "mutex"];
/// Yes-or-no columns of known feeds, which say nothing about blocking.
const IDLE_FLAGS: [&str; 5] = ["verified", "online", "anonymous", "iscompromised", "id"];

impl Stance {
    pub fn of_list(allows: bool) -> Self {
        if allows { Self::Allow } else { Self::Block }
    }

    /// `word` is [`simplified`].
    pub fn of_word(word: &str) -> Option<Self> {
        static WORDS: std::sync::LazyLock<std::collections::HashMap<&str, Stance, foldhash::fast::FixedState>> =
            std::sync::LazyLock::new(|| {
                let words = |text: &'static str, stance| text.split_whitespace().map(move |word| (word, stance));
                words(ALLOW_WORDS, Stance::Allow).chain(words(BLOCK_WORDS, Stance::Block)).collect()
            });
        WORDS.get(word).copied()
    }

    /// Whether a cell is, by itself, a word for the opposite.
    pub fn is_contradicted_by(self, cell: &str) -> bool {
        const MAX_WORD_BYTES: usize = 20;
        cell.len() <= MAX_WORD_BYTES && Self::of_word(&simplified(cell)).is_some_and(|stance| stance != self)
    }

    /// Why a row with this cell is no rule, going by the cell's [`simplified`] heading.
    pub fn objection(self, heading: &str, cell: &str) -> Option<Skip> {
        if matches!(heading, "type" | "ioctype" | "indicatortype") {
            let kind = cell.to_ascii_lowercase();
            return OTHER_INDICATORS.iter().any(|other| kind.starts_with(other)).then_some(Skip::OtherIndicator);
        }
        let objects = if DECIDING_HEADINGS.contains(&heading) {
            !cell.is_empty() && Self::of_word(&simplified(cell)) != Some(self)
        } else {
            self.wanted_flag(heading).is_some_and(|wanted| flag(cell) == Some(!wanted))
        };
        objects.then_some(Skip::Contrary)
    }

    /// Whether it is known what yes and no mean under this heading.
    pub fn understands(self, heading: &str) -> bool {
        self.wanted_flag(heading).is_some() || IDLE_FLAGS.contains(&heading)
    }

    /// What a yes-or-no column with this heading must say for its row to count.
    fn wanted_flag(self, heading: &str) -> Option<bool> {
        match heading.strip_prefix("is").unwrap_or(heading) {
            "enabled" | "enable" | "active" | "toids" => Some(true),
            "disabled" | "deleted" | "revoked" | "expired" => Some(false),
            // In feeds these describe the host, and do not route it.
            "proxy" | "direct" | "spam" => None,
            word => Self::of_word(word).map(|stance| stance == self),
        }
    }
}

pub fn flag(cell: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
    if is_among(["yes", "y", "true", "1", "on"]) {
        Some(true)
    } else {
        is_among(["no", "n", "false", "0", "off"]).then_some(false)
    }
}

/// Only its letters and digits, in lower case.
pub fn simplified(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
