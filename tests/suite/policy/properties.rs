//! Random configs and traffic. Every request goes to a parent proxy of our own, so no name is resolved.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::support::*;

const HOSTS: [&str; 5] = ["a.test", "x.a.test", "y.x.a.test", "b.test", "x.b.test"];
const PORTS: [u16; 3] = [80, 443, 8443];
const PATHS: [&str; 4] = ["/", "/p", "/p/q", "/r"];
/// The first two are groups, and the last is in none.
const CLIENTS: [(&str, u8); 3] = [("one", 2), ("two", 3), ("no-group", 4)];
const LISTS: [(&str, &str); 5] =
    [("ads", "block"), ("feed", "block"), ("never", "force-block"), ("ok", "allow"), ("also-ok", "allow")];

#[derive(Clone, Debug)]
struct Setup {
    default: &'static str,
    inspects: bool,
    top_lists: Option<Vec<String>>,
    /// Each group's `default` and `lists`.
    groups: [(Option<&'static str>, Option<Vec<String>>); 2],
    /// Allow lists beyond the usual ones.
    added: Vec<String>,
    enforce: bool,
    on_trial: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    client: usize,
    is_https: bool,
    host: &'static str,
    port: u16,
    path: &'static str,
}

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

fn rules(random: &mut Rng, most: usize) -> String {
    let rule = |_| {
        let port = if random.u8(..5) == 0 { format!(":{}", pick(random, &PORTS)) } else { String::new() };
        let path = if random.bool() { pick(random, &PATHS) } else { "" };
        format!("{}{}{port}{path}\n", pick(random, &["", "", "="]), pick(random, &HOSTS))
    };
    (0..most).map(rule).collect()
}

impl Setup {
    /// Also writes its lists and some own rules.
    fn random(random: &mut Rng, sandbox: &Sandbox) -> Self {
        for (name, action) in LISTS {
            let most = if action == "force-block" { random.usize(..2) } else { random.usize(1..4) };
            sandbox.write(&format!("{name}.txt"), rules(random, most));
        }
        for file in ["state/my-allow.txt", "state/my-block.txt"] {
            sandbox.write(file, format!("{}{}", pick(random, &["", "{ group = 'one' } "]), rules(random, 1)));
        }
        let names = |random: &mut Rng| {
            let chosen = LISTS.iter().filter(|_| random.bool()).map(|(name, _)| name.to_string()).collect();
            random.bool().then_some(chosen)
        };
        Self {
            default: pick(random, &["allow", "block"]),
            inspects: random.bool(),
            top_lists: names(random),
            groups: [(); 2].map(|()| (pick(random, &[None, Some("allow"), Some("block")]), names(random))),
            added: Vec::new(),
            enforce: true,
            on_trial: None,
        }
    }

    fn write(&self, sandbox: &Sandbox, parent: &Origin) {
        let lists =
            |names: &Option<Vec<String>>| names.as_ref().map_or(String::new(), |names| format!("lists = {names:?}\n"));
        let mut text = format!("default = '{}'\nenforce = {}\n{}", self.default, self.enforce, lists(&self.top_lists));
        text += &format!("upstream.proxy = '{}'\n", parent.url(""));
        text += &format!("inspect.mode = '{}'\n", if self.inspects { "listed" } else { "off" });
        for (name, action) in LISTS.into_iter().chain(self.added.iter().map(|name| (name.as_str(), "allow"))) {
            let enforce = self.on_trial != Some(name);
            text +=
                &format!("[[list]]\nname = '{name}'\npath = '{name}.txt'\naction = '{action}'\nenforce = {enforce}\n");
        }
        for ((name, client), (default, names)) in CLIENTS.iter().zip(&self.groups) {
            text += &format!("[[group]]\nname = '{name}'\nclients = '127.0.0.{client}'\n{}", lists(names));
            text.extend(default.map(|default| format!("default = '{default}'\n")));
        }
        sandbox.write("bloomgate.toml", text);
    }
}

impl Request {
    fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for (client, host) in (0..CLIENTS.len()).flat_map(|client| HOSTS.map(|host| (client, host))) {
            for (port, path) in PORTS.into_iter().flat_map(|port| PATHS.map(|path| (port, path))) {
                all.push(Self { client, is_https: port != 80, host, port, path });
            }
        }
        all
    }

    fn some(random: &mut Rng) -> BTreeSet<Self> {
        random.choose_multiple(Self::all(), 40).into_iter().collect()
    }

    fn url(&self) -> String {
        format!("{}://{}:{}{}", if self.is_https { "https" } else { "http" }, self.host, self.port, self.path)
    }
}

/// The requests that `check` blocks.
fn checked(sandbox: &Sandbox) -> BTreeSet<Request> {
    let mut blocked = BTreeSet::new();
    for requests in Request::all().chunk_by(|a, b| a.client == b.client) {
        let input: String = requests.iter().map(|request| request.url() + "\n").collect();
        let output = sandbox.feed(&format!("check --client 127.0.0.{}", CLIENTS[requests[0].client].1), input);
        assert_eq!(output.out.lines().count(), requests.len(), "{}", output.err);
        blocked.extend(
            requests
                .iter()
                .zip(output.out.lines())
                .filter(|(_, line)| line.starts_with("block"))
                .map(|(request, _)| *request),
        );
    }
    blocked
}

struct Trial {
    proxy: Running,
    parent: Origin,
    authority: String,
}

impl Trial {
    fn start() -> Self {
        // A tunnel ends at its first bytes, which tells the client that it was let through.
        let parent = Origin::raw(|mut wire| {
            while !wire.head()?.head.starts_with("CONNECT") {
                wire.send(ok(""));
            }
            wire.send("HTTP/1.1 200 OK\r\n\r\n").bytes(1).map(drop)
        });
        let sandbox = Sandbox::new("", "");
        sandbox.run("ca init").success();
        Self { authority: sandbox.read("state/ca.pem"), proxy: sandbox.start(), parent }
    }

