//! The least that any proxy must do for `compare.py`'s requests: the system calls, with nothing parsed.
//! It refuses whatever is not for one of the rig's `origin` hosts.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:3128").await?;
    loop {
        tokio::spawn(relay(listener.accept().await?.0));
    }
}

async fn relay(mut client: TcpStream) -> std::io::Result<()> {
    let (mut buffer, mut origin) = (vec![0; 8192], None);
    while let length @ 1.. = client.read(&mut buffer).await? {
        if !buffer.starts_with(b"GET http://origin") {
            client.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").await?;
            continue;
        }
        let origin = match &mut origin {
            Some(origin) => origin,
            none => none.insert(TcpStream::connect("127.0.0.1:8080").await?),
        };
        origin.write_all(&buffer[..length]).await?;
        let length = origin.read(&mut buffer).await?;
        client.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
