//! Drives the machine through random edits, faults, downloads and reloads on a clock of its own, and holds it
//! to a simple model: the world knows what is on disk and since when, and so what must be in force by now.

use std::collections::{BTreeMap, HashMap};

use super::watch::{BUSY_LIMIT, OPEN_LIMIT};
use super::*;

const STEP: Duration = Duration::from_millis(100);
const STEPS_A_POLL: u64 = 5;
/// From a finished edit to its being in force: two polls, the quiet time and a job.
const PROMPT: Duration = Duration::from_millis(2700);
const LARGE_JOB: Duration = Duration::from_secs(8);
const REFRESH: Duration = Duration::from_secs(20);

/// Lists are known by number. A config is its own number and its lists'.
const ALLOW: u128 = 1;
const BLOCK: u128 = 2;
const OWN: u128 = 3;
const LARGE: u128 = 4;
const EXTRA: u128 = 5;
const FEED: u128 = 6;
const EXTRA_FEED: u128 = 7;
type Config = (u64, Vec<u128>);

/// One state of a file. Its number is its stamp, and rises with each write.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Content {
    number: u64,
    rules: u64,
    is_broken: bool,
}

#[derive(Clone, Copy)]
struct File {
    content: Content,
    is_open: bool,
    touched: Instant,
}

enum Pending {
    Read(JobId, Vec<(u128, Option<Content>)>),
    Download(u128),
}

struct World {
    random: fastrand::Rng,
    now: Now,
    writes: u64,
    files: BTreeMap<u128, File>,
    config: Config,
    config_file: File,
    allow_audience: u64,
    is_server_up: BTreeMap<u128, bool>,
    retry_after: HashMap<u128, SystemTime>,
    last_download: HashMap<u128, Instant>,
    pending: Vec<(Instant, Pending)>,
    /// For each open order: what was on disk when it was given.
    orders: HashMap<OrderId, (u64, BTreeMap<u128, File>)>,
    last_reload: Option<Instant>,
    /// When a read of each list that included a large one last ended, or will.
    slow_until: HashMap<u128, Instant>,
    seen: BTreeMap<&'static str, u64>,
}

impl World {
    fn new(seed: u64) -> (Self, Machine<Config, Content>) {
        let now = Now::read();
        let file = |number| File {
            content: Content { number, rules: 200, is_broken: false },
            is_open: false,
            touched: now.monotonic,
        };
        let world = Self {
            random: fastrand::Rng::with_seed(seed),
            now,
            writes: 100,
            files: (ALLOW..=FEED).map(|key| (key, file(key as u64))).collect(),
            config: (99, vec![ALLOW, BLOCK, OWN, LARGE, FEED]),
            config_file: file(99),
            allow_audience: 0,
            is_server_up: [(FEED, true), (EXTRA_FEED, false)].into(),
            retry_after: HashMap::new(),
            last_download: HashMap::new(),
            pending: Vec::new(),
            orders: HashMap::new(),
            last_reload: None,
            slow_until: HashMap::new(),
            seen: BTreeMap::new(),
        };
        let versions = world.config.1.iter().map(|key| Some((world.files[key].content, 200))).collect();
        let machine = Machine::new(now, world.setup(), observation(Some(&world.config_file)), versions, seed);
        (world, machine)
    }

    fn setup(&self) -> Setup<Config> {
        let source = |&key: &u128| SourceSpec {
            key,
            name: key.to_string(),
            kind: match key {
                OWN => SourceKind::OwnRules,
                FEED | EXTRA_FEED => SourceKind::Subscription(key),
                _ => SourceKind::File,
            },
            guards_size: is_guarded(key),
            audience: (key == ALLOW).then_some(self.allow_audience),
            is_required: true,
            observation: self.observe(key),
        };
        let feed = |&key: &u128| {
            let record = FeedRecord { retry_after: self.retry_after.get(&key).copied(), ..FeedRecord::default() };
            FeedSpec { key, refresh: Some(REFRESH), request: 0, record }
        };
        let lists = &self.config.1;
        let feeds = lists.iter().filter(|key| **key >= FEED).map(feed).collect();
        Setup { config: self.config.clone(), sources: lists.iter().map(source).collect(), feeds }
    }

    fn observe(&self, key: u128) -> Observation {
        Observation { is_large: key == LARGE, ..observation(self.files.get(&key)) }
    }

