//! Serves the probes from a thread of their own, so that they answer even if the loop cannot.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use super::probes::{Answer, Probes};

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn spawn(listener: std::net::TcpListener, probes: Arc<Probes>) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _entered = runtime.enter();
        TcpListener::from_std(listener)?
    };
    std::thread::Builder::new()
        .name("probes".to_owned())
        .spawn(move || runtime.block_on(serve(listener, probes)))
        .map(drop)
}

async fn serve(listener: TcpListener, probes: Arc<Probes>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let probes = probes.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&probes, &request)))
        });
        tokio::spawn(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(Duration::from_secs(10))
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn respond<B>(probes: &Probes, request: &Request<B>) -> Response<Full<bytes::Bytes>> {
    let path = percent_encoding::percent_decode_str(request.uri().path()).decode_utf8_lossy();
    let Answer { status, body } = match *request.method() {
        Method::GET | Method::HEAD => probes.answer(&path),
        _ => Answer {
            status: StatusCode::METHOD_NOT_ALLOWED,
            body: "only GET\n".to_owned(),
        },
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let content_type = if path == "/metrics" && status.is_success() {
        PROMETHEUS_TEXT
    } else {
        "text/plain; charset=utf-8"
    };
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}
