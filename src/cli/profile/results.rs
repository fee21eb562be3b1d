//! The outcome of a whole run: its table, and whether it went well.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use comfy_table::{CellAlignment, Table, presets};

use super::args::Mode;
use super::record::{Disposition, Record};
use crate::backend::DeviceInfo;
use crate::base::{Error, ErrorKind, Result, ensure};
use crate::cli::comparison::sizes;

/// A column's heading, and its cell for a record.
type Column = (&'static str, fn(&Record) -> Option<String>);

/// Shown only where they tell rows apart.
const DETAILS: [Column; 11] = [
    ("Causal", |it| it.point.variant.causal.then(|| "yes".into())),
    ("Group", |it| it.point.group_size()),
    ("Zeros", |it| it.point.zeros()),
    ("Codes", |it| it.point.codes()),
    ("Scaling", |it| Some(it.point.scalings()?.join(" to "))),
    ("C", |it| Some(it.point.formats.c.spelling()).filter(|_| it.point.beta != 0.0)),
    ("D", |it| Some(it.point.formats.d().spelling())),
    ("Alpha", |it| Some(it.point.alpha.to_string())),
    ("Beta", |it| Some(it.point.beta.to_string())),
    ("Sums", |it| {
        Some(it.point.accumulator.to_string())
            .filter(|_| it.point.accumulator != it.point.formats.accumulator())
    }),
    ("PDL", |it| Some(it.point.choices.overlap.to_string())),
];
const PROBLEM: [Column; 3] = [
    ("#", |it| Some(it.point.number.to_string())),
    ("Operation", |it| Some(it.point.name.to_string())),
    ("Sizes", |it| Some(sizes(&it.point.groups))),
];
const KERNEL: [Column; 3] = [
    ("Kernel", |it| Some(it.kernel.as_ref()?.to_string())),
    ("Schedule", |it| {
        let (order, _) = it.planned?;
        let splits = if order.splits > 1 { format!(", {} splits", order.splits) } else { String::new() };
        let streams = if it.is_streamed { ", stream-K" } else { "" };
        Some(format!("{} by {}{splits}{streams}", order.raster(), order.swizzle))
    }),
    ("Result", |it| Some(it.disposition.name().into())),
];
const FIGURES: [Column; 3] = [
    ("Time (ms)", |it| Some(format!("{:.4}", it.seconds()? * 1e3))),
    ("GB/s", |it| Some(format!("{:.1}", it.gibibytes_per_second()?))),
    ("GFLOP/s", |it| Some(format!("{:.1}", it.gigaflops()?))),
];
const WORKSPACE: [Column; 1] = [("Workspace (bytes)", |it| Some(it.planned?.1.to_string()))];

/// What a [`Profile`](super::Profile) found. It displays as a table.
#[derive(Debug)]
#[must_use]
pub struct Results {
    pub(super) device: DeviceInfo,
    pub(super) mode: Mode,
    pub(super) verbose: bool,
    pub(super) records: Vec<Record>,
    /// What happened besides the runs.
    pub(super) notes: Vec<String>,
    /// Why some files could not be written.
    pub(super) unsaved: Vec<Error>,
}

impl Results {
    /// An error if a file could not be written, a kernel was wrong or failed, or none could run.
    pub fn verdict(&self) -> Result<()> {
        let unsaved = Vec::from_iter(self.unsaved.iter().map(Error::to_string));
        ensure!(unsaved.is_empty(), Io, "{}", unsaved.join("; "));
        let faults = self.records.iter().filter(|record| record.disposition.is_fault()).count();
        ensure!(faults == 0, Device, "{faults} of {} runs were incorrect or failed", self.records.len());
        let is_left_out =
            |record: &Record| self.mode == Mode::Profile && record.disposition == Disposition::NotRun;
        let tried = Vec::from_iter(self.records.iter().filter(|record| !is_left_out(record)));
        match &tried[..] {
            all @ [first, ..] if all.iter().all(|record| record.disposition.is_refusal()) => {
                let is_invalid = first.disposition == Disposition::InvalidProblem;
                let kind = if is_invalid { ErrorKind::InvalidArgument } else { ErrorKind::Unsupported };
                Err(Error::new(kind, format!("nothing could run: {}", first.remarks.join("; "))))
            }
            _ => Ok(()),
        }
    }

    fn table(&self) -> String {
        let varies =
            |(_, cell): &&Column| self.records.iter().any(|record| cell(record) != cell(&self.records[0]));
        let figures = if self.mode == Mode::Profile { &FIGURES[..] } else { &WORKSPACE };
        let columns: Vec<_> =
            PROBLEM.iter().chain(DETAILS.iter().filter(varies)).chain(&KERNEL).chain(figures).collect();
        let row = |record| {
            Vec::from_iter(columns.iter().map(|(_, cell)| cell(record).unwrap_or_else(|| "-".into())))
        };
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
        table.add_rows(self.records.iter().map(row));
        for column in table.column_iter_mut().skip(columns.len() - figures.len()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table.trim_fmt()
    }

    fn summary(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        self.records.iter().for_each(|record| *counts.entry(record.disposition).or_default() += 1);
        Vec::from_iter(counts.iter().map(|(disposition, count)| format!("{count} {}", disposition.name())))
            .join(", ")
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mode == Mode::Enumerate {
            let mut seen = HashSet::new();
            let serving = self.records.iter().filter(|record| !record.disposition.is_refusal());
            let names = serving.map(Record::kernel_name).filter(|name| seen.insert(name.clone()));
            return f.write_str(&Vec::from_iter(names).join("\n"));
        }
        if self.verbose {
            writeln!(f, " {}\n\n{}\n", self.device, self.table())?;
        }
        for record in self.records.iter().filter(|record| self.verbose || record.disposition.is_fault()) {
            let label = format!("{} #{} {}", record.point.name, record.point.number, record.kernel_name());
            record.remarks.iter().try_for_each(|remark| writeln!(f, " {}: {remark}", label.trim_end()))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, " {note}"))?;
        write!(f, " {}", self.summary())
    }
}
