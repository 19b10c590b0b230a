//! A loopback HTTP server whose every answer a test can spoil.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http::{HeaderMap, Method, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::lock;
use crate::relay::Listener;

pub type Answer = io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>>;
type Origin = Box<dyn Fn(Request) -> BoxFuture<'static, Answer> + Send + Sync>;
type Rule = Box<dyn FnMut(&Request) -> Action + Send>;

/// A request as the server received it.
#[derive(Clone, Debug)]
pub struct Request {
    /// `GET`, `PATCH`…
    pub method: Method,
    /// Still percent-encoded.
    pub path: String,
    /// Without the `?`.
    pub query: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

impl Request {
    /// Whether it asks for a change. A dry run or a review does not.
    pub fn is_write(&self) -> bool {
        !self.method.is_safe()
            && !self.query.contains("dryRun=All")
            && !self.path.ends_with("/selfsubjectreviews")
    }

    /// Whether it opens a Kubernetes watch.
    pub fn is_watch(&self) -> bool {
        let mut pairs = self.query.split('&');
        pairs.any(|pair| pair == "watch=true" || pair == "watch=1")
    }
}

/// What to do with a request.
pub enum Action {
    /// Answer it as usual.
    Pass,
    /// Give this answer instead.
    Reply(Reply),
    /// Wait, then answer as usual.
    Delay(Duration),
    /// Never answer.
    Hang,
    /// Close the connection without acting on it.
    Cut,
    /// Act on it, then close the connection without answering.
    CutAfter,
    /// Act on it, then call this before answering. It may block.
    After(Box<dyn FnOnce() + Send>),
    /// Promise the whole body, and close the connection after this many bytes of it.
    Truncate(usize),
    /// Answer 200 with a body that never ends.
    Endless,
}

/// A made-up answer.
#[derive(Clone, Debug)]
pub struct Reply(Response<Bytes>);

impl Reply {
    /// An answer with this status and body.
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        let reply = Response::builder().status(status).body(body.into());
        Self(reply.expect("a valid status"))
    }

    /// A failure in the API server's own form.
    pub fn status(code: u16, message: &str) -> Self {
        let status = serde_json::json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code, "message": message,
        });
        Self::new(code, status.to_string()).header("content-type", "application/json")
    }

    /// Adds a header, such as `retry-after` or `location`.
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let value = value.parse().expect("a valid header");
        self.0.headers_mut().append(name, value);
        self
    }

    pub(crate) fn into_answer(self) -> Answer {
        let whole = |body| Full::new(body).map_err(io::Error::other).boxed_unsync();
        Ok(self.0.map(whole))
    }
}

/// The server. It stops on drop.
pub struct Server {
    listener: Listener,
    shared: Arc<Shared>,
}

struct Shared {
    origin: Origin,
    rule: Mutex<Rule>,
    requests: Mutex<Vec<Request>>,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
    cut: Notify,
}

impl Server {
    /// Serves the files under a directory, as they are at each request.
    pub fn files(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self::start(Box::new(move |request| {
            std::future::ready(read_file(&root, &request.path).into_answer()).boxed()
        }))
    }

    pub(crate) fn start(origin: Origin) -> Self {
        let shared = Arc::new(Shared {
            origin,
            rule: Mutex::new(Box::new(|_| Action::Pass)),
            requests: Mutex::default(),
            in_flight: AtomicUsize::new(0),
            most_in_flight: AtomicUsize::new(0),
            cut: Notify::new(),
        });
        let serving = shared.clone();
        let loopback = (Ipv4Addr::LOCALHOST, 0).into();
        let listener = Listener::start(loopback, move |stream| serving.clone().serve(stream));
        Self { listener, shared }
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// The URL of a path, given with or without its leading slash.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{}", self.address(), path.trim_start_matches('/'))
    }

