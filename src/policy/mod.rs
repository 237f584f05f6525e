//! A client and a target become a decision, on one immutable set of rules and settings.
//! Every way into bloomgate asks [`Policy::decide`].

mod address;
mod decision;
mod explain;
mod guard;
mod pause;
mod profile;
mod users;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

pub use decision::{Cleared, Decider, Decision, Denial, Pass};
pub use explain::Explanation;
pub use pause::{Pause, Pauses};
pub use profile::Client;
use profile::{Profile, Profiles};
pub use users::Users;

use crate::canonical::{Host, Target};
use crate::config::{Action, Config, Destination, InspectMode, Verdict};
use crate::index::{Counts, Error, Match, Search, Wait};
use crate::lists::Compiled;

pub struct Policy {
    pub config: Config,
    pub compiled: Compiled,
    profiles: Profiles,
    /// Where bloomgate itself listens.
    own_addresses: Vec<SocketAddr>,
    pauses: Arc<Pauses>,
}

/// One client's questions, and how the filter has answered them so far.
pub struct Inquiry<'p> {
    pub wait: Wait,
    pub counts: Counts,
    client: IpAddr,
    profile: &'p Profile,
}

impl Inquiry<'_> {
    pub fn group(&self) -> Option<&Arc<str>> {
        self.profile.name.as_ref()
    }
}

impl Policy {
    pub fn new(config: Config, compiled: Compiled, own_addresses: Vec<SocketAddr>, pauses: Arc<Pauses>) -> Self {
        Self { profiles: Profiles::new(&config), config, compiled, own_addresses, pauses }
    }

