//! Requests to the kernel over netlink(7). The image has no `nft` or `ip` to make them.

use std::io;

use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The loopback interface's number in every network namespace.
pub const LOOPBACK_INDEX: u32 = 1;
const HEADER_BYTES: usize = 16;
const ALIGNMENT: usize = 4;

#[derive(Default)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((value.len() as u16 + 4).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(ALIGNMENT), 0);
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    /// In network order, as nftables takes all its numbers.
    pub fn number(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }
}

/// Messages that are sent together.
#[derive(Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    /// `header` is the fixed part that the message's family has before its attributes.
    pub fn push(&mut self, kind: u16, flags: i32, header: &[u8], attributes: Attributes) {
        self.0.extend(((HEADER_BYTES + header.len() + attributes.0.len()) as u32).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
        // The sequence number and the sender, of which neither is needed.
        self.0.extend([0; 8]);
        self.0.extend(header);
        self.0.extend(attributes.0);
    }

    /// The kernel carries it out before `send` returns, and answers only a message that has failed.
    pub fn send(&self, protocol: Option<Protocol>) -> io::Result<()> {
        let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
        rustix::net::send(&socket, &self.0, SendFlags::empty())?;
        let mut answer = [0; HEADER_BYTES + size_of::<i32>()];
        match rustix::net::recv(&socket, &mut answer, RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => {
                let [.., a, b, c, d] = answer;
                Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
            }
        }
    }
}
