//! The port for tunnels, which every replica keeps open whether it leads or not.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{Shared, admission, handshake, pending::Pending};
use crate::endpoints::{STANDBY, accept};

/// Room for a fleet that reconnects at once.
const BACKLOG: u32 = 4096;

/// Accepts connections, and hands them to the [`Hub`](super::Hub). While there is none, it tells
/// peers to dial again, so that a load balancer takes them to the leader.
#[derive(Clone, Debug)]
pub struct Listener {
    address: SocketAddr,
    hub: Arc<Mutex<Weak<Shared>>>,
    _accepting: Arc<AbortOnDropHandle<()>>,
}

impl Listener {
    /// Listens on `address` until the last clone is dropped. Call it inside a Tokio runtime.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let (listener, hub) = (socket.listen(BACKLOG)?, Arc::<Mutex<_>>::default());
        let address = listener.local_addr()?;
        let accepting = AbortOnDropHandle::new(tokio::spawn(run(listener, hub.clone())));
        Ok(Self { address, hub, _accepting: Arc::new(accepting) })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn serve_with(&self, hub: &Arc<Shared>) {
        *self.hub.lock() = Arc::downgrade(hub);
    }
}

async fn run(listener: TcpListener, hub: Arc<Mutex<Weak<Shared>>>) {
    let all = Arc::default();
    loop {
        let stream = accept(&listener).await;
        let pending = Pending::enter(&all);
        let leading = hub.lock().upgrade().filter(|hub| !hub.scope.is_cancelled());
        match leading {
            Some(hub) => hand_over(&hub, stream, pending),
            None => drop(tokio::spawn(pending.bound(handshake::turn_away(stream, STANDBY)))),
        }
    }
}

/// A socket belongs to the runtime that registered it, so it crosses over unregistered.
fn hand_over(hub: &Arc<Shared>, stream: TcpStream, pending: Pending) {
    let Ok(stream) = stream.set_nodelay(true).and_then(|()| stream.into_std()) else { return };
    let own = hub.clone();
    hub.runtime.spawn(async move {
        if let Ok(stream) = TcpStream::from_std(stream) {
            own.scope.run_until_cancelled(admission::serve(&own, stream, pending)).await;
        }
    });
}
