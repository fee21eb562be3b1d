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
#[derive(Clone, Copy)]
pub(super) enum Inputs<'a> {
    /// The tokens, each once.
    Tokens(View<'a>),
    /// One for each slot.
    Slots(View<'a>),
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

    /// Multiplies each slot's row by its expert's weights, with the steps that `finish` adds.
    pub fn project(
        &self,
        steps: &mut Steps<'_>,
        name: &str,
        inputs: Inputs<'_>,
        projection: &Projection<'_>,
        results: &mut Matrix,
        finish: impl FnOnce(Gemm<'_>) -> Gemm<'_>,
    ) -> Result<()> {
        let (Inputs::Tokens(rows) | Inputs::Slots(rows)) = inputs;
        let (are_tokens, is_fp8) =
            (matches!(inputs, Inputs::Tokens(_)), matches!(projection.stack, Stack::Fp8 { .. }));
        let both;
        let results = ViewMut::new(results, self.shaped(results.view()).geometry);
        let gemm = match projection.stack {
            Stack::Plain(weights) => Gemm::new(self.shaped(rows), weights.t(), results),
            Stack::Quantized(weights) => Gemm::with_weights(self.shaped(rows), weights, results),
            Stack::Fp8 { codes, scales, scaling } => {
                both = self.quantize(steps, name, rows, are_tokens)?;
                let [row_codes, row_scales] = both.each_ref().map(|matrix| self.shaped(matrix.view()));
                Gemm::new(row_codes, codes.t(), results)
                    .a_scales(row_scales, INPUT_SCALING)
                    .b_scales(scales.t(), scaling)
            }
        };
        let gemm = match *self {
            Self::Sorted { ref rows, ref ends, .. } if are_tokens && !is_fp8 => {
                gemm.gathered_rows(rows).ragged_rows(ends)
            }
            Self::Sorted { ref ends, .. } => gemm.ragged_rows(ends),
            Self::Unsorted { ids, experts } => {
                let top = ids.shape().columns;
                gemm.picked(ids, Picks { top, sharers: if are_tokens { top } else { 1 }, experts })
            }
        };
        steps.push_as(name, finish(projection.bias().into_iter().fold(gemm, Gemm::bias)))
    }

    /// Unsorted, each row is a product of its own.
    fn shaped<'v>(&self, rows: View<'v>) -> View<'v> {
        if let Self::Unsorted { .. } = self { rows.rows_as_batch() } else { rows }
    }

    /// The codes and the scales of the rows, which are gathered already if they have to be.
    fn quantize(
        &self,
        steps: &mut Steps<'_>,
        name: &str,
        rows: View<'_>,
        are_tokens: bool,
    ) -> Result<[Matrix; 2]> {
        let Shape { rows: height, columns, .. } = rows.shape();
        let room = |steps: &mut Steps<'_>, height: usize| -> Result<_> {
            let scales = steps.temporary(DataType::F32, INPUT_SCALING.shape([height, columns]))?;
            Ok([steps.aligned_temporary(INPUT_CODES, [height, columns])?, scales])
        };
        let [mut codes, mut scales] = room(steps, height)?;
        steps.push_as(name, Step::quantize_rows(rows, &mut codes, &mut scales, INPUT_SCALING))?;
        let (Self::Sorted { rows: tokens, .. }, true) = (self, are_tokens) else {
            return Ok([codes, scales]);
        };
        // A token is quantised once, however many slots it has.
        let [slot_codes, mut slot_scales] = room(steps, tokens.shape().rows)?;
        steps.push_as(name, Step::gather_rows(&scales, tokens, &mut slot_scales))?;
        steps.push_as(name, Step::gather_rows(&codes.as_words(), tokens, &mut slot_codes.as_words()))?;
        Ok([slot_codes, slot_scales])
    }
}
