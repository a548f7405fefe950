//! A forward proxy on loopback that speaks CONNECT and SOCKS5, and leads to one server only.

use std::sync::Arc;

use confed_testbed::ApiServer;
use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Tunnel {
    pub(crate) address: String,
    /// What each client asked for, credentials included.
    pub(crate) greetings: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub(crate) async fn to(server: &ApiServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let target = server.url().trim_start_matches("https://").to_owned();
        let greetings = Arc::<Mutex<Vec<String>>>::default();
        let record = greetings.clone();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            loop {
                let mut client = BufReader::new(listener.accept().await.unwrap().0);
                let greeting = match client.fill_buf().await.unwrap()[0] {
                    5 => socks(&mut client).await,
                    _ => connect(&mut client).await,
                };
                record.lock().push(greeting.unwrap());
                let mut server = TcpStream::connect(&target).await.unwrap();
                relays.spawn(async move { io::copy_bidirectional(&mut client, &mut server).await });
            }
        });
        Self { address, greetings, _task: AbortOnDropHandle::new(task) }
    }
}

async fn connect(client: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(head)
}

/// Demands a password, and expects a host name.
async fn socks(client: &mut BufReader<TcpStream>) -> io::Result<String> {
    counted(client, 1).await?;
    client.write_all(&[5, 2]).await?;
    let (user, password) = (counted(client, 1).await?, counted(client, 0).await?);
    client.write_all(&[1, 0]).await?;
    let (host, port) = (counted(client, 4).await?, client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await?;
    Ok(format!("{user}:{password} {host}:{port}"))
}

/// Skips some bytes, then reads a length and that many more.
async fn counted(client: &mut BufReader<TcpStream>, skip: usize) -> io::Result<String> {
    client.read_exact(&mut vec![0; skip]).await?;
    let mut text = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut text).await?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}
