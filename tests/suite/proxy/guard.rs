//! Addresses that are not this machine's are judged with `check`, which opens no socket.

use crate::support::*;

#[test]
fn no_list_or_setting_but_its_own_lifts_the_guard() {
    let sandbox = Sandbox::new(
        "enforce = false\n[[list]]\npath = 'ads.txt'\nname = 'all'\naction = 'allow'",
        "0.0.0.0/0\n::/0\nmail.test\n",
    );
    let never =
        ["169.254.169.254", "http://[::ffff:a9fe:a9fe]/", "http://2852039166/", "0.0.0.0", "[ff02::1]", "mail.test:25"];
    sandbox.assert_verdicts("", &never, &["127.0.0.1", "10.0.0.1", "192.0.2.1"]);
    sandbox.assert_verdicts("--client 192.168.1.9", &["127.0.0.1", "[::1]", "0x7f.1"], &["10.0.0.1"]);
    sandbox.assert_verdicts("--client 100.64.0.9", &[], &["192.0.2.1"]);
    sandbox.assert_verdicts("--client 192.0.2.9", &["192.0.2.1", "fine.test"], &[]);

    sandbox.configure(
        "[guard]\nprivate_destinations = 'block'\nexcept = ['10.1.0.0/16:5432', '169.254.169.254']\nallow_ports = [25]",
    );
    sandbox.write("ads.txt", "");
    sandbox.assert_verdicts(
        "",
        &["10.1.0.1:80", "10.2.0.1:5432", "127.0.0.1"],
        &["10.1.0.1:5432", "169.254.169.254", "mail.test:25"],
    );
}

#[test]
fn a_name_is_judged_by_the_address_that_it_resolves_to() {
    let (proxy, origin) = (Sandbox::new("[guard]\nprivate_destinations = 'block'", "").start(), Origin::hello());
    proxy.get(&format!("http://{}/", origin.named())).assert_refusal(403, "destination_ip_prohibited");
    proxy.connect(origin.named()).1.assert_refusal(403, "destination_ip_prohibited");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_request_for_one_of_the_proxys_own_ports_ends_at_once() {
    let proxy = Sandbox::new("[guard]\nexcept = ['127.0.0.0/8']", "").start();
    for port in [proxy.address.port(), proxy.admin.port()] {
        for host in ["127.0.0.1", "[::ffff:127.0.0.1]"] {
            proxy.get(&format!("http://{host}:{port}/metrics")).assert_refusal(403, "own port");
            proxy.connect(format!("{host}:{port}")).1.assert_refusal(403, "own port");
        }
        assert!(matches!(proxy.status(&format!("http://localhost:{port}/metrics")), 403 | 502));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_pooled_connection_is_judged_again_for_each_client() {
    let settings = "workers = 1\n[guard]\nclients = ['127.0.0.1', '127.0.0.2']\n[[group]]\nname = 'apps'\nclients = '127.0.0.2'\nprivate_destinations = 'block'";
    let (proxy, origin) = (Sandbox::new(settings, "").start(), Origin::hello());
    let url = format!("http://{}/", origin.named());
    assert_eq!(
        [1, 2, 3].map(|client| Wire::from([127, 0, 0, client], proxy.address).get(&url, "").status()),
        [200, 403, 403]
    );
    assert_eq!(origin.requests().len(), 1);
}

#[test]
fn only_the_named_ports_are_reached_and_a_group_has_its_own() {
    let settings = "guard = { ports = [443, 22], except = 'db.test:5432' }\n[[group]]\nname = 'web'\nclients = '10.0.0.7'\nports = [80]";
    let sandbox = Sandbox::new(settings, "");
    sandbox.assert_verdicts("", &["http://a.test/", "a.test:5432"], &["https://a.test/", "a.test:22", "db.test:5432"]);
    sandbox.assert_verdicts("--client 10.0.0.7", &["https://a.test/"], &["http://a.test/"]);
}
