use crate::support::*;

#[test]
fn check_prints_one_line_for_each_input_in_order() {
    let sandbox = Sandbox::new("", "ads.test\nfiles.test/bad\n");
    let output = sandbox
        .feed("check", "\u{feff}http://fine.test/\r\n\r\n ads.test \nhttp://a b/\tc\x1b\nhttps://files.test/bad");
    let expected = "allow\thttp://fine.test/\nblock\tads.test\tads\tads.test\n\
        invalid\thttp://a b/\\tc\\u{1b}\tthe host is not a valid name or address\nallow\thttps://files.test/bad\n";
    assert_eq!((output.code, &*output.out), (1, expected));
    assert_has(&output.err, &["config: bloomgate.toml", "files.test/bad in \"ads\", but that needs inspection"]);
    assert_eq!([sandbox.run("check fine.test").code, sandbox.run("check --list missing.txt fine.test").code], [0, 2]);
    let too_long = sandbox.feed("check", format!("http://fine.test/{}\nads.test\n", "x".repeat(1 << 20))).out;
    assert_eq!(too_long.lines().map(|line| &line[..5]).collect::<Vec<_>>(), ["inval", "block"]);
}

#[test]
fn why_shows_every_matching_rule_with_its_line_and_which_won() {
    let sandbox = Sandbox::new(
        "[[list]]\npath = 'mine.txt'\naction = 'allow'",
        "! Title\n||ads.test^\n@@||x.ads.test^\n||x.ads.test/path\n",
    );
    sandbox.write("mine.txt", "\n=x.ads.test\n");
    let why = sandbox.run("check --why HTTPS://X.ads.test./a/../path").success();
    assert_has(
        &why,
        &[
            "canonical: https://x.ads.test/path",
            "filter:    maybe",
            "=x.ads.test in mine (allow): decides",
            "mine.txt:2:",
        ],
    );
    assert_has(&why, &["lifted by @@x.ads.test", "ads.txt:2: ||ads.test^", "ads.txt:4:", "only with inspection"]);
}

#[test]
fn a_config_error_names_its_line_or_variable() {
    for (settings, causes) in [
        ("\n[log]\nacess = 'all'", &["line 3", "acess"][..]),
        ("listen = 'nowhere'", &["line 1", "not an address and port"]),
        ("[[list]]\npreset = 'adz'", &["line 1", "no preset named", "malware"]),
        ("[[list]]\npath = 'a'\nurl = 'http://b.test/'", &["exactly one of"]),
        ("[filter]\nfalse_positive_rate = 2.0", &["false_positive_rate"]),
        ("[[group]]\nname = 'g'\nclients = '10.0.0.1'\nlists = ['adz']", &["adz", "the lists are: ads"]),
        ("[[list]]\npath = 'missing.txt'", &["list \"missing\"", "cannot open"]),
    ] {
        for command in ["validate", "run"] {
            Sandbox::new(settings, "").run(command).fails_with(causes);
        }
    }
    Output::of(Sandbox::empty().command("validate").env("BLOOMGATE_DEFAULT", "deny"), "")
        .fails_with(&["BLOOMGATE_DEFAULT", "block"]);
}

#[test]
fn variables_alone_can_set_a_proxy_up() {
    let (sandbox, origin) = (Sandbox::empty(), Origin::hello());
    sandbox.write("out.txt", "=localhost");
    let mut command = sandbox.command("");
    command.envs([
        ("BLOOMGATE_DEFAULT", "block"),
        ("BLOOMGATE_ALLOW_LISTS", "out.txt"),
        ("BLOOMGATE_PORT", "tcp://10.0.0.1:3128"),
    ]);
    let proxy = Running::start(sandbox, command);
    assert_eq!([format!("http://{}/", origin.named()), origin.url("/")].map(|url| proxy.status(&url)), [200, 403]);
}

#[test]
fn with_no_config_the_demo_serves_and_init_gives_a_real_one() {
    let proxy = Sandbox::empty().start();
    assert_has(&proxy.messages(), &["demo", "bloomgate init", "http://blocked.test/"]);
    assert_eq!(proxy.status("http://blocked.test/"), 403);

    let sandbox = proxy.into_sandbox();
    sandbox.run("init").success();
    sandbox.run("init").fails_with(&["already exists"]);
    let output = sandbox.run("check blocked.test");
    assert!(output.code == 1 && output.err.contains("bloomgate/bloomgate.toml"), "{output:?}");
}

