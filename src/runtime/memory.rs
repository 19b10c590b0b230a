//! Keeps the resting process small. glibc's allocator holds on to what a pass has freed, and gives
//! each thread an arena of its own.

#![allow(unsafe_code)]

pub fn tune_allocator() {
    // SAFETY: it takes two integers, and may be called at any time.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Or freeing one large file would raise this, and later large buffers would never be given back.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

pub fn release_freed() {
    // SAFETY: it takes an integer, and touches only memory that is already free.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
