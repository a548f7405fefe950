//! A TCP relay that adds distance without limiting throughput.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bytes::BytesMut;
use confed_testbed::Kubeconfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// Returns a kubeconfig for the same server, a `round_trip` away, and the task that relays.
pub(super) async fn distant(
    direct: Kubeconfig,
    round_trip: Duration,
) -> Result<(Kubeconfig, AbortOnDropHandle<()>)> {
    let server: SocketAddr = direct.server().trim_start_matches("https://").parse()?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let relayed = direct.with_server(&format!("https://{}", listener.local_addr()?));
    let task = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            connections.spawn(relay(client, server, round_trip / 2));
        }
    });
    Ok((relayed, AbortOnDropHandle::new(task)))
}

async fn relay(client: TcpStream, server: SocketAddr, delay: Duration) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    tokio::try_join!(carry(from_client, to_server, delay), carry(from_server, to_client, delay))?;
    Ok(())
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(16 << 10);
            if from.read_buf(&mut buffer).await? == 0 {
                return io::Result::Ok(());
            }
            sender.send((Instant::now() + delay, buffer.split())).ok();
        }
    };
    let write = async move {
        while let Some((due, bytes)) = under_way.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
