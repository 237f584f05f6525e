//! A client and a target become a decision, on one immutable set of rules and settings.
//!
//! Every way into bloomgate asks [`Policy::decide`]. What to do with a tunnel, `check`, explanations and
//! report-only are all views of that one decision.

mod address;
mod caveat;
mod context;
mod decision;
mod explain;
mod guard;
mod pause;
mod precedence;
mod profile;
mod transparent;
mod tunnel;
mod users;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

pub use context::{Client, RequestContext};
pub use decision::{AuthorizedAddress, Decider, Decision, Denial, Error, Listing, Pass};
pub use explain::Explanation;
pub use guard::is_local;
pub use pause::{Pause, PauseScope, Pauses};
use precedence::{Ruling, Trials};
use profile::Profiles;
pub use transparent::TransparentRoute;
pub use tunnel::{SniffedProtocol, Tunnel, TunnelAction, TunnelPolicy, TunnelState};
pub use users::Users;

use crate::canonical::Target;
use crate::config::{Action, Config, Verdict};
use crate::index::Wait;
use crate::lists::Compiled;

pub struct Policy {
    pub config: Arc<Config>,
    pub compiled: Compiled,
    profiles: Profiles,
    has_force_block_lists: bool,
    /// Where bloomgate itself listens.
    own_addresses: Vec<SocketAddr>,
    pauses: Arc<Pauses>,
}

impl Policy {
    pub fn new(config: Arc<Config>, compiled: Compiled, own_addresses: Vec<SocketAddr>, pauses: Arc<Pauses>) -> Self {
        let has_force_block_lists = config.lists.iter().any(|list| list.action == Action::ForceBlock);
        Self {
            profiles: Profiles::new(&config, &compiled),
            has_force_block_lists,
            config,
            compiled,
            own_addresses,
            pauses,
        }
    }

    #[inline]
    pub fn context(&self, client: &Client, wait: Wait) -> RequestContext<'_> {
        RequestContext::new(client.address, self.profiles.of(client), wait)
    }

    /// The verdict on a canonical target, apart from what needs a resolved address.
    #[inline]
    pub fn decide(&self, context: &mut RequestContext, target: &Target) -> Result<Decision, Error> {
        if let Err(reason) = self.guard(context, target, target.host.address()) {
            return Ok(Decision::Deny(Denial::by_guard(reason)));
        }
        let ruling = self.ruling(context, target, Trials::Ignored)?;
        if !context.profile.missing.is_empty() {
            self.require_lists(context, &ruling)?;
        }
        self.enforce(context, ruling, |context| self.ruling(context, target, Trials::Counted))
    }

    /// Judges an address that a passed target leads to. Only the result of this can be dialled.
    pub fn authorize_address(
        &self,
        context: &mut RequestContext,
        target: &Target,
        is_allow_listed: bool,
        address: IpAddr,
    ) -> Result<Result<AuthorizedAddress, Denial>, Error> {
        let address = address.to_canonical();
        if let Err(reason) = self.guard(context, target, Some(address)) {
            return Ok(Err(Denial::by_guard(reason)));
        }
        let mut authorized = AuthorizedAddress { address: SocketAddr::new(address, target.port), waived: None };
        // Range lists such as FireHOL's hold the private ranges, which would take every local name with them.
        if target.host.address().is_some() || !self.compiled.index.has_addresses() || !address::is_public(address) {
            return Ok(Ok(authorized));
        }
        let rule = |context: &mut RequestContext, trials| {
            Ok(match self.resolved_ruling(context, target, authorized.address, trials)? {
                Ruling::Block(_) if is_allow_listed => Ruling::Unlisted,
                ruling => ruling,
            })
        };
        let ruling = rule(context, Trials::Ignored)?;
        match self.enforce(context, ruling, |context| rule(context, Trials::Counted))? {
            Decision::Deny(denial) => return Ok(Err(denial)),
            Decision::Pass(pass) => authorized.waived = pass.waived,
        }
        Ok(Ok(authorized))
    }

    /// Applies pauses and `enforce = false`. They let a request through, with the denial that it would have had.
    #[inline]
    fn enforce(
        &self,
        context: &mut RequestContext,
        ruling: Ruling,
        with_trial_lists: impl FnOnce(&mut RequestContext) -> Result<Ruling, Error>,
    ) -> Result<Decision, Error> {
        let mut pass = match ruling {
            Ruling::Unlisted => Pass { allowed_by: None, waived: None },
            Ruling::Allow(listing) => Pass { allowed_by: Some(listing), waived: None },
            Ruling::Block(denial) if self.waives_blocks(context) => Pass { allowed_by: None, waived: Some(denial) },
            Ruling::Block(denial) | Ruling::ForceBlock(denial) => return Ok(Decision::Deny(denial)),
        };
        if std::mem::take(&mut context.has_met_trial_list)
            && let Ruling::Block(denial) | Ruling::ForceBlock(denial) = with_trial_lists(context)?
        {
            pass.waived = Some(denial);
        }
        Ok(Decision::Pass(pass))
    }

    fn waives_blocks(&self, context: &RequestContext) -> bool {
        !context.profile.enforce || self.pauses.covers(context)
    }

    /// Fails if a list that has no copy yet could change what happens to the request.
    #[cold]
    fn require_lists(&self, context: &RequestContext, ruling: &Ruling) -> Result<(), Error> {
        let enforces = !self.waives_blocks(context);
        let could_matter = |action| match (action, ruling) {
            (_, Ruling::ForceBlock(_)) => false,
            (Action::ForceBlock, Ruling::Block(_)) => !enforces,
            (Action::ForceBlock, _) => true,
            (Action::Allow, Ruling::Block(_)) | (Action::Block, Ruling::Unlisted) => enforces,
            (Action::Block, Ruling::Allow(_)) => enforces && context.profile.default == Verdict::Block,
            _ => false,
        };
        let mut missing = context.profile.missing.iter().map(|&list| &self.config.lists[list]);
        match missing.find(|list| could_matter(list.action) && context.is_within_hours(list)) {
            Some(list) => Err(Error::NoCopy(list.name.clone())),
            None => Ok(()),
        }
    }
}
