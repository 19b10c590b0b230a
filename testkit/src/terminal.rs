//! A pseudo-terminal to run the binary in.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::Run;

/// All that the binary writes to a terminal of this width, control sequences included.
pub fn on_terminal(columns: u16, kubeconfig: &Path, arguments: &[&str]) -> String {
    let master =
        openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).expect("a terminal");
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    tcsetwinsize(
        &master,
        Winsize {
            ws_row: 40,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
    let device = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let reader = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        // The read ends with an error once the program has closed the other end.
        let _ = File::from(master).read_to_end(&mut bytes);
        bytes
    });
    let run =
        Run::of("/bin/sh", &["-c", r#"exec "$@" >"$0" 2>&1"#, &device]).args([crate::binary()]);
    run.args(arguments)
        .env("KUBECONFIG", kubeconfig)
        .env("TERM", "xterm")
        .run();
    String::from_utf8_lossy(&reader.join().unwrap()).replace("\r\n", "\n")
}
