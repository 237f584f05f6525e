//! `capture`: sends a network namespace's TCP, or a router's, to a transparent listener.

use std::io::{self, Write, stdout};

use anyhow::{Result, anyhow};

use super::terminal::note;
use crate::confine::{self, Traffic};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("what").required(true).args(["except_uid", "interface", "remove"])))]
pub struct Capture {
    /// The transparent listener's port
    #[arg(long, default_value_t = 3130, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Capture this namespace's own programs, apart from this user's. Name the proxy's user; may be repeated
    #[arg(long, value_name = "UID")]
    except_uid: Vec<u32>,
    /// As a router, capture the machines behind this interface; may be repeated
    #[arg(long, value_name = "NAME", value_parser = interface_name)]
    interface: Vec<String>,
    /// Show the rules as a script for `nft -f`, and change nothing
    #[arg(long, conflicts_with = "remove")]
    print: bool,
    /// Remove all the rules that `capture` has installed
    #[arg(long)]
    remove: bool,
}

impl Capture {
    pub fn run(self) -> Result<()> {
        if self.remove {
            confine::Capture::remove().map_err(explained)?;
            note("nothing is captured now");
            return Ok(());
        }
        // A name with a slip in it would leave everything open, and look like a success.
        let is_absent = |name: &&String| !self.print && !has_interface(name);
        if let Some(name) = self.interface.iter().find(is_absent) {
            anyhow::bail!("there is no interface \"{name}\"; for one that is yet to come, use --print and `nft -f`");
        }
        let traffic = if self.interface.is_empty() {
            Traffic::Outgoing { except_users: self.except_uid }
        } else {
            Traffic::Forwarded { interfaces: self.interface }
        };
        let capture = confine::Capture { traffic, port: self.port };
        if self.print {
            return Ok(stdout().write_all(capture.script().as_bytes())?);
        }
        capture.install().map_err(explained)?;
        note(format_args!("TCP now goes to port {}; apart from DNS and replies, nothing else gets out", self.port));
        Ok(())
    }
}

fn has_interface(name: &str) -> bool {
    let socket = std::os::unix::net::UnixDatagram::unbound();
    socket.is_ok_and(|socket| rustix::net::netdevice::name_to_index(socket, name).is_ok())
}

fn interface_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte));
    if is_plain && (1..libc::IFNAMSIZ).contains(&text.len()) {
        Ok(text.into())
    } else {
        Err("no interface has such a name")
    }
}

fn explained(error: io::Error) -> anyhow::Error {
    let cause = match error.kind() {
        io::ErrorKind::PermissionDenied => "this needs root, with the capability NET_ADMIN",
        _ => "the kernel needs nftables, with connection tracking, redirect, reject and fib",
    };
    anyhow!("the firewall is unchanged: {error}; {cause}")
}
