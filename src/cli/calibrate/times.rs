//! A shape's measured times, and the table that holds them.

use std::path::Path;

use clap::ValueEnum;
use csv::{ReaderBuilder, StringRecord, Trim};
use serde::Deserialize;

use super::shapes::{Kind, Shape};
use crate::api::Device;
use crate::backend::schedule::Cut;
use crate::backend::{DeviceInfo, Kernel, Rates};
use crate::base::{Result, ensure, error};
use crate::cli::{csv_lines, read_text};
use crate::planner::{Options, Run, Tuning};
use crate::spec::{Extents, Sizes};

const FORMAT_VERSION: u32 = 1;

/// One way to run a shape.
#[derive(Clone)]
pub struct Way {
    pub kernel: Kernel,
    pub cut: Cut,
    pub ns: f64,
}

pub struct Timed {
    pub shape: Shape,
    groups: Vec<Extents>,
    sizes: Sizes,
    pub ways: Vec<Way>,
}

impl Timed {
    /// With no ways yet.
    pub fn new(shape: Shape) -> Self {
        let problem = shape.problem();
        Self { shape, groups: problem.typical_groups().into(), sizes: problem.spec.sizes, ways: Vec::new() }
    }

    /// Those that the planner chooses among.
    pub fn cuts(&self, device: &DeviceInfo, kernel: &Kernel) -> Vec<Cut> {
        crate::planner::cuts(kernel, &self.groups, self.sizes, &Options::new(), device)
    }

    pub fn estimate(&self, device: &DeviceInfo, kernel: &Kernel, cut: Cut, rates: &Rates) -> f64 {
        Run { device, groups: &self.groups, sizes: self.sizes, has_picks: false, kernel, rates, cut }
            .estimate()
    }

    /// Of the way that the cost model prefers, over that of the fastest.
    pub fn speed_of_pick(&self, device: &DeviceInfo, tuning: Option<&Tuning>) -> f64 {
        let priced = self.ways.iter().map(|Way { kernel, cut, ns }| {
            (self.estimate(device, kernel, *cut, Tuning::rates_of(tuning, device, kernel)), ns)
        });
        let picked = priced.min_by(|left, right| left.0.total_cmp(&right.0)).map_or(f64::NAN, |(_, ns)| *ns);
        self.ways.iter().map(|way| way.ns).fold(picked, f64::min) / picked
    }
}

const COLUMNS: [&str; 11] =
    ["format", "kind", "batch", "m", "n", "k", "kernel", "height", "splits", "streams", "ns"];

#[derive(Deserialize)]
struct Row {
    format: u32,
    kind: String,
    batch: usize,
    m: usize,
    n: usize,
    k: usize,
    kernel: String,
    height: u32,
    splits: u32,
    streams: u32,
    ns: f64,
}

pub fn encode(timed: &[Timed]) -> Result<Vec<u8>> {
    let rows = timed.iter().flat_map(|Timed { shape: Shape { kind, extents }, ways, .. }| {
        ways.iter().map(move |Way { kernel, cut: Cut { height, splits, streams }, ns }| {
            let Extents { batch, m, n, k } = extents;
            let cells: [&dyn ToString; COLUMNS.len()] =
                [&FORMAT_VERSION, kind, batch, m, n, k, kernel, height, splits, streams, &ns.round()];
            cells.map(ToString::to_string)
        })
    });
    csv_lines([COLUMNS.map(String::from)].into_iter().chain(rows))
}

pub fn read(device: &Device, path: &Path) -> Result<Vec<Timed>> {
    decode(device, &read_text(path)?).map_err(|error| error.within(path.display()))
}

fn rows(text: &str) -> Result<Vec<Row>> {
    let invalid = |cause: csv::Error| error!(InvalidArgument, "{cause}");
    let mut reader = ReaderBuilder::new().trim(Trim::All).flexible(true).from_reader(text.as_bytes());
    let header = StringRecord::from_iter(reader.headers().map_err(invalid)?.iter().map(str::to_lowercase));
    ensure!(
        COLUMNS.iter().all(|column| header.iter().any(|name| name == *column)),
        InvalidArgument,
        "its first line must name these columns, with commas between: {}",
        COLUMNS.join(",")
    );
    let records =
        reader.records().filter(|record| !record.as_ref().is_ok_and(|cells| cells.as_slice().is_empty()));
    records.map(|record| record.and_then(|cells| cells.deserialize(Some(&header))).map_err(invalid)).collect()
}

/// Leaves out the ways that the planner no longer has on this device.
pub fn decode(device: &Device, text: &str) -> Result<Vec<Timed>> {
    let (mut timed, mut serving) = (Vec::<Timed>::new(), Vec::new());
    for Row { format, kind, batch, m, n, k, kernel, height, splits, streams, ns } in rows(text)? {
        ensure!(
            format == FORMAT_VERSION,
            InvalidArgument,
            "it has format {format}, but this warpweft reads {FORMAT_VERSION}"
        );
        ensure!(ns.is_normal() && ns > 0.0, InvalidArgument, "{kernel} has the time {ns}");
        let kind =
            Kind::from_str(&kind, true).map_err(|_| error!(InvalidArgument, "there is no kind '{kind}'"))?;
        let (shape, cut) =
            (Shape { kind, extents: [batch, m, n, k].into() }, Cut { height, splits, streams });
        if timed.last().is_none_or(|last| last.shape != shape) {
            shape.problem().validate()?;
            serving = Vec::from_iter(
                super::sweep::kernels_for(device, shape).into_iter().map(|it| (it.to_string(), it)),
            );
            timed.push(Timed::new(shape));
        }
        let last = timed.last_mut().expect("one was pushed");
        let found = serving
            .iter()
            .find(|(name, own)| *name == kernel && last.cuts(device.info(), own).contains(&cut));
        last.ways.extend(found.map(|(_, kernel)| Way { kernel: kernel.clone(), cut, ns }));
    }
    timed.retain(|timed| !timed.ways.is_empty());
    Ok(timed)
}
