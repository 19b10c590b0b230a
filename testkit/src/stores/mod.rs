//! Real object stores, emulators and a registry on loopback, installed on first use.

mod azurite;
mod gcs;
mod minio;
mod registry;

use std::fs;
use std::net::TcpStream;
use std::path::Path;

pub use azurite::Azurite;
pub use gcs::GcsEmulator;
pub use minio::{Minio, TemporaryKey};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use registry::Registry;

use crate::{Port, Process, Scratch};

/// A server's process, with its port and its files.
struct Service {
    process: Process,
    port: Port,
    files: Scratch,
}

impl Service {
    /// Starts `program`, which is to listen on the given port, and waits until it does.
    fn start(
        program: &Path,
        configure: impl FnOnce(&mut std::process::Command, &Port, &Scratch),
    ) -> Self {
        let (port, files) = (Port::reserve(), Scratch::create());
        let process = Process::start(program, &files.path().join("log"), |command| {
            command
                .env_clear()
                .env("HOME", files.path())
                .current_dir(files.path());
            configure(command, &port, &files);
        });
        let mut service = Self {
            process,
            port,
            files,
        };
        crate::wait_for(&format!("{} to listen", program.display()), || {
            let ended = service.process.status().is_some();
            assert!(
                !ended,
                "{} ended:\n{}",
                program.display(),
                service.files.read("log")
            );
            TcpStream::connect(service.port.address()).is_ok()
        });
        service
    }
}

/// Every file under `directory`: its escaped key under `prefix`, and its content.
fn objects_in(directory: &Path, prefix: &str) -> Vec<(String, Vec<u8>)> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'/');
    let mut objects = Vec::new();
    for entry in fs::read_dir(directory).expect("a directory") {
        let entry = entry.expect("a directory's entry");
        let key = format!("{prefix}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            objects.extend(objects_in(&entry.path(), &key));
        } else {
            let content = fs::read(entry.path()).expect("a file");
            objects.push((utf8_percent_encode(&key, ESCAPED).to_string(), content));
        }
    }
    objects
}

#[track_caller]
fn accepted(request: reqwest::blocking::RequestBuilder) -> String {
    let reply = request.send().expect("an answer from the store");
    let (status, body) = (reply.status(), reply.text().expect("a body"));
    assert!(status.is_success(), "the store answered {status}: {body}");
    body
}
