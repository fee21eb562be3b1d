//! Sharing work between the calling thread and rayon's.

use std::hint::spin_loop;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use warpweft::Result;

/// The least work that repays waking one more thread.
const LEAST_SHARE_NS: usize = 25_000;
/// Items that are shorter are claimed several at a time.
const LEAST_CLAIM_NS: usize = 2_000;
/// Waking the caller would take about as long.
const MOST_SPINS: usize = 2_000;

/// Calls `work` on each of `count` items, which would take one thread about `total_ns`, until one fails.
///
/// Each thread has a state of its own. The caller starts at once, and others join in as they wake.
pub fn in_parallel<State: Default>(
    count: usize,
    total_ns: usize,
    work: impl Fn(&mut State, usize) -> Result<()> + Sync,
) -> Result<()> {
    let threads = (total_ns / LEAST_SHARE_NS).min(count).min(rayon::current_num_threads());
    if threads <= 1 {
        let mut state = State::default();
        return (0..count).try_for_each(|item| work(&mut state, item));
    }
    let claim = count.div_ceil(total_ns / LEAST_CLAIM_NS);
    let (next, busy, failure) = (AtomicUsize::new(0), AtomicUsize::new(0), OnceLock::new());
    let take_part = || {
        busy.fetch_add(1, Relaxed);
        let claims = std::iter::repeat_with(|| next.fetch_add(claim, Relaxed));
        let claims = claims.take_while(|&first| first < count && failure.get().is_none());
        let (mut items, mut state) =
            (claims.flat_map(|first| first..count.min(first + claim)), State::default());
        if let Err(error) = items.try_for_each(|item| work(&mut state, item)) {
            failure.get_or_init(|| error);
        }
        drop(state);
        busy.fetch_sub(1, Relaxed);
    };
    rayon::in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| take_part()));
        take_part();
        (0..MOST_SPINS).take_while(|_| busy.load(Relaxed) > 0).for_each(|_| spin_loop());
    });
    failure.into_inner().map_or(Ok(()), Err)
}
