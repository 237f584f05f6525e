//! Why a request or a tunnel was not carried out. Each front end puts these into its own protocol's words.

use std::borrow::Cow;
use std::io;

use crate::policy::Denial;

#[derive(Clone, Debug)]
pub enum Refusal {
    Denied(Denial),
    Failed(Failure),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub cause: Cow<'static, str>,
    /// The parent proxy is at fault, so that all traffic may be failing.
    pub is_at_parent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    BadRequest,
    Unauthenticated,
    Loop,
    Overloaded,
    Unready,
    DnsError,
    DnsTimeout,
    ConnectionRefused,
    ConnectionTimeout,
    ConnectionTerminated,
    Unroutable,
    TlsCertificate,
    TlsProtocol,
    ResponseTimeout,
    InvalidResponse,
    TransferCoding,
    UpgradeFailed,
    /// An HTTP/2 origin turned the request away untouched, so the client may send it again.
    StreamRefused,
    /// The same, and it must be sent as HTTP/1.1.
    Http1Required,
    ParentDenied,
    ParentCredentials,
    ParentFailed,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl FailureKind {
    pub fn because(self, cause: impl Into<Cow<'static, str>>) -> Failure {
        Failure { kind: self, cause: cause.into(), is_at_parent: false }
    }
}

impl Failure {
    pub fn unauthenticated() -> Self {
        FailureKind::Unauthenticated.because("a valid user name and password are needed")
    }

    pub fn stalled() -> Self {
        FailureKind::ResponseTimeout.because("the origin did not answer in time")
    }

    pub fn of_dial(error: &io::Error) -> Self {
        let kind = match error.kind() {
            _ if is_shortage(error) => FailureKind::Overloaded,
            io::ErrorKind::TimedOut => {
                return FailureKind::ConnectionTimeout.because("the connection was not accepted in time");
            }
            io::ErrorKind::ConnectionRefused => FailureKind::ConnectionRefused,
            _ => FailureKind::Unroutable,
        };
        kind.because(format!("cannot connect: {error}"))
    }

    pub fn at_parent(self) -> Self {
        Self { cause: format!("the parent proxy: {}", self.cause).into(), is_at_parent: true, ..self }
    }
}

/// Whether this machine has run out of descriptors or buffers.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}
