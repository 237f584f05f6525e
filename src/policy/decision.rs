use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Debug)]
pub enum Decision {
    Pass(Pass),
    Deny(Denial),
}

/// Proof that a target was judged and may go on.
#[derive(Clone, Debug)]
pub struct Pass {
    /// The allow list that let it through, if one did.
    pub allowed_by: Option<Arc<str>>,
    /// The denial that a pause or `enforce = false` set aside.
    pub waived: Option<Denial>,
}

impl Pass {
    #[inline]
    pub(super) fn unlisted() -> Self {
        Self { allowed_by: None, waived: None }
    }

    pub(super) fn allow_listed(decider: Decider) -> Self {
        Self { allowed_by: if let Decider::List(name) = decider { Some(name) } else { None }, waived: None }
    }

    pub(super) fn waiving(denial: Denial) -> Self {
        Self { allowed_by: None, waived: Some(denial) }
    }
}

/// Proof that an address was judged and may be dialled.
#[derive(Clone, Copy, Debug)]
pub struct Cleared(pub(super) SocketAddr);

impl Cleared {
    pub fn address(self) -> SocketAddr {
        self.0
    }
}

#[derive(Clone, Debug)]
pub struct Denial {
    pub by: Decider,
    /// The canonical rule, or the guard's reason.
    pub rule: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decider {
    List(Arc<str>),
    Default,
    Guard,
}

impl Denial {
    pub(super) fn by_guard(reason: &str) -> Self {
        Self { by: Decider::Guard, rule: reason.into() }
    }

    /// For a client that the proxy does not serve at all.
    pub fn of_stranger() -> Self {
        Self::by_guard(super::guard::STRANGER)
    }

    pub(super) fn by_default() -> Self {
        Self { by: Decider::Default, rule: "not on any allow list".into() }
    }

    pub fn list(&self) -> &str {
        match &self.by {
            Decider::List(name) => name,
            Decider::Default => "default",
            Decider::Guard => "guard",
        }
    }
}
