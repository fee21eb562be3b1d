//! The reference of a product whose inputs are themselves only estimates.

use std::array::from_fn;

use rayon::prelude::*;

use crate::api::View;
use crate::base::Result;
use crate::layers::moe::{INPUT_CODES, INPUT_SCALING, Projection, Stack};
use crate::verify::bound::{DIVISION, Estimate, FLUSHED, half_ulp, relative_rounding};
use crate::verify::host::HostMatrix;
use crate::verify::narrow;
use crate::verify::panel::{Aligned, Columns, Dot, LANES, Magnitude, Panel};
use crate::verify::reference::download_scaled;
use crate::verify::weights::HostWeights;

/// Independent errors pass this many times the root sum of their bounds' squares once in 30 million, by Hoeffding.
const SPREAD: f64 = 6.0;

pub(super) struct HostProjection {
    weights: Columns,
    bias: Option<HostMatrix>,
    outputs: usize,
    is_fp8: bool,
}

/// Sums over K of each input's slack times its weight.
#[derive(Clone, Copy, Default)]
struct Inherited {
    signed: f64,
    absolute: f64,
    squares: f64,
}

impl Inherited {
    /// The inputs may all err the same way, and beyond that each its own way.
    fn slack(self) -> f64 {
        self.absolute.min(self.signed.abs() + SPREAD * self.squares.sqrt())
    }
}

/// One row of inputs.
struct Inputs {
    values: Vec<f64>,
    slacks: Vec<f64>,
    magnitude: Magnitude,
}

impl HostProjection {
    pub fn download(projection: &Projection<'_>) -> Result<Self> {
        let dense = |view: &View<'_>, scales| download_scaled(view, scales).map(Columns::Dense);
        let weights = match projection.stack {
            Stack::Plain(weights) => dense(&weights, None)?,
            Stack::Quantized(weights) if weights.bands.is_none() => dense(&weights.codes.view(), None)?,
            Stack::Quantized(weights) => Columns::Weights(HostWeights::download(weights)?),
            Stack::Fp8 { codes, scales, scaling } => dense(&codes, Some((scales, scaling)))?,
        };
        let bias = projection.bias().as_ref().map(HostMatrix::download).transpose()?;
        Ok(Self {
            weights,
            bias,
            outputs: projection.shape().rows,
            is_fp8: matches!(projection.stack, Stack::Fp8 { .. }),
        })
    }

    /// An expert's f32 outputs for each of the `rows`, which are equally long.
    pub fn apply(&self, expert: usize, rows: &[Vec<Estimate>]) -> Vec<Vec<Estimate>> {
        let rows = Vec::from_iter(rows.iter().map(|row| match self.is_fp8 {
            true => Inputs::new(&Vec::from_iter(row.chunks(INPUT_SCALING.length).flat_map(quantized))),
            false => Inputs::new(row),
        }));
        let (alternative, starts) =
            (self.weights.alternative(), Vec::from_iter((0..self.outputs).step_by(LANES)));
        let panel_at = |panel: &mut Panel, start: usize| {
            let mut sums = self.sums(panel, &self.weights, [expert, start], &rows);
            let others =
                alternative.iter().flat_map(|weights| self.sums(panel, weights, [expert, start], &rows));
            let pairs = sums.as_flattened_mut().iter_mut().zip(others.flatten());
            pairs.for_each(|(sum, other)| *sum = sum.or(other));
            sums
        };
        let panels: Vec<_> = starts.into_par_iter().map_init(Panel::default, panel_at).collect();
        let biased = |(output, sum): (usize, Estimate)| match &self.bias {
            _ if !(sum.value + sum.slack).is_finite() => Estimate::OPEN,
            Some(bias) => sum.scaled(1.0, bias.element([expert, 0, output])),
            None => sum,
        };
        let row = |row: usize| {
            panels.iter().flat_map(|sums| sums[row]).take(self.outputs).enumerate().map(biased).collect()
        };
        (0..rows.len()).map(row).collect()
    }

    /// For each row, its sums with an expert's outputs from `start` on.
    fn sums(
        &self,
        panel: &mut Panel,
        weights: &Columns,
        [expert, start]: [usize; 2],
        rows: &[Inputs],
    ) -> Vec<[Estimate; LANES]> {
        let (depth, outputs) =
            (rows.first().map_or(0, |row| row.values.len()), start..self.outputs.min(start + LANES));
        let mut running = vec![<([Dot; LANES], [Aligned; LANES], [Inherited; LANES])>::default(); rows.len()];
        let columns = panel.sweep(weights, expert, outputs, depth, |stretch, panel| {
            for (row, (dots, aligned, inherited)) in rows.iter().zip(&mut running) {
                panel.add_dots(&row.values[stretch.clone()], dots);
                if self.is_fp8 {
                    panel.add_alignments(&row.values[stretch.clone()], aligned);
                }
                for (slack, lanes) in
                    row.slacks[stretch.clone()].iter().zip(&panel.0).filter(|(slack, _)| **slack != 0.0)
                {
                    for (Inherited { signed, absolute, squares }, term) in
                        inherited.iter_mut().zip(lanes.map(|weight| slack * weight))
                    {
                        (*signed, *absolute, *squares) =
                            (*signed + term, *absolute + term.abs(), *squares + term * term);
                    }
                }
            }
        });
        let estimates = rows.iter().zip(running).map(|(row, (dots, aligned, inherited))| {
            from_fn(|lane| {
                let own = match self.is_fp8 {
                    true => Estimate::of_narrow_dot(
                        dots[lane],
                        aligned[lane],
                        row.magnitude,
                        columns[lane],
                        depth,
                    ),
                    false => Estimate::of_dot(dots[lane], row.magnitude, columns[lane], depth),
                };
                Estimate { slack: own.slack + inherited[lane].slack(), ..own }
            })
        });
        estimates.collect()
    }
}

impl Inputs {
    fn new(row: &[Estimate]) -> Self {
        let (values, slacks) = row.iter().map(|input| (input.value, input.slack)).unzip();
        let norm = row.iter().map(|input| (input.value.abs() + input.slack).powi(2)).sum::<f64>().sqrt();
        Self { values, slacks, magnitude: Magnitude { norm, grain: 0.0 } }
    }
}

/// What a block of inputs stands for once it is fp8. A code is known if the block is, and it lies near no tie.
fn quantized(block: &[Estimate]) -> impl Iterator<Item = Estimate> {
    let peak = block.iter().map(|input| input.value.abs() + input.slack).fold(0.0, f64::max);
    let (scale, is_known) =
        (peak / narrow::largest(INPUT_CODES), block.iter().all(|input| input.slack == 0.0));
    block.iter().map(move |&Estimate { value, slack }| {
        if scale < FLUSHED || !(peak + value).is_finite() {
            return Estimate { value, slack: slack + peak };
        }
        if !is_known {
            // The true scale may be smaller, so that any value lies at the foot of its binade.
            let size = value.abs() + slack;
            let rounding = (relative_rounding(INPUT_CODES) * size).max(half_ulp(0.0, INPUT_CODES) * scale);
            return Estimate { value, slack: slack + rounding };
        }
        let code =
            |nudge: f64| Estimate::exactly(scale * narrow::round(value / scale * (1.0 + nudge), INPUT_CODES));
        let either = code(2.0 * DIVISION).or(code(-2.0 * DIVISION));
        Estimate { slack: either.slack + DIVISION * value.abs(), ..either }
    })
}
