//! Which of the rules that match decides.

use std::net::SocketAddr;

use super::{Decider, Denial, Error, Listing, Policy, RequestContext, address};
use crate::canonical::{Host, Target};
use crate::config::{Action, List, Source, Verdict};
use crate::index::{self, Kind, Match, Search, Suffixes, Wait};
use crate::lists::Part;
use crate::rules::{FetchContext, Matcher, Methods};

const MAX_QUICK_MATCHES: usize = 600;

/// What the lists and `default` say, before any pause or `enforce = false`.
pub(super) enum Ruling {
    ForceBlock(Denial),
    Allow(Listing),
    Block(Denial),
    Unlisted,
}

/// Whether lists with `enforce = false` have a say.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trials {
    Ignored,
    Counted,
}

/// Why a rule that matches has no say.
pub(super) enum Idle<'m, 'a> {
    OtherClients,
    OutsideHours,
    Expired,
    /// It is an exception or a `$badfilter`.
    OnlyLifts,
    LiftedBy(&'m Match<'a>),
}

impl Policy {
    #[inline]
    pub(super) fn ruling(
        &self,
        context: &mut RequestContext,
        target: &Target,
        trials: Trials,
    ) -> Result<Ruling, Error> {
        let mut ruling = self.listed_ruling(context, target, trials)?;
        if let Some(inner) = target.host.address().and_then(address::embedded_ipv4) {
            let methods = context.fetch_for(target).methods;
            ruling = ruling.or_stronger(self.address_ruling(context, (inner, target.port).into(), methods, trials)?);
        }
        Ok(match ruling {
            Ruling::Unlisted if context.profile.default == Verdict::Block => Ruling::Block(Denial::by_default()),
            ruling => ruling,
        })
    }

    /// What [`Self::strongest`] says of all that match. Patterns cost the most, so only those are sought that could
    /// change it: none that opens unless something is there to lift, and none that blocks what is blocked already.
    #[inline]
    fn listed_ruling(&self, context: &mut RequestContext, target: &Target, trials: Trials) -> Result<Ruling, Error> {
        let mut suffixes = Suffixes::default();
        self.compiled.index.prepare(&target.host, &mut suffixes);
        let mut search = Search { fetch: Some(context.fetch_for(target)), ..Search::new(context.wait) };
        self.gather(context, (target, &suffixes), Kind::Literal, &mut search)?;
        let needs_openings = !search.matches.is_empty() || self.compiled.index.has_pattern_grants();
        if needs_openings {
            self.gather(context, (target, &suffixes), Kind::OpeningPattern, &mut search)?;
            if !self.has_force_block_lists
                && let ruling @ Ruling::Block(_) = self.strongest(context, &search.matches, trials)?
                && !self.waives_blocks(context)
            {
                return Ok(ruling);
            }
        }
        self.gather(context, (target, &suffixes), Kind::BlockingPattern, &mut search)?;
        if search.matches.is_empty() {
            return Ok(Ruling::Unlisted);
        }
        if !needs_openings {
            self.gather(context, (target, &suffixes), Kind::OpeningPattern, &mut search)?;
        }
        self.strongest(context, &search.matches, trials)
    }

    /// For an address that a name resolved to.
    pub(super) fn resolved_ruling(
        &self,
        context: &mut RequestContext,
        target: &Target,
        address: SocketAddr,
        trials: Trials,
    ) -> Result<Ruling, Error> {
        let methods = context.fetch_for(target).methods;
        let ruling = self.address_ruling(context, address, methods, trials)?;
        match address::embedded_ipv4(address.ip()) {
            Some(inner) => {
                Ok(ruling.or_stronger(self.address_ruling(context, (inner, address.port()).into(), methods, trials)?))
            }
            None => Ok(ruling),
        }
    }