    fn apply(&self, setup: &Setup) {
        setup.write(&self.proxy.sandbox, &self.parent);
        self.proxy.command("reload").success();
    }

    fn is_blocked(&self, request: &Request) -> bool {
        let mut wire = Wire::from([127, 0, 0, CLIENTS[request.client].1], self.proxy.address);
        if !request.is_https {
            return wire.get(&request.url(), "").status() == 403;
        }
        if wire.send(format!("CONNECT {}:{} HTTP/1.1\r\n\r\n", request.host, request.port)).head().unwrap().status()
            == 403
        {
            return true;
        }
        let Ok(mut inside) = secure(wire, request.host, &self.authority) else { return false };
        inside.send(format!("GET {} HTTP/1.1\r\nHost: {}\r\n\r\n", request.path, request.host)).head().unwrap().status()
            == 403
    }

    /// The requests that are blocked, and those that are logged as `would-block`.
    fn send(&self, requests: &BTreeSet<Request>) -> (BTreeSet<Request>, BTreeSet<Request>) {
        let findings = || {
            let metrics = self.proxy.admin_get("/metrics").text();
            let of_each_group = metrics.lines().filter(|line| line.starts_with("bloomgate_requests_total"));
            of_each_group.filter_map(|line| line.split_once("\"would-block\"} ")?.1.parse::<u64>().ok()).sum::<u64>()
        };
        let (mut blocked, mut reported, mut so_far) = (BTreeSet::new(), BTreeSet::new(), findings());
        for request in requests {
            blocked.extend(self.is_blocked(request).then_some(*request));
            let before = std::mem::replace(&mut so_far, findings());
            reported.extend((so_far > before).then_some(*request));
        }
        (blocked, reported)
    }
}

#[test]
fn check_and_the_proxy_agree_and_report_only_logs_exactly_what_enforcing_blocks() {
    let (trial, mut totals) = (Trial::start(), (0, 0));
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let (setup, requests) = (Setup::random(&mut random, &trial.proxy.sandbox), Request::some(&mut random));
        trial.apply(&setup);
        let (enforced, reported) = trial.send(&requests);
        assert_eq!((&enforced, reported.len()), (&(&checked(&trial.proxy.sandbox) & &requests), 0), "{setup:?}");

        let on_trial = pick(&mut random, &[None, None, Some("ads"), Some("never")]);
        let setup = Setup { enforce: on_trial.is_some() && random.u8(..4) > 0, on_trial, ..setup };
        trial.apply(&setup);
        let (blocked, reported) = trial.send(&requests);
        assert_eq!(&blocked | &reported, enforced, "{setup:?}");
        assert_eq!(blocked, &checked(&trial.proxy.sandbox) & &requests, "{setup:?}");
        totals = (totals.0 + reported.len(), totals.1 + requests.len() - enforced.len());
    }
    assert!(totals.0 > 100 && totals.1 > 100, "{totals:?}");
}

