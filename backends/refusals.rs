//! Who has yet to hear that a GPU refused a run for its bad sizes.
//!
//! A device counts such runs, but cannot say whose they were. So that nobody takes a stale result for a
//! good one, a refusal is told, once each, to the first thread that waits, to every thread that may have
//! caused it, and to every thread that reads what the run may have left unwritten.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use crate::backend::{Buffer, Doubt, Launch, Operands, Role};
use crate::base::blocking::lock;
use crate::base::{Error, Result};

/// The number of a run that may be replayed at any time, so that no wait ever sees the last of it.
const REPLAYED: u64 = u64::MAX;

#[derive(Default)]
pub(crate) struct Refusals(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// The runs with sizes on the device that have been queued.
    runs: u64,
    has_replays: bool,
    /// How many refusals have been found, and the error of the last.
    count: u32,
    last: Option<Error>,
    /// For each value that `count` has had, the runs that were known to have finished by then.
    finished: HashMap<u32, u64>,
    /// `count` at each thread's first run with sizes on the device since it last waited.
    at_first_run: HashMap<ThreadId, u32>,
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
    pub fn track<T>(
        &self,
        launches: &[Launch<'_>],
        is_replayed: bool,
        queue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let operands = || launches.iter().flat_map(|launch| launch.groups).flat_map(Operands::iter);
        let refusals = operands().find(|(role, _)| *role == Role::Sizes).map(|_| {
            let record = &mut *lock(&self.0);
            record.at_first_run.entry(thread::current().id()).or_insert(record.count);
            record.count
        });
        let queued = queue()?;
        let mut record = lock(&self.0);
        // It is counted only now, so that a wait which began earlier is not taken to have seen it.
        let own = refusals.map(|refusals| {
            record.runs += 1;
            record.has_replays |= is_replayed;
            Doubt { refusals, run: if is_replayed { REPLAYED } else { record.runs } }
        });
        if record.runs > 0 {
            let inherited = operands().filter_map(|(_, operand)| *lock(&operand.buffer.doubt));
            let doubt = inherited.filter(|&doubt| record.stands(doubt)).chain(own).reduce(either);
            let outputs = operands().filter(|(role, _)| role.is_written());
            outputs.for_each(|(_, output)| *lock(&output.buffer.doubt) = doubt);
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

    /// Notes that the device had refused `count` runs, the last with this error, once `runs` had finished.
    pub fn note(&self, runs: u64, count: u32, last: impl FnOnce() -> Error) {
        let mut record = lock(&self.0);
        if count > record.count {
            (record.count, record.last) = (count, Some(last()));
        }
        let finished = record.finished.entry(count).or_default();
        *finished = runs.max(*finished);
    }

    /// The error that this thread is owed after a wait, in which it may have read a buffer.
    pub fn tell(&self, read: Option<&Buffer>) -> Result<()> {
        let (mut record, thread) = (lock(&self.0), thread::current().id());
        let known = record.at_first_run.remove(&thread).unwrap_or(record.told_anyone);
        let doubt = read.and_then(|buffer| *lock(&buffer.doubt));
        let count = record.count;
        if count > known || doubt.is_some_and(|doubt| record.confirms(doubt)) {
            record.told.insert(thread, count);
            record.told_anyone = count;
            return record.last.clone().map_or(Ok(()), Err);
        }
        Ok(())
    }
}