    #[inline]
    pub fn inquire(&self, client: &Client, wait: Wait) -> Inquiry<'_> {
        Inquiry { wait, counts: Counts::default(), client: client.address, profile: self.profiles.of(client) }
    }

    /// The verdict on a canonical target, apart from what needs a resolved address.
    #[inline]
    pub fn decide(&self, inquiry: &mut Inquiry, target: &Target) -> Result<Decision, Error> {
        if let Err(reason) = self.guard(inquiry, target, target.host.address()) {
            return Ok(Decision::Deny(Denial::by_guard(reason)));
        }
        let mut listed = self.strongest_rule(inquiry, target)?;
        if let Some(inner) = target.host.address().and_then(address::embedded_ipv4) {
            listed = listed
                .into_iter()
                .chain(self.address_denial(inquiry, target, inner.into())?)
                .min_by_key(|(action, _)| *action);
        }
        Ok(match listed {
            Some((Action::ForceBlock, denial)) => Decision::Deny(denial),
            Some((Action::Allow, rule)) => Decision::Pass(Pass::allow_listed(rule.by)),
            Some((Action::Block, denial)) => self.unless_waived(inquiry, denial),
            None if inquiry.profile.default == Verdict::Block => self.unless_waived(inquiry, Denial::by_default()),
            None => Decision::Pass(Pass::unlisted()),
        })
    }

    /// Judges an address that a passed target leads to. Only the result of this can be dialled.
    pub fn clear(
        &self,
        inquiry: &mut Inquiry,
        target: &Target,
        pass: &mut Pass,
        address: IpAddr,
    ) -> Result<Result<Cleared, Denial>, Error> {
        let address = address.to_canonical();
        if let Err(reason) = self.guard(inquiry, target, Some(address)) {
            return Ok(Err(Denial::by_guard(reason)));
        }
        // Range lists such as FireHOL's hold the private ranges, which would take every local name with them.
        if target.host.address().is_none() && self.compiled.index.has_addresses() && address::is_public(address) {
            for address in std::iter::once(address).chain(address::embedded_ipv4(address).map(IpAddr::from)) {
                match self.address_denial(inquiry, target, address)? {
                    Some((Action::ForceBlock, denial)) => return Ok(Err(denial)),
                    Some((_, denial)) if pass.allowed_by.is_none() => match self.unless_waived(inquiry, denial) {
                        Decision::Deny(denial) => return Ok(Err(denial)),
                        Decision::Pass(waiver) => pass.waived = pass.waived.take().or(waiver.waived),
                    },
                    _ => {}
                }
            }
        }
        Ok(Ok(Cleared(SocketAddr::new(address, target.port))))
    }

    /// Whether inspection is on, and this host is not exempt from it.
    #[inline]
    pub fn may_inspect(&self, target: &Target) -> bool {
        let inspect = &self.config.settings.inspect;
        inspect.mode == InspectMode::Listed && !Destination::any_names(&inspect.never, &target.host, target.port)
    }

    /// Whether a tunnel to this host is decrypted, so that its paths can be judged.
    #[inline]
    pub fn inspects(&self, inquiry: &Inquiry, target: &Target) -> Result<bool, Error> {
        Ok(self.may_inspect(target)
            && (Destination::any_names(&self.config.settings.inspect.hosts, &target.host, target.port)
                || self.has_path_rules(inquiry, target)?))
    }

    /// Lists count here whatever their hours, since a connection may last into them.
    pub fn has_path_rules(&self, inquiry: &Inquiry, target: &Target) -> Result<bool, Error> {
        let parts = self.compiled.index.parts_with_paths(target, inquiry.wait)?;
        Ok(parts.into_iter().any(|part| inquiry.profile.lists[self.compiled.parts[part].list]))
    }

    /// What the proxy would get to see of a URL: for https, the host alone unless it is inspected.
    #[inline]
    pub fn as_seen<'t>(&self, inquiry: &Inquiry, mut target: Target<'t>) -> Result<Target<'t>, Error> {
        if target.scheme == crate::canonical::Scheme::Https && !self.inspects(inquiry, &target)? {
            target.resource = None;
        }
        Ok(target)
    }

    #[inline]
    fn search<'a>(&'a self, inquiry: &mut Inquiry, target: &'a Target) -> Result<Vec<Match<'a>>, Error> {
        let mut search = Search { wait: inquiry.wait, matches: Vec::new(), counts: inquiry.counts };
        self.compiled.index.search(target, &mut search)?;
        inquiry.counts = search.counts;
        Ok(search.matches)
    }

    #[inline]
    fn strongest_rule(&self, inquiry: &mut Inquiry, target: &Target) -> Result<Option<(Action, Denial)>, Error> {
        let matches = self.search(inquiry, target)?;
        Ok(self.winner(inquiry, &matches).map(|found| self.denial(found)))
    }

    fn address_denial(
        &self,
        inquiry: &mut Inquiry,
        target: &Target,
        address: IpAddr,
    ) -> Result<Option<(Action, Denial)>, Error> {
        let literal = Target::tunnel(Host::from(address), target.port);
        let mut matches = self.search(inquiry, &literal)?;
        // A wildcard or regex is about the text of a URL, where this address does not appear.
        matches.retain(|found| !matches!(found.rule.matcher, crate::rules::Matcher::Pattern(_)));
        Ok(self
            .winner(inquiry, &matches)
            .map(|found| self.denial(found))
            .filter(|(action, _)| *action != Action::Allow))
    }

    /// `force-block`, then `allow`, then `block`; among equals, the first list in the config.
    #[inline]
    fn winner<'m, 'a>(&self, inquiry: &Inquiry, matches: &'m [Match<'a>]) -> Option<&'m Match<'a>> {
        let in_force = matches.iter().filter(|found| {
            !found.rule.effect.is_exception()
                && !found.rule.withdraws
                && self.applies(inquiry, found)
                && self.lifter(found, matches).is_none()
        });
        in_force.min_by_key(|found| (self.config.lists[self.list_of(found)].action, self.list_of(found)))
    }

    /// The exception or `$badfilter`, in the same list, that takes a rule out of force.
    fn lifter<'m, 'a>(&self, found: &Match, matches: &'m [Match<'a>]) -> Option<&'m Match<'a>> {
        let lifts = |a: &Match, b: &Match| a.rule.lifts(&b.rule) && self.list_of(a) == self.list_of(b);
        matches.iter().find(|lifter| lifts(lifter, found) && !matches.iter().any(|other| lifts(other, lifter)))
    }

    fn applies(&self, inquiry: &Inquiry, found: &Match) -> bool {
        let list = self.list_of(found);
        inquiry.profile.lists[list]
            && self.config.lists[list].schedule.as_ref().is_none_or(|hours| hours.includes(jiff::Timestamp::now()))
    }

    fn list_of(&self, found: &Match) -> usize {
        self.compiled.parts[found.part].list
    }

    fn denial(&self, found: &Match) -> (Action, Denial) {
        let part = &self.compiled.parts[found.part];
        let mut rule = String::with_capacity(64);
        let _ = std::fmt::Write::write_fmt(&mut rule, format_args!("{}", found.rule));
        (self.config.lists[part.list].action, Denial { by: Decider::List(part.name.clone()), rule })
    }

    fn unless_waived(&self, inquiry: &Inquiry, denial: Denial) -> Decision {
        match inquiry.profile.enforce && !self.pauses.covers(inquiry.client) {
            true => Decision::Deny(denial),
            false => Decision::Pass(Pass::waiving(denial)),
        }
    }
}