#[test]
fn a_drafted_list_admits_the_observed_traffic_and_no_other_host_port_or_group() {
    let mut admitted = 0;
    for seed in 0..8 {
        let (trial, mut random) = (Trial::start(), Rng::with_seed(seed));
        let sandbox = &trial.proxy.sandbox;
        let mut setup = Setup { default: "block", ..Setup::random(&mut random, sandbox) };
        setup.groups.iter_mut().for_each(|group| *group = (None, Some(group.1.take().unwrap_or_default())));
        setup.top_lists.get_or_insert_default();
        setup.write(sandbox, &trial.parent);
        let blocked_before = checked(sandbox);

        trial.apply(&Setup { enforce: false, ..setup.clone() });
        let (blocked, reported) = trial.send(&Request::some(&mut random));
        let log = trial.proxy.log(blocked.len() + reported.len());
        sandbox
            .feed("draft-allow-list --out .", log.iter().map(|entry| format!("{entry}\n")).collect::<String>())
            .success();
        let [one, two] = &mut setup.groups;
        for ((name, _), lists) in CLIENTS.iter().zip([&mut one.1, &mut two.1, &mut setup.top_lists]) {
            if sandbox.path(&format!("{name}.txt")).exists() {
                setup.added.push(name.to_string());
                lists.as_mut().unwrap().push(name.to_string());
            }
        }
        trial.apply(&setup);

        let blocked_after = checked(sandbox);
        let is_same_place = |a: &Request, b: &Request| (a.client, a.host, a.port) == (b.client, b.host, b.port);
        for opened in blocked_before.symmetric_difference(&blocked_after) {
            assert!(reported.iter().any(|seen| is_same_place(seen, opened)), "{opened:?} was never seen: {setup:?}");
        }
        for request in trial.send(&reported).0 {
            let answer = trial.proxy.api(
                "GET",
                &format!("why?url={}&client=127.0.0.{}", request.url(), CLIENTS[request.client].1),
                "",
            );
            assert_ne!(answer.1["list"], "default", "{request:?} is still not admitted: {setup:?}");
        }
        admitted += (&reported - &blocked_after).len();
    }
    assert!(admitted > 50, "{admitted}");
}

#[test]
fn a_new_allow_list_that_one_group_names_changes_no_verdict_for_anyone_else() {
    let (parent, mut changed) = (Origin::hello(), 0);
    for seed in 0..24 {
        let (sandbox, mut random) = (Sandbox::new("", ""), Rng::with_seed(seed));
        let mut setup = Setup::random(&mut random, &sandbox);
        setup.groups[0].1.get_or_insert_default();
        setup.write(&sandbox, &parent);
        let before = checked(&sandbox);
        sandbox.write("new.txt", rules(&mut random, 6));
        setup.added.push("new".into());
        setup.groups[0].1.as_mut().unwrap().push("new".into());
        setup.write(&sandbox, &parent);
        let differences = &before ^ &checked(&sandbox);
        assert!(differences.iter().all(|request| request.client == 0), "{differences:?}: {setup:?}");
        changed += differences.len();
    }
    assert!(changed > 100, "{changed}");
}
