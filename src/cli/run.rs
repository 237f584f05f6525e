//! `run`: wiring, signals and shutdown.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::listen::Sockets;
use super::terminal::build_progress;
use super::{Sources, advice, lists};
use crate::admin::{self, Token};
use crate::config::{ListenAddress, ListenerKind, Origin, Request};
use crate::live::{Addresses, ConfigReader, Live, Role};
use crate::observe::{Sink, printable};
use crate::os::systemd;
use crate::proxy::{Listener, Proxy, Terms};

const READINESS_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    sources: Sources,
    /// Where to listen; may be repeated [default: 127.0.0.1:3128]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<ListenAddress>,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let inherited = systemd::inherited_listeners().context("cannot use the sockets that systemd has passed")?;
        let messages = Sink::start("messages", Box::new(std::io::stderr()))?;
        tracing_subscriber::fmt().with_writer(messages.clone()).with_target(false).init();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome =
            runtime.block_on(serve(Request { listen: self.listen, ..self.sources.request() }, inherited, &messages));
        messages.settle();
        // A download or a name lookup in progress must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }
}

struct Stop([Signal; 2]);

impl Stop {
    async fn signalled(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

async fn serve(request: Request, inherited: Vec<TcpListener>, mut messages: &Sink) -> Result<()> {
    // First of all, because process 1 ignores a signal that has no handler.
    let (mut hang_up, mut stop) =
        (signal(SignalKind::hangup())?, Stop([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]));
    let mut reader = ConfigReader::new(request, Role::Proxy);
    let configured = reader.read_first()?;
    let config = configured.config.clone();
    let Sockets { proxy: listeners, admin: admin_listener, addresses } = Sockets::open(&config.settings, inherited)?;
    let workers = std::num::NonZero::new(config.settings.workers)
        .or(std::thread::available_parallelism().ok())
        .map_or(1, usize::from);
    let (live, starter) = Live::new(reader, configured, addresses, workers)?;
    if let Some(listener) = admin_listener {
        let token = Token::read_or_create(live.snapshot().settings()).or_else(|error| {
            tracing::warn!("nobody can sign in to the dashboard: {error:#}");
            Token::unknown_to_anyone()
        })?;
        tokio::spawn(admin::serve(live, tokio::net::TcpListener::from_std(listener)?, token));
    }
    tokio::spawn(async move {
        while hang_up.recv().await.is_some() {
            live.begin_reload();
        }
    });

    let (report, loaded) = oneshot::channel();
    std::thread::Builder::new().name("updater".into()).spawn(move || {
        let started = starter.load(&build_progress());
        match started {
            Ok(updater) => {
                let _ = report.send(Ok(()));
                updater.run();
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    tokio::select! {
        loaded = loaded => loaded??,
        () = stop.signalled() => return Ok(()),
    }
    let greeting = greeting(live, &listeners)?;
    let proxy = Proxy::start(live, listeners)?;
    messages.write_all(greeting.as_bytes())?;
    tokio::spawn(report_readiness(live));

    stop.signalled().await;
    tokio::select! {
        () = shut_down(live, &proxy) => {}
        () = stop.signalled() => {}
    }
    proxy.cut_off().await;
    live.observer.access_log.settle();
    Ok(())
}

/// A list that has yet to be downloaded holds it back, as it does `/readyz`.
async fn report_readiness(live: &Live) {
    let mut reported = String::new();
    while let Some(cause) = live.why_not_ready() {
        if cause != reported {
            systemd::notify(&format!("STATUS={}", printable(&cause)));
            reported = cause;
        }
        tokio::time::sleep(READINESS_POLL).await;
    }
    systemd::notify("READY=1\nSTATUS=serving");
}

async fn shut_down(live: &Live, proxy: &Proxy) {
    let times = live.snapshot().settings().shutdown.clone();
    live.begin_stopping();
    systemd::notify("STOPPING=1");
    if !times.delay.is_zero() {
        tracing::info!("no longer ready; serving for another {}", humantime::format_duration(times.delay));
        tokio::time::sleep(times.delay).await;
    }
    tracing::info!(
        "stopping; open connections have {} to finish, or until another signal",
        humantime::format_duration(times.drain)
    );
    if tokio::time::timeout(times.drain, proxy.drain()).await.is_err() {
        tracing::warn!("cutting off {} connections", proxy.connections());
    }
}

fn greeting(live: &Live, listeners: &[Listener]) -> Result<String> {
    let policy = &live.snapshot().policy;
    let (config, compiled) = (&policy.config, &policy.compiled);
    let mut lines = Vec::new();
    for Listener { socket, terms } in listeners {
        let mut line = format!("bloomgate {} is listening on {}", env!("CARGO_PKG_VERSION"), socket.local_addr()?);
        if let Terms::Configured(number) = *terms {
            let settings = &live.snapshot().resources.listeners[number].settings;
            let traits = [
                (settings.kind == ListenerKind::Transparent, " (transparent)"),
                (settings.tls.is_some(), " (TLS)"),
                (settings.proxy_protocol.is_some(), " (PROXY protocol)"),
            ];
            line.extend(traits.iter().filter(|(has, _)| *has).map(|(_, name)| *name));
        }
        lines.push(line);
    }
    lines.push(format!("config: {}", config.origin));
    let summaries = compiled.summaries(config);
    lines.extend(summaries.iter().map(|list| format!("list {}", lists::headline(list))));
    lines.extend(advice::lines(config, &summaries));
    let mut notes = config.shadowed_groups();
    for list in compiled.missing(config).filter(|list| config.enforces(list)) {
        notes.push(format!("requests that list \"{}\" could decide get 503 until it has been downloaded", list.name));
    }
    notes.extend((!config.settings.enforce).then(|| "enforce = false, so blocks are only logged".into()));
    if config.origin == Origin::Demo {
        notes.push(
            "this is a demo list; for a real one, run `bloomgate --list preset:ads`, or `bloomgate init` for a config"
                .into(),
        );
    }
    lines.extend(notes.iter().map(|text| format!("note: {text}")));
    lines.extend(live.addresses.admin.map(|address| {
        format!("dashboard: http://{}/ (sign in with `bloomgate dashboard`)", Addresses::reachable(address))
    }));
    let is_starter = config.lists.iter().any(|list| list.name == "starter");
    let example = if is_starter { "blocked.test" } else { "example.com" };
    lines.extend(
        live.addresses
            .proxy
            .first()
            .map(|&address| format!("try: curl -i -x http://{} http://{example}/", Addresses::reachable(address))),
    );
    Ok(lines.iter().map(|line| format!("{}\n", printable(line))).collect())
}
