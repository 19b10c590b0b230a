//! Accepting connections on a thread of their own, and relaying them over a slow link.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

/// Hands each connection to a task. Dropping it closes them all.
pub struct Listener {
    pub address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    pub fn start<F>(address: SocketAddr, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let socket = std::net::TcpListener::bind(address).expect("a free port");
        socket.set_nonblocking(true).expect("a non-blocking socket");
        let address = socket.local_addr().expect("a bound address");
        let (stop, stopped) = oneshot::channel();
        let accept = async move {
            let listener = TcpListener::from_std(socket).expect("a listener");
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                tokio::spawn(serve(stream));
            }
        };
        std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build().expect("a runtime");
            runtime.spawn(accept);
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        });
        Self {
            address,
            _stop: stop,
        }
    }
}

/// A TCP relay that adds latency and leaves bandwidth alone. It stops on drop.
pub struct Relay(Listener, Arc<Notify>);

impl Relay {
    /// Relays to `upstream`. Opening a connection costs a round trip too.
    pub fn start(upstream: SocketAddr, round_trip: Duration) -> Self {
        let loopback = (Ipv4Addr::LOCALHOST, 0).into();
        let silence = Arc::new(Notify::new());
        let signal = silence.clone();
        let listener = Listener::start(loopback, move |client| {
            let signal = signal.clone();
            async move {
                sleep(round_trip).await;
                let Ok(server) = TcpStream::connect(upstream).await else {
                    return;
                };
                let _ = server.set_nodelay(true);
                let (from_client, to_client) = client.into_split();
                let (from_server, to_server) = server.into_split();
                let both = futures::future::join(
                    carry(from_client, to_server, round_trip / 2),
                    carry(from_server, to_client, round_trip / 2),
                );
                tokio::pin!(both);
                tokio::select! { _ = &mut both => {} () = signal.notified() => std::future::pending().await }
            }
        });
        Self(listener, silence)
    }

    /// Stops forwarding on the connections that are open, without closing them. New ones work.
    pub fn silence_open_connections(&self) {
        self.1.notify_waiters();
    }

    /// Where to connect.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (wire, mut arrivals) = mpsc::unbounded_channel();
    let send = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let packet = (Instant::now() + delay, buffer[..length].to_vec());
            if wire.send(packet).is_err() {
                break;
            }
        }
    };
    let deliver = async move {
        while let Some((due, bytes)) = arrivals.recv().await {
            sleep_until(due).await;
            if to.write_all(&bytes).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(send, deliver);
}
