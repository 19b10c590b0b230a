//! A small HTTP server on a thread of its own, so that it answers while the main thread cannot.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

/// Answers requests, whose bodies are not read, `until` that future ends.
pub fn spawn(
    listener: std::net::TcpListener,
    respond: impl Fn(&Request<()>) -> Response<Bytes> + Send + Sync + 'static,
    until: impl Future + Send + 'static,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _entered = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let run = async move {
        tokio::spawn(serve(listener, Arc::new(respond)));
        until.await;
    };
    std::thread::Builder::new()
        .name("server".to_owned())
        .spawn(move || runtime.block_on(run))
        .map(drop)
}

async fn serve(
    listener: TcpListener,
    respond: Arc<impl Fn(&Request<()>) -> Response<Bytes> + Send + Sync + 'static>,
) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let respond = respond.clone();
        let service = service_fn(move |request: Request<_>| {
            let response = respond(&request.map(drop)).map(Full::new);
            std::future::ready(Ok::<_, Infallible>(response))
        });
        tokio::spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(Duration::from_secs(10))
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}
