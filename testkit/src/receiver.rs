//! A loopback webhook for `--notify`.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use serde_json::Value;

use crate::{Reply, Server, lock, wait};

/// Takes notices as a chat service does. It is a [`Server`], so a test can spoil its answers, and a
/// notice counts as received only once it has been let through.
pub struct Receiver {
    server: Server,
    notices: Arc<Mutex<Vec<Value>>>,
}

impl Deref for Receiver {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Receiver {
    /// The part of [`webhook`](Self::webhook) that must never be shown or stored.
    pub const TOKEN: &str = "token-of-the-webhook";

    /// Starts one on a free port.
    pub fn start() -> Self {
        let notices = Arc::<Mutex<Vec<Value>>>::default();
        let received = notices.clone();
        let server = Server::start(Box::new(move |request| {
            let is_json =
                (request.headers.get("content-type")).is_some_and(|it| it == "application/json");
            let reply = match serde_json::from_slice::<Value>(&request.body) {
                _ if !request.path.ends_with(Self::TOKEN) => Reply::new(404, "no such webhook"),
                Ok(notice) if request.method == "POST" && is_json && notice["text"].is_string() => {
                    lock(&received).push(notice);
                    Reply::new(200, "ok")
                }
                _ => Reply::new(400, "not a message"),
            };
            std::future::ready(reply.into_answer()).boxed()
        }));
        Self { server, notices }
    }

    /// The value for `--notify`.
    pub fn webhook(&self) -> String {
        self.url(&format!("hooks/{}", Self::TOKEN))
    }

    /// Every notice so far, in order of arrival.
    pub fn notices(&self) -> Vec<Value> {
        lock(&self.notices).clone()
    }

    /// The same, each as `REASON ADDON VERSION`.
    pub fn headlines(&self) -> Vec<String> {
        let headline = |notice: &Value| {
            let words = ["reason", "addon", "version"].map(|key| notice[key].as_str().unwrap());
            words.join(" ").trim_end().to_owned()
        };
        lock(&self.notices).iter().map(headline).collect()
    }

    /// Waits for a notice with this reason, and returns the first.
    #[track_caller]
    pub fn wait_for(&self, reason: &str) -> Value {
        match wait::poll(|| self.notices().into_iter().find(|it| it["reason"] == reason)) {
            Some(notice) => notice,
            None => panic!("no {reason} came, only {:?}", self.headlines()),
        }
    }
}