    /// An address that the client did not write can be blocked, but earns no pass.
    fn address_ruling(
        &self,
        context: &mut RequestContext,
        address: SocketAddr,
        methods: Methods,
        trials: Trials,
    ) -> Result<Ruling, Error> {
        let literal = Target::tunnel(Host::from(address.ip()), address.port());
        let fetch = FetchContext::of_method(methods);
        let mut matches = self.search_with(context, &literal, Some(&fetch))?;
        // A wildcard or regex is about the text of a URL, where this address does not appear.
        matches.retain(|found| !matches!(found.rule.matcher, Matcher::Pattern(_)));
        Ok(match self.strongest(context, &matches, trials)? {
            Ruling::Allow(_) => Ruling::Unlisted,
            ruling => ruling,
        })
    }

    #[inline]
    pub(super) fn search<'a, 'p: 'a>(
        &'a self,
        context: &mut RequestContext<'p>,
        target: &'a Target,
    ) -> Result<Vec<Match<'a>>, Error> {
        self.search_with(context, target, Some(context.fetch_for(target)))
    }

    /// With no `fetch`, rules match whatever their conditions.
    #[inline]
    pub(super) fn search_with<'a>(
        &'a self,
        context: &mut RequestContext,
        target: &'a Target,
        fetch: Option<&'a FetchContext<'a>>,
    ) -> Result<Vec<Match<'a>>, Error> {
        let (mut suffixes, mut search) = (Suffixes::default(), Search { fetch, ..Search::new(context.wait) });
        self.compiled.index.prepare(&target.host, &mut suffixes);
        for kind in Kind::ALL {
            self.gather(context, (target, &suffixes), kind, &mut search)?;
        }
        Ok(search.matches)
    }

    /// Adds the matches of one kind, and leaves all in their order of precedence.
    #[inline]
    fn gather<'a>(
        &'a self,
        context: &mut RequestContext,
        (target, suffixes): (&'a Target, &Suffixes),
        kind: Kind,
        search: &mut Search<'a>,
    ) -> Result<(), Error> {
        let found_before = search.matches.len();
        search.counts = context.counts;
        self.compiled.search(target, suffixes, kind, search)?;
        context.counts = search.counts;
        // Weighing matches against each other takes time that grows with the square of their number.
        if search.matches.len() > MAX_QUICK_MATCHES && context.wait == Wait::Forbidden {
            return Err(index::Error::WouldWait.into());
        }
        if search.matches.len() > found_before.max(1) {
            let is_pattern = |found: &Match| matches!(found.rule.matcher, Matcher::Pattern(_));
            search.matches.sort_by_key(|found| (self.list_of(found).action, is_pattern(found), found.part));
        }
        Ok(())
    }

    /// `force-block`, then `allow`, then `block`. Among equals, a literal rule goes before a pattern, and then the
    /// first list in the config.
    fn strongest(&self, context: &mut RequestContext, matches: &[Match], trials: Trials) -> Result<Ruling, Error> {
        let strongest = matches.iter().find(|found| self.has_say(context, found, matches, trials));
        let Some(strongest) = strongest else { return Ok(Ruling::Unlisted) };
        let action = self.list_of(strongest).action;
        if action == Action::Allow
            && context.profile.default == Verdict::Block
            && let Some(block) = self.narrower_block(context, matches, trials)?
        {
            return Ok(Ruling::Block(self.denial(block)));
        }
        Ok(match action {
            Action::ForceBlock => Ruling::ForceBlock(self.denial(strongest)),
            Action::Allow => Ruling::Allow(self.listing(strongest)),
            Action::Block => Ruling::Block(self.denial(strongest)),
        })
    }

    /// Under `default = "block"`, block lists take from what allow lists give.
    /// A block rule wins unless some allow rule is at least as narrow in every way.
    fn narrower_block<'m, 'a>(
        &self,
        context: &mut RequestContext,
        matches: &'m [Match<'a>],
        trials: Trials,
    ) -> Result<Option<&'m Match<'a>>, Error> {
        let of_action = |action| matches.iter().filter(move |found| self.list_of(found).action == action);
        let mut blocks: Vec<_> = of_action(Action::Block).collect();
        blocks.retain(|block| self.has_say(context, block, matches, trials));
        'blocks: for block in blocks {
            for allow in of_action(Action::Allow) {
                if self.has_say(context, allow, matches, trials) && self.is_within(context, allow, block)? {
                    continue 'blocks;
                }
            }
            return Ok(Some(block));
        }
        Ok(None)
    }

    /// A pattern counts as the wider rule if it also matches the plainest request that the other is about.
    fn is_within(&self, context: &mut RequestContext, narrow: &Match, wide: &Match) -> Result<bool, Error> {
        if let Some(is_within) = narrow.rule.is_within(&wide.rule) {
            return Ok(is_within);
        }
        let Some(example) = narrow.rule.example() else { return Ok(false) };
        Ok(self.search(context, &example)?.contains(wide))
    }

    fn has_say(&self, context: &mut RequestContext, found: &Match, matches: &[Match], trials: Trials) -> bool {
        if self.why_idle(context, found, matches).is_some() {
            return false;
        }
        if trials == Trials::Ignored && !self.list_of(found).enforce {
            context.has_met_trial_list = true;
            return false;
        }
        true
    }

    pub(super) fn why_idle<'m, 'a>(
        &self,
        context: &RequestContext,
        found: &Match,
        matches: &'m [Match<'a>],
    ) -> Option<Idle<'m, 'a>> {
        if let Some(idle) = self.why_inapplicable(context, found) {
            return Some(idle);
        }
        let lifts =
            |lifter: &Match, rule: &Match| self.lifts(lifter, rule) && self.why_inapplicable(context, lifter).is_none();
        let is_lifted = |rule: &Match| matches.iter().any(|lifter| lifts(lifter, rule));
        if let Some(lifter) = matches.iter().find(|lifter| lifts(lifter, found) && !is_lifted(lifter)) {
            return Some(Idle::LiftedBy(lifter));
        }
        (found.rule.effect.is_exception() || found.rule.withdraws).then_some(Idle::OnlyLifts)
    }

    fn why_inapplicable(&self, context: &RequestContext, found: &Match) -> Option<Idle<'static, 'static>> {
        if !context.profile.parts[found.part] {
            Some(Idle::OtherClients)
        } else if !context.is_within_hours(self.list_of(found)) {
            Some(Idle::OutsideHours)
        } else if self.part_of(found).scope.until.is_some_and(|until| until <= context.time()) {
            Some(Idle::Expired)
        } else {
            None
        }
    }

    /// An exception lifts rules of its own list. Between own rules, a block for one group or for a while
    /// lifts the same rule's more general allow, which would otherwise outrank it.
    #[inline]
    fn lifts(&self, lifter: &Match, found: &Match) -> bool {
        let (lifting, lifted) = (self.part_of(lifter), self.part_of(found));
        if lifting.list == lifted.list {
            return lifter.rule.may_lift() && lifter.rule.lifts(&found.rule);
        }
        lifting.scope.is_more_particular_than(&lifted.scope)
            && self.list_of(lifter).action == Action::Block
            && matches!(self.list_of(found).source, Source::Own(_))
            && found.rule.names_the_same_as(&lifter.rule)
    }

    #[inline]
    pub(super) fn part_of(&self, found: &Match) -> &Part {
        &self.compiled.parts[found.part]
    }

    #[inline]
    pub(super) fn list_of(&self, found: &Match) -> &List {
        &self.config.lists[self.part_of(found).list]
    }

    fn listing(&self, found: &Match) -> Listing {
        let mut rule = String::with_capacity(64);
        let _ = std::fmt::Write::write_fmt(&mut rule, format_args!("{}", found.rule));
        Listing { list: self.part_of(found).name.clone(), rule }
    }

    fn denial(&self, found: &Match) -> Denial {
        let Listing { list, rule } = self.listing(found);
        Denial { by: Decider::List(list), rule }
    }
}

impl Ruling {
    fn or_stronger(self, other: Self) -> Self {
        let rank = |ruling: &Self| match ruling {
            Self::ForceBlock(_) => 0,
            Self::Allow(_) => 1,
            Self::Block(_) => 2,
            Self::Unlisted => 3,
        };
        if rank(&other) < rank(&self) { other } else { self }
    }
}
