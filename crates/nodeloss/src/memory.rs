//! The allocator, and the cases in which it gives up a little speed to take less memory.

use nodeloss_model::Cluster;

/// Reading a large dump frees on one core what another allocated, at which the system's is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Huge pages speed a large read up, but would add half to a process that stays small for months.
pub fn stay_small() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// A sweep's memory grows with the workloads. With very many, each zone's loss frees tens of
/// megabytes, which would otherwise stay for seconds.
pub fn prepare_to_sweep(cluster: &Cluster) {
    const VERY_MANY: usize = 25_000;
    if cluster.owners.len() > VERY_MANY {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
        stay_small();
    }
}

/// Freeing a large cluster or report takes a while, and the process is about to end.
pub fn until_exit<T>(large: T) -> &'static T {
    Box::leak(Box::new(large))
}
