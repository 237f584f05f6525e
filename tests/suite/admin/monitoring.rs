use crate::support::*;

#[test]
fn metrics_count_traffic_and_hold_nothing_that_a_client_chose() {
    let sandbox = Sandbox::new("[[list]]\nname = 'a \"quoted\" name'\npath = 'other.txt'", "ads.test\nnot a rule\n");
    sandbox.write("other.txt", "other.test");
    let (proxy, origin) = (sandbox.start(), Origin::hello());
    for url in ["http://private.ads.test/", "http://other.test/", &origin.url("/private")] {
        drop(proxy.get(url));
    }
    for (name, value) in [
        ("requests_total{verdict=\"block\"}", 2),
        ("requests_total{verdict=\"allow\"}", 1),
        ("list_hits_total{list=\"a \\\"quoted\\\" name\",verdict=\"block\"}", 1),
        ("filter_maybes_total", 2),
        ("requests_without_index_read_total", 1),
        ("response_seconds_bucket{le=\"+Inf\"}", 3),
        ("list_rules{list=\"ads\"}", 1),
        ("list_skipped_lines{list=\"ads\"}", 1),
        ("ready", 1),
    ] {
        assert_eq!(proxy.metric(name), f64::from(value), "{name}");
    }
    assert!(proxy.metric("bytes_total{direction=\"to_client\"}") > 1000.0);
    assert!(!proxy.admin_get("/metrics").text().contains("private"));
}

#[test]
fn health_says_whether_a_proxy_is_ready() {
    let proxy = Sandbox::new("", "").start();
    let _idle: Vec<_> = (0..200).map(|_| Wire::to(proxy.admin)).collect();
    assert_eq!(proxy.command("health").success(), "ready\n");
    let ((closed, _socket), impostor) = (closed_port(), Origin::hello());
    for (address, cause) in [(closed, "no bloomgate answers"), (impostor.address, "not ready")] {
        Output::of(proxy.sandbox.command("health").env("BLOOMGATE_ADMIN_LISTEN", address.to_string()), "")
            .fails_with(&[cause]);
    }
}

#[test]
fn a_busy_port_is_an_error_that_says_which_and_what_to_do() {
    let proxy = Sandbox::new("", "").start();
    proxy.command("run").fails_with(&[&proxy.admin.to_string(), "admin port"]);
    proxy.sandbox.run(&format!("run --listen {}", proxy.address)).fails_with(&[&proxy.address.to_string(), "--listen"]);
}

#[test]
fn the_auto_config_file_is_on_both_ports_with_no_token() {
    let proxy = Sandbox::new("", "").start();
    for answer in [proxy.get("/proxy.pac"), proxy.admin_get("/proxy.pac")] {
        assert_has(&answer.text(), &["FindProxyForURL", &format!("\"PROXY {}\"", proxy.address)]);
    }
    assert_eq!(
        proxy.wire().send("GET /proxy.pac HTTP/1.1\r\nHost: \");evil(\"\r\n\r\n").message().unwrap().status(),
        400
    );
}
