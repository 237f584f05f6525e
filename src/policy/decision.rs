use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum Decision {
    Pass(Pass),
    Deny(Denial),
}

/// Why there is no verdict.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Index(#[from] crate::index::Error),
    #[error("list \"{0}\" has no copy yet")]
    NoCopy(String),
}

/// Proof that a target was judged and may go on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pass {
    /// The allow rule that let it through, if one did.
    pub allowed_by: Option<Listing>,
    /// The denial that a pause or `enforce = false` set aside.
    pub waived: Option<Denial>,
}

/// A canonical rule, and the list or category that has it.
#[derive(Clone, Debug)]
pub struct Listing {
    pub list: Arc<str>,
    pub rule: String,
}

/// Proof that an address was judged and may be dialled.
#[derive(Debug)]
pub struct AuthorizedAddress {
    pub(super) address: SocketAddr,
    /// The denial that a pause or `enforce = false` set aside.
    pub waived: Option<Denial>,
}

impl AuthorizedAddress {
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Decision {
    /// What blocks it or, in a pause or with `enforce = false`, what would.
    pub fn objection(&self) -> Option<&Denial> {
        match self {
            Self::Deny(denial) => Some(denial),
            Self::Pass(pass) => pass.waived.as_ref(),
        }
    }

    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Deny(_))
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
