use crate::support::*;

const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;

fn request(name: &str, port: u16) -> Vec<u8> {
    [&[5, 1, 0, 3, name.len() as u8], name.as_bytes(), &port.to_be_bytes()].concat()
}

fn anonymous(proxy: &Running) -> Wire {
    let mut wire = proxy.wire();
    assert_eq!(wire.send([5, 1, 0]).bytes(2).unwrap(), [5, 0]);
    wire
}

fn reply(wire: &mut Wire, request: impl AsRef<[u8]>) -> u8 {
    wire.send(request).bytes(10).unwrap()[1]
}

/// `None` if the password is refused.
fn signed_in(proxy: &Running, name: &str, password: &str) -> Option<Wire> {
    let mut wire = proxy.wire();
    assert_eq!(wire.send([5, 2, 0, 2]).bytes(2).unwrap(), [5, 2]);
    wire.send([&[1, name.len() as u8], name.as_bytes(), &[password.len() as u8], password.as_bytes()].concat());
    (wire.bytes(2).unwrap() == [1, 0]).then_some(wire)
}

#[test]
fn names_and_addresses_are_judged_and_each_failure_has_its_reply() {
    let (proxy, echo, (closed, _socket)) = (Sandbox::new("", "ads.test").start(), Origin::echo(), closed_port());
    let by_address = [&[5, 1, 0, 1, 127, 0, 0, 1][..], &echo.address.port().to_be_bytes()].concat();
    for request in [request("localhost", echo.address.port()), by_address] {
        let mut wire = anonymous(&proxy);
        assert_eq!(reply(&mut wire, request), SUCCEEDED);
        wire.assert_echoes(b"\0binary");
    }
    let bind = vec![5, 2, 0, 1, 127, 0, 0, 1, 0, 80];
    for (request, wanted) in [
        (request("CDN.ads.test.", 443), NOT_ALLOWED),
        (request("localhost", proxy.admin.port()), NOT_ALLOWED),
        (request("127.0.0.1", closed.port()), 5),
        (request("a b", 80), 1),
        (bind, 7),
    ] {
        let mut wire = anonymous(&proxy);
        assert_eq!(reply(&mut wire, &request), wanted, "{request:?}");
        wire.assert_ended();
    }
    assert_eq!(proxy.log(1)[0]["url"], "cdn.ads.test:443");
}

#[test]
fn a_client_may_send_everything_at_once_and_its_first_bytes_are_judged_too() {
    let (proxy, origin) = (Sandbox::new("", "ads.test").start(), Origin::hello());
    let mut wire = proxy.wire();
    wire.send(
        [&[5, 1, 0][..], &request("localhost", origin.address.port()), b"GET / HTTP/1.1\r\nHost: ads.test\r\n\r\n"]
            .concat(),
    );
    assert_eq!(wire.bytes(12).unwrap()[..4], [5, 0, 5, SUCCEEDED]);
    assert_eq!(wire.message().unwrap().status(), 403);
    assert_eq!(wire.get("/", "").text(), "hello");
}

#[test]
fn a_password_picks_the_group_and_may_be_required() {
    let group = "[[group]]\nname = 'kids'\nusers = 'ann'\ndefault = 'block'";
    let (sandbox, echo) = (Sandbox::new(group, ""), Origin::echo());
    sandbox.feed("user add ann", "right\n").success();
    let (proxy, request) = (sandbox.start(), request("localhost", echo.address.port()));
    assert_eq!(reply(&mut signed_in(&proxy, "ann", "right").unwrap(), &request), NOT_ALLOWED);
    assert!(signed_in(&proxy, "ann", "wrong").is_none());
    assert_eq!(reply(&mut signed_in(&proxy, "java", "").unwrap(), &request), SUCCEEDED);

    proxy.sandbox.configure(&format!("auth.required = true\n{group}"));
    proxy.reload();
    assert_eq!(proxy.wire().send([5, 1, 0]).bytes(2).unwrap(), [5, 0xff]);
    assert!(signed_in(&proxy, "ann", "").is_none());
}

#[test]
fn under_inspection_of_all_a_denial_is_given_or_logged_with_no_request() {
    let sandbox = Sandbox::new("inspect.mode = 'all'", "ads.test");
    sandbox.run("ca init").success();
    let proxy = sandbox.start();
    assert_eq!(reply(&mut anonymous(&proxy), request("ads.test", 5432)), NOT_ALLOWED);
    assert_eq!(reply(&mut anonymous(&proxy), request("ads.test", 443)), SUCCEEDED);
    assert_eq!(proxy.log(2)[1]["verdict"], "block");
}
