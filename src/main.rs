//! The `channels` command.

fn main() -> std::process::ExitCode {
    channels::run(std::env::args_os())
}
