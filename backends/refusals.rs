//! Who has yet to hear that a GPU refused a run for its bad sizes or indices.
//!
//! A device counts such runs, but cannot say whose they were. So that nobody takes a stale result for a
//! good one, a refusal is told, once each, to the first thread that waits, to every thread that may have
//! caused it, and to every thread that reads what the run may have left unwritten.
//!
//! Runs are numbered across all of a device's queues, and one counts as finished only with all before it.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use crate::backend::schedule::bad_sizes;
use crate::backend::{Buffer, Doubt, Launch, Operands, Role};
use crate::backends::Footprint;
use crate::base::blocking::lock;
use crate::base::{Error, Result};
use crate::spec::Sizes;
use crate::spec::task::{Batching, Combine, Gather};

/// The causes that tasks report, with the row at fault. A product reports its [`Sizes`] and the group.
pub const BAD_ROW: u32 = 8;
pub const BAD_EXPERT: u32 = 9;
/// These come with the sequence at fault.
pub const BAD_LENGTH: u32 = 10;
pub const BAD_PAGE: u32 = 11;

/// The error for what a kernel has reported.
pub fn refusal(cause: u32, place: u32) -> Error {
    match cause {
        BAD_ROW => Gather::refusal(place as usize),
        BAD_EXPERT => Combine::refusal(place as usize),
        BAD_LENGTH => Batching::bad_length(place as usize),
        BAD_PAGE => Batching::bad_page(place as usize),
        form => bad_sizes(Sizes::from_number(form), place),
    }
}

/// Whether a launch has sizes or indices on the device.
#[cfg(feature = "cuda")]
pub fn may_be_refused(launch: &Launch<'_>) -> bool {
    launch.given(0).iter().any(|(role, _)| is_checked(role))
}

fn is_checked(role: Role) -> bool {
    use Role::*;
    matches!(role, Sizes | Rows | Ids | QueryLengths | KeyLengths | Pages)
}

/// The number of a run that may be replayed at any time, so that no wait ever sees the last of it.
const REPLAYED: u64 = u64::MAX;

#[derive(Default)]
pub(crate) struct Refusals(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// The runs that have been queued with sizes or indices on the device.
    runs: u64,
    has_replays: bool,
    /// How many refusals have been found, and the error of the last.
    count: u32,
    last: Option<Error>,
    /// For each value that `count` has had, the runs that were known to have finished by then.
    finished: HashMap<u32, u64>,
    /// The runs that are known to have finished, with all before them.
    settled: u64,
    /// For each queue with runs that no wait has seen to the end, a range that holds them.
    unfinished: HashMap<usize, RangeInclusive<u64>>,
    /// For each thread whose runs no wait of its own has seen to the end, `count` at the first, and the last.
    own_runs: HashMap<ThreadId, Doubt>,
    /// `count` when each thread was last told.
    told: HashMap<ThreadId, u32>,
    /// `count` when any thread was.
    told_anyone: u32,
}

impl Record {
    fn has_finished(&self, Doubt { refusals, run }: Doubt) -> bool {
        self.finished.get(&refusals).is_some_and(|&finished| run <= finished)
    }

    /// Whether a refusal that this thread has not heard of may lie behind the doubt.
    fn confirms(&self, doubt: Doubt) -> bool {
        let told = self.told.get(&thread::current().id()).copied().unwrap_or(0);
        !self.has_finished(doubt) && self.count > doubt.refusals.max(told)
    }

    /// Whether the doubt is confirmed, or may yet be.
    fn stands(&self, doubt: Doubt) -> bool {
        self.confirms(doubt) || self.count == doubt.refusals && !self.has_finished(doubt)
    }
}

fn either(one: Doubt, other: Doubt) -> Doubt {
    Doubt { refusals: one.refusals.min(other.refusals), run: one.run.max(other.run) }
}

