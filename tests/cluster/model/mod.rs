//! Drives the binary through random histories, and checks after every step what must hold whatever
//! the history.

mod history;
mod lifecycle;
mod ownership;
mod seeds;
