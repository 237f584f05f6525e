//! The words with which lists say "allow" and "block".

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Allow,
    Block,
}

/// These can only be about what to do, wherever they stand.
const PLAIN_ALLOW_WORDS: &str = "allow allowed allowlist allowlisted whitelist whitelisted permit permitted unblock \
    unblocked approve approved exempt exception exceptions erlauben erlaubt autoriser autorisé permitir permitido";
const PLAIN_BLOCK_WORDS: &str = "block blocked blocklist blocklisted blacklist blacklisted deny denied denylist \
    disallow disallowed ban banned forbid forbidden sperren gesperrt bloquer bloqué bloquear bloqueado";
/// These count only as the whole of a cell.
const ALLOW_WORDS: &str = "white pass passthru bypass accept accepted direct proxy exclude \
    excluded ignore ignored safe benign clean good ok harmless legit legitimate trusted falsepositive";
const BLOCK_WORDS: &str = "black reject rejected refuse drop sinkhole nxdomain quarantine unsafe bad malicious \
    suspicious malware phishing phish scam spam c2";
const NEGATIONS: [&str; 5] = ["not", "no", "never", "don", "dont"];
/// A longer text is a remark, and no label.
const MAX_LABEL_BYTES: usize = 60;
const MAX_WORD_BYTES: usize = 16;

/// Each with whether it is a plain one.
static WORDS: LazyLock<HashMap<&str, (Stance, bool), foldhash::fast::FixedState>> = LazyLock::new(|| {
    let sets = [
        (PLAIN_ALLOW_WORDS, (Stance::Allow, true)),
        (PLAIN_BLOCK_WORDS, (Stance::Block, true)),
        (ALLOW_WORDS, (Stance::Allow, false)),
        (BLOCK_WORDS, (Stance::Block, false)),
    ];
    sets.into_iter().flat_map(|(words, meaning)| words.split_whitespace().map(move |word| (word, meaning))).collect()
});

impl Stance {
    pub fn of_list(allows: bool) -> Self {
        if allows { Self::Allow } else { Self::Block }
    }

    pub fn opposite(self) -> Self {
        Self::of_list(self == Self::Block)
    }

    /// For a text that is one such word and nothing else.
    pub fn of_word(text: &str) -> Option<Self> {
        meaning(text).map(|(stance, _)| stance)
    }

    pub fn of_plain_word(text: &str) -> Option<Self> {
        meaning(text).filter(|(_, is_plain)| *is_plain).map(|(stance, _)| stance)
    }

    /// What the plain words in a few say, as in `Sites to allow` or `Do not block`.
    pub fn in_label(label: &str) -> impl Iterator<Item = Self> {
        let label = if label.len() > MAX_LABEL_BYTES { "" } else { label };
        let words = label.split(|c: char| !c.is_alphanumeric());
        let is_negated = words.clone().any(|word| NEGATIONS.iter().any(|not| not.eq_ignore_ascii_case(word)));
        words.filter_map(Self::of_plain_word).map(move |stance| if is_negated { stance.opposite() } else { stance })
    }

    pub fn is_contradicted_by(self, cell: &str) -> bool {
        let is_said = |said| said == self.opposite();
        Self::of_word(cell).is_some_and(is_said) || (Self::is_only_label(cell) && Self::in_label(cell).any(is_said))
    }

    /// As in `Allowed` or `Sites to allow`, and not `Allow the cookie banner`.
    pub fn is_only_label(text: &str) -> bool {
        const FILLERS: &str = "sites domains hosts urls list to the always do don t not never";
        let is_filler = |word: &str| FILLERS.split(' ').any(|filler| filler.eq_ignore_ascii_case(word));
        let mut words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.all(|word| is_filler(word) || Self::of_plain_word(word).is_some())
    }
}

fn meaning(text: &str) -> Option<(Stance, bool)> {
    if text.len() > MAX_WORD_BYTES { None } else { WORDS.get(&*simplified(text)).copied() }
}

/// Only its letters and digits, in lower case.
pub fn simplified(text: &str) -> String {
    let mut simple = text.to_lowercase();
    simple.retain(char::is_alphanumeric);
    simple
}