    /// Decides every request from now on. Calls are made one at a time, and may block.
    pub fn on_request(&self, rule: impl FnMut(&Request) -> Action + Send + 'static) {
        *lock(&self.shared.rule) = Box::new(rule);
    }

    /// Goes back to answering everything as usual.
    pub fn heal(&self) {
        self.on_request(|_| Action::Pass);
    }

    /// Closes every open connection, watches and hung requests included.
    pub fn cut_connections(&self) {
        self.shared.cut.notify_waiters();
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.requests).clone()
    }

    /// How many requests had a path that ends in `suffix`.
    pub fn count(&self, suffix: &str) -> usize {
        let requests = lock(&self.shared.requests);
        let matching = requests.iter().filter(|seen| seen.path.ends_with(suffix));
        matching.count()
    }

    /// The most requests that awaited their answer at once, watches aside.
    pub fn most_in_flight(&self) -> usize {
        self.shared.most_in_flight.load(SeqCst)
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let service = hyper::service::service_fn(|request| self.clone().answer(request));
        let builder = hyper::server::conn::http1::Builder::new();
        tokio::select! {
            _ = builder.serve_connection(TokioIo::new(stream), service) => {}
            () = self.cut.notified() => {}
        }
    }

    /// An error closes the connection.
    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        let request = Request {
            method: head.method,
            path: head.uri.path().into(),
            query: head.uri.query().unwrap_or("").into(),
            headers: head.headers,
            body: body.collect().await.map_err(io::Error::other)?.to_bytes(),
        };
        lock(&self.requests).push(request.clone());
        let _counted = (!request.is_watch()).then(|| InFlight::enter(&self));
        let (shared, asked) = (self.clone(), request.clone());
        let action = tokio::task::spawn_blocking(move || lock(&shared.rule)(&asked)).await?;
        let pass = || (self.origin)(request);
        let cut = || io::Error::from(io::ErrorKind::ConnectionAborted);
        match action {
            Action::Pass => pass().await,
            Action::Reply(reply) => reply.into_answer(),
            Action::Delay(delay) => {
                tokio::time::sleep(delay).await;
                pass().await
            }
            Action::Hang => std::future::pending().await,
            Action::Cut => Err(cut()),
            Action::CutAfter => pass().await.and(Err(cut())),
            Action::After(callback) => {
                let answer = pass().await;
                tokio::task::spawn_blocking(callback).await?;
                answer
            }
            Action::Truncate(length) => {
                let (mut head, body) = pass().await?.into_parts();
                let body = body.collect().await?.to_bytes();
                head.headers.insert("content-length", body.len().into());
                let start = Ok(Frame::data(body.slice(..length.min(body.len()))));
                // Yielding lets what was sent so far be flushed.
                let end = stream::once(tokio::task::yield_now().map(move |()| Err(cut())));
                let body = StreamBody::new(stream::iter([start]).chain(end));
                Ok(Response::from_parts(head, body.boxed_unsync()))
            }
            Action::Endless => {
                let chunk = Bytes::from("# more\n".repeat(10_000));
                let chunks = stream::repeat(chunk).map(|chunk| Ok(Frame::data(chunk)));
                Ok(Response::new(StreamBody::new(chunks).boxed_unsync()))
            }
        }
    }
}

struct InFlight<'a>(&'a Shared);

impl<'a> InFlight<'a> {
    fn enter(shared: &'a Shared) -> Self {
        let now = shared.in_flight.fetch_add(1, SeqCst) + 1;
        shared.most_in_flight.fetch_max(now, SeqCst);
        Self(shared)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, SeqCst);
    }
}

fn read_file(root: &Path, path: &str) -> Reply {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let path = Path::new(path.trim_start_matches('/'));
    let stays_inside = path.components().all(|part| part != Component::ParentDir);
    match stays_inside.then(|| std::fs::read(root.join(path))) {
        Some(Ok(content)) => Reply::new(200, content),
        _ => Reply::new(404, "not found\n"),
    }
}
