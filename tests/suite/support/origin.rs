use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::{Message, Wire};

/// A server on loopback that follows a script.
pub struct Origin {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<Message>>>,
    is_stopped: Arc<AtomicBool>,
}

pub fn ok(body: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.as_ref().len()).as_bytes(), body.as_ref()].concat()
}

/// An address that refuses connections, and that no other test can be given while the socket lasts.
pub fn closed_port() -> (SocketAddr, socket2::Socket) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    (socket.local_addr().unwrap().as_socket().unwrap(), socket)
}

impl Origin {
    /// `script` has each connection to itself.
    pub fn raw(script: impl Fn(Wire) -> std::io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Self {
            address: listener.local_addr().unwrap(),
            connections: Arc::default(),
            requests: Arc::default(),
            is_stopped: Arc::default(),
        };
        let (connections, is_stopped, script) =
            (origin.connections.clone(), origin.is_stopped.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !is_stopped.load(SeqCst)) {
                connections.fetch_add(1, SeqCst);
                let script = script.clone();
                std::thread::spawn(move || script(Wire::on(socket)));
            }
        });
        origin
    }

    /// An answer that has `Connection: close` ends its connection.
    pub fn answering(answer: impl Fn(&Message) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let mut origin = Self::raw(move |mut wire| {
            loop {
                let request = wire.message()?;
                let answer = answer(&request);
                seen.lock().unwrap().push(request);
                wire.send(&answer);
                if memchr::memmem::find(&answer, b"Connection: close").is_some() {
                    return Ok(());
                }
            }
        });
        origin.requests = requests;
        origin
    }

    pub fn hello() -> Self {
        Self::answering(|_| ok("hello"))
    }

    pub fn echo() -> Self {
        Self::raw(|mut wire| std::io::copy(&mut wire.socket().try_clone()?, wire.0.get_mut()).map(drop))
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// The same place by a name.
    pub fn named(&self) -> String {
        format!("localhost:{}", self.address.port())
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn requests(&self) -> Vec<Message> {
        self.requests.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests().iter().map(|request| request.target().into()).collect()
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}
