//! The variables by which common tools find a proxy and its CA.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};

const PROXY_VARIABLES: [&str; 8] = [
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "npm_config_proxy",
    "npm_config_https_proxy",
];
/// The command's loopback is its own.
const DIRECT: &str = "localhost,127.0.0.1,::1";
/// Each of these replaces a tool's roots, so the file has the system's too.
const BUNDLE_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
];
const PEM_LINE_BYTES: usize = 48;

pub fn for_proxy(port: u16) -> Vec<(&'static str, String)> {
    let mut variables: Vec<_> = PROXY_VARIABLES.map(|name| (name, format!("http://127.0.0.1:{port}"))).into();
    variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, DIRECT.into())));
    variables.push(("NODE_USE_ENV_PROXY", "1".into()));
    let mut java = Vec::from_iter(std::env::var("JAVA_TOOL_OPTIONS").ok());
    java.extend(["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}")));
    variables.push(("JAVA_TOOL_OPTIONS", java.join(" ")));
    variables
}

/// With no `authority`, nothing is inspected and the tools' own roots hold.
pub fn for_trust(authority: Option<&Path>, scratch: &Path) -> Result<Vec<(&'static str, PathBuf)>> {
    let Some(authority) = authority else { return Ok(Vec::new()) };
    let mut bundle = std::fs::read_to_string(authority)?;
    for root in rustls_native_certs::load_native_certs().certs {
        let lines: Vec<_> = root.chunks(PEM_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line)).collect();
        bundle += &format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    }
    let path = scratch.join("roots.pem");
    std::fs::write(&path, bundle)?;
    Ok(BUNDLE_VARIABLES.map(|name| (name, path.clone())).into())
}
