//! Saving records while the sweep goes on.
//!
//! It has its own thread, so that a kernel that is slow or hangs does not keep earlier records from the disk.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::args::ProfileArgs;
use super::record::{self, Record};
use super::reports::Report;
use super::results::Results;
use crate::api::Device;
use crate::cli::interrupts::Hold;
use crate::cli::{note, print};

/// The least time between saves.
const PAUSE: Duration = Duration::from_millis(250);
/// Large files are saved less often, so that saving hardly disturbs the timings.
const PAUSE_PER_SAVE: u32 = 20;
/// How long an interrupt may go unnoticed.
const GLANCE: Duration = Duration::from_millis(50);

pub(super) struct Scribe<'a> {
    pub args: &'a ProfileArgs,
    pub device: &'a Device,
    pub progress: &'a ProgressBar,
    pub reports: Vec<Report<'a>>,
}

impl Scribe<'_> {
    /// Saves records until their sender is gone. On an interrupt it saves them and lets the process end.
    pub fn keep(mut self, finished: Receiver<Record>) -> Results {
        let hold = Hold::new();
        let (mut records, mut pause, mut has_warned) = (Vec::new(), PAUSE, false);
        while gather(&finished, &mut records, pause, &hold) {
            let start = Instant::now();
            for report in &mut self.reports {
                if let (Err(error), false) = (report.save(&records, false), has_warned) {
                    self.progress.suspend(|| note(format_args!("warning: {error}; the sweep goes on")));
                    has_warned = true;
                }
            }
            pause = PAUSE.max(PAUSE_PER_SAVE * start.elapsed());
        }
        records.extend(finished.try_iter());
        self.progress.finish_and_clear();
        let results = self.conclude(records);
        if hold.is_interrupted() {
            // A pipe that nobody reads would keep the process alive.
            if io::stdout().is_terminal() {
                let _ = print(&results);
            }
            results.unsaved.iter().for_each(|error| note(format_args!("error: {error}")));
            note(format_args!("interrupted; finished rows: {}", results.records.len()));
        }
        results
    }

    fn conclude(self, mut records: Vec<Record>) -> Results {
        let mut unsaved = Vec::from_iter(records.iter().find_map(|record| record.unsaved.clone()));
        let mut notes = Vec::new();
        for mut report in self.reports {
            match report.save(&records, true) {
                Ok(()) => notes.extend(report.remark()),
                Err(error) => unsaved.push(error),
            }
        }
        let ProfileArgs { mode, report, .. } = self.args;
        record::sort(&mut records, report);
        Results {
            device: self.device.info().clone(),
            mode: *mode,
            verbose: report.verbose,
            records,
            notes,
            unsaved,
        }
    }
}

/// Takes in records for a while, and says whether the sweep goes on.
fn gather(finished: &Receiver<Record>, records: &mut Vec<Record>, pause: Duration, hold: &Hold) -> bool {
    let start = Instant::now();
    while start.elapsed() < pause && !hold.is_interrupted() {
        match finished.recv_timeout(GLANCE) {
            Ok(record) => records.push(record),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return false,
        }
    }
    !hold.is_interrupted()
}
