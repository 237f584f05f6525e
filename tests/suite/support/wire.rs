//! HTTP by hand, so that a test sees exactly what is on the wire.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use super::TIMEOUT;

pub struct Wire<S = TcpStream>(pub BufReader<S>);

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
    pub trailers: String,
}

impl Message {
    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn assert_refusal(&self, status: u16, cause: &str) {
        assert!(
            self.status() == status && self.header("proxy-status").is_some_and(|value| value.contains(cause)),
            "{}",
            self.head
        );
    }
}

impl Wire {
    pub fn to(address: SocketAddr) -> Self {
        Self::on(TcpStream::connect(address).unwrap())
    }

    /// From another loopback address, and so as another client.
    #[cfg(target_os = "linux")]
    pub fn from(source: [u8; 4], address: SocketAddr) -> Self {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).and_then(|()| socket.connect(&address.into())).unwrap();
        Self::on(socket.into())
    }

    pub fn on(socket: TcpStream) -> Self {
        let _ = socket
            .set_read_timeout(Some(TIMEOUT))
            .and(socket.set_write_timeout(Some(TIMEOUT)))
            .and(socket.set_nodelay(true));
        Self(BufReader::new(socket))
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub fn half_close(&self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
    }

    pub fn reset_on_close(&self) {
        socket2::SockRef::from(self.socket()).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }
}

impl<S: Read + Write> Wire<S> {
    /// A peer that has gone shows in what is read next.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let _ = self.0.get_mut().write_all(bytes.as_ref());
        self
    }

    #[track_caller]
    pub fn get(&mut self, target: &str, headers: &str) -> Message {
        self.send(format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n")).message().unwrap()
    }

    pub fn head(&mut self) -> io::Result<Message> {
        Ok(Message { head: self.lines_to_blank()?, ..Message::default() })
    }

    pub fn message(&mut self) -> io::Result<Message> {
        self.head().and_then(|head| self.body(head))
    }

    pub fn body(&mut self, mut message: Message) -> io::Result<Message> {
        if message.header("transfer-encoding").is_some() {
            while let size @ 1.. = usize::from_str_radix(self.line()?.trim(), 16).unwrap() {
                message.body.extend(self.bytes(size)?);
                self.line()?;
            }
            message.trailers = self.lines_to_blank()?;
        } else if let Some(length) = message.header("content-length") {
            message.body = self.bytes(length.parse().unwrap())?;
        } else if message.head.starts_with("HTTP/") && !matches!(message.status(), ..200 | 204 | 304) {
            message.body = self.rest()?;
        }
        Ok(message)
    }

    pub fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn rest(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).map(|_| bytes)
    }

    #[track_caller]
    pub fn assert_echoes(&mut self, bytes: &[u8]) {
        assert_eq!(self.send(bytes).bytes(bytes.len()).unwrap(), bytes);
    }

    /// With nothing more to read, by a close or by a reset.
    #[track_caller]
    pub fn assert_ended(&mut self) {
        let read =
            self.0.fill_buf().map(|rest| String::from_utf8_lossy(rest).into_owned()).map_err(|error| error.kind());
        assert!(
            matches!(read.as_deref(), Ok("") | Err(io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof)),
            "{read:?}"
        );
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn lines_to_blank(&mut self) -> io::Result<String> {
        let mut text = String::new();
        loop {
            match self.line()? {
                line if line == "\r\n" => return Ok(text),
                line => text += &line,
            }
        }
    }
}
