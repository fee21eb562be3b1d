//! What a list of sizes on the device says about the operands.

use std::ops::Range;

use fastrand::Rng;
use rayon::prelude::*;

use super::bound::Verdict;
use super::case::Case;
use super::host::HostMatrix;
use super::operands::{B, D};
use super::report::Report;
use crate::base::Scaling;
use crate::spec::{Extents, Sizes};

/// One group's share of the operands.
struct Part {
    rows: Range<usize>,
    columns: usize,
    depth: Range<usize>,
}

/// The groups that a list of sizes cuts out of a capacity.
pub(super) struct Live {
    capacity: Extents,
    /// None at all if a size is out of range, since the run must then write nothing.
    parts: Vec<Part>,
    /// The rows of D that become zeros.
    zeroed: Option<Range<usize>>,
    /// The columns of D, if they do not depend on a group's N.
    reduced: Option<usize>,
}

impl Live {
    pub fn new(form: Sizes, capacity: Extents, sizes: &[i32], reduced: Option<usize>) -> Self {
        let Extents { m, n, k, .. } = capacity;
        let mut last_end = 0;
        let parts = sizes.chunks(form.per_group()).map(|sizes| {
            let within =
                |which: usize, limit| usize::try_from(sizes[which]).ok().filter(|&size| size <= limit);
            let mut stretch = |limit| {
                let end = within(0, limit).filter(|&end| end >= last_end)?;
                Some(std::mem::replace(&mut last_end, end)..end)
            };
            Some(match form {
                Sizes::RaggedRows => Part { rows: stretch(m)?, columns: n, depth: 0..k },
                Sizes::RaggedK => Part { rows: 0..m, columns: n, depth: stretch(k)? },
                Sizes::LiveShapes => {
                    Part { rows: 0..within(0, m)?, columns: within(1, n)?, depth: 0..within(2, k)? }
                }
                _ => Part { rows: 0..within(0, m)?, columns: n, depth: 0..k },
            })
        });
        let parts: Option<Vec<_>> = parts.collect();
        let zeroed = (form == Sizes::RaggedRows && parts.is_some()).then_some(last_end..m);
        Self { capacity, parts: parts.unwrap_or_default(), zeroed, reduced }
    }

    /// For each of an operand's `matrices`, the rows and columns of its top left corner that are in
    /// use. `operand` counts the places of the table.
    pub fn corners(&self, operand: usize, matrices: usize) -> Vec<[usize; 2]> {
        if operand == D && self.zeroed.is_some() {
            return vec![[self.capacity.m, self.reduced.unwrap_or(self.capacity.n)]];
        }
        let mut corners = vec![[0; 2]; matrices];
        let parts = self.parts.iter().enumerate();
        for (group, part) in parts.filter(|(_, part)| !part.rows.is_empty() && part.columns > 0) {
            let [m, n, k] = [part.rows.end, part.columns, part.depth.end];
            let ([rows, columns], corner) = (
                [[m, k], [k, n], [m, n], [m, self.reduced.unwrap_or(n)], [m, 1], [1, n], [m, n]][operand],
                &mut corners[group % matrices],
            );
            *corner = [corner[0].max(rows), corner[1].max(columns)];
        }
        corners
    }

    /// [`Self::corners`] for the block scales of A, B or D.
    pub fn corners_of_scales(&self, operand: usize, matrices: usize, scaling: Scaling) -> Vec<[usize; 2]> {
        let by_lines =
            |[rows, columns]: [usize; 2]| if operand == B { [columns, rows] } else { [rows, columns] };
        let blocks = |corner| {
            let [lines, length] = by_lines(corner);
            by_lines([lines.div_ceil(scaling.lines), length.div_ceil(scaling.length)])
        };
        self.corners(operand, matrices).into_iter().map(blocks).collect()
    }

    /// Each group as a case of its own, with its part of `d`. Rows that become zeros are one more.
    pub fn cut(&self, whole: &Case, d: &HostMatrix) -> (Vec<Case>, Vec<HostMatrix>) {
        let cut = |(group, Part { rows, columns, depth }): (usize, &Part)| {
            let corner = [group, rows.start, 0];
            let case = Case {
                extents: [rows.len(), *columns, depth.len()].into(),
                a: whole.a.starting_at([group, rows.start, depth.start]),
                b: whole.b.starting_at(group, depth.start),
                epilogue: whole.epilogue.starting_at(corner),
                live: None,
                ..*whole
            };
            (case, d.starting_at(corner))
        };
        let tail = self.zeroed.clone().map(|rows| {
            let (case, d) = cut((0, &Part { rows, columns: self.capacity.n, depth: 0..0 }));
            (Case { epilogue: case.epilogue.zeroing(), ..case }, d)
        });
        self.parts.iter().enumerate().map(cut).chain(tail).unzip()
    }

    /// Reports the elements and scales of D outside every group that are not as they were `before` the run.
    pub fn compare_outside(&self, before: &HostMatrix, after: &HostMatrix) -> Report {
        let matrices = before.matrices();
        let report = self.compare_past(&self.corners(D, matrices), [&before.unscaled(), &after.unscaled()]);
        let Some(((old, scaling), (new, _))) = before.scales().zip(after.scales()) else { return report };
        report.merge(self.compare_past(&self.corners_of_scales(D, matrices, scaling), [old, new]))
    }

    fn compare_past(&self, corners: &[[usize; 2]], [before, after]: [&HostMatrix; 2]) -> Report {
        let (m, n) = (self.capacity.m, before.columns());
        let compare_row = |line: usize| {
            let (matrix, row, mut report) = (line / m, line % m, Report::empty());
            let first = if row < corners[matrix][0] { corners[matrix][1] } else { 0 };
            let [old, new] = [before, after].map(|d| d.elements([matrix, row, first], n - first));
            for ((expected, found), column) in old.zip(new).zip(first..) {
                if expected.to_bits() != found.to_bits() {
                    let verdict = Verdict { expected, bound: 0.0, error: f64::INFINITY };
                    report.record([matrix, 0, row, column], found, verdict);
                }
            }
            report
        };
        (0..corners.len() * m).into_par_iter().map(compare_row).reduce(Report::empty, Report::merge)
    }
}

/// Valid sizes, in which empty and full groups are common.
pub(super) fn draw(form: Sizes, capacity: Extents, random: &mut Rng) -> Vec<i32> {
    let Extents { batch, m, n, k } = capacity;
    let limits = if form == Sizes::RaggedK { [k; 3] } else { [m, n, k] };
    let size = |index: usize| {
        let limit = limits[index % form.per_group()] as i32;
        match random.u8(..12) {
            0 => 0,
            1 => limit,
            _ => random.i32(0..=limit),
        }
    };
    let mut sizes: Vec<_> = (0..batch * form.per_group()).map(size).collect();
    if matches!(form, Sizes::RaggedRows | Sizes::RaggedK) {
        sizes.sort_unstable();
    }
    sizes
}
