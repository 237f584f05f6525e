use crate::support::*;

#[test]
fn conditions_are_judged_from_a_plain_requests_headers() {
    let origin = Origin::hello();
    let proxy = Sandbox::new("", "||localhost^$third-party,~stylesheet\n").start();
    let url = format!("http://{}/x", origin.named());
    for (headers, status) in [
        ("Accept: image/avif,*/*\r\nReferer: http://news.test/\r\n", 403),
        ("Accept: */*\r\nOrigin: http://news.test\r\n", 403),
        ("Sec-Fetch-Dest: script\r\nSec-Fetch-Site: cross-site\r\n", 403),
        ("Accept: text/css,*/*\r\nReferer: http://news.test/\r\n", 200),
        ("Accept: image/avif,*/*\r\nReferer: http://localhost:81/\r\n", 200),
        ("Accept: text/html,*/*\r\nReferer: http://news.test/\r\n", 200),
        ("Accept: */*\r\n", 200),
    ] {
        assert_eq!(proxy.wire().get(&url, headers).status(), status, "{headers}");
    }
    assert_eq!(proxy.log(3)[0]["rule"], ".localhost$~stylesheet,third-party");
    assert_eq!(proxy.connect(origin.named()).1.status(), 200);
}

#[test]
fn an_allow_list_for_reading_opens_no_upload_and_no_tunnel() {
    let origin = Origin::hello();
    let sandbox = Sandbox::new("default = 'block'\n[[list]]\npath = 'ok.txt'\naction = 'allow'\nmethods = ['GET']", "");
    sandbox.write("ok.txt", "localhost\n");
    let (proxy, url) = (sandbox.start(), format!("http://{}/", origin.named()));
    assert_eq!(proxy.status(&url), 200);
    for method in ["POST", "BREW"] {
        assert_eq!(proxy.wire().send(format!("{method} {url} HTTP/1.1\r\n\r\n")).message().unwrap().status(), 403);
    }
    assert_eq!(proxy.connect(origin.named()).1.status(), 403);
    assert_eq!(origin.requests().len(), 1);
}

#[test]
fn under_default_block_a_condition_makes_a_block_narrower_than_an_allow_for_the_same_host() {
    let lists = "[[list]]\npath = 'ok.txt'\naction = 'allow'\n[[list]]\npath = 'no.txt'\nmethods = ['POST']";
    let sandbox = Sandbox::new(&format!("default = 'block'\n{lists}"), "");
    sandbox.write("ok.txt", "hub.test\n");
    sandbox.write("no.txt", "hub.test\n");
    sandbox.assert_verdicts("--method POST", &["http://hub.test/"], &[]);
    sandbox.assert_verdicts("", &[], &["http://hub.test/"]);
    sandbox.write("ads.txt", "||hub.test^$script\n");
    sandbox.write("ok.txt", "hub.test\ncdn.hub.test\n");
    sandbox.assert_verdicts("--type script", &["http://hub.test/"], &["http://cdn.hub.test/"]);
}

#[test]
fn a_download_that_a_condition_lets_through_outlasts_a_reload() {
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let origin = Origin::raw(move |mut wire| {
        wire.message()?;
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na");
        let _ = released.lock().unwrap().recv_timeout(TIMEOUT);
        wire.send("b");
        Ok(())
    });
    let rules = "||localhost^\n@@||localhost^$image,domain=news.test\n";
    let proxy = Sandbox::new("", rules).start();
    let mut wire = proxy.wire();
    wire.send(format!(
        "GET http://{}/ HTTP/1.1\r\nAccept: image/*\r\nReferer: http://news.test/\r\n\r\n",
        origin.named()
    ));
    let head = wire.head().unwrap();
    proxy.sandbox.write("ads.txt", format!("{rules}||other.test^\n"));
    proxy.reload();
    release.send(()).unwrap();
    assert_eq!(wire.body(head).unwrap().text(), "ab");
}
