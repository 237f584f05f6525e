use std::io::Write;

use crate::support::*;

/// Asks the running proxy, with no request that could leave the machine.
fn blocks(proxy: &Running, host: &str) -> bool {
    proxy.api("GET", &format!("why?url={host}"), "").1["verdict"] == "block"
}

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
    assert!(blocks(&proxy, "one.test") && !blocks(&proxy, "two.test"));
    std::fs::rename(proxy.sandbox.path("map/..next"), proxy.sandbox.path("map/..data")).unwrap();
    eventually("the new version is in force", || blocks(&proxy, "two.test") && !blocks(&proxy, "one.test"));
}

#[test]
fn a_file_that_is_still_being_written_is_not_loaded() {
    let proxy = Sandbox::new("", "old.test\n").start();
    let mut file = std::fs::File::create(proxy.sandbox.path("ads.txt")).unwrap();
    for line in domains(15).lines() {
        writeln!(file, "{line}").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(blocks(&proxy, "old.test"));
    }
    if cfg!(target_os = "linux") && std::env::var_os("BLOOMGATE_PORTABLE").is_none() {
        std::thread::sleep(std::time::Duration::from_secs(3));
        assert!(blocks(&proxy, "old.test"));
    }
    drop(file);
    eventually("the finished file is in force", || blocks(&proxy, "host14.listed.test"));
}

#[test]
fn an_emptied_or_halved_list_waits_for_sighup_and_own_rules_still_act() {
    for left in [0, 90] {
        let proxy = Sandbox::new("", domains(200)).start();
        proxy.sandbox.write("ads.txt", domains(left));
        proxy.await_message(&format!("shrank from 200 rules to {left}; send SIGHUP"));
        proxy.command("block mine.test").success();
        assert!(blocks(&proxy, "host199.listed.test") && blocks(&proxy, "mine.test"));
        proxy.reload();
        assert!(!blocks(&proxy, "host199.listed.test"));
    }
}

#[test]
fn a_list_that_breaks_stays_in_force_until_it_is_mended() {
    let proxy = Sandbox::new("", "old.test").start();
    proxy.sandbox.write("ads.txt", "<html>503</html>");
    proxy.await_message("HTML");
    assert!(blocks(&proxy, "old.test"));
    proxy.sandbox.write("ads.txt", "new.test");
    eventually("the mended list is in force", || blocks(&proxy, "new.test") && proxy.metric("reload_failing") == 0.0);
}
