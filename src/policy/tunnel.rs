//! What to do with a tunnel: when it is asked for, when its first bytes are seen, and after any change of rules.

use std::net::IpAddr;

use arrayvec::ArrayVec;

use super::{Decider, Decision, Denial, Error, Policy, RequestContext};
use crate::canonical::{Scheme, Target};
use crate::config::{Destination, InspectMode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SniffedProtocol {
    /// The client has sent nothing yet.
    Unknown,
    Tls,
    Http,
    /// It begins like a request, and is not HTTP/1. Reading it can only refuse it.
    OtherHttp,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TunnelAction {
    /// Pass its bytes on unread.
    Relay,
    /// Read it, and judge each request. An allow rule with a path may open a host that is denied as a whole.
    Inspect,
    /// Accept it only to answer with the block page, since browsers hide the body of a refused CONNECT.
    ShowBlockPage,
    Reject,
    /// Nothing denies it, but it cannot go on as it is. The client will open another.
    Reopen,
}

/// What is known of a tunnel.
pub struct Tunnel<'t> {
    /// What the client asked for, then any other name that it has given since. Each must pass.
    pub names: &'t [Target<'t>],
    /// Where the first name led, once it has been dialled.
    pub address: Option<IpAddr>,
    /// Why none of the first name's addresses could be dialled.
    pub address_denial: Option<&'t Denial>,
    pub protocol: SniffedProtocol,
    /// How it has been handled so far, if this is a question after a change of rules.
    pub current: Option<TunnelState>,
}

/// What an open tunnel remembers of its policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TunnelState {
    pub action: TunnelAction,
    pub is_denied: bool,
}

#[derive(Clone, Debug)]
pub struct TunnelPolicy {
    pub action: TunnelAction,
    /// The verdict on each name.
    pub verdicts: ArrayVec<Decision, { Tunnel::MAX_NAMES }>,
    /// It goes unread only because of its second name, so it must lead to that name and not to the first.
    pub needs_second_name: bool,
}

impl<'t> Tunnel<'t> {
    pub const MAX_NAMES: usize = 2;

    pub fn new(names: &'t [Target<'t>], protocol: SniffedProtocol) -> Self {
        Self { names, address: None, address_denial: None, protocol, current: None }
    }
}

impl TunnelPolicy {
    pub fn state(&self) -> TunnelState {
        TunnelState { action: self.action, is_denied: self.denial().is_some() }
    }

    /// The first name that is denied, and why.
    pub fn denial(&self) -> Option<(usize, &Denial)> {
        self.verdicts.iter().enumerate().find_map(|(name, verdict)| match verdict {
            Decision::Deny(denial) => Some((name, denial)),
            Decision::Pass(_) => None,
        })
    }

    /// What enforcing would have done to the tunnel for this name. In one that is read, the requests decide.
    pub fn would_block(&self, name: usize) -> Option<&Denial> {
        match &self.verdicts[name] {
            Decision::Pass(pass) if self.action == TunnelAction::Relay => pass.waived.as_ref(),
            _ => None,
        }
    }
}

impl Policy {
    #[inline]
    pub fn decide_tunnel(&self, context: &mut RequestContext, tunnel: &Tunnel) -> Result<TunnelPolicy, Error> {
        let needs_second_name =
            matches!(tunnel.names, [first, second] if self.is_spared_by_name(context, first, second));
        let mut policy = TunnelPolicy { action: TunnelAction::Relay, verdicts: ArrayVec::new(), needs_second_name };
        for name in tunnel.names.iter().take(Tunnel::MAX_NAMES) {
            let mut verdict = self.decide(context, name)?;
            if policy.verdicts.is_empty() {
                verdict = self.with_address(context, tunnel, verdict)?;
            }
            policy.verdicts.push(verdict);
        }
        let denial = policy.denial().map(|(_, denial)| denial);
        let may_decrypt = tunnel.names.last().is_some_and(|name| self.may_inspect(context, name));
        let can_answer = match tunnel.protocol {
            SniffedProtocol::Unknown | SniffedProtocol::Tls => may_decrypt,
            SniffedProtocol::Http => true,
            SniffedProtocol::OtherHttp | SniffedProtocol::Other => false,
        };
        let is_guarded =
            tunnel.protocol == SniffedProtocol::Unknown && denial.is_some_and(|found| found.by == Decider::Guard);
        let action = match denial {
            _ if is_guarded => TunnelAction::Reject,
            _ if self.must_read(context, tunnel, denial.is_some())? => TunnelAction::Inspect,
            Some(_) if can_answer => TunnelAction::ShowBlockPage,
            Some(_) => TunnelAction::Reject,
            None => TunnelAction::Relay,
        };
        let Some(current) = tunnel.current else { return Ok(TunnelPolicy { action, ..policy }) };

        let is_decrypted = current.action == TunnelAction::Inspect && tunnel.protocol == SniffedProtocol::Tls;
        let action = match (current.action, action) {
            (TunnelAction::ShowBlockPage, _) => TunnelAction::Reopen,
            (_, TunnelAction::ShowBlockPage | TunnelAction::Reject) => TunnelAction::Reject,
            _ if denial.is_some() && !current.is_denied => TunnelAction::Reject,
            _ if tunnel.protocol == SniffedProtocol::Unknown => action,
            (TunnelAction::Relay, _) if needs_second_name => TunnelAction::Reopen,
            (TunnelAction::Relay, TunnelAction::Inspect) => TunnelAction::Reopen,
            _ if is_decrypted && !tunnel.names.iter().any(|name| self.may_inspect(context, name)) => {
                TunnelAction::Reopen
            }
            (current, _) => current,
        };
        Ok(TunnelPolicy { action, ..policy })
    }