impl Refusals {
    /// Calls `queue` for launches, whose outputs then carry their own doubt and those of their inputs.
    #[cfg(feature = "wgpu")]
    pub fn track<T>(
        &self,
        launches: &[Launch<'_>],
        is_replayed: bool,
        queue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.track_on(0, launches, is_replayed, queue)
    }

    /// The same for one of a device's several queues, which `id` tells apart.
    pub fn track_on<T>(
        &self,
        id: usize,
        launches: &[Launch<'_>],
        is_replayed: bool,
        queue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let operands = || launches.iter().flat_map(|launch| launch.groups).flat_map(Operands::iter);
        self.track_run(
            id,
            || operands().map(|(role, operand)| (role, Some(operand.buffer))),
            is_replayed,
            queue,
        )
    }

    /// The same for one replay of a recording, which counts as a single run.
    pub fn track_replay(
        &self,
        id: usize,
        footprint: &Footprint,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.track_run(id, || footprint.iter().map(|(role, buffer)| (*role, buffer.as_deref())), false, queue)
    }

    fn track_run<'b, T, I: Iterator<Item = (Role, Option<&'b Buffer>)>>(
        &self,
        id: usize,
        operands: impl Fn() -> I,
        is_replayed: bool,
        queue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let refusals = operands().any(|(role, _)| is_checked(role)).then(|| {
            let record = &mut *lock(&self.0);
            record.own_runs.entry(thread::current().id()).or_insert(Doubt { refusals: record.count, run: 0 });
            record.count
        });
        let queued = queue()?;
        let mut record = lock(&self.0);
        // It is counted only now, so that a wait which began earlier is not taken to have seen it.
        let own = refusals.map(|refusals| {
            record.runs += 1;
            let run = record.runs;
            let unfinished = record.unfinished.entry(id).or_insert(run..=run);
            *unfinished = *unfinished.start()..=run;
            record.own_runs.entry(thread::current().id()).and_modify(|own| own.run = run);
            record.has_replays |= is_replayed;
            Doubt { refusals, run: if is_replayed { REPLAYED } else { run } }
        });
        if record.runs > 0 {
            let inherited = operands().filter_map(|(_, buffer)| *lock(&buffer?.doubt));
            let doubt = inherited.filter(|&doubt| record.stands(doubt)).chain(own).reduce(either);
            let outputs = operands().filter_map(|(role, buffer)| buffer.filter(|_| role.is_written()));
            outputs.for_each(|output| *lock(&output.doubt) = doubt);
        }
        Ok(queued)
    }

    /// To be called when the host writes to a buffer. A thread that has been told knows what is in it.
    pub fn settle(&self, buffer: &Buffer) {
        let record = lock(&self.0);
        lock(&buffer.doubt).take_if(|doubt| !record.stands(*doubt));
    }

    /// The runs that a wait which starts now will see to the end, unless no refusal can be new.
    pub fn unchecked_runs(&self) -> Option<u64> {
        let record = lock(&self.0);
        let all_runs = Doubt { refusals: record.count, run: record.runs };
        (record.has_replays || record.runs > 0 && !record.has_finished(all_runs)).then_some(record.runs)
    }

    /// Notes that these queues have finished their part of `runs`, and returns how many all have finished.
    #[cfg(feature = "cuda")]
    pub fn finish_on(&self, ids: impl Iterator<Item = usize>, runs: u64) -> u64 {
        let unfinished = &mut lock(&self.0).unfinished;
        for id in ids {
            unfinished.entry(id).and_modify(|range| *range = (runs + 1).max(*range.start())..=*range.end());
        }
        unfinished.retain(|_, range| !range.is_empty());
        unfinished.values().map(|range| range.start() - 1).fold(runs, u64::min)
    }

    /// Notes that the device had refused `count` runs, the last with this error, once `runs` had finished.
    pub fn note(&self, runs: u64, count: u32, last: impl FnOnce() -> Error) {
        let mut record = lock(&self.0);
        if count > record.count {
            (record.count, record.last) = (count, Some(last()));
        }
        record.settled = runs.max(record.settled);
        let finished = record.finished.entry(count).or_default();
        *finished = runs.max(*finished);
    }

    /// The error that this thread is owed after a wait, in which it may have read a buffer.
    pub fn tell(&self, read: Option<&Buffer>) -> Result<()> {
        let (mut record, thread) = (lock(&self.0), thread::current().id());
        let (own, count) = (record.own_runs.remove(&thread), record.count);
        let known = own.map_or(record.told_anyone, |own| own.refusals);
        // The wait may have been for another queue than that of its runs.
        if let Some(own) = own.filter(|own| own.run > record.settled) {
            record.own_runs.insert(thread, Doubt { refusals: count, ..own });
        }
        let doubt = read.and_then(|buffer| *lock(&buffer.doubt));
        if count > known || doubt.is_some_and(|doubt| record.confirms(doubt)) {
            record.told.insert(thread, count);
            record.told_anyone = count;
            return record.last.clone().map_or(Ok(()), Err);
        }
        Ok(())
    }
}

#[cfg(all(test, feature = "cuda"))]
mod tests {
    use super::*;
    use crate::backend::Operand;
    use crate::base::{DataType, Region, error};

    /// Queues a run with sizes on the device, and returns its output.
    fn run_on(refusals: &Refusals, id: usize) -> Buffer {
        let ([sizes, output], geometry) =
            ([(); 2].map(Buffer::new), Region::new([1, 1]).resolve(DataType::I32).unwrap());
        let operands = [(Role::Sizes, &sizes), (Role::D, &output)];
        let operands =
            Operands(operands.map(|(role, buffer)| (role, Operand::new(buffer, &geometry))).into());
        refusals.track_on(id, &[Launch::of_task(&operands, &sizes, true)], false, || Ok(())).unwrap();
        output
    }

    /// Whether a thread is told of a refusal, after it has waited for one queue and found `count` of them.
    fn is_told(refusals: &Refusals, id: usize, count: u32, read: Option<&Buffer>) -> bool {
        if let Some(runs) = refusals.unchecked_runs() {
            refusals.note(refusals.finish_on([id].into_iter(), runs), count, || error!(Shape, "refused"));
        }
        refusals.tell(read).is_err()
    }

    #[test]
    fn a_wait_for_one_queue_does_not_vouch_for_another() {
        let refusals = &Refusals::default();
        let (good, bad, _) = (run_on(refusals, 1), run_on(refusals, 2), run_on(refusals, 1));
        assert!(!is_told(refusals, 1, 0, None));
        let another_is_told =
            |read| thread::scope(|scope| scope.spawn(|| is_told(refusals, 2, 1, read)).join().unwrap());
        assert_eq!([None, None, Some(&bad), Some(&good)].map(another_is_told), [true, false, true, false]);
        assert_eq!([(); 2].map(|()| is_told(refusals, 2, 1, None)), [true, false]);
        assert_eq!(refusals.unchecked_runs(), None);
    }
}
