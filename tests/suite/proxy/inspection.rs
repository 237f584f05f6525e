use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const RULES: &str = "ads.test\n=localhost/secret\n/banner/*.gif|\n";

/// Returns the proxy and its CA's certificate.
fn inspecting(site: &Site, settings: &str) -> (Running, String) {
    let sandbox = Sandbox::new(
        &format!("[inspect]\nmode = 'listed'\n{settings}"),
        format!("[Adblock Plus]\n{}", RULES.replace("=localhost/secret", "||localhost/secret^")),
    );
    sandbox.write("site.pem", &site.certificate);
    sandbox.run("ca init").success();
    let authority = sandbox.read("state/ca.pem");
    (sandbox.start(), authority)
}

#[test]
fn ca_init_keeps_the_key_private_and_never_overwrites() {
    let sandbox = Sandbox::new("[inspect]\nmode = 'listed'", "");
    sandbox.run("run").fails_with(&["bloomgate ca init"]);
    assert_has(&sandbox.run("ca init").success(), &["made a CA", "macOS", "Windows", "Firefox"]);
    let first = sandbox.read("state/ca.pem");
    assert_has(&sandbox.run("ca init").success(), &["already exists"]);
    assert_eq!(sandbox.read("state/ca.pem"), first);
    assert_eq!(sandbox.path("state/ca-key.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    sandbox.write("state/ca-key.pem", rcgen::KeyPair::generate().unwrap().serialize_pem());
    sandbox.run("validate").fails_with(&["is not the key of"]);
}

#[test]
fn only_a_host_with_path_rules_is_decrypted_and_each_request_is_judged() {
    let site = Site::new();
    let (proxy, authority) = inspecting(&site, "extra_roots = 'site.pem'");
    for _ in 0..2 {
        let mut wire = secure(proxy.tunnel(site.origin.named()), "localhost", &authority).unwrap();
        assert_eq!(["/a", "/secret", "/banner/1.gif"].map(|path| wire.get(path, "").status()), [200, 403, 403]);
        assert_eq!(wire.send("GET /b HTTP/1.1\r\nHost: ads.test\r\n\r\n").message().unwrap().status(), 403);
        assert_eq!(wire.send("GET /secret HTTP/1.1\r\nHost: fine.test\r\n\r\n").message().unwrap().status(), 403);
        let body = noise(3 << 20, 2);
        assert!(
            wire.send(format!("PUT /c HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len()))
                .send(&body)
                .message()
                .unwrap()
                .body
                == body
        );
    }
    assert_eq!(*site.targets.lock().unwrap(), ["/a", "/c", "/a", "/c"]);

    let mut by_address = secure(proxy.tunnel(site.origin.address), "localhost", &authority).unwrap();
    assert_eq!(by_address.get("/secret", "").status(), 403);
    let mut untouched = secure(proxy.tunnel(site.origin.address), "127.0.0.1", &site.certificate).unwrap();
    assert_eq!(untouched.get("/banner/1.gif", "").status(), 200);
    proxy.sandbox.assert_verdicts(
        "",
        &["https://localhost/secret", "https://localhost/banner/1.gif"],
        &["https://127.0.0.1/banner/1.gif"],
    );
}

#[test]
fn the_operator_can_add_and_exempt_hosts() {
    let site = Site::new();
    let (proxy, authority) = inspecting(&site, "extra_roots = 'site.pem'\nhosts = '127.0.0.1'\nnever = 'localhost'");
    assert_eq!(
        secure(proxy.tunnel(site.origin.named()), "localhost", &site.certificate).unwrap().get("/secret", "").status(),
        200
    );
    assert_eq!(
        secure(proxy.tunnel(site.origin.address), "127.0.0.1", &authority).unwrap().get("/banner/1.gif", "").status(),
        403
    );
}

#[test]
fn an_untrusted_origin_is_sent_nothing_until_its_root_is_trusted() {
    let site = Site::new();
    let (proxy, authority) = inspecting(&site, "");
    let get =
        |proxy: &Running| secure(proxy.tunnel(site.origin.named()), "localhost", &authority).unwrap().get("/a", "");
    get(&proxy).assert_refusal(502, "tls_certificate_error");
    assert!(site.targets.lock().unwrap().is_empty());

    let sandbox = proxy.into_sandbox();
    let mut command = sandbox.command("run");
    command.env("SSL_CERT_FILE", "site.pem");
    assert_eq!(get(&Running::start(sandbox, command)).status(), 200);
}

#[test]
fn a_blocked_site_shows_the_block_page_with_no_connection_to_it() {
    let site = Site::new();
    let (proxy, authority) = inspecting(&site, "");
    proxy.sandbox.write("ads.txt", "=localhost");
    proxy.reload();
    let answer = secure(proxy.tunnel(site.origin.named()), "localhost", &authority).unwrap().get("/page", "");
    answer.assert_refusal(403, "ads: =localhost");
    assert_has(&answer.text(), &[&format!("https://{}/page", site.origin.named())]);
    proxy.tunnel(site.origin.named()).send([0; 9]).assert_ended();
    assert_eq!(site.origin.connections(), 0);
}

#[test]
fn a_client_that_rejects_our_certificate_is_logged_and_not_let_through() {
    let site = Site::new();
    let (proxy, _) = inspecting(&site, "extra_roots = 'site.pem'");
    for _ in 0..2 {
        assert!(secure(proxy.tunnel(site.origin.named()), "localhost", &site.certificate).is_err());
    }
    proxy.await_message("add the host to `never`");
    assert!(site.targets.lock().unwrap().is_empty());
}

#[test]
fn an_inspected_websocket_works_until_its_host_is_blocked() {
    let site = Site::new();
    let (proxy, authority) = inspecting(&site, "extra_roots = 'site.pem'");
    let [mut socket, mut page] =
        [(); 2].map(|()| secure(proxy.tunnel(site.origin.named()), "localhost", &authority).unwrap());
    assert_eq!(socket.get("/socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n").status(), 101);
    proxy.reload();
    socket.assert_echoes(b"\x81\x02yo");
    assert_eq!(page.get("/a", "").status(), 200);
    proxy.sandbox.write("ads.txt", "=localhost");
    proxy.reload();
    socket.assert_ended();
    page.assert_ended();
}

#[test]
fn an_allow_rule_with_a_path_opens_that_path_alone() {
    let site = Site::new();
    let (proxy, authority) = inspecting(&site, "extra_roots = 'site.pem'");
    proxy.command("block =localhost").success();
    proxy.command("allow localhost/docs").success();
    let mut wire = secure(proxy.tunnel(site.origin.named()), "localhost", &authority).unwrap();
    assert_eq!(["/docs/a", "/other", "/docs/../other"].map(|path| wire.get(path, "").status()), [200, 403, 403]);
    proxy.reload();
    assert_eq!(wire.get("/docs/b", "").status(), 200);
    proxy.sandbox.configure("");
    proxy.reload();
    wire.assert_ended();
}

#[test]
fn a_tunnel_that_is_never_used_is_no_finding() {
    let site = Site::new();
    let (proxy, _) = inspecting(&site, "");
    proxy.command("allow localhost/docs").success();
    proxy.sandbox.configure("default = 'block'\nenforce = false\ninspect.mode = 'listed'");
    proxy.reload();
    drop(proxy.tunnel(site.origin.named()));
    eventually("it has gone", || proxy.metric("connections") == 0.0);
    assert_eq!(proxy.metric("requests_total{verdict=\"would-block\"}"), 0.0);
}

#[test]
fn a_group_has_its_own_mode_and_never_holds_under_all() {
    let site = Site::new();
    let sandbox = Sandbox::empty();
    let configure = |sandbox: &Sandbox, top: &str, own: &str| {
        let group = format!("[[group]]\nname = 'here'\nclients = '127.0.0.1'\ninspect = '{own}'");
        sandbox.configure(&format!("[inspect]\nextra_roots = 'site.pem'\n{top}\n{group}"));
    };
    sandbox.write("ads.txt", "");
    sandbox.write("site.pem", &site.certificate);
    configure(&sandbox, "", "all");
    sandbox.run("ca init").success();
    let (authority, proxy) = (sandbox.read("state/ca.pem"), sandbox.start());
    for (top, own, is_decrypted) in [
        ("", "all", true),
        ("mode = 'all'", "off", false),
        ("mode = 'all'", "listed", false),
        ("never = 'localhost'", "all", false),
    ] {
        configure(&proxy.sandbox, top, own);
        proxy.reload();
        let trusted = if is_decrypted { &authority } else { &site.certificate };
        for destination in [site.origin.named(), site.origin.address.to_string()] {
            assert_eq!(secure(proxy.tunnel(destination), "localhost", trusted).unwrap().get("/", "").status(), 200);
        }
    }
}
