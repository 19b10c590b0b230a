//! Blocking work that is long or may never return, such as a read from a pipe or a dead mount.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

/// Runs `work` on a thread of its own. The runtime waits for its own blocking pool when it
/// shuts down, so work that hangs there would keep the process from exiting.
pub async fn run<T: Send + 'static>(
    deadline: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    match tokio::time::timeout(deadline, receiver).await {
        Ok(result) => result.map_err(io::Error::other),
        Err(_) => Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("timed out after {deadline:?}"),
        )),
    }
}

/// Reads a whole file, or fails with `FileTooLarge` once it has given more than `limit` bytes.
pub async fn read(path: &Path, limit: usize, deadline: Duration) -> io::Result<Vec<u8>> {
    let path = path.to_owned();
    run(deadline, move || {
        let file = std::fs::File::open(path)?;
        // Pipes and devices state no size, so the read is bounded as well.
        let stated = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
        if stated <= limit {
            let mut bytes = Vec::with_capacity(stated);
            if file.take(limit as u64 + 1).read_to_end(&mut bytes)? <= limit {
                return Ok(bytes);
            }
        }
        Err(io::ErrorKind::FileTooLarge.into())
    })
    .await?
}
