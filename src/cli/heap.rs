//! Makes glibc release what large batches and scrapes have freed, which is more than the series
//! take. Only the command does this, since an embedded exporter must not tune its application's
//! heap.

#![allow(unsafe_code, reason = "std has no settings for its allocator")]

/// With an arena for each thread, a scrape cannot reuse what the last one freed on another.
pub(super) fn share_between_threads() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and only limits the arenas that are yet to be made.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives free pages back to the kernel.
pub(super) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and touches only free memory under the allocator's own lock.
    unsafe {
        libc::malloc_trim(0);
    }
}
