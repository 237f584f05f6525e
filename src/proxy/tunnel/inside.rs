//! A tunnel whose requests are read: plain HTTP to a host with path rules, or inspected HTTPS.

use std::io;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::Passage;
use super::opening::Opening;
use super::relay::Relay;
use crate::canonical::{Host, Invalid, Scheme, Target, split_authority};
use crate::policy::Denial;
use crate::proxy::Worker;
use crate::proxy::answer::{Failure, Refusal};
use crate::proxy::case::Case;
use crate::proxy::client::{Ending, Peer, Session, converse};
use crate::proxy::origin::{Dialled, Layer, Route};
use crate::proxy::stream::{Stream, is_silent};

pub struct Inside {
    pub passage: Passage,
    layer: Layer,
    /// The answer to every request, in a tunnel that is read only to show the block page.
    denial: Option<Denial>,
    /// The connection that CONNECT opened, until a request needs it.
    spare: Mutex<Option<Dialled>>,
}

impl Inside {
    pub(super) fn new(mut passage: Passage, opening: &Opening, denial: Option<Denial>) -> Box<Self> {
        let layer = match opening {
            Opening::Tls(name) => {
                Layer::Tls { name: name.as_ref().unwrap_or(&passage.targets[0].host).clone(), offers_http2: false }
            }
            // Each request names its own host.
            _ => {
                passage.targets.truncate(1);
                Layer::Plain
            }
        };
        Box::new(Self { passage, layer, denial, spare: Mutex::default() })
    }

    /// Returns the connection if a request switches protocols on it.
    pub(super) async fn serve(
        mut self: Box<Self>,
        worker: &'static Worker,
        peer: Peer,
        relay: Relay,
        first_bytes: Vec<u8>,
    ) -> Option<Box<Ending>> {
        let (client, origin) = relay.into_streams();
        if let (Some(Stream::Plain(socket)), None) = (origin, &self.denial) {
            *self.spare.get_mut() = Some(Dialled { socket, address: self.passage.address, unread: Default::default() });
        }
        let (client, unread) = match (client, &mut self.layer) {
            (Stream::Plain(socket), Layer::Tls { name, offers_http2 }) => {
                let secured = accept_tls(worker, socket, name, &first_bytes, self.denial.is_none()).await;
                *offers_http2 = secured.as_ref().is_ok_and(Stream::speaks_http2);
                (secured.inspect_err(|error| self.report_handshake(worker, error)).ok()?, Vec::new())
            }
            (client, _) => (client, first_bytes),
        };
        let mut passage = self.passage.clone();
        tokio::select! {
            biased;
            ending = converse(client, unread.into(), Session::new(worker, peer, Some(self))) => ending,
            () = passage.until_denied(worker) => None,
        }
    }

    pub fn is_dead_end(&self) -> bool {
        self.denial.is_some()
    }

    /// A request goes to the tunnel's port whatever its authority says, so that is the port to judge.
    pub fn target_of<'r>(&self, authority: Option<&'r [u8]>, resource: &'r str) -> Result<Target<'r>, Invalid> {
        let tunnel = &self.passage.targets[0];
        let host = match authority {
            Some(authority) => split_authority(str::from_utf8(authority).map_err(|_| Invalid::Host)?)?.0,
            None => tunnel.host.clone(),
        };
        Ok(Target::request(
            if self.layer == Layer::Plain { Scheme::Http } else { Scheme::Https },
            host,
            Some(tunnel.port),
            resource,
        ))
    }

    /// The path must pass under every name that the client gave, since the origin may go by any of them.
    pub async fn judge(&self, case: &mut Case, request: &Target<'_>) -> Result<Route<'_>, Refusal> {
        if let Some(denial) = &self.denial {
            return Err(Refusal::Denied(denial.clone()));
        }
        let (tunnel, mut pass) = (&self.passage.targets[0], case.judge(request).await?);
        for other in self.passage.targets.iter().rev().filter(|other| other.host != request.host) {
            let under_other_name = Target { host: other.host.borrowed(), ..request.clone() };
            let earlier_waiver = case.take_waiver();
            let verdict = case.judge(&under_other_name).await?;
            // This name has no other record, and a draft allow list needs it too.
            if let Some(waiver) = case.take_waiver() {
                case.waive(Some(waiver));
                case.record("CONNECT", Some(&under_other_name), 200, None);
            }
            let waiver = earlier_waiver.or(case.take_waiver());
            case.waive(waiver);
            if other.host == tunnel.host {
                pass = verdict;
            }
        }
        Ok(Route { target: tunnel, pass, layer: &self.layer })
    }

    /// `None` if the origin has closed it or spoken on it in the meantime.
    pub fn take_spare(&self) -> Option<Dialled> {
        self.spare.lock().take().filter(|spare| is_silent(&spare.socket))
    }

    fn report_handshake(&self, worker: &'static Worker, error: &io::Error) {
        let (client, target) = (&self.passage.client, self.passage.targets.last());
        let refusal = self.denial.clone().map(Refusal::Denied).unwrap_or_else(|| {
            let cause = format!("the client did not accept our certificate ({error}); trust the CA there, or add the host to `never` in [inspect]");
            let site = target.map(Target::to_string).unwrap_or_default();
            worker.live.observer.messages.certificates.warn(format_args!("{site} from {}: {cause}", client.address));
            Failure::bad_request(cause).into()
        });
        Case::new(worker, client.clone()).record("CONNECT", target, 0, Some(&refusal));
    }
}

async fn accept_tls(
    worker: &Worker,
    socket: TcpStream,
    name: &Host<'static>,
    mut hello: &[u8],
    offers_http2: bool,
) -> io::Result<Stream> {
    let (config, patience) = {
        let snapshot = worker.live.snapshot();
        let inspector = snapshot.resources.inspector.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        (inspector.posing_as(name, offers_http2).map_err(io::Error::other)?, snapshot.settings().timeouts.head)
    };
    let mut replayed = Ok(());
    let handshake = TlsAcceptor::from(config).accept_with(socket, |connection| {
        while !hello.is_empty() && replayed.is_ok() {
            replayed = match connection.read_tls(&mut hello) {
                Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
                read => read.and_then(|_| connection.process_new_packets().map(drop).map_err(io::Error::other)),
            };
        }
    });
    replayed?;
    Ok(Stream::Tls(Box::new(tokio::time::timeout(patience, handshake).await??.into())))
}