#[test]
fn every_commented_setting_in_the_template_is_valid() {
    let is_setting =
        |line: &&str| line.starts_with("[[") || line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' '));
    let uncommented: Vec<_> = bloomgate::internals::config::TEMPLATE
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
        .collect();
    let sandbox = Sandbox::empty();
    sandbox.write("config/bloomgate.toml", uncommented.join("\n"));
    for name in ["config/always-allowed.txt", "blocklists/starter.txt"] {
        sandbox.write(name, "a.test");
    }
    assert_eq!(sandbox.run("validate").success(), "valid: 2 rules\n");
}

#[test]
fn a_draft_allow_list_leaves_out_a_host_that_a_list_blocks_in_part() {
    let entry = |list| {
        format!(
            r#"{{"time":"2027-01-01T00:00:00Z","verdict":"would-block","client":"::1","method":"GET","url":"http://a.test/","list":"{list}","status":200,"ms":1}}"#
        )
    };
    let draft =
        Sandbox::empty().feed("draft-allow-list", ["default", "ads", "default"].map(entry).join("\n")).success();
    assert!(draft.contains("=a.test") && draft.lines().all(|line| line.starts_with('#')), "{draft}");
}

#[test]
fn help_material_is_generated() {
    let sandbox = Sandbox::empty();
    assert_has(&sandbox.run("completions bash").success(), &["squid-helper", "--why"]);
    assert_has(&sandbox.run("man").success(), &[".TH bloomgate"]);
    assert_has(&sandbox.run("presets").success(), &["ads", "malware", "licence: GPL-3.0"]);
}

#[test]
fn the_squid_helper_speaks_both_protocols() {
    let sandbox = Sandbox::new("[[group]]\nname = 'free'\nusers = 'a b'\nlists = []", "ads.test\nfiles.test/bad\n");
    let questions = "7 http://ads.test/?\"x 192.0.2.1/- - GET myip=- myport=3128\nads.test:443 10.0.0.1/- a%20b CONNECT\n\
        8 https://files.test/bad 10.0.0.1/- - GET\n9 ftp://fine.test/ 10.0.0.1/- - GET\n";
    let expected = "7 OK status=302 url=\"http://gate.test/no?ads=http%3A%2F%2Fads.test%2F%3F%22x\"\nERR\n\
        8 OK status=302 url=\"http://gate.test/no?ads=https%3A%2F%2Ffiles.test%2Fbad\"\n9 ERR\n";
    assert_eq!(sandbox.feed("squid-helper --redirect http://gate.test/no?%t=%u", questions).success(), expected);
    let answers = sandbox.feed(
        "squid-helper --protocol external-acl",
        "0 ads.test:443 10.0.0.1 - -\n1 http://%5B2001:db8::1%5D/ 10.0.0.1 - -\n",
    );
    assert_eq!(answers.success(), "0 OK message=ads%3A%20ads.test\n1 ERR\n");
}

#[test]
fn the_squid_helper_judges_a_url_as_the_proxy_does_and_fills_in_the_client() {
    let sandbox = Sandbox::new("[[group]]\nname = 'pupils'\nclients = '10.0.0.0/8'", "site.test/bad\n2001:db8::1\n");
    let questions = "http://site.test/x%23/../bad 10.0.0.1 -\n%5B2001:db8::1%5D:443 10.0.0.1 -\n";
    let answers = sandbox.feed("squid-helper --protocol external-acl", questions).success();
    assert!(answers.lines().all(|line| line.starts_with("OK message=ads")), "{answers}");
    let redirect = "squid-helper --redirect http://gate.test/no?a=%a&i=%i&s=%s&t=%t%20";
    let answer = sandbox.feed(redirect, "http://site.test/bad 10.0.0.1/- a%26b GET\n").success();
    assert_eq!(answer, "OK status=302 url=\"http://gate.test/no?a=10.0.0.1&i=a%26b&s=pupils&t=ads%20\"\n");
}

#[test]
fn the_squid_helper_picks_up_changes() {
    use std::io::{BufRead, Write};
    let sandbox = Sandbox::new("", "");
    let mut helper = sandbox.command("squid-helper").spawn().unwrap();
    let mut answers = std::io::BufReader::new(helper.stdout.take().unwrap()).lines();
    let mut blocks = |host: &str| {
        writeln!(helper.stdin.as_ref().unwrap(), "http://{host}/ 10.0.0.1/- - GET").unwrap();
        answers.next().unwrap().unwrap().starts_with("OK")
    };
    assert!(!blocks("mine.test"));
    sandbox.run("block mine.test").success();
    sandbox.write("ads.txt", "listed.test");
    eventually("both hold", || blocks("mine.test") && blocks("listed.test"));
    assert!(helper.wait().unwrap().success());
}