    /// What a client would get for a URL, and whether its path is seen. An https URL goes through a tunnel.
    #[inline]
    pub fn decide_url(&self, context: &mut RequestContext, url: &Target) -> Result<(Decision, bool), Error> {
        if url.scheme == Scheme::Http {
            return Ok((self.decide(context, url)?, true));
        }
        let mut policy = self.decide_tunnel(context, &Tunnel::new(&[url.host_only()], SniffedProtocol::Tls))?;
        if policy.action == TunnelAction::Inspect && url.resource.is_some() {
            return Ok((self.decide(context, url)?, true));
        }
        Ok((policy.verdicts.swap_remove(0), false))
    }

    #[inline]
    fn with_address(
        &self,
        context: &mut RequestContext,
        tunnel: &Tunnel,
        verdict: Decision,
    ) -> Result<Decision, Error> {
        let Decision::Pass(mut pass) = verdict else { return Ok(verdict) };
        if let Some(denial) = tunnel.address_denial {
            return Ok(Decision::Deny(denial.clone()));
        }
        if let Some(address) = tunnel.address {
            match self.authorize_address(context, &tunnel.names[0], pass.allowed_by.is_some(), address)? {
                Ok(authorized) => pass.waived = authorized.waived.or(pass.waived),
                Err(denial) => return Ok(Decision::Deny(denial)),
            }
        }
        Ok(Decision::Pass(pass))
    }

    /// Whether its requests matter, under any of its names, and can be seen.
    #[inline]
    fn must_read(&self, context: &RequestContext, tunnel: &Tunnel, is_denied: bool) -> Result<bool, Error> {
        // Under "all", a name in `never` spares its address too, and an address in `never` spares its name.
        let is_spared = matches!(tunnel.names, [first, second]
            if first.host.address().is_some() && !(self.may_inspect(context, first) && self.may_inspect(context, second)));
        for name in tunnel.names {
            let must_read = match tunnel.protocol {
                // Only a rule on its requests could open a denied host.
                SniffedProtocol::Unknown | SniffedProtocol::Tls if is_denied || is_spared => {
                    self.inspects_as_listed(context, name)?
                }
                SniffedProtocol::Unknown | SniffedProtocol::Tls => self.inspects(context, name)?,
                // Each request names its own host.
                SniffedProtocol::Http => true,
                SniffedProtocol::OtherHttp => self.has_request_rules(context, name)?,
                SniffedProtocol::Other => false,
            };
            if must_read {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether TLS to an address escapes inspection only by the name that the client gave.
    #[inline]
    pub(super) fn is_spared_by_name(&self, context: &RequestContext, address: &Target, name: &Target) -> bool {
        context.profile.inspection == InspectMode::All
            && address.host.address().is_some()
            && self.may_inspect(context, address)
            && !self.may_inspect(context, name)
    }

    /// Whether inspection is on for this client, and this host is not exempt from it.
    #[inline]
    fn may_inspect(&self, context: &RequestContext, target: &Target) -> bool {
        context.profile.inspection != InspectMode::Off
            && !Destination::any_names(&self.config.settings.inspect.never, &target.host, target.port)
    }

    /// Whether TLS to this host is decrypted, so that its requests can be judged.
    #[inline]
    pub(super) fn inspects(&self, context: &RequestContext, target: &Target) -> Result<bool, Error> {
        if context.profile.inspection == InspectMode::All {
            return Ok(self.may_inspect(context, target));
        }
        self.inspects_as_listed(context, target)
    }

    #[inline]
    fn inspects_as_listed(&self, context: &RequestContext, target: &Target) -> Result<bool, Error> {
        Ok(self.may_inspect(context, target)
            && (Destination::any_names(&self.config.settings.inspect.hosts, &target.host, target.port)
                || self.has_request_rules(context, target)?))
    }

    /// Rules with a path or a condition. Lists count here whatever their hours, since a connection may last into them.
    fn has_request_rules(&self, context: &RequestContext, target: &Target) -> Result<bool, Error> {
        Ok(self.compiled.parts_needing_requests(target, context.wait)?.any(|part| context.profile.parts[part]))
    }
}
