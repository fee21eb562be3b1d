//! Comparing the results of a list of groups with the reference.

use std::ops::Range;

use rayon::prelude::*;

use super::bound::Estimate;
use super::epilogue::{HostEpilogue, gate_row, gates_and_ups};
use super::host::{HostMatrix, stretches};
use super::live::Live;
use super::panel::{Aligned, Columns, Dot, LANES, Panel, Row};
use super::report::{Method, Report};
use super::tasks::quantize;
use super::tolerance::Tolerance;
use super::{narrow, peer, screen, softmax};
use crate::base::{DataType, Scaling};
use crate::spec::{Extents, Operation, Role};

/// Up to this many multiplications, about a second of one core, every element is compared.
pub(super) const FULL_CHECK_LIMIT: f64 = (1u64 << 31) as f64;
/// The rows that share one widening of B.
pub(super) const BLOCK_ROWS: usize = 32;
/// A block of long rows has fewer of them, to stay near this many elements.
pub(super) const BLOCK_ELEMENTS: usize = 1 << 22;
/// Suspects are compared this many blocks at a time, until a round finds a mismatch.
const BLOCKS_PER_ROUND: usize = 16;

/// One group's inputs as they were before the run.
pub(super) struct Case {
    pub operation: Operation,
    pub extents: Extents,
    pub a: HostMatrix,
    pub b: Columns,
    pub epilogue: HostEpilogue,
    /// With sizes on the device: the groups within `extents`, and D as it was.
    pub live: Option<(Live, HostMatrix)>,
    pub tolerance: Option<Tolerance>,
}

impl Case {
    /// The columns that are checked: N, or with a gate half as many.
    pub fn width(&self) -> usize {
        if self.epilogue.gate().is_some() { self.extents.n / 2 } else { self.extents.n }
    }

    /// Whether fp8 tensor cores may compute it.
    pub fn is_fp8(&self) -> bool {
        self.a.data_type().bits() == 8 && matches!(&self.b, Columns::Dense(b) if b.data_type().bits() == 8)
    }
}

/// Compares each case with its D, by the method given or else the one that suits their size.
///
/// For quantising, `results` holds every group's codes and then every group's scales.
pub(super) fn compare(cases: &[Case], results: &[HostMatrix], method: Option<Method>) -> Report {
    if let ([whole @ Case { live: Some((live, before)), .. }], [d]) = (cases, results) {
        let (cases, results) = live.cut(whole, d);
        return compare(&cases, &results, method).merge(live.compare_outside(before, d));
    }
    if cases.first().is_some_and(|case| case.operation == Operation::Quantize) {
        let (codes, scales) = results.split_at(cases.len());
        return merged(cases.par_iter().enumerate().map(|(group, Case { extents, a, .. })| {
            quantize::compare(group, extents.shapes()[0], Scaling::PER_LINE, a, &codes[group], &scales[group])
        }));
    }
    let work = |Extents { batch, m, n, k }| {
        [batch, m, n, k.max(BLOCK_ROWS)].map(|x| x as f64).iter().product::<f64>()
    };
    let is_small = cases.iter().map(|case| work(case.extents)).sum::<f64>() <= FULL_CHECK_LIMIT;
    let method = method.unwrap_or(if is_small { Method::Full } else { Method::Randomised });
    let report = merged(products(cases, results).map(|product| match method {
        Method::Full => product.compare_all(),
        Method::Randomised => product.compare_suspects(),
    }));
    report.by(method)
}

/// Compares with the reference only the rows in which a D differs from its peer.
pub(super) fn compare_with_peers(cases: &[Case], results: &[HostMatrix], peers: &[HostMatrix]) -> Report {
    merged(
        products(cases, results)
            .map(|product| product.settle(&peer::suspects(&product, &peers[product.group]), Report::empty())),
    )
}

