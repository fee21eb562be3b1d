//! Holding launches back, so that a sequence of them is one submission.
//!
//! Whatever else queues work, reads or writes flushes them first, on any thread, which keeps the order of calls.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::thread::{self, ThreadId};

use super::command::{self, Command};
use super::gpu::Gpu;
use crate::base::blocking::lock;
use crate::base::{Error, Result};

/// So many commands take the host about a millisecond to describe. If they take the device a while too, it starts on them.
const MANY_COMMANDS: usize = 48;
const A_WHILE_NS: f64 = 2e5;

/// Stands for the commands that are held between two flushes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Held {
    ticket: Ticket,
    commands: Vec<Command>,
    /// Their memory, for the backlog, and their estimated time.
    bytes: usize,
    estimated_ns: f64,
    /// The time that one submission may take.
    most_ns: f64,
    /// The threads that launched them. Each hears of a failed flush, whichever thread made it.
    owners: HashSet<ThreadId>,
    failures: HashMap<ThreadId, Error>,
}

impl Gpu {
    /// Keeps commands for the next flush, which comes at once if enough are held or a submission of `most_ns` is full.
    pub fn hold(&self, commands: Vec<Command>, bytes: usize, most_ns: f64) -> Result<Ticket> {
        let mut held = lock(&self.held);
        held.estimated_ns += commands.iter().map(|command| command.estimated_ns).sum::<f64>();
        held.commands.extend(commands);
        held.owners.insert(thread::current().id());
        (held.bytes, held.most_ns) = (held.bytes + bytes, most_ns);
        let enough_ns = if held.commands.len() >= MANY_COMMANDS { A_WHILE_NS } else { most_ns };
        let (ticket, is_full) = (held.ticket, held.estimated_ns >= enough_ns);
        drop(held);
        if is_full { self.flush().map(|()| ticket) } else { Ok(ticket) }
    }

    pub fn still_holds(&self, ticket: Ticket) -> bool {
        lock(&self.held).ticket == ticket
    }

    /// Submits what is held, and reports a failure of any that this thread had held.
    pub fn flush(&self) -> Result<()> {
        // The lock stays taken until they are in the queue, so that no other thread gets there first.
        let mut held = lock(&self.held);
        let (commands, bytes, owners) =
            (take(&mut held.commands), take(&mut held.bytes), take(&mut held.owners));
        (held.ticket.0, held.estimated_ns) = (held.ticket.0 + 1, 0.0);
        if !commands.is_empty()
            && let Err(error) = command::submit(self, &command::batches(&commands, held.most_ns))
        {
            held.failures.extend(owners.into_iter().map(|owner| (owner, error.clone())));
        }
        let failure = held.failures.remove(&thread::current().id());
        drop(held);
        failure.map_or_else(|| self.keep_pace(bytes), Err)
    }
}
