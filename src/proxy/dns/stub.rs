//! Asks the first DNS server once, over UDP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::UdpSocket;

use super::config::DnsSettings;

/// After this, the system takes over, with its retries and its other servers.
const TIMEOUT: Duration = Duration::from_secs(1);
/// RFC 1035's limit. A longer answer comes marked as truncated.
const MAX_MESSAGE_BYTES: usize = 512;

/// With no addresses, the name has none.
pub struct Records {
    pub addresses: Vec<IpAddr>,
    pub ttl: u32,
}

/// `None` means that there was no plain answer.
pub async fn look_up(settings: &DnsSettings, name: &str) -> Option<Records> {
    tokio::time::timeout(TIMEOUT, search(settings, name)).await.ok()?
}

async fn search(settings: &DnsSettings, name: &str) -> Option<Records> {
    // A new socket has a new random port, which a forger must guess along with the query's id.
    let socket = Socket::new(Domain::for_address(settings.server), datagrams(), None).ok()?;
    #[cfg(not(target_os = "linux"))]
    socket.set_nonblocking(true).ok()?;
    socket.connect(&settings.server.into()).ok()?;
    let socket = UdpSocket::from_std(socket.into()).ok()?;
    let types = if settings.wants_ipv6 { &[TYPE::A, TYPE::AAAA][..] } else { &[TYPE::A] };
    let mut records = Records { addresses: Vec::new(), ttl: u32::MAX };
    for candidate in settings.candidates(name) {
        ask(&socket, Name::new_unchecked(&candidate), types, &mut records).await?;
        if !records.addresses.is_empty() {
            break;
        }
    }
    // Without the system's knowledge of routes, IPv4 is the safer first try.
    records.addresses.sort_by_key(IpAddr::is_ipv6);
    Some(records)
}

fn datagrams() -> Type {
    #[cfg(target_os = "linux")]
    return Type::DGRAM.nonblocking();
    #[cfg(not(target_os = "linux"))]
    Type::DGRAM
}

async fn ask(socket: &UdpSocket, name: Name<'_>, types: &[TYPE], records: &mut Records) -> Option<()> {
    let ids = crate::os::random::<4>().ok()?;
    let mut open = Vec::new();
    for (&kind, id) in types.iter().zip(ids.as_chunks().0) {
        let mut query = Packet::new_query(u16::from_be_bytes(*id));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        query.questions.push(Question::new(name.clone(), kind.into(), CLASS::IN.into(), false));
        // A new socket has room, so this need not wait for the event loop to say so.
        SockRef::from(socket).send(&query.build_bytes_vec().ok()?).ok()?;
        open.push(query);
    }
    let mut message = [0; MAX_MESSAGE_BYTES];
    while !open.is_empty() {
        let length = socket.recv(&mut message).await.ok()?;
        let reply = Packet::parse(&message[..length]).ok()?;
        let query = open.swap_remove(open.iter().position(|query| answers(&reply, query))?);
        read_reply(&reply, &query.questions[0].qname, records)?;
    }
    Some(())
}

fn answers(reply: &Packet, query: &Packet) -> bool {
    let ([asked], [repeated]) = (&query.questions[..], &reply.questions[..]) else { return false };
    reply.id() == query.id()
        && reply.has_flags(PacketFlag::RESPONSE)
        && asked.qtype == repeated.qtype
        && is_same_name(&asked.qname, &repeated.qname)
}

fn is_same_name(a: &Name, b: &Name) -> bool {
    a.get_labels().len() == b.get_labels().len()
        && a.as_bytes().zip(b.as_bytes()).all(|(a, b)| a.eq_ignore_ascii_case(b))
}

fn read_reply(reply: &Packet, name: &Name, records: &mut Records) -> Option<()> {
    let is_final =
        reply.has_flags(PacketFlag::RECURSION_AVAILABLE) || reply.has_flags(PacketFlag::AUTHORITATIVE_ANSWER);
    if !is_final
        || reply.has_flags(PacketFlag::TRUNCATION)
        || !matches!(reply.rcode(), RCODE::NoError | RCODE::NameError)
    {
        return None;
    }
    let mut owner = name;
    for record in &reply.answers {
        if !is_same_name(&record.name, owner) {
            return None;
        }
        records.ttl = records.ttl.min(record.ttl);
        match &record.rdata {
            RData::CNAME(alias) => owner = &alias.0,
            RData::A(found) => records.addresses.push(Ipv4Addr::from(found.address).into()),
            RData::AAAA(found) => records.addresses.push(Ipv6Addr::from(found.address).into()),
            _ => return None,
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use simple_dns::ResourceRecord;
    use simple_dns::rdata::{A, CNAME};

    use super::*;

    #[test]
    fn aliases_are_followed_and_anything_unusual_is_left_to_the_system() {
        let name = Name::new_unchecked;
        let record = |owner, ttl, data| ResourceRecord::new(name(owner), CLASS::IN, ttl, data);
        let read = |reply: &Packet| {
            let mut records = Records { addresses: Vec::new(), ttl: u32::MAX };
            read_reply(reply, &name("www.test"), &mut records).map(|()| (records.addresses, records.ttl))
        };
        let mut reply = Packet::new_reply(1);
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        reply.answers = vec![
            record("WWW.test", 60, RData::CNAME(CNAME(name("cdn.test")))),
            record("cdn.test", 9, RData::A(A { address: 0xc000_0201 })),
        ];
        assert_eq!(read(&reply), Some((vec![[192, 0, 2, 1].into()], 9)));

        let [mut truncated, mut failed, mut stray] = [(); 3].map(|()| reply.clone());
        truncated.set_flags(PacketFlag::TRUNCATION);
        *failed.rcode_mut() = RCODE::ServerFailure;
        stray.answers.remove(0);
        assert_eq!([truncated, failed, stray].each_ref().map(read), [None, None, None]);
    }
}
