//! Where a transparent connection goes. Its client has dialled an address, and may have written any name.

use std::net::IpAddr;

use super::{Decider, Decision, Denial, Error, Pass, Policy, RequestContext};
use crate::canonical::Target;

pub enum TransparentRoute {
    /// The address passes by itself, so the client gets the server that it chose. The name must still pass.
    Address(Pass),
    /// All depends on the name, which earns a pass only for its own addresses.
    Name,
    /// The address is denied, whatever the name.
    Denied(Denial),
}

impl Policy {
    pub fn route_transparent(
        &self,
        context: &mut RequestContext,
        named: &Target,
        dialled: IpAddr,
    ) -> Result<TransparentRoute, Error> {
        let Decision::Pass(pass) = self.decide(context, named)? else { return Ok(TransparentRoute::Name) };
        if let Err(denial) = self.authorize_address(context, named, pass.allowed_by.is_some(), dialled)? {
            return Ok(TransparentRoute::Denied(denial));
        }
        let address = Target { host: dialled.into(), ..named.clone() };
        // A parent resolves names itself, and has its own rules about them.
        let has_parent = self.config.settings.upstream.parent_for(&address.host, address.port).is_some();
        if has_parent || (named.resource.is_none() && self.is_spared_by_name(context, &address, named)) {
            return Ok(TransparentRoute::Name);
        }
        let Decision::Pass(by_itself) = self.decide(context, &address)? else {
            return Ok(TransparentRoute::Name);
        };
        // A trial run goes the way that enforcing will, and so reports no address that a name makes needless.
        let needs_name =
            by_itself.waived.as_ref().is_some_and(|denial| denial.by == Decider::Default || pass.allowed_by.is_some());
        Ok(if needs_name { TransparentRoute::Name } else { TransparentRoute::Address(by_itself) })
    }
}