    fn poll(&self, machine: &mut Machine<Config, Content>) {
        machine.observe_config(self.now, observation(Some(&self.config_file)));
        (ALLOW..=EXTRA_FEED).for_each(|key| machine.observe_source(self.now, key, self.observe(key)));
    }

    fn new_file(&mut self, rules: u64, is_broken: bool) -> File {
        self.writes += 1;
        File { content: Content { number: self.writes, rules, is_broken }, is_open: false, touched: self.now.monotonic }
    }

    fn write(&mut self, key: u128, rules: u64, is_broken: bool) {
        let file = self.new_file(rules, is_broken);
        self.files.insert(key, file);
    }

    /// One random deed of an operator, a program or a publisher.
    fn stir(&mut self, machine: &mut Machine<Config, Content>) {
        let key = self.random.u128(ALLOW..=EXTRA);
        let feed = self.random.u128(FEED..=EXTRA_FEED);
        match self.random.u8(..14) {
            0..=3 => self.write(key, 200 + self.writes % 50, false),
            4 => self.write(key, self.writes % 2 * 60, false),
            5 => self.write(key, 200, true),
            6 => {
                self.write(key, 200, false);
                self.files.entry(key).and_modify(|file| file.is_open = true);
            }
            7 | 8 => {
                let is_broken = self.random.u8(..4) == 0;
                self.config_file = self.new_file(0, is_broken);
                self.config = (self.writes, vec![ALLOW, BLOCK, OWN, LARGE]);
                self.config.1.extend([EXTRA, FEED, EXTRA_FEED].into_iter().filter(|_| self.random.bool()));
            }
            9 => drop(self.is_server_up.insert(feed, self.random.bool())),
            10 => drop(self.files.remove(&feed)),
            11 => {
                self.last_reload = Some(self.now.monotonic);
                self.give(machine, Order::Reload);
            }
            12 => {
                self.write(OWN, 5, false);
                self.give(machine, Order::OwnRules);
            }
            _ => {
                for file in self.files.values_mut().filter(|file| file.is_open) {
                    (file.is_open, file.touched) = (false, self.now.monotonic);
                }
            }
        }
    }

    fn give(&mut self, machine: &mut Machine<Config, Content>, order: Order) {
        self.poll(machine);
        self.orders.insert(machine.order(order), (self.config.0, self.files.clone()));
    }

    fn finish_jobs(&mut self, machine: &mut Machine<Config, Content>) {
        let now = self.now;
        let finished: Vec<_> = self.pending.extract_if(.., |(time, _)| *time <= now.monotonic).collect();
        for (_, job) in finished {
            match job {
                Pending::Read(job, contents) => {
                    for (key, content) in contents {
                        let outcome =
                            content.filter(|content| !content.is_broken).map(|content| (content, content.rules));
                        let stamp = content.map(|content| Stamp(content.number));
                        machine.source_read(now, job, key, Reading { stamp, outcome: outcome.ok_or("broken".into()) });
                    }
                }
                Pending::Download(feed) => {
                    let mut record = FeedRecord::default();
                    if self.is_server_up[&feed] {
                        self.write(feed, 200, false);
                    } else {
                        record.error = Some("down".into());
                        record.retry_after = self.random.bool().then(|| now.wall + Duration::from_secs(15));
                    }
                    self.retry_after.extend(record.retry_after.map(|time| (feed, time)));
                    self.poll(machine);
                    machine.downloaded(now, feed, record);
                }
            }
        }
    }

    fn start_jobs(&mut self, machine: &mut Machine<Config, Content>) {
        while let Some(action) = machine.next_action(self.now) {
            let now = self.now.monotonic;
            match action {
                Action::ReadConfig => {
                    let outcome =
                        if self.config_file.content.is_broken { Err("broken".into()) } else { Ok(self.setup()) };
                    machine.config_read(self.now, Some(Stamp(self.config_file.content.number)), outcome);
                }
                Action::Read { job, sources } => {
                    let content = |key| self.files.get(&key).map(|file| file.content);
                    let is_slow =
                        sources.iter().any(|&(key, _)| key == LARGE && content(key).as_ref() != machine.version(key));
                    let end = now + if is_slow { LARGE_JOB } else { STEP };
                    let contents: Vec<_> = sources.iter().map(|&(key, _)| (key, content(key))).collect();
                    self.slow_until.extend(contents.iter().map(|(key, _)| (*key, if is_slow { end } else { now })));
                    self.pending.push((end, Pending::Read(job, contents)));
                }
                Action::Download { feed, .. } => {
                    assert!(
                        self.retry_after.get(&feed).is_none_or(|time| *time <= self.now.wall),
                        "Retry-After was ignored"
                    );
                    self.last_download.insert(feed, now);
                    self.pending.push((now + STEP * self.random.u32(1..20), Pending::Download(feed)));
                }
            }
        }
    }

