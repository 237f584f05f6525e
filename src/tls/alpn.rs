/// The names that TLS uses for the versions of HTTP, the best first.
pub fn protocols(offers_http2: bool) -> Vec<Vec<u8>> {
    let names = if offers_http2 { &["h2", "http/1.1", "http/1.0"][..] } else { &["http/1.1", "http/1.0"] };
    names.iter().map(|&name| name.into()).collect()
}
