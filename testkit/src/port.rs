//! Loopback ports for child processes.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A loopback port that is kept for a server of ours, across its restarts. Until that server
/// listens, connections to it are refused.
pub struct Port {
    address: SocketAddr,
    /// On Linux, a socket that is bound with `SO_REUSEADDR` and never listens stops the kernel from
    /// handing the port out, yet lets a server that asks for it by number have it.
    _reservation: Option<TcpSocket>,
}

impl Port {
    /// Picks a free port.
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("a socket");
        socket.set_reuseaddr(true).expect("SO_REUSEADDR");
        socket
            .bind((Ipv4Addr::LOCALHOST, 0).into())
            .expect("a free port");
        Self {
            address: socket.local_addr().expect("a bound address"),
            _reservation: cfg!(target_os = "linux").then_some(socket),
        }
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port alone.
    pub fn number(&self) -> u16 {
        self.address.port()
    }
}
