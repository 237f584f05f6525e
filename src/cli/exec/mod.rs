//! `exec`: runs one command whose only way out is a private proxy.

mod environment;
mod setup;
mod summary;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::terminal::note;
use super::{Sources, index};
use crate::config::Config;
use crate::confine::namespace::Channel;
use crate::confine::signals::HeldSignals;
use crate::live::Live;
use crate::proxy::{self, Listener, Proxy, Terms};

/// The command counts as this private client, so the machine's loopback is out of its reach.
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 255, 255, 254));
const MAX_WORKERS: usize = 4;
/// As `env` and `timeout` have them.
pub const OWN_FAILURE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED_BY_SIGNAL: i32 = 128;

#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    sources: Sources,
    /// Let the command reach this host or URL, and block all that nothing allows; may be repeated
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// Write what the command reached to this file, as an allow list
    #[arg(long, value_name = "FILE")]
    write_allow_list: Option<PathBuf>,
    /// Exit with 1 if anything was blocked, even if the command succeeds
    #[arg(long)]
    fail_on_block: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The helper, which enters the namespace and becomes the command.
#[derive(clap::Args)]
pub struct Confined {
    channel: i32,
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> Result<ExitCode> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mut config = Config::load(&self.sources.request())?;
        setup::make_private(&mut config, &self.allow, scratch.path())?;
        if let Some(path) = &self.write_allow_list {
            summary::check_writable(path)?;
        }
        index::download_missing(&config)?;
        let compiled = crate::lists::compile(&config, None, &super::terminal::build_progress())?;
        // The command could write to the index on disk.
        compiled.index.preload(u64::MAX);
        let authority = setup::create_authority(&mut config, scratch.path())?;

        let variables = environment::for_trust(authority.as_deref(), scratch.path())?;
        let (channel, mut child) = Channel::spawn(|channel| self.helper(channel, variables))?;
        let signals = HeldSignals::hold();
        let key_file = config.settings.inspect.ca_key.clone().filter(|_| authority.is_some());
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let live = Live::fixed(config, compiled, workers)?;
        key_file.map(std::fs::remove_file).transpose()?;
        let destinations = live.observer.collect_destinations();
        let Some(socket) = channel.receive_listener()? else {
            child.wait()?;
            return Ok(OWN_FAILURE.into());
        };
        let proxy =
            Proxy::start(live, vec![Listener { socket: proxy::adopt(socket)?, terms: Terms::ForClient(CLIENT) }])?;
        channel.release_helper()?;

        let status = signals.forward_until_exit(&mut child)?;
        proxy.finish();
        live.observer.access_log.settle();
        let destinations = destinations.lock();
        summary::print(&destinations);
        if let Some(path) = &self.write_allow_list {
            summary::write_allow_list(path, &destinations)?;
        }
        if status.success() && self.fail_on_block && destinations.blocks > 0 {
            note("error: the command succeeded, but something was blocked and --fail-on-block is set");
            return Ok(ExitCode::FAILURE);
        }
        drop(scratch);
        signals.share_interrupt(status);
        let code = status.code().or(status.signal().map(|signal| KILLED_BY_SIGNAL + signal));
        Ok(code.map_or(OWN_FAILURE, |code| code as u8).into())
    }

    fn helper(&self, channel: i32, variables: Vec<(&str, PathBuf)>) -> Command {
        let mut helper = Command::new("/proc/self/exe");
        helper.arg0("bloomgate").args(["confined", &channel.to_string(), "--"]).args(&self.command).envs(variables);
        helper
    }
}

impl Confined {
    /// Returns only if the command was not run.
    pub fn run(self) -> Result<ExitCode> {
        let Some(port) = Channel::inherited(self.channel)?.enter_namespace()? else { return Ok(OWN_FAILURE.into()) };
        let (program, arguments) = self.command.split_first().context("there is no command")?;
        let error = Command::new(program).args(arguments).envs(environment::for_proxy(port)).exec();
        note(format_args!("error: cannot run {}: {error}", Path::new(program).display()));
        Ok(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }.into())
    }
}
