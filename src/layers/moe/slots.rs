//! The two ways in which slots meet their experts' weights.

use super::{Projection, Stack};
use crate::api::{Gemm, Matrix, Step, Steps, View, ViewMut};
use crate::base::{DataType, Result, Scaling, Shape};
use crate::spec::task::{LocalExperts, Sort};
use crate::spec::{Picks, Role, Task};

/// What the inputs of fp8 weights are quantised to.
pub const INPUT_CODES: DataType = DataType::E4M3;
pub const INPUT_SCALING: Scaling = Scaling::blocks(1, 128);

/// The order of the rows that pass between a layer's products.
#[expect(clippy::large_enum_variant, reason = "a run has one, on its stack")]
pub(super) enum Slots<'a> {
    /// Expert after expert, by the lists that [`Sort`] writes. Each expert's weights are read once.
    Sorted { places: Matrix, rows: Matrix, ends: Matrix },
    /// As the ids lie. That takes fewer steps, but reads an expert's weights for each of its slots.
    Unsorted { ids: View<'a>, experts: LocalExperts },
}

/// The rows that a projection multiplies.
pub(super) struct Inputs<'a> {
    rows: Rows<'a>,
    /// Whether they are the tokens, each once. Else there is one for each slot.
    are_tokens: bool,
}

enum Rows<'a> {
    Lent(View<'a>),
    Owned(Matrix),
    Fp8 { codes: Matrix, scales: Matrix },
}

impl<'a> Inputs<'a> {
    pub fn tokens(x: View<'a>) -> Self {
        Self { rows: Rows::Lent(x), are_tokens: true }
    }

    pub fn of_slots(rows: Matrix) -> Self {
        Self { rows: Rows::Owned(rows), are_tokens: false }
    }

    fn view(&self) -> View<'_> {
        match &self.rows {
            Rows::Lent(rows) => *rows,
            Rows::Owned(rows) | Rows::Fp8 { codes: rows, .. } => rows.view(),
        }
    }
}

impl Slots<'_> {
    pub fn sort(steps: &mut Steps<'_>, ids: View<'_>, experts: LocalExperts) -> Result<Self> {
        let Shape { rows: tokens, columns: top, .. } = ids.shape();
        let places = steps.temporary(DataType::I32, [tokens, top])?;
        let rows = steps.temporary(DataType::I32, [tokens.saturating_mul(top), 1])?;
        let ends = steps.temporary(DataType::I32, [1, experts.count])?;
        let operands = [
            (Role::Ids, ids),
            (Role::Output, places.view()),
            (Role::OutputRows, rows.view()),
            (Role::OutputEnds, ends.view()),
        ];
        steps.push_as("the choices", Step::task(Task::Sort(Sort { top, experts }), operands))?;
        Ok(Self::Sorted { places, rows, ends })
    }

    /// Each slot's row, unless they are in order.
    pub fn places(&self) -> Option<View<'_>> {
        if let Self::Sorted { places, .. } = self { Some(places.view()) } else { None }
    }

    /// The inputs as a projection takes them: for fp8 weights, quantised and in the order of the slots.
    pub fn prepare<'i>(
        &self,
        steps: &mut Steps<'_>,
        name: &str,
        inputs: Inputs<'i>,
        projection: &Projection<'_>,
    ) -> Result<Inputs<'i>> {
        let Stack::Fp8 { .. } = projection.stack else { return Ok(inputs) };
        let (Shape { rows: height, columns, .. }, are_tokens) = (inputs.view().shape(), inputs.are_tokens);
        let room = |steps: &mut Steps<'_>, height: usize| -> Result<_> {
            // The larger goes first, so that the smaller does not take a buffer that would suit it.
            let codes = steps.aligned_temporary(INPUT_CODES, [height, columns])?;
            Ok([codes, steps.temporary(DataType::F32, INPUT_SCALING.shape([height, columns]))?])
        };
        let [mut codes, mut scales] = room(steps, height)?;
        steps.push_as(name, Step::quantize_rows(inputs.view(), &mut codes, &mut scales, INPUT_SCALING))?;
        let (Self::Sorted { rows: tokens, .. }, true) = (self, are_tokens) else {
            return Ok(Inputs { rows: Rows::Fp8 { codes, scales }, are_tokens });
        };
        // A token is quantised once, however many slots it has.
        let [slot_codes, mut slot_scales] = room(steps, tokens.shape().rows)?;
        steps.push_as(name, Step::gather_rows(&scales, tokens, &mut slot_scales))?;
        steps.push_as(name, Step::gather_rows(&codes.as_words(), tokens, &mut slot_codes.as_words()))?;
        Ok(Inputs { rows: Rows::Fp8 { codes: slot_codes, scales: slot_scales }, are_tokens: false })
    }

    /// Multiplies each slot's [prepared](Self::prepare) row by its expert's weights, with the steps that `finish` adds.
    pub fn project(
        &self,
        steps: &mut Steps<'_>,
        name: &str,
        inputs: Inputs<'_>,
        projection: &Projection<'_>,
        results: &mut Matrix,
        finish: impl FnOnce(Gemm<'_>) -> Gemm<'_>,
    ) -> Result<()> {
        let rows = self.shaped(inputs.view());
        let results = ViewMut::new(results, self.shaped(results.view()).geometry);
        let gemm = match projection.stack {
            Stack::Plain(weights) => Gemm::new(rows, weights.t(), results),
            Stack::Quantized(weights) => Gemm::with_weights(rows, weights, results),
            Stack::Fp8 { codes, scales, scaling } => {
                Gemm::new(rows, codes.t(), results).b_scales(scales.t(), scaling)
            }
        };
        let gemm = match &inputs.rows {
            Rows::Fp8 { scales, .. } => gemm.a_scales(self.shaped(scales.view()), INPUT_SCALING),
            _ => gemm,
        };
        let gemm = match *self {
            Self::Sorted { ref rows, ref ends, .. } if inputs.are_tokens => {
                gemm.gathered_rows(rows).ragged_rows(ends)
            }
            Self::Sorted { ref ends, .. } => gemm.ragged_rows(ends),
            Self::Unsorted { ids, experts } => {
                let top = ids.shape().columns;
                gemm.picked(ids, Picks { top, sharers: if inputs.are_tokens { top } else { 1 }, experts })
            }
        };
        // Rows of the layer's own come from the step just before, if there is anything to them.
        let follows_a = !matches!(inputs.rows, Rows::Lent(_)) && rows.shape().columns > 0;
        steps.push_following(name, finish(projection.bias().into_iter().fold(gemm, Gemm::bias)), follows_a)
    }

    /// Unsorted, each row is a product of its own.
    fn shaped<'v>(&self, rows: View<'v>) -> View<'v> {
        if let Self::Unsorted { .. } = self { rows.rows_as_batch() } else { rows }
    }
}
