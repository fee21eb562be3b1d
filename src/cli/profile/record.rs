//! What became of one kernel on one problem.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::time::Duration;

use super::args::ReportArgs;
use super::point::Point;
use crate::backend::schedule::Order;
use crate::backend::{Kernel, Selection};
use crate::base::{Error, ErrorKind};
use crate::planner::Options;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Disposition {
    Passed,
    Incorrect,
    Failed,
    NotVerified,
    NotSupported,
    InvalidProblem,
    NotRun,
}

impl Disposition {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Incorrect => "incorrect",
            Self::Failed => "failed",
            Self::NotVerified => "not_verified",
            Self::NotSupported => "not_supported",
            Self::InvalidProblem => "invalid_problem",
            Self::NotRun => "not_run",
        }
    }

    /// CUTLASS's word for how the launch went, whatever its result.
    pub fn status(self) -> &'static str {
        match self {
            Self::Failed => "internal",
            Self::NotSupported | Self::InvalidProblem => self.name(),
            _ => "success",
        }
    }

    pub fn is_fault(self) -> bool {
        matches!(self, Self::Incorrect | Self::Failed)
    }

    pub fn is_refusal(self) -> bool {
        matches!(self, Self::NotSupported | Self::InvalidProblem)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Measurement {
    /// The mean time of one run.
    pub runtime: Duration,
    pub iterations: u32,
    pub copies: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub point: Point,
    pub kernel: Option<Kernel>,
    /// The schedule and the workspace's bytes, once it is planned.
    pub planned: Option<(Order, usize)>,
    pub is_streamed: bool,
    pub measurement: Option<Measurement>,
    pub disposition: Disposition,
    pub remarks: Vec<String>,
    /// Why its workspace could not be saved.
    pub unsaved: Option<Error>,
}

impl Record {
    pub fn new(point: &Point, kernel: Option<&Kernel>) -> Self {
        let (point, kernel) = (point.clone(), kernel.cloned());
        Self {
            point,
            kernel,
            planned: None,
            is_streamed: false,
            measurement: None,
            disposition: Disposition::NotRun,
            remarks: Vec::new(),
            unsaved: None,
        }
    }

    pub fn select(&mut self, selection: &Selection) {
        self.kernel = Some(selection.kernel.clone());
        self.planned = Some((selection.schedule.order, selection.workspace_bytes));
        self.is_streamed = selection.schedule.cut.streams > 0;
    }

    pub fn stopped_by(mut self, error: &Error) -> Self {
        self.disposition = match error.kind() {
            // An error after a wrong result must not hide it.
            _ if self.disposition == Disposition::Incorrect => Disposition::Incorrect,
            ErrorKind::Unsupported => Disposition::NotSupported,
            ErrorKind::Shape | ErrorKind::Type | ErrorKind::Overflow => Disposition::InvalidProblem,
            _ => Disposition::Failed,
        };
        self.remarks.push(error.to_string());
        self
    }

    /// Whether the kernel ran to its end, rightly or not.
    pub fn has_run(&self) -> bool {
        matches!(self.disposition, Disposition::Passed | Disposition::NotVerified | Disposition::Incorrect)
    }

    /// A search reports no other record as passed.
    pub fn is_winner(&self) -> bool {
        self.disposition == Disposition::Passed
    }

    /// The options under which the planner makes the same choices again.
    pub fn options(&self) -> Options {
        let options = self.point.choices.schedule().kernel(self.kernel_name());
        match self.planned {
            Some((order, _)) => options
                .raster(order.raster())
                .swizzle(order.swizzle)
                .splits(order.splits)
                .stream_k(self.is_streamed),
            None => options,
        }
    }

    pub fn kernel_name(&self) -> String {
        self.kernel.as_ref().map(Kernel::to_string).unwrap_or_default()
    }

    pub fn seconds(&self) -> Option<f64> {
        self.measurement.map(|measurement| measurement.runtime.as_secs_f64())
    }

    fn rate(&self, amount: u128) -> Option<f64> {
        self.seconds().filter(|&seconds| seconds > 0.0).map(|seconds| amount as f64 / seconds)
    }

    pub fn gibibytes_per_second(&self) -> Option<f64> {
        self.rate(self.point.bytes()).map(|rate| rate / f64::from(1 << 30))
    }

    pub fn gigaflops(&self) -> Option<f64> {
        self.rate(self.point.flops()).map(|rate| rate / 1e9)
    }
}

/// Sorts by the rate of arithmetic, with what was not timed last.
pub(super) fn fastest_first(records: &mut [impl Borrow<Record>]) {
    // The bits of floats that are not negative sort as the floats do.
    records.sort_by_cached_key(|record| Reverse(record.borrow().gigaflops().map(f64::to_bits)));
}

/// Sorts as the flags ask.
pub(super) fn sort(records: &mut [impl Borrow<Record>], flags: &ReportArgs) {
    if flags.sort_results_flops_per_sec {
        fastest_first(records);
    }
    if flags.sort_results_flops_per_byte {
        records.sort_by_cached_key(|record| record.borrow().point.flops_per_byte().to_bits());
    }
}

pub(super) fn sorted<'r>(records: &[&'r Record], flags: &ReportArgs) -> Vec<&'r Record> {
    let mut records = records.to_vec();
    sort(&mut records, flags);
    records
}
