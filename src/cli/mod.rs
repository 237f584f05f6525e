//! The command line: a file for each command, or for a few that belong together.

mod admin_client;
mod advice;
#[cfg(target_os = "linux")]
mod capture;
mod check;
mod draft;
#[cfg(target_os = "linux")]
mod exec;
mod index;
mod init;
mod input;
mod judge;
mod listen;
mod lists;
mod own_rule;
mod remote;
mod run;
mod squid_helper;
mod terminal;
mod user;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::{Action, Config, Request};

/// A fast, small forward proxy that filters by URL blocklists. With no command, it runs.
#[derive(Parser)]
#[command(name = "bloomgate", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::Run,
}

const EXAMPLES: &str = "Examples:
  bloomgate --list preset:ads --list my-hosts.txt
  bloomgate check --why https://ads.example/banner.js
  bloomgate init";

#[derive(Subcommand)]
enum Command {
    /// Serve as a proxy. SIGHUP reloads; SIGTERM drains and exits
    Run(run::Run),
    /// Judge URLs or hosts without contacting them. Exits 1 if any is blocked or invalid
    Check(check::Check),
    /// Run one command whose only way out is a private proxy
    #[cfg(target_os = "linux")]
    Exec(exec::Exec),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Confined(exec::Confined),
    /// Send this network namespace's TCP, or a router's, to a transparent listener
    #[cfg(target_os = "linux")]
    Capture(capture::Capture),
    /// Show each list's format, rules, skipped lines and age, and anything that a running proxy holds back
    Lists(lists::Lists),
    /// Show the lists that `preset:NAME` can name, with their licences
    Presets,
    /// Check the config and the files that it names
    Validate(index::Validate),
    /// Build the index ahead of time, so that a start is instant
    Compile(Sources),
    /// Download the subscriptions now
    Update(Sources),
    /// Ask a running proxy whether it is ready
    Health(ConfigFile),
    /// Make a running proxy re-read its config and lists, and wait until they are in force
    Reload(ConfigFile),
    /// Show a running proxy's latest blocks
    Recent(remote::Recent),
    /// Add a rule that lets a host or URL through
    Allow(own_rule::OwnRule),
    /// Add a rule that blocks a host or URL
    Block(own_rule::OwnRule),
    /// Stop a running proxy's blocking for a while
    Pause(remote::Pause),
    /// Print a link that signs in to the dashboard
    Dashboard(ConfigFile),
    /// Write a commented config to start from
    Init(init::Init),
    /// Manage the certificate authority for HTTPS inspection
    #[command(subcommand)]
    Ca(init::Ca),
    /// Manage proxy users
    #[command(subcommand)]
    User(user::User),
    /// Turn the access log of a trial run into an allow list for each group
    DraftAllowList(draft::Draft),
    /// Answer Squid as its url_rewrite or external_acl helper
    SquidHelper(squid_helper::SquidHelper),
    /// Print shell completions
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, or write one for each command into a folder
    Man { folder: Option<PathBuf> },
}

#[derive(Args)]
struct ConfigFile {
    /// The config [default: $BLOOMGATE_CONFIG, else config/bloomgate.toml, else bloomgate/bloomgate.toml in your config folder or /etc]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
struct Sources {
    #[command(flatten)]
    file: ConfigFile,
    /// A blocklist: a file, a folder, a URL or preset:NAME. Without --config, these lists alone are used
    #[arg(short, long, value_name = "SOURCE")]
    list: Vec<String>,
}

impl ConfigFile {
    fn request(&self) -> Request {
        Request { config: self.config.clone(), ..Request::default() }
    }

    fn load(&self) -> Result<Config> {
        Config::load(&self.request())
    }

    /// For talking to a proxy, which serves on while its config is broken.
    fn load_for_proxy(&self) -> Result<Config> {
        self.load().or_else(|error| {
            let Some(config) = Config::salvage(&self.request()).ok().filter(admin_client::answers) else {
                return Err(error);
            };
            terminal::note(format_args!("warning: {error:#}"));
            Ok(config)
        })
    }
}

impl Sources {
    fn request(&self) -> Request {
        Request { lists: self.list.clone(), ..self.file.request() }
    }

    /// Also says which config was found, since that is the first thing to doubt.
    fn load(&self) -> Result<Config> {
        Config::load(&self.request()).inspect(|config| terminal::note(format_args!("config: {}", config.origin)))
    }
}

pub fn main() -> ExitCode {
    crate::os::memory::map_large_allocations();
    let cli = Cli::parse();
    let command = cli.command.unwrap_or(Command::Run(cli.run));
    let on_error = match command {
        // For `check`, 1 is a verdict.
        Command::Check(_) => 2,
        #[cfg(target_os = "linux")]
        Command::Exec(_) | Command::Confined(_) => exec::OWN_FAILURE,
        _ => 1,
    };
    if !matches!(command, Command::Run(_)) {
        tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .without_time()
            .with_target(false)
            .log_internal_errors(false)
            .init();
    }
    command.run().unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            terminal::note(format_args!("error: {error:#}"));
        }
        on_error.into()
    })
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Check(check) => return check.run(),
            #[cfg(target_os = "linux")]
            Self::Exec(exec) => return exec.run(),
            #[cfg(target_os = "linux")]
            Self::Confined(helper) => return helper.run(),
            #[cfg(target_os = "linux")]
            Self::Capture(capture) => capture.run(),
            Self::Run(run) => run.run(),
            Self::Lists(lists) => lists.run(),
            Self::Presets => lists::presets(),
            Self::Validate(validate) => validate.run(),
            Self::Compile(sources) => index::compile(&sources.load()?),
            Self::Update(sources) => index::update(&sources.load()?),
            Self::Health(file) => remote::health(&file.load_for_proxy()?),
            Self::Reload(file) => remote::reload(&file.load_for_proxy()?),
            Self::Recent(recent) => recent.run(),
            Self::Allow(rule) => rule.run(Action::Allow),
            Self::Block(rule) => rule.run(Action::Block),
            Self::Pause(pause) => pause.run(),
            Self::Dashboard(file) => remote::dashboard(&file.load_for_proxy()?),
            Self::Init(init) => init.run(),
            Self::Ca(ca) => ca.run(),
            Self::User(user) => user.run(),
            Self::DraftAllowList(draft) => draft.run(),
            Self::SquidHelper(helper) => helper.run(),
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "bloomgate", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Man { folder: Some(folder) } => {
                Ok(std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder))?)
            }
            Self::Man { folder: None } => Ok(clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())?),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
