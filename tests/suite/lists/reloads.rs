//! `bloomgate reload`, and what a reload keeps.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

#[test]
fn reload_waits_until_all_is_in_force_and_names_what_is_not() {
    let sandbox = Sandbox::new("[[list]]\npath = 'other.txt'", "old.test");
    sandbox.write("other.txt", "");
    let proxy = sandbox.start();
    proxy.sandbox.write("ads.txt", domains(20_000));
    assert_eq!(proxy.command("reload").success(), "reloaded; 20,000 rules in force\n");
    assert!(proxy.blocks("host19999.listed.test"));

    proxy.sandbox.write("ads.txt", "<html>");
    proxy.sandbox.write("other.txt", "other.test");
    proxy.command("reload").fails_with(&["list \"ads\" is held back", "HTML"]);
    assert!(proxy.blocks("host19999.listed.test") && proxy.blocks("other.test"));

    proxy.sandbox.configure("default = 'block'\nworkers = 7");
    proxy.command("reload").fails_with(&["`workers` needs a restart", "HTML"]);
    assert!(proxy.blocks("any.test"));
    proxy.sandbox.run("reload").fails_with(&["no bloomgate answers"]);
}

#[test]
fn a_reload_keeps_pooled_connections_and_certificates_until_their_settings_change() {
    let (site, origin) = (Site::new(), Origin::hello());
    let settings = "workers = 1\n[inspect]\nmode = 'listed'\nhosts = 'localhost'\nextra_roots = 'site.pem'";
    let sandbox = Sandbox::new(settings, "");
    sandbox.write("site.pem", &site.certificate);
    sandbox.run("ca init").success();
    let proxy = sandbox.start();
    let visit = || {
        assert_eq!(proxy.status(&origin.url("/")), 200);
        let mut wire =
            secure(proxy.tunnel(site.origin.named()), "localhost", &proxy.sandbox.read("state/ca.pem")).unwrap();
        assert_eq!(wire.get("/", "").status(), 200);
        wire.0.get_ref().conn.peer_certificates().unwrap()[0].clone()
    };
    let first = visit();
    proxy.sandbox.configure(&format!("log.queries = true\n{settings}"));
    proxy.reload();
    assert_eq!((visit() == first, origin.connections(), site.origin.connections()), (true, 1, 1));

    for name in ["state/ca.pem", "state/ca-key.pem"] {
        std::fs::remove_file(proxy.sandbox.path(name)).unwrap();
    }
    proxy.sandbox.run("ca init").success();
    proxy.reload();
    assert_eq!((visit() == first, site.origin.connections()), (false, 1));

    proxy.sandbox.write("site.pem", site.certificate.clone() + &Site::new().certificate);
    proxy.reload();
    visit();
    assert_eq!(site.origin.connections(), 2);
}

#[test]
fn commands_still_reach_a_proxy_whose_config_is_broken() {
    let proxy = Sandbox::new("", "ads.test").start();
    proxy.sandbox.configure(&format!("state_dir = 'state'\nadmin.listen = '{}'\ndefault = block", proxy.admin));
    let run = |arguments: &str| {
        Output::of(
            proxy.sandbox.command(arguments).env_remove("BLOOMGATE_STATE_DIR").env_remove("BLOOMGATE_ADMIN_LISTEN"),
            "",
        )
    };
    assert_eq!(run("health").success(), "ready\n");
    run("block mine.test").success();
    run("reload").fails_with(&["the config is held back", "line 3"]);
    let shown = run("lists");
    shown.fails_with(&["the config is held back", "line 3"]);
    assert!(shown.out.contains("ads: 1 rule") && proxy.blocks("mine.test"));
}

#[test]
fn an_allow_list_that_a_waiting_config_gives_to_others_waits_with_it() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let feed = Origin::answering(|_| {
        if IS_UP.load(SeqCst) { ok("bad.test\n") } else { b"HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n".into() }
    });
    let old = "default = 'block'\n[[list]]\npath = 'ok.txt'\naction = 'allow'\n";
    let group = "[[group]]\nname = 'pay'\nclients = '10.0.1.0/24'\nlists = ['ok', 'feed']";
    let new = format!("{old}[[list]]\nname = 'feed'\nurl = '{}'\n{group}", feed.url("/"));
    let sandbox = Sandbox::empty();
    sandbox.swap_in("1", &[("bloomgate.toml", old), ("ok.txt", "shop.test")]);
    let proxy = sandbox.start();
    let blocks = || ["10.0.1.1", "10.0.2.1"].map(|client| proxy.blocks(&format!("bank.test&client={client}")));
    proxy.sandbox.swap_in("2", &[("bloomgate.toml", &new), ("ok.txt", "shop.test\nbank.test")]);
    proxy.await_message("it needs list \"feed\"");
    proxy.command("reload").fails_with(&["404", "gives it to other clients"]);
    assert_eq!(blocks(), [true, true]);
    IS_UP.store(true, SeqCst);
    proxy.command("reload").success();
    assert_eq!(blocks(), [false, true]);
}

#[test]
fn enforcing_waits_for_a_subscription_that_has_no_copy() {
    let (closed, _socket) = closed_port();
    let feed = format!("[[list]]\nname = 'feed'\nurl = 'http://{closed}/'");
    let (proxy, origin) = (Sandbox::new(&format!("enforce = false\n{feed}"), "").start(), Origin::hello());
    proxy.sandbox.configure(&feed);
    proxy.command("reload").fails_with(&["it needs list \"feed\""]);
    assert_eq!(proxy.status(&origin.url("/")), 200);
}

#[cfg(target_os = "linux")]
#[test]
fn a_reload_takes_no_rules_from_a_list_that_is_still_being_written() {
    let proxy = Sandbox::new("", domains(200)).start();
    let mut file = std::fs::File::create(proxy.sandbox.path("ads.txt")).unwrap();
    std::io::Write::write_all(&mut file, domains(120).as_bytes()).unwrap();
    if std::env::var_os("BLOOMGATE_PORTABLE").is_none() {
        proxy.command("reload").fails_with(&["still being written"]);
        assert!(proxy.blocks("host199.listed.test"));
    }
    drop(file);
    eventually("the finished list is in force", || !proxy.blocks("host199.listed.test"));
}

#[test]
fn a_deleted_state_folder_keeps_own_blocks_and_locks_nobody_out() {
    let proxy = Sandbox::new("", "").start();
    proxy.command("block mine.test").success();
    eventually("the folder is gone", || std::fs::remove_dir_all(proxy.sandbox.path("state")).is_ok());
    proxy.await_message("its file is gone");
    proxy.command("recent").success();
    assert!(proxy.blocks("mine.test"));
    proxy.command("reload").success();
    assert!(!proxy.blocks("mine.test"));
}
