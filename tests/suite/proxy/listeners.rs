//! The PROXY protocol, and TLS to the proxy and to its parent.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;

use bloomgate::internals::os::trust::cryptography;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::support::*;

const TLS_LISTENER: &str = "[[listener]]\naddress = '127.0.0.1:0'\n[listener.tls]\ncert = 'cert.pem'\nkey = 'key.pem'";

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &Authority, name: &str) -> (rcgen::Certificate, KeyPair) {
    let (mut params, key) = (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.signed_by(&key, authority).unwrap(), key)
}

fn install_certificate(sandbox: &Sandbox, authority: &Authority) {
    let (certificate, key) = issue(authority, "localhost");
    sandbox.write("key.pem", key.serialize_pem());
    sandbox.write("cert.pem", certificate.pem());
    sandbox.write("root.pem", authority.pem());
}

fn over_tls<S: Read + Write>(
    stream: S,
    trusted: &Authority,
    identity: Option<(rcgen::Certificate, KeyPair)>,
) -> io::Result<Wire<StreamOwned<ClientConnection, S>>> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.der().clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions().unwrap();
    let builder = builder.with_root_certificates(roots);
    let config = match identity {
        Some((certificate, key)) => builder
            .with_client_auth_cert(vec![certificate.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .unwrap(),
        None => builder.with_no_client_auth(),
    };
    let mut secured =
        StreamOwned::new(ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap(), stream);
    secured.conn.complete_io(&mut secured.sock)?;
    Ok(Wire(BufReader::new(secured)))
}

fn to_tls_listener(proxy: &Running) -> TcpStream {
    Wire::to(proxy.listener("(TLS)")).0.into_inner()
}

#[test]
fn a_proxy_header_names_the_client_and_only_named_peers_are_served() {
    let settings = |peers: &str| {
        format!(
            "[[listener]]\naddress = '127.0.0.1:0'\nproxy_protocol = '{peers}'\n\
             [[group]]\nname = 'lab'\nclients = '10.1.0.0/16'\ndefault = 'block'"
        )
    };
    let (proxy, origin) = (Sandbox::new(&settings("127.0.0.1"), "").start(), Origin::hello());
    let after = |header: &[u8]| {
        let mut wire = Wire::to(proxy.listener("(PROXY protocol)"));
        wire.send([header, format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/")).as_bytes()].concat());
        wire
    };
    let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x0a\x01\x02\x03\x0a\0\0\x01\0\x09\0\x50";
    assert_eq!(after(v2).message().unwrap().status(), 403);
    assert_eq!((&proxy.log(1)[0]["client"], &proxy.log(1)[0]["group"]), (&"10.1.2.3".into(), &"lab".into()));
    assert_eq!(proxy.metric("requests_total{group=\"lab\",verdict=\"block\"}"), 1.0);
    after(b"PROXY TCP4 10.2.0.1 10.0.0.1 9 80\r\n").message().unwrap().assert_refusal(403, "more private");
    after(b"PROXY TCP6 2001:db8::1 ::1 9 80\r\n").message().unwrap().assert_refusal(403, "guard.clients");
    assert_eq!(after(b"PROXY UNKNOWN\r\n").message().unwrap().text(), "hello");
    after(b"").assert_ended();
    let auto_config = "PROXY UNKNOWN\r\nGET /proxy.pac HTTP/1.1\r\nHost: balancer.test:1\r\n\r\n";
    assert_eq!(Wire::to(proxy.listener("(PROXY protocol)")).send(auto_config).message().unwrap().status(), 400);

    proxy.sandbox.configure(&settings("10.0.0.1"));
    proxy.reload();
    after(b"PROXY UNKNOWN\r\n").assert_ended();
    // Until the restart, a listener that has left the config stays as it last was.
    proxy.sandbox.configure("");
    proxy.reload();
    proxy.await_message("needs a restart");
    after(b"PROXY UNKNOWN\r\n").assert_ended();
}

#[test]
fn a_tls_listener_carries_requests_and_inspected_tunnels_and_takes_a_new_certificate() {
    let (first, second, origin, site) = (authority(), authority(), Origin::hello(), Site::new());
    let inspect = "inspect = { mode = 'all', extra_roots = 'site.pem', ca_cert = 'root.pem', ca_key = 'root-key.pem' }";
    let sandbox = Sandbox::new(&format!("{inspect}\n{TLS_LISTENER}"), "ads.test");
    install_certificate(&sandbox, &first);
    sandbox.write("root-key.pem", first.key().serialize_pem());
    sandbox.write("site.pem", &site.certificate);
    let proxy = sandbox.start();
    let mut wire = over_tls(to_tls_listener(&proxy), &first, None).unwrap();
    assert_eq!([&origin.url("/"), "http://ads.test/"].map(|url| wire.get(url, "").status()), [200, 403]);
    assert_eq!(wire.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", site.origin.named())).head().unwrap().status(), 200);
    assert_eq!(over_tls(wire.0.into_inner(), &first, None).unwrap().get("/inner", "").status(), 200);

    proxy.sandbox.write("root-key.pem", second.key().serialize_pem());
    install_certificate(&proxy.sandbox, &second);
    eventually("the new certificate", || over_tls(to_tls_listener(&proxy), &second, None).is_ok());
}

#[test]
fn a_client_certificate_is_the_user_and_needs_no_account() {
    let (authority, stranger, echo) = (authority(), authority(), Origin::echo());
    let group = "[[group]]\nname = 'jobs'\nusers = 'builder'\ndefault = 'block'";
    let sandbox = Sandbox::new(&format!("auth.required = true\n{TLS_LISTENER}\nclient_ca = 'root.pem'\n{group}"), "");
    install_certificate(&sandbox, &authority);
    let proxy = sandbox.start();
    let connect = |identity| {
        let mut wire = over_tls(to_tls_listener(&proxy), &authority, identity)?;
        let answer = wire.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", echo.address)).head()?;
        io::Result::Ok((wire, answer.status()))
    };
    assert_eq!(connect(Some(issue(&authority, "builder"))).unwrap().1, 403);
    assert_eq!(proxy.log(1)[0]["user"], "builder");
    assert!(connect(None).is_err() && connect(Some(issue(&stranger, "other"))).is_err());

    let (mut tunnel, _) = connect(Some(issue(&authority, "other"))).unwrap();
    proxy.sandbox.write("ads.txt", "ads.test");
    proxy.reload();
    tunnel.assert_echoes(&[b"\0", &noise(100_000, 1)[..]].concat());
}

#[test]
fn an_https_parent_is_verified_and_carries_requests_tunnels_and_downloads() {
    let (origin, echo) = (Origin::answering(|_| ok("far.test\n")), Origin::echo());
    let sandbox = Sandbox::new(&format!("log.access = 'all'\n{TLS_LISTENER}"), "");
    install_certificate(&sandbox, &authority());
    let parent = sandbox.start();
    let upstream = format!("upstream.proxy = 'https://localhost:{}'", parent.listener("(TLS)").port());
    Sandbox::new(&upstream, "").start().get(&origin.url("/")).assert_refusal(502, "tls_certificate_error");

    let trust = format!("inspect.extra_roots = {:?}", parent.sandbox.path("root.pem"));
    let child = Sandbox::new(&format!("{upstream}\n{trust}\n[[list]]\nurl = '{}'", origin.url("/list.txt")), "");
    child.run("update").success();
    let child = child.start();
    assert_eq!([&origin.url("/"), "http://far.test/"].map(|url| child.status(url)), [200, 403]);
    child.tunnel(echo.address).assert_echoes(&[b"\0", &noise(100_000, 1)[..]].concat());
    assert_eq!(parent.log(4).iter().filter(|record| record["verdict"] == "allow").count(), 3);
}

#[test]
fn a_listener_that_cannot_work_is_refused_with_the_cause() {
    for (settings, cause) in [
        ("[[listener]]\naddress = '3130'\nkind = 'transparent'\ntls = { cert = 'a', key = 'b' }", "cannot have `tls`"),
        ("[[listener]]\naddress = '3130'\nproxy_protocol = []", "at least one peer"),
        ("[[listener]]\naddress = '3130'\n[[listener]]\naddress = '3130'", "another listener"),
        (TLS_LISTENER, "key.pem"),
    ] {
        Sandbox::new(settings, "").run("validate").fails_with(&[cause]);
    }
}
