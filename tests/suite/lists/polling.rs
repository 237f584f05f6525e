use std::io::Write;

use crate::support::*;

#[test]
fn a_swapped_symlink_takes_effect_with_no_signal() {
    let sandbox = Sandbox::empty();
    let swap = |version: &str| {
        sandbox.write(&format!("map/..{version}/list.txt"), format!("{version}.test"));
        std::os::unix::fs::symlink(format!("..{version}"), sandbox.path("map/..next")).unwrap();
    };
    swap("one");
    std::fs::rename(sandbox.path("map/..next"), sandbox.path("map/..data")).unwrap();
    std::os::unix::fs::symlink("..data/list.txt", sandbox.path("map/list.txt")).unwrap();
    swap("two");
    let command = sandbox.command("run --list map");
    let proxy = Running::start(sandbox, command);
    assert!(proxy.blocks("one.test") && !proxy.blocks("two.test"));
    std::fs::rename(proxy.sandbox.path("map/..next"), proxy.sandbox.path("map/..data")).unwrap();
    eventually("the new version is in force", || proxy.blocks("two.test") && !proxy.blocks("one.test"));
}

#[test]
fn a_file_that_is_still_being_written_is_not_loaded() {
    let proxy = Sandbox::new("", "old.test\n").start();
    let mut file = std::fs::File::create(proxy.sandbox.path("ads.txt")).unwrap();
    for line in domains(15).lines() {
        writeln!(file, "{line}").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(proxy.blocks("old.test"));
    }
    if cfg!(target_os = "linux") && std::env::var_os("BLOOMGATE_PORTABLE").is_none() {
        std::thread::sleep(std::time::Duration::from_secs(3));
        assert!(proxy.blocks("old.test"));
    }
    drop(file);
    eventually("the finished file is in force", || proxy.blocks("host14.listed.test"));
}

#[test]
fn an_emptied_or_halved_list_waits_for_sighup_and_own_rules_still_act() {
    for left in [0, 90] {
        let proxy = Sandbox::new("", domains(200)).start();
        proxy.sandbox.write("ads.txt", domains(left));
        proxy.await_message(&format!("shrank from 200 rules to {left}; send SIGHUP"));
        proxy.command("block mine.test").success();
        assert!(proxy.blocks("host199.listed.test") && proxy.blocks("mine.test"));
        proxy.reload();
        assert!(!proxy.blocks("host199.listed.test"));
    }
}

#[test]
fn a_list_that_breaks_stays_in_force_until_it_is_mended() {
    let proxy = Sandbox::new("", "old.test").start();
    proxy.sandbox.write("ads.txt", "<html>503</html>");
    proxy.await_message("HTML");
    assert!(proxy.blocks("old.test"));
    proxy.sandbox.write("ads.txt", "new.test");
    eventually("the mended list is in force", || proxy.blocks("new.test") && proxy.metric("reload_failing") == 0.0);
}

#[test]
fn a_list_that_keeps_changing_holds_up_no_other_and_comes_into_force_in_whole_lines() {
    let sandbox = Sandbox::new("[[list]]\npath = 'busy.txt'", "old.test");
    sandbox.write("busy.txt", "");
    let proxy = sandbox.start();
    let mut appended = 0;
    let mut while_appending = |what: &str, holds: &dyn Fn() -> bool| {
        eventually(what, || {
            let mut file = std::fs::File::options().append(true).open(proxy.sandbox.path("busy.txt")).unwrap();
            file.write_all(format!("host{appended}.test\n").as_bytes()).unwrap();
            appended += 1;
            drop(file);
            std::thread::sleep(std::time::Duration::from_millis(50));
            holds()
        });
    };
    proxy.sandbox.write("ads.txt", "new.test");
    while_appending("the quiet list is in force", &|| proxy.blocks("new.test"));
    assert!(!proxy.blocks("host0.test"));
    while_appending("the wait shows", &|| {
        proxy.has_metric("held_back{what=\"list\",list=\"busy\",cause=\"keeps-changing\"}")
    });
    proxy.await_message("list \"busy\" is held back: it keeps changing");
    while_appending("the busy list is in force", &|| proxy.blocks("host0.test"));
}

