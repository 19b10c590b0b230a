//! Serves the probes from a thread of their own, so that they answer even if the loop cannot.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};

use super::probes::{Answer, Probes};
use crate::runtime::server;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn spawn(listener: std::net::TcpListener, probes: Arc<Probes>) -> std::io::Result<()> {
    let respond = move |request: &Request<()>| respond(&probes, request);
    server::spawn(listener, respond, std::future::pending::<()>())
}

fn respond(probes: &Probes, request: &Request<()>) -> Response<Bytes> {
    let path = percent_encoding::percent_decode_str(request.uri().path()).decode_utf8_lossy();
    let Answer { status, body } = match *request.method() {
        Method::GET | Method::HEAD => probes.answer(&path),
        _ => Answer {
            status: StatusCode::METHOD_NOT_ALLOWED,
            body: "only GET\n".to_owned(),
        },
    };
    let mut response = Response::new(Bytes::from(body));
    *response.status_mut() = status;
    let content_type = match &*path {
        "/metrics" if status.is_success() => PROMETHEUS_TEXT,
        "/status" if status.is_success() => "application/json",
        _ => "text/plain; charset=utf-8",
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
