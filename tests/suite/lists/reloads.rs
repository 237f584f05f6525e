//! `bloomgate reload`, and what a reload keeps.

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

    ["state/ca.pem", "state/ca-key.pem"]
        .iter()
        .for_each(|name| std::fs::remove_file(proxy.sandbox.path(name)).unwrap());
    proxy.sandbox.run("ca init").success();
    proxy.reload();
    assert_eq!((visit() == first, site.origin.connections()), (false, 2));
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
