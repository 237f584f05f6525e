//! TLS to an origin or to a parent proxy.

use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::route::Transport;
use crate::proxy::error::{Failure, FailureKind};
use crate::proxy::judge::Transaction;
use crate::proxy::net::Stream;

/// Adds TLS if the transport has it. The server's certificate is always verified.
pub(super) async fn secure(
    transaction: &Transaction,
    transport: &Transport,
    stream: Stream,
) -> Result<Stream, Failure> {
    let Transport::Tls { name, offers_http2 } = transport else { return Ok(stream) };
    let snapshot = transaction.snapshot();
    let config = snapshot.resources.verifier.config(*offers_http2).await;
    let config = config.map_err(|error| FailureKind::Unready.because(format!("{error:#}")))?;
    let name = ServerName::try_from(name.unbracketed().to_owned())
        .map_err(|_| FailureKind::BadRequest.because("no certificate can have this name"))?;
    let handshake = TlsConnector::from(config).connect(name, stream);
    match Box::pin(tokio::time::timeout(snapshot.settings().timeouts.connect, handshake)).await {
        Ok(Ok(secured)) => Ok(Stream::Tls(Box::new(secured.into()))),
        Ok(Err(error)) => Err(tls_failure(&error)),
        Err(_) => Err(FailureKind::ConnectionTimeout.because("the TLS handshake with the site took too long")),
    }
}

fn tls_failure(error: &std::io::Error) -> Failure {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => FailureKind::TlsCertificate
            .because(format!("the site's certificate is not trusted, so nothing was sent to it ({error})")),
        _ => FailureKind::TlsProtocol.because(format!("the TLS handshake with the site failed: {error}")),
    }
}