#[test]
fn a_broken_list_keeps_its_rules_through_every_rebuild_and_shows_everywhere() {
    let sandbox = Sandbox::new("[[list]]\npath = 'other.txt'", "old.test\n||*.old-glob*.test^\n192.0.2.0/24\n");
    sandbox.write("other.txt", "first.test");
    let proxy = sandbox.start();
    proxy.sandbox.write("ads.txt", "<html>503</html>");
    proxy.await_message("a change to list \"ads\" is held back");
    proxy.sandbox.write("other.txt", "second.test");
    eventually("the other list is in force", || proxy.blocks("second.test") && !proxy.blocks("first.test"));
    eventually("the two are merged", || proxy.sandbox.files("state/index", ".segment").len() == 1);
    assert!(["old.test", "a.old-glob1.test", "192.0.2.9", "second.test"].iter().all(|host| proxy.blocks(host)));

    assert!(proxy.has_metric("reload_failing") && proxy.has_metric("list_state{list=\"ads\",state=\"refused\"}"));
    assert!(proxy.has_metric("held_back{what=\"list\",list=\"ads\",cause=\"unreadable\"}"));
    assert_has(proxy.api("GET", "lists", "").1[1]["held_back"].as_str().unwrap(), &["HTML"]);
    let shown = proxy.command("lists");
    shown.fails_with(&["\"ads\"", "HTML"]);
    assert_has(&shown.out, &["other: 1 rule", "ads: 3 rules", "held back: ads.txt: it is an HTML"]);
    assert_has(&proxy.sandbox.run("lists").out, &["other: 1 rule", "ads: not loaded"]);
}

#[test]
fn an_allow_list_that_shrinks_takes_effect_even_to_nothing() {
    let sandbox = Sandbox::new("default = 'block'\n[[list]]\npath = 'ok.txt'\naction = 'allow'", "");
    sandbox.write("ok.txt", domains(150));
    let proxy = sandbox.start();
    for (content, host) in [
        (domains(60), "host99"),
        (format!("Allowed sites\n{}", domains(1)), "host1"),
        ("Allowed sites\n".into(), "host0"),
    ] {
        assert!(!proxy.blocks(&format!("{host}.listed.test")));
        proxy.sandbox.write("ok.txt", content);
        eventually("access ends", || proxy.blocks(&format!("{host}.listed.test")));
    }
}

#[test]
fn a_swapped_config_comes_into_force_with_its_lists() {
    let config =
        |enforce| format!("default = 'block'\nenforce = {enforce}\n[[list]]\npath = 'ok.txt'\naction = 'allow'");
    let sandbox = Sandbox::empty();
    sandbox.swap_in("1", &[("bloomgate.toml", &config(false)), ("ok.txt", "")]);
    let proxy = sandbox.start();
    proxy.sandbox.swap_in("2", &[("bloomgate.toml", &config(true)), ("ok.txt", "needed.test")]);
    eventually("the new config serves", || {
        assert!(!proxy.blocks("needed.test"));
        proxy.blocks("other.test")
    });
    proxy.await_message("the new config is in force");
}

#[test]
fn a_config_that_is_emptied_or_deleted_opens_nothing() {
    let sandbox = Sandbox::empty();
    sandbox.write("config/bloomgate.toml", "default = 'block'");
    let proxy = sandbox.start();
    proxy.sandbox.write("config/bloomgate.toml", "\u{feff}# rendered from a template\r\n\n");
    proxy.await_message("sets nothing");
    proxy.reload();
    std::fs::remove_file(proxy.sandbox.path("config/bloomgate.toml")).unwrap();
    proxy.await_message("cannot read the config");
    assert!(proxy.blocks("any.test") && proxy.has_metric("held_back{what=\"config\",list=\"\",cause=\"unreadable\"}"));
}

#[test]
fn the_last_user_can_be_removed_with_no_signal_even_while_the_config_is_broken() {
    let (sandbox, origin) = (Sandbox::new("auth.required = true", ""), Origin::hello());
    sandbox.feed("user add ann", "pw\n").success();
    let proxy = sandbox.start();
    let status = || proxy.wire().get(&origin.url("/"), "Proxy-Authorization: Basic YW5uOnB3\r\n").status();
    assert_eq!(status(), 200);
    proxy.sandbox.write("good.toml", proxy.sandbox.read("bloomgate.toml"));
    proxy.sandbox.configure("lisen = 1");
    proxy.sandbox.run("user remove ann --config good.toml").success();
    eventually("access ends", || status() == 407);
}
