use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Message, Output, Sandbox, Wire, eventually};

/// A proxy process, which is killed when this is dropped.
pub struct Running {
    pub sandbox: Sandbox,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    child: Child,
    messages: Arc<Mutex<String>>,
    log: Arc<Mutex<String>>,
}

fn collect(output: Option<impl Read + Send + 'static>) -> Arc<Mutex<String>> {
    let text = Arc::new(Mutex::new(String::new()));
    let shared = text.clone();
    let lines = output.into_iter().flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
    std::thread::spawn(move || lines.for_each(|line| shared.lock().unwrap().push_str(&(line + "\n"))));
    text
}

impl Running {
    pub fn start(sandbox: Sandbox, mut command: Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (messages, log) = (collect(child.stderr.take()), collect(child.stdout.take()));
        let unknown = SocketAddr::from(([0; 4], 0));
        let mut running = Self { sandbox, address: unknown, admin: unknown, child, messages, log };
        eventually("a greeting", || running.messages().contains("try: curl") || running.messages().contains("error: "));
        let greeting = running.messages();
        let after = |start: &str| greeting.split_once(start)?.1.split(['/', ' ']).next()?.parse().ok();
        (running.address, running.admin) =
            after("-x http://").zip(after("dashboard: http://")).unwrap_or_else(|| panic!("{greeting}"));
        running
    }

    /// Kills the process, as a power cut would.
    pub fn into_sandbox(mut self) -> Sandbox {
        std::mem::replace(&mut self.sandbox, Sandbox::empty())
    }

    pub fn messages(&self) -> String {
        self.messages.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_message(&self, text: &str) {
        eventually(text, || self.messages().contains(text));
    }

    #[track_caller]
    pub fn log(&self, lines: usize) -> Vec<Value> {
        eventually("log lines", || self.log.lock().unwrap().lines().count() >= lines);
        self.log.lock().unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGHUP, and waits for it to succeed or fail.
    pub fn reload(&self) {
        let outcomes = || {
            self.messages()
                .lines()
                .filter(|line| line.contains("reloaded;") || line.contains("the reload left"))
                .count()
        };
        let before = outcomes();
        self.signal(Signal::HUP);
        eventually("a reload", || outcomes() > before);
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("an exit", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    /// The address of the first listener whose line in the greeting ends so.
    pub fn listener(&self, ending: &str) -> SocketAddr {
        let messages = self.messages();
        let address = |line: &str| line.split_once("listening on ")?.1.split(' ').next()?.parse().ok();
        messages.lines().filter(|line| line.ends_with(ending)).find_map(address).unwrap()
    }

    pub fn wire(&self) -> Wire {
        Wire::to(self.address)
    }

    pub fn get(&self, url: &str) -> Message {
        self.wire().get(url, "")
    }

    pub fn status(&self, url: &str) -> u16 {
        self.get(url).status()
    }

    pub fn connect(&self, authority: impl std::fmt::Display) -> (Wire, Message) {
        let mut wire = self.wire();
        wire.send(format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"));
        let answer = wire.head().unwrap();
        (wire, answer)
    }

    #[track_caller]
    pub fn tunnel(&self, authority: impl std::fmt::Display) -> Wire {
        let (wire, answer) = self.connect(authority);
        assert_eq!(answer.status(), 200, "{}", answer.head);
        wire
    }

    pub fn admin_get(&self, path: &str) -> Message {
        Wire::to(self.admin).get(path, "")
    }

    pub fn token(&self) -> String {
        self.sandbox.read("state/admin-token").trim().into()
    }

    pub fn api(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let (mut wire, token, length) = (Wire::to(self.admin), self.token(), body.len());
        wire.send(format!("{method} /api/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{body}"));
        let answer = wire.message().unwrap();
        (answer.status(), serde_json::from_slice(&answer.body).unwrap())
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.admin_get("/metrics").text();
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("bloomgate_{name} ")));
        value.unwrap_or_else(|| panic!("no {name} in\n{text}")).parse().unwrap()
    }

    /// Asks the running proxy, with no request that could leave the machine. `question` is a host, or a query.
    pub fn blocks(&self, question: &str) -> bool {
        let (status, answer) = self.api("GET", &format!("why?url={question}"), "");
        assert_eq!(status, 200, "{answer}");
        answer["verdict"] == "block"
    }

    pub fn has_metric(&self, name: &str) -> bool {
        self.admin_get("/metrics").text().contains(&format!("bloomgate_{name} 1\n"))
    }

    /// Runs a command that talks to this proxy.
    pub fn command(&self, arguments: &str) -> Output {
        Output::of(self.sandbox.command(arguments).env("BLOOMGATE_ADMIN_LISTEN", self.admin.to_string()), "")
    }

    #[cfg(target_os = "linux")]
    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    #[cfg(target_os = "linux")]
    pub fn heap_kilobytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the proxy said:\n{}", self.messages());
        } else {
            assert!(!self.messages().contains("panicked"), "{}", self.messages());
        }
    }
}