fn products<'a>(cases: &'a [Case], results: &'a [HostMatrix]) -> impl ParallelIterator<Item = Product<'a>> {
    let groups = cases.par_iter().zip(results).enumerate();
    groups.filter(|(_, (case, _))| case.extents.m > 0 && case.extents.n > 0).flat_map(|(group, (case, d))| {
        (0..case.extents.batch).into_par_iter().map(move |batch| Product { case, d, group, batch })
    })
}

fn merged(reports: impl ParallelIterator<Item = Report>) -> Report {
    reports.reduce(Report::empty, Report::merge)
}

/// Some rows of D, over a range of columns.
pub(super) struct Block {
    pub rows: Vec<usize>,
    pub columns: Range<usize>,
}

/// One non-empty matrix of one group, with its result.
pub(super) struct Product<'a> {
    pub case: &'a Case,
    pub d: &'a HostMatrix,
    pub group: usize,
    pub batch: usize,
}

impl Product<'_> {
    /// Blocks of a bounded size, except that a softmax needs a whole row at once.
    pub fn cover(&self, rows: &[usize], columns: Range<usize>) -> Vec<Block> {
        let bands = match self.case.operation.is_softmax() {
            true => vec![columns],
            false => stretches(columns).collect(),
        };
        let blocks = bands.iter().flat_map(|columns| {
            let height = (BLOCK_ELEMENTS / columns.len()).clamp(1, BLOCK_ROWS);
            rows.chunks(height).map(|rows| Block { rows: rows.to_vec(), columns: columns.clone() })
        });
        blocks.collect()
    }

    fn compare_all(&self) -> Report {
        self.compare_rows(&Vec::from_iter(0..self.case.extents.m))
    }

    fn compare_rows(&self, rows: &[usize]) -> Report {
        self.compare_blocks(&self.cover(rows, 0..self.case.width()))
    }

    /// The screens only raise suspicion. The verdict is always an element's own, so they can be strict.
    fn compare_suspects(&self) -> Report {
        let sampled = screen::sample_rows(self);
        let others: Vec<_> =
            (0..self.case.extents.m).filter(|row| sampled.binary_search(row).is_err()).collect();
        let (report, suspects) =
            rayon::join(|| self.compare_rows(&sampled), || screen::suspects(self, &others));
        self.settle(&suspects, report)
    }

    fn settle(&self, suspects: &[Block], mut report: Report) -> Report {
        for round in suspects.chunks(BLOCKS_PER_ROUND) {
            report = report.merge(self.compare_blocks(round));
            if !report.passed() {
                break;
            }
        }
        report
    }

    fn compare_blocks(&self, blocks: &[Block]) -> Report {
        merged(blocks.par_iter().flat_map(|Block { rows, columns }| {
            let gate = self.case.epilogue.gate();
            let parts = match gate {
                Some(gate) => gates_and_ups(gate, self.case.width(), columns.clone()).into(),
                None => vec![columns.clone()],
            };
            let parts = parts.into_iter().map(|columns| Block { rows: rows.clone(), columns });
            let parts = Vec::from_iter(parts.map(|part| (self.sums_either_way(&part), part.columns)));
            rows.par_iter().enumerate().map(move |(position, &row)| {
                let mut estimates = Vec::new();
                for (sums, part) in &parts {
                    let (lanes, first) = (sums.iter().skip(position).step_by(rows.len()), estimates.len());
                    estimates.extend(lanes.flatten().take(part.len()));
                    self.complete([self.batch, row, part.start], &mut estimates[first..]);
                }
                let estimates = gate.map(|gate| gate_row(gate, &estimates)).unwrap_or(estimates);
                self.compare_row([self.batch, row, columns.start], estimates)
            })
        }))
    }

    /// [`Self::sums`], however B is read.
    fn sums_either_way(&self, block: &Block) -> Vec<[Estimate; LANES]> {
        let mut sums = self.sums(&self.case.b, block);
        if let Some(b) = self.case.b.alternative() {
            let pairs = sums.as_flattened_mut().iter_mut().zip(self.sums(&b, block).into_flattened());
            pairs.for_each(|(sum, other)| *sum = sum.or(other));
        }
        sums
    }

    /// The block of A times B, panel after panel, and in each panel row after row.
    fn sums(&self, b: &Columns, block: &Block) -> Vec<[Estimate; LANES]> {
        let Case { operation, extents, a, .. } = self.case;
        let rows: Vec<_> = block.rows.iter().map(|&row| Row::new(a, self.batch, row, extents.k)).collect();
        let mut sums = vec![[Estimate::default(); LANES]; block.columns.len().div_ceil(LANES) * rows.len()];
        sums.par_chunks_mut(rows.len()).enumerate().for_each_init(Panel::default, |panel, (index, sums)| {
            let start = block.columns.start + index * LANES;
            let columns = start..block.columns.end.min(start + LANES);
            let mut running = vec![([Dot::default(); LANES], [Aligned::default(); LANES]); rows.len()];
            let columns = panel.sweep(b, self.batch, columns, extents.k, |stretch, panel| {
                for (row, (dots, aligned)) in rows.iter().zip(&mut running) {
                    let values = row.values(stretch.clone());
                    panel.add_dots(&values, dots);
                    if self.case.is_fp8() {
                        panel.add_alignments(&values, aligned);
                    }
                }
            });
            for ((row, (dots, aligned)), estimates) in rows.iter().zip(&running).zip(sums) {
                *estimates = std::array::from_fn(|lane| match operation {
                    Operation::Int4 => Estimate::exactly(dots[lane].sum),
                    Operation::Narrow => Estimate::of_narrow_dot(
                        dots[lane],
                        aligned[lane],
                        row.magnitude,
                        columns[lane],
                        extents.k,
                    ),
                    _ => Estimate::of_dot(dots[lane], row.magnitude, columns[lane], extents.k),
                });
            }
        });
        sums
    }

    /// Turns sums along a row into D's values, or into logits.
    fn complete(&self, place: [usize; 3], sums: &mut [Estimate]) {
        if self.d.data_type() != DataType::I32 {
            self.case.epilogue.apply(self.case.extents, place, sums);
        }
    }

    /// The logit that a logsumexp reports for a row, if it reports any.
    pub fn picked_logit(&self, row: usize) -> Option<Estimate> {
        let column = self.case.epilogue.operand(Role::PickedColumns)?.element([self.batch, row, 0]);
        if !(0.0..self.case.extents.n as f64).contains(&column) {
            return Some(Estimate::exactly(f64::NAN));
        }
        let column = column as usize;
        let mut logit =
            [self.sums(&self.case.b, &Block { rows: vec![row], columns: column..column + 1 })[0][0]];
        self.complete([self.batch, row, column], &mut logit);
        Some(logit[0])
    }

    fn compare_row(&self, place: [usize; 3], mut estimates: Vec<Estimate>) -> Report {
        let (output, [batch, row, first_column]) = (self.d.data_type(), place);
        match self.case.operation {
            Operation::Softmax => softmax::probabilities(&mut estimates, output),
            Operation::LogSoftmax => softmax::logarithms(&mut estimates, output),
            Operation::LogSumExp => {
                estimates =
                    [softmax::logsumexp(&estimates)].into_iter().chain(self.picked_logit(row)).collect();
            }
            _ if output.is_narrow() => {
                return narrow::compare(
                    self.d,
                    [self.group, batch, row, first_column],
                    self.case.extents.n,
                    &estimates,
                );
            }
            _ => {}
        }
        let (results, mut report) = (self.d.line(place, estimates.len()), Report::empty());
        for ((estimate, found), column) in estimates.iter().zip(results).zip(first_column..) {
            let verdict = match self.case.tolerance {
                Some(tolerance) => tolerance.judge(estimate.value, found, output),
                None => estimate.judge(found, output),
            };
            report.record([self.group, batch, row, column], found, verdict);
        }
        report
    }
}
