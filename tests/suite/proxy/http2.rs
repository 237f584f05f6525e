//! Inspected HTTP/2.

use std::future::{pending, poll_fn};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use hyper::{HeaderMap, Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::http2::*;
use crate::support::*;

/// `/endless` never ends, and `/silent` never begins. Any other path echoes the body, and the `te` as a trailer.
async fn answer(mut request: Request<RecvStream>, mut respond: SendResponse<Bytes>) -> Result<(), h2::Error> {
    let body = read_all(request.body_mut()).await?;
    if request.uri().path() == "/silent" {
        return pending().await;
    }
    let mut stream = respond.send_response(Response::new(()), false)?;
    if request.uri().path() == "/endless" {
        for _ in 0..10_000 {
            stream.reserve_capacity(16 << 10);
            let room = poll_fn(|cx| stream.poll_capacity(cx)).await.unwrap_or(Err(Reason::CANCEL.into()))?;
            stream.send_data(vec![0; room].into(), false)?;
        }
    }
    stream.send_data(body.into(), false)?;
    let te = request.headers().get("te").cloned();
    stream.send_trailers(HeaderMap::from_iter(te.map(|te| ("seen-te".parse().unwrap(), te))))
}

async fn site() -> Http2Site {
    Http2Site::raw(|_, stream| serve_streams(stream, answer)).await
}

#[tokio::test]
async fn first_streams_share_one_origin_connection_and_each_is_judged() {
    let site = site().await;
    let proxy = site.proxy("");
    let (client, mut responses) = (site.client(&proxy).await, Vec::new());
    for n in 0..60 {
        responses.push(client.begin(if n == 7 { "/secret" } else { "/" }, b"").await);
    }
    for (n, response) in responses.into_iter().enumerate() {
        assert_eq!(Http2Answer::of(response).await.unwrap().status, if n == 7 { 403 } else { 200 });
    }
    assert_eq!(site.connections(), 1);
}

#[tokio::test]
async fn bodies_te_and_trailers_pass_as_grpc_needs() {
    let site = site().await;
    let (proxy, body) = (site.proxy(""), noise(3 << 20, 3));
    let answer = site.client(&proxy).await.fetch("/", &body).await.unwrap();
    assert!(answer.body == body);
    assert_eq!(answer.trailers.unwrap()["seen-te"], "trailers");
}

#[tokio::test]
async fn paused_downloads_hold_up_nothing_and_hold_little() {
    let site = site().await;
    let proxy = site.proxy("");
    let (client, mut paused) = (site.client(&proxy).await, Vec::new());
    client.fetch("/", b"").await.unwrap();
    #[cfg(target_os = "linux")]
    let before = proxy.heap_kilobytes();
    for _ in 0..90 {
        paused.push(client.begin("/endless", b"").await.await.unwrap());
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(client.fetch("/", b"small").await.unwrap().body, b"small");
    #[cfg(target_os = "linux")]
    assert!(proxy.heap_kilobytes() < before + 256 * paused.len(), "{before} grew to {}", proxy.heap_kilobytes());
}

#[tokio::test]
async fn streams_count_against_the_clients_limit() {
    let site = site().await;
    let proxy = site.proxy("limits.connections_per_client = 5");
    let (client, mut responses) = (site.client(&proxy).await, Vec::new());
    for _ in 0..8 {
        responses.push(client.begin("/endless", b"").await.await.unwrap());
    }
    let statuses: Vec<_> = responses.iter().map(|response| response.status().as_u16()).collect();
    assert_eq!(statuses, [200, 200, 200, 200, 200, 503, 503, 503]);
}

#[tokio::test]
async fn a_post_that_meets_goaway_is_sent_again() {
    const SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];
    const GOAWAY_BEFORE_ANY_STREAM: &[u8] = &[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let site = Http2Site::raw(async |number, mut stream: SecureStream| {
        if number > 0 {
            return serve_streams(stream, answer).await;
        }
        stream.write_all(SETTINGS).await.unwrap();
        let mut received = Vec::new();
        while memchr::memmem::find(&received, b"payload").is_none() {
            assert!(stream.read_buf(&mut received).await.unwrap() > 0);
        }
        stream.write_all(GOAWAY_BEFORE_ANY_STREAM).await.unwrap();
        let _ = stream.read_to_end(&mut received).await;
    })
    .await;
    let proxy = site.proxy("");
    assert_eq!(site.client(&proxy).await.fetch("/", b"payload").await.unwrap().body, b"payload");
    assert_eq!(site.connections(), 2);
}

#[tokio::test]
async fn a_refused_stream_is_sent_again_or_passed_on() {
    let refuse_at_first = |number, stream| {
        serve_streams(stream, move |mut request, mut respond| async move {
            if number > 0 && request.uri().path() != "/large" {
                return answer(request, respond).await;
            }
            read_all(request.body_mut()).await?;
            respond.send_reset(Reason::REFUSED_STREAM);
            Ok(())
        })
    };
    let site = Http2Site::raw(refuse_at_first).await;
    let proxy = site.proxy("");
    let client = site.client(&proxy).await;
    assert_eq!(client.fetch("/", b"small").await.unwrap().body, b"small");
    assert_eq!(client.fetch("/large", &[0; 100_000]).await.unwrap_err().reason(), Some(Reason::REFUSED_STREAM));
    assert_eq!(client.fetch("/", b"").await.unwrap().status, 200);
}

#[tokio::test]
async fn an_origin_that_requires_http_1_gets_it() {
    let site = Http2Site::raw(async |_, mut stream: SecureStream| {
        if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            return serve_streams(stream, |_, mut respond| {
                respond.send_reset(Reason::HTTP_1_1_REQUIRED);
                std::future::ready(Ok(()))
            })
            .await;
        }
        let mut received = Vec::new();
        while stream.read_buf(&mut received).await.is_ok_and(|length| length > 0) {
            if received.ends_with(b"0\r\n\r\n") {
                stream.write_all(&ok(std::mem::take(&mut received))).await.unwrap();
            }
        }
    })
    .await;
    let proxy = site.proxy("");
    let client = site.client(&proxy).await;
    for _ in 0..2 {
        let seen = String::from_utf8(client.fetch("/a", b"payload").await.unwrap().body).unwrap();
        assert_has(&seen, &["POST /a HTTP/1.1", "Host: localhost", "Connection: TE", "payload"]);
    }
    let (response, mut upload) = client.begin_upload("GET", "/search").await;
    upload.send_data("query".into(), true).unwrap();
    assert_has(&String::from_utf8(Http2Answer::of(response).await.unwrap().body).unwrap(), &["GET /search", "query"]);
    assert_eq!(site.connections(), 2);
}

#[tokio::test]
async fn an_upload_that_has_had_its_answer_keeps_its_place() {
    let answer_early = |mut request: Request<RecvStream>, mut respond: SendResponse<Bytes>| async move {
        respond.send_response(Response::new(()), true)?;
        read_all(request.body_mut()).await.map(drop)
    };
    let site = Http2Site::raw(move |_, stream| serve_streams(stream, answer_early)).await;
    let proxy = site.proxy("limits.connections_per_client = 2");
    let (client, mut uploads, mut statuses) = (site.client(&proxy).await, Vec::new(), Vec::new());
    for _ in 0..3 {
        let (response, upload) = client.begin_upload("POST", "/").await;
        statuses.push(response.await.unwrap().status().as_u16());
        uploads.push(upload);
    }
    assert_eq!(statuses, [200, 200, 503]);
}

#[tokio::test]
async fn the_tail_of_an_answer_waits_for_a_paused_reader() {
    let site = site().await;
    let proxy = site.proxy("timeouts.head = '500ms'");
    let client = site.client(&proxy).await;
    let response = client.begin("/", &[0; 70_000]).await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(Http2Answer::of(response).await.unwrap().body.len(), 70_000);
}

#[tokio::test]
async fn a_client_that_is_not_reading_does_not_hold_up_a_drain() {
    let site = site().await;
    let mut proxy = site.proxy("shutdown.drain = '10m'");
    let client = site.client(&proxy).await;
    client.fetch("/", b"").await.unwrap();
    proxy.signal(rustix::process::Signal::TERM);
    // This blocks the test's runtime, so the client answers nothing.
    assert_eq!(proxy.exit_code(), Some(0));
}

#[tokio::test]
async fn a_stalled_request_gets_504_however_busy_its_connection_is() {
    let site = site().await;
    let proxy = site.proxy("timeouts.stall = '1s'");
    let client = site.client(&proxy).await;
    let stalled = async { tokio::join!(client.fetch("/silent", b"body"), client.fetch("/silent", b"")) };
    let busy = async {
        for _ in 0..300 {
            client.fetch("/", b"").await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        (post, get) = stalled => assert_eq!([post.unwrap().status, get.unwrap().status], [504, 504]),
        () = busy => panic!("no time-out"),
    }
}

#[tokio::test]
async fn a_reload_ends_the_download_that_it_denies_and_no_other_stream() {
    let site = site().await;
    let proxy = site.proxy("");
    let client = site.client(&proxy).await;
    let mut download = client.begin("/endless", b"").await.await.unwrap().into_body();
    proxy.sandbox.write("ads.txt", "=localhost/endless");
    proxy.reload();
    assert!(read_all(&mut download).await.is_err());
    assert_eq!(client.fetch("/", b"").await.unwrap().status, 200);
}

#[tokio::test]
async fn a_demand_for_http_1_is_passed_on_when_the_body_is_too_long_to_send_again() {
    let site = Http2Site::raw(async |_, stream: SecureStream| {
        serve_streams(stream, async |mut request: Request<RecvStream>, mut respond: SendResponse<Bytes>| {
            read_all(request.body_mut()).await?;
            respond.send_reset(Reason::HTTP_1_1_REQUIRED);
            Ok(())
        })
        .await;
    })
    .await;
    let proxy = site.proxy("");
    let outcome = site.client(&proxy).await.fetch("/", &noise(100_000, 1)).await;
    assert_eq!(outcome.err().and_then(|error| error.reason()), Some(Reason::HTTP_1_1_REQUIRED));
}
