//! SIGTERM and SIGINT, heard on a thread of their own so that they work from any state.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

/// Time to hand the Lease back, inside the 5 s that are promised.
const GRACE: Duration = Duration::from_secs(3);

/// The receiver fires on a signal. If the process is still there after that, it ends with `code`.
pub fn listen(code: u8) -> std::io::Result<oneshot::Receiver<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (mut terminate, mut interrupt) = {
        let _entered = runtime.enter();
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        )
    };
    let (stop, stopped) = oneshot::channel();
    std::thread::Builder::new()
        .name("signals".to_owned())
        .spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            });
            let _ = stop.send(());
            std::thread::sleep(GRACE);
            std::process::exit(code.into());
        })?;
    Ok(stopped)
}