    fn saw(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn check_orders(&mut self, machine: &mut Machine<Config, Content>) {
        for (id, order, failures) in machine.finished_orders(self.now) {
            let (config, files) = self.orders.remove(&id).unwrap();
            self.saw(if failures.is_empty() { "an order that succeeded" } else { "an order that failed" });
            if !failures.is_empty() {
                continue;
            }
            let lists = if matches!(order, Order::Reload) { machine.in_force().config.1.clone() } else { vec![OWN] };
            assert!(
                !matches!(order, Order::Reload) || machine.in_force().config.0 >= config,
                "success with the old config"
            );
            // A list that a still newer config brought is not this order's.
            for key in lists.into_iter().filter(|key| files.contains_key(key) && self.files.contains_key(key)) {
                assert!(
                    machine.version(key).unwrap().number >= files[&key].content.number,
                    "success with an old list {key}"
                );
            }
        }
    }

    /// `before` is what was in force a step ago.
    fn check_lists(&mut self, machine: &Machine<Config, Content>, before: &HashMap<u128, Content>, is_polled: bool) {
        let (now, holds) = (self.now.monotonic, machine.holds(self.now));
        for &key in &machine.in_force().config.1 {
            let version = *machine.version(key).expect("a config came into force without one of its lists");
            assert!(!version.is_broken);
            if let Some(old) = before.get(&key) {
                assert!(version.number >= old.number, "list {key} went back");
                let is_confirmed = self.last_reload.is_some_and(|time| now - time <= 2 * LARGE_JOB + PROMPT);
                assert!(!is_guarded(key) || !crate::lists::has_collapsed(old.rules, version.rules) || is_confirmed);
            }
            let Some(file) = self.files.get(&key).copied().filter(|file| file.content != version) else { continue };
            let is_shown = holds.iter().any(|hold| hold.subject == Subject::List(key.to_string()));
            assert!(is_shown || !is_polled, "list {key} is held back unseen");
            let is_doubtful = is_guarded(key) && crate::lists::has_collapsed(version.rules, file.content.rules);
            if file.content.is_broken || is_doubtful {
                self.saw("a list that stands refused");
                continue;
            }
            // Only a reload puts a list in one job with the large one, and a later edit overtakes that.
            let is_with_large = self.slow_until.get(&key).is_some_and(|end| now <= *end);
            let own_time = if key == LARGE { 2 * LARGE_JOB } else { Duration::ZERO };
            let limit = PROMPT + own_time + if file.is_open { OPEN_LIMIT } else { Duration::ZERO };
            assert!(now - file.touched <= limit || is_with_large, "list {key} is late: {holds:?}");
            self.saw("a change on its way");
        }
    }

    fn check_config(&mut self, machine: &Machine<Config, Content>, is_polled: bool) {
        let now = self.now.monotonic;
        for feed in &machine.in_force().feeds {
            let overdue = self.last_download.get(&feed.key).is_some_and(|time| now - *time > REFRESH + 2 * PROMPT);
            assert!(!overdue || !self.seen_in_force(feed.key), "feed {} went stale", feed.key);
        }
        if machine.in_force().config == self.config {
            return assert!(!self.config_file.content.is_broken);
        }
        let hold = machine.holds(self.now).into_iter().find(|hold| hold.subject == Subject::Config);
        assert!(hold.is_some() || !is_polled, "the config is held back unseen");
        let is_sound = |key: &u128| match self.files.get(key) {
            Some(file) => !file.content.is_broken && !file.is_open && now - file.touched > PROMPT + 2 * LARGE_JOB,
            None => false,
        };
        // What is in force already can only hold a config up by breaking along with it.
        let is_excused = |key: &u128| {
            let is_old_fault =
                self.files.get(key).is_none_or(|file| file.touched + PROMPT + 2 * LARGE_JOB < self.config_file.touched);
            machine.in_force().config.1.contains(key) && (*key >= FEED || is_old_fault)
        };
        if !self.config_file.content.is_broken && self.config.1.iter().all(|key| is_sound(key) || is_excused(key)) {
            assert!(now - self.config_file.touched <= PROMPT + LARGE_JOB, "the config is late: {hold:?}");
        } else {
            self.saw("a config that waits");
        }
    }

    /// A feed that has just come back into the config has had no time to be fetched.
    fn seen_in_force(&self, feed: u128) -> bool {
        self.now.monotonic - self.config_file.touched > 2 * PROMPT
            && self.retry_after.get(&feed).is_none_or(|time| *time + PROMPT < self.now.wall)
    }

    fn step(&mut self, machine: &mut Machine<Config, Content>, step: u64) {
        self.now = Now { monotonic: self.now.monotonic + STEP, wall: self.now.wall + STEP };
        let in_force = |key: &u128| Some((*key, *machine.version(*key)?));
        let before = machine.in_force().config.1.iter().filter_map(in_force).collect();
        self.finish_jobs(machine);
        let is_polled = step.is_multiple_of(STEPS_A_POLL);
        if is_polled {
            self.poll(machine);
        }
        self.start_jobs(machine);
        self.check_orders(machine);
        self.check_lists(machine, &before, is_polled);
        self.check_config(machine, is_polled);
    }
}

fn is_guarded(key: u128) -> bool {
    matches!(key, BLOCK | LARGE | EXTRA)
}

fn observation(file: Option<&File>) -> Observation {
    Observation {
        stamp: file.map(|file| Stamp(file.content.number)),
        is_open: file.map(|file| file.is_open),
        ..Observation::default()
    }
}

#[test]
fn in_any_order_of_events_what_was_written_is_in_force_or_is_shown_as_held_back() {
    let mut seen = BTreeSet::new();
    for seed in 0..120 {
        eprintln!("seed {seed}");
        let (mut world, mut machine) = World::new(seed);
        let steps_a_deed = [4, 20, 100][seed as usize % 3];
        for step in 0..1500 {
            if step < 1200 && world.random.u8(..steps_a_deed) == 0 {
                world.stir(&mut machine);
            }
            world.step(&mut machine, step);
        }
        assert!(world.orders.is_empty(), "an order was never answered");
        seen.extend(world.seen.into_keys());
    }
    assert_eq!(seen.len(), 5, "{seen:?}");
}

#[test]
fn a_list_that_never_stops_changing_is_read_within_its_bound() {
    for (is_open, bound) in [(false, BUSY_LIMIT), (true, OPEN_LIMIT)] {
        let (mut world, mut machine) = World::new(1);
        let mut written_at = HashMap::from([(BLOCK as u64, world.now.monotonic)]);
        for step in 0..2000 {
            if step % 7 == 0 {
                world.write(BLOCK, 200 + step, false);
                world.files.entry(BLOCK).and_modify(|file| file.is_open = is_open);
                written_at.insert(world.writes, world.now.monotonic);
            }
            world.step(&mut machine, step);
            assert!(world.now.monotonic - written_at[&machine.version(BLOCK).unwrap().number] <= bound + PROMPT);
        }
    }
}

#[test]
fn a_rewrite_that_outlasts_the_bound_takes_no_rules_away_until_it_ends() {
    let (mut world, mut machine) = World::new(1);
    for step in 0..1500 {
        world.write(BLOCK, 110 + step / 20, false);
        world.files.entry(BLOCK).and_modify(|file| file.is_open = true);
        world.step(&mut machine, step);
        assert_eq!(machine.version(BLOCK).unwrap().rules, 200);
    }
    world.write(BLOCK, 190, false);
    (0..30).for_each(|step| world.step(&mut machine, step));
    assert_eq!(machine.version(BLOCK).unwrap().rules, 190);
}

#[test]
fn a_config_waits_for_a_list_that_broke_with_it_and_not_for_one_that_was_broken_before() {
    let (mut world, mut machine) = World::new(1);
    let mut edit_config = |world: &mut World| {
        world.config_file = world.new_file(0, false);
        world.config.0 = world.writes;
        (0..50).for_each(|step| world.step(&mut machine, step));
        machine.in_force().config == world.config
    };
    world.write(ALLOW, 200, true);
    assert!(!edit_config(&mut world));
    assert!(edit_config(&mut world));
}
