//! The reference of the steps that take each sum alone.

use std::f64::consts::PI;
use std::ops::Range;

use super::bound::{Estimate, FLUSHED, UNIT};
use super::host::HostMatrix;
use crate::spec::{Activation, Epilogue, Extents, Gate, GemmSpec, Operation, Role};

/// One group's epilogue, with its operands as they were before the run.
#[derive(Clone)]
pub(super) struct HostEpilogue {
    spec: GemmSpec,
    pub alpha: f64,
    beta: f64,
    /// C unless beta is 0, and those of [`Self::ROLES`] that there are.
    operands: Vec<(Role, HostMatrix)>,
}

impl HostEpilogue {
    /// The operands that it reads besides C.
    pub const ROLES: &[Role] = &[Role::Bias, Role::RowScales, Role::ColumnScales, Role::PickedColumns];

    pub fn new(spec: GemmSpec, [alpha, beta]: [f32; 2], operands: Vec<(Role, HostMatrix)>) -> Self {
        Self { spec, alpha: alpha.into(), beta: beta.into(), operands }
    }

    pub fn operand(&self, role: Role) -> Option<&HostMatrix> {
        self.operands.iter().find(|(own, _)| *own == role).map(|(_, matrix)| matrix)
    }

    /// For the part of D that starts at the place `[batch, row, column]`.
    pub fn starting_at(&self, corner: [usize; 3]) -> Self {
        let operands = self.operands.iter().map(|(role, matrix)| (*role, matrix.starting_at(corner)));
        Self { operands: operands.collect(), ..*self }
    }

    /// For the rows after the last ragged end, which become zeros.
    pub fn zeroing(&self) -> Self {
        Self { alpha: 1.0, operands: Vec::new(), ..*self }
    }

    /// Whether D is the scaled sums plus [`Self::addends`], as Freivalds' test needs.
    pub fn is_linear(&self) -> bool {
        let Epilogue { reduction, activation, gate, .. } = self.spec.epilogue;
        reduction.is_none() && activation.is_none() && gate.is_none()
    }

    pub fn gate(&self) -> Option<Gate> {
        self.spec.epilogue.gate
    }

    /// The scales in this role, along a row. An empty sum is 0 whatever they hold.
    pub fn scales(&self, role: Role, k: usize, place: [usize; 3], length: usize) -> Vec<f64> {
        match self.operand(role) {
            Some(scales) if k > 0 => scales.line(place, length),
            _ => vec![1.0; length],
        }
    }

    /// Each term that is added to the sums, along a row.
    pub fn addends(&self, place: [usize; 3], length: usize) -> impl Iterator<Item = Vec<f64>> {
        [(Role::C, self.beta), (Role::Bias, 1.0)].into_iter().filter_map(move |(role, factor)| {
            Some(self.operand(role)?.elements(place, length).map(|term| factor * term).collect())
        })
    }

    /// Turns sums along a row into D's values, or into what a softmax or a gate takes.
    pub fn apply(&self, extents: Extents, place @ [_, row, first_column]: [usize; 3], sums: &mut [Estimate]) {
        if self.spec.operation() == Operation::Int4 {
            let row_scale = self.scales(Role::RowScales, extents.k, place, 1)[0];
            let column_scales = self.scales(Role::ColumnScales, extents.k, place, sums.len());
            for (sum, column_scale) in sums.iter_mut().zip(column_scales) {
                *sum = sum.dequantised([row_scale, column_scale]);
            }
        }
        let mut addends = self.addends(place, sums.len());
        let first = addends.next().unwrap_or_else(|| vec![0.0; sums.len()]);
        for (terms, factor) in [(first, self.alpha)].into_iter().chain(addends.map(|terms| (terms, 1.0))) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = sum.scaled(factor, term));
        }
        if let Some(activation) = self.spec.epilogue.activation {
            sums.iter_mut().for_each(|sum| *sum = activated(activation, *sum));
        }
        if self.spec.epilogue.causal {
            let visible = (row + extents.n + 1).saturating_sub(extents.m + first_column);
            sums.iter_mut().skip(visible).for_each(|sum| *sum = Estimate::exactly(f64::NEG_INFINITY));
        }
    }
}

/// No activation is steeper.
const STEEPEST: f64 = 1.13;
/// How far the factor between 0 and 1 that an activation puts on its argument may be off.
const GATE_UNITS: f64 = 16.0;

/// The gates and the ups among a row's sums that make these columns of D, which is `width` wide.
pub(super) fn gates_and_ups(
    gate: Gate,
    width: usize,
    Range { start, end }: Range<usize>,
) -> [Range<usize>; 2] {
    let middle = start + end;
    if gate.is_interleaved() {
        [2 * start..middle, middle..2 * end]
    } else {
        [start..end, width + start..width + end]
    }
}

/// Applies a gate to a row of gates and ups, laid out as it says.
pub(super) fn gate_row(gate: Gate, both: &[Estimate]) -> Vec<Estimate> {
    let width = both.len() / 2;
    let (step, partner) = if gate.is_interleaved() { (2, 1) } else { (1, width) };
    (0..width).map(|column| gated(gate, both[step * column], both[step * column + partner])).collect()
}

fn gated(gate: Gate, opening: Estimate, up: Estimate) -> Estimate {
    let Some(limit) = gate.limit().map(f64::from) else {
        return activated(gate.activation(), opening).times(up);
    };
    let clamped = |estimate: Estimate, low| Estimate { value: estimate.value.clamp(low, limit), ..estimate };
    let slope = f64::from(Gate::CLAMPED_SLOPE);
    let steeper = activated(Activation::Silu, clamped(opening, f64::NEG_INFINITY).scaled(slope, 0.0));
    steeper.scaled(slope.recip(), 0.0).times(clamped(up, -limit).scaled(1.0, 1.0))
}

pub(super) fn activated(activation: Activation, Estimate { value: x, slack }: Estimate) -> Estimate {
    let gate = match activation {
        Activation::Relu => return Estimate { value: if x < 0.0 { 0.0 } else { x }, slack },
        // The product of an infinity and a gate of 0 is left open.
        _ if x == f64::NEG_INFINITY => return Estimate::OPEN,
        _ if !x.is_finite() || x == 0.0 && slack == 0.0 => return Estimate::exactly(x),
        Activation::Gelu => normal_probability(x),
        Activation::GeluTanh => (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
        Activation::Silu => 1.0 / (1.0 + (-x).exp()),
    };
    Estimate { value: x * gate, slack: STEEPEST * slack + GATE_UNITS * UNIT * x.abs() + FLUSHED }
}

/// Of a value below `x`: a half, plus the density times `x + x^3 / 3 + x^5 / (3 * 5) + ...`.
fn normal_probability(x: f64) -> f64 {
    // Further out, the tail is below f64's last place.
    let x = x.clamp(-8.5, 8.5);
    let terms =
        (1..).scan(x, |term, index| Some(std::mem::replace(term, *term * x * x / f64::from(2 * index + 1))));
    let series: f64 = terms.take_while(|term| term.abs() > f64::EPSILON * x.abs()).sum();
    0.5 + series * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}
