//! Loopback ports that stay reserved while a server is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

/// A TCP port on loopback that no other test bed, in any process, will choose.
///
/// The UDP port of the same number is the lock. The range is below the ephemeral ports, so no
/// outgoing connection takes it either.
pub struct Port {
    lock: UdpSocket,
}

impl Port {
    /// Reserves a port on which nothing listens.
    pub fn reserve() -> Self {
        let free = (0..10_000).find_map(|_| {
            let address = (Ipv4Addr::LOCALHOST, fastrand::u16(12_000..30_000));
            let lock = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok().map(|_| lock)
        });
        Self { lock: free.expect("no free port on loopback; is `ulimit -n` too low?") }
    }

    /// `127.0.0.1` and the port.
    pub fn address(&self) -> SocketAddr {
        self.lock.local_addr().expect("the socket is bound")
    }
}
