//! How much memory the server may use, and giving back what it does not.

use std::sync::Weak;
use std::time::Duration;

use anyhow::Result;
use balde_server::Server;

use super::flags::MIN_MEMORY_BYTES;

/// A quarter of the machine's memory, or of the limit of the cgroup that the server runs in.
pub fn default_limit() -> Result<usize> {
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), false);
        system.process(pid)?.cgroup_limits()
    });
    let limits = [own, system.cgroup_limits()].into_iter().flatten().map(|limits| limits.total_memory);
    Ok((limits.fold(system.total_memory(), u64::min) as usize / 4).max(MIN_MEMORY_BYTES))
}

/// The allocator keeps freed memory for a while, which took a 128 MB server up to 168 MB during a
/// load. Returning it at once prevents that but can halve the load rate, so larger budgets do not.
#[allow(unsafe_code)]
pub fn return_at_once_if_tight(memory_bytes: usize) {
    if memory_bytes < 512 << 20 {
        // SAFETY: the call is not thread-safe, and no thread that allocates has been started yet.
        unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, 0) };
    }
}

/// The allocator returns memory only as it allocates, so an idle server kept over 100 MB that it had freed.
#[allow(unsafe_code)]
pub fn return_while_idle(server: Weak<Server>) {
    let mut earlier = None;
    while let Some(requests) = server.upgrade().map(|server| server.requests_if_idle()) {
        if std::mem::replace(&mut earlier, requests) == requests && requests.is_some() {
            // SAFETY: it may be called from any thread at any time.
            unsafe { libmimalloc_sys::mi_collect(true) };
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}
