//! Who gets which lists, and which rule wins.

use crate::support::*;

const STAFF: &str = "--client 10.0.1.1";
const EXAM: &str = "--client 10.0.2.1";
const PUPILS: &str = "--client 10.0.3.1";

pub fn school(top: &str) -> Sandbox {
    let allow = |name| format!("[[list]]\npath = '{name}.txt'\naction = 'allow'\n");
    let groups = "
        [[group]]\nname = 'staff'\nclients = '10.0.1.0/24'\nlists = ['ads', 'staff-ok']
        [[group]]\nname = 'exam'\nclients = '10.0.2.0/24'\ndefault = 'block'\nlists = 'exam-ok'
        [[group]]\nname = 'pupils'\nclients = '10.0.3.0/24'
        [[group]]\nname = 'kiosk'\nclients = '10.0.4.0/24'\ndefault = 'block'";
    let lists = ["staff-ok", "exam-ok", "general"].map(allow).concat();
    let sandbox = Sandbox::new(&format!("{top}\n{lists}{groups}"), "social.test\nvideo.test\nquiz.test\n");
    sandbox.write("staff-ok.txt", "social.test");
    sandbox.write("exam-ok.txt", "quiz.test");
    sandbox.write("general.txt", "video.test");
    sandbox
}

#[test]
fn an_allow_list_that_a_group_names_reaches_nobody_else() {
    let sandbox = school("");
    sandbox.assert_verdicts(STAFF, &["video.test", "quiz.test"], &["social.test"]);
    for others in ["", PUPILS] {
        sandbox.assert_verdicts(others, &["social.test", "quiz.test"], &["video.test"]);
    }
    sandbox.assert_verdicts(EXAM, &["social.test", "video.test", "fine.test"], &["quiz.test"]);
    sandbox.assert_verdicts("--client 10.0.4.1", &["video.test", "quiz.test"], &[]);
    let reach =
        ["\"staff-ok\" reaches group \"staff\"\n", "\"general\" reaches group \"pupils\", clients in no group\n"];
    assert_has(&sandbox.run("validate").err, &reach);
    assert_has(&sandbox.start().messages(), &reach);
}

#[test]
fn the_top_level_lists_are_those_of_clients_in_no_group_and_of_groups_that_name_none() {
    let sandbox = school("lists = ['ads', 'staff-ok']");
    for others in ["", PUPILS] {
        sandbox.assert_verdicts(others, &["video.test"], &["social.test"]);
    }
    sandbox.assert_verdicts("--client 10.0.4.1", &["social.test"], &[]);
    sandbox.run("validate --strict").fails_with(&["\"general\" reaches no client"]);
    school("lists = ['adz']").run("validate").fails_with(&["`lists` names the list \"adz\""]);
}

#[test]
fn a_group_that_blocks_by_default_is_opened_only_by_what_names_it() {
    let proxy = school("").start();
    let is_open = |client: &str| !proxy.blocks(&format!("social.test&client={client}"));
    assert_has(&proxy.command("pause 5m").err, &["\"exam\" blocks by default"]);
    assert_eq!(["10.0.2.1", "10.0.3.1"].map(is_open), [false, true]);
    proxy.command("pause 0").success();
    proxy.command("pause 5m --client 10.0.2.7").success();
    assert_eq!(["10.0.2.1", "10.0.2.7"].map(is_open), [false, true]);
    proxy.command("pause 5m --group exam").success();
    assert_eq!(["10.0.2.1", "10.0.3.1", "10.0.4.1"].map(is_open), [true, false, false]);
    proxy.command("pause 0 --group exma").fails_with(&["no group"]);
    proxy.command("pause 0 --group exam").success();
    proxy.command("pause 5m --group exams").fails_with(&["no group \"exams\"", "staff, exam"]);

    assert_has(&proxy.command("allow social.test").err, &["group \"exam\"", "needs a rule that names it"]);
    assert_eq!(["10.0.2.1", "10.0.3.1"].map(is_open), [false, true]);
    proxy.command("allow --group exam social.test").success();
    assert_eq!(["10.0.2.1", "10.0.4.1"].map(is_open), [true, false]);
    proxy.command("block quiz.test/answers").success();
    assert!(proxy.blocks("http://quiz.test/answers&client=10.0.2.1"));
}

#[test]
fn under_default_block_the_narrower_rule_wins_and_a_tie_goes_to_allow() {
    let feed = "raw.hub.test/payload\nbad.hub.test\ntie.test\nwide.test\n||hub.test/*.exe\n||cdn.*^\n192.0.2.64/26\n";
    let allowed =
        "hub.test\ntie.test\nok.wide.test\nbad.hub.test/fine\nhub.test/tool.exe\ncdn.test\n192.0.2.0/24\n192.0.2.70\n";
    let blocked = ["http://raw.hub.test/payload/1", "bad.hub.test", "wide.test", "http://hub.test/a.exe", "192.0.2.65"];
    let passed = [
        "http://raw.hub.test/other",
        "tie.test",
        "ok.wide.test",
        "http://bad.hub.test/fine",
        "http://hub.test/tool.exe",
        "cdn.test",
        "192.0.2.70",
    ];
    let sandbox = Sandbox::new("default = 'block'\n[[list]]\npath = 'ok.txt'\naction = 'allow'", feed);
    sandbox.write("ok.txt", allowed);
    sandbox.assert_verdicts("", &blocked, &passed);
    let why = sandbox.run("check --why http://raw.hub.test/payload").out;
    assert_has(&why, &["raw.hub.test/payload in ads (block): decides", "hub.test in ok (allow): outranked"]);

    sandbox.configure("[[list]]\npath = 'ok.txt'\naction = 'allow'");
    sandbox.assert_verdicts("", &["wide.test"], &["http://raw.hub.test/payload/1", "bad.hub.test"]);
}

#[test]
fn a_group_can_name_one_category() {
    let settings = |entry: &str| {
        format!(
            "[[list]]\npath = 'ut1'\ncategories = ['games', 'malware']\n[[group]]\nname = 'staff'\nclients = '10.0.1.1'\nlists = '{entry}'"
        )
    };
    let sandbox = Sandbox::new(&settings("ut1/malware"), "");
    sandbox.write("ut1/games/domains", "games.test");
    sandbox.write("ut1/malware/domains", "malware.test");
    sandbox.assert_verdicts(STAFF, &["malware.test"], &["games.test"]);
    sandbox.assert_verdicts("", &["malware.test", "games.test"], &[]);
    sandbox.configure(&settings("ut1/adult"));
    sandbox.run("validate").fails_with(&["\"ut1/adult\"", "`categories`"]);
}

#[test]
fn check_judges_as_of_a_time() {
    let hours = "days = 'mon,wed'\nhours = '08:30-12:30,13:30-15:30'\ntime_zone = 'Europe/Paris'";
    let sandbox = Sandbox::new(&format!("[[list]]\npath = 'lessons.txt'\n{hours}"), "");
    sandbox.write("lessons.txt", "games.test");
    sandbox.assert_verdicts("--at 2027-01-06T13:00Z", &["games.test"], &[]);
    sandbox.assert_verdicts("--at 2027-01-06T13:00+01:00", &[], &["games.test"]);
    let local = Output::of(sandbox.command("check --at 2027-01-04T09:00 games.test").env("TZ", "Europe/Paris"), "");
    assert_eq!(local.code, 1, "{local:?}");
    sandbox.run("check --at soon games.test").fails_with(&["expected a time"]);
}
