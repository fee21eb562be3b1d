//! The steps of a layer: choose, sort the slots by expert, multiply twice, and add up.

use super::{Choices, Moe, Projection, Rise, Stack};
use crate::api::{Gemm, Matrix, Step, Steps, View, ViewMut};
use crate::base::{DataType, Result, Scaling, Shape};
use crate::spec::task::{Combine, Sort};
use crate::spec::{Role, Routing, Task};

/// What the inputs of fp8 weights are quantised to.
pub const INPUT_CODES: DataType = DataType::E4M3;
pub const INPUT_SCALING: Scaling = Scaling::blocks(1, 128);

/// The lists that [`Sort`] writes.
struct Sorted {
    places: Matrix,
    rows: Matrix,
    ends: Matrix,
}

/// The rows that a projection multiplies.
#[derive(Clone, Copy)]
enum Inputs<'a> {
    /// The tokens, each once.
    Tokens(View<'a>),
    /// One for each slot.
    Slots(View<'a>),
}

impl Moe<'_> {
    pub(crate) fn describe(&self, steps: &mut Steps<'_>) -> Result<()> {
        self.check()?;
        match self.choices {
            Choices::Given { ids, weights } => self.mix(steps, ids, weights),
            Choices::Routed { router, routing } => {
                let [ids, weights] = self.choose(steps, router, routing)?;
                self.mix(steps, ids.view(), weights.view())
            }
        }
    }

    /// The ids and their weights.
    fn choose(&self, steps: &mut Steps<'_>, router: View<'_>, routing: Routing) -> Result<[Matrix; 2]> {
        let tokens = self.x.shape().rows;
        let mut ids = steps.temporary(DataType::I32, [tokens, routing.top])?;
        let mut weights = steps.temporary(DataType::F32, [tokens, routing.top])?;
        let mut logits = steps.aligned_temporary(DataType::F32, [tokens, router.shape().rows])?;
        steps.push_as("the router", Gemm::new(self.x, router.t(), &mut logits))?;
        let step =
            Step::routing(logits.view(), self.choice_bias, routing, ids.view_mut(), weights.view_mut());
        steps.push_as("the choices", step)?;
        Ok([ids, weights])
    }

    fn mix(&self, steps: &mut Steps<'_>, ids: View<'_>, weights: View<'_>) -> Result<()> {
        let sorted = self.sort(steps, ids)?;
        let (slots, data_type) = (sorted.rows.shape().rows, self.x.data_type());
        let mut inner = steps.aligned_temporary(data_type, [slots, self.experts.inner()])?;
        self.rise(steps, &sorted, inner.view_mut())?;
        let mut outputs = steps.aligned_temporary(data_type, [slots, self.x.shape().columns])?;
        let inputs = Inputs::Slots(inner.view());
        sorted.project(steps, "down", inputs, &self.experts.down, outputs.view_mut(), |gemm| gemm)?;
        self.combine(steps, outputs.view(), [ids, weights], Some(sorted.places.view()))
    }

    fn sort(&self, steps: &mut Steps<'_>, ids: View<'_>) -> Result<Sorted> {
        let (Shape { rows: tokens, columns: top, .. }, experts) = (ids.shape(), self.experts.ids());
        let sorted = Sorted {
            places: steps.temporary(DataType::I32, [tokens, top])?,
            rows: steps.temporary(DataType::I32, [tokens.saturating_mul(top), 1])?,
            ends: steps.temporary(DataType::I32, [1, experts.count])?,
        };
        let lists = [
            (Role::Output, &sorted.places),
            (Role::OutputRows, &sorted.rows),
            (Role::OutputEnds, &sorted.ends),
        ];
        let operands = [(Role::Ids, ids)].into_iter().chain(lists.map(|(role, list)| (role, list.view())));
        steps.push_as("the choices", Step::task(Task::Sort(Sort { top, experts }), operands))?;
        Ok(sorted)
    }

    fn rise(&self, steps: &mut Steps<'_>, sorted: &Sorted, inner: ViewMut<'_>) -> Result<()> {
        let tokens = Inputs::Tokens(self.x);
        match &self.experts.rise {
            Rise::Joined(gate_up, gate) => {
                sorted.project(steps, "gate_up", tokens, gate_up, inner, |gemm| gemm.gated(*gate))
            }
            Rise::Ungated(up, activation) => {
                sorted.project(steps, "up", tokens, up, inner, |gemm| gemm.activation(*activation))
            }
            Rise::Apart([gates, ups], gate) => {
                let mut half = |name, projection| -> Result<_> {
                    let mut sums = steps.aligned_temporary(DataType::F32, inner.shape())?;
                    sorted.project(steps, name, tokens, projection, sums.view_mut(), |gemm| gemm)?;
                    Ok(sums)
                };
                let (gates, ups) = (half("gate", gates)?, half("up", ups)?);
                steps.push_as("the gate", Step::gate(&gates, &ups, *gate, inner))
            }
        }
    }

    fn combine(
        &self,
        steps: &mut Steps<'_>,
        outputs: View<'_>,
        [ids, weights]: [View<'_>; 2],
        places: Option<View<'_>>,
    ) -> Result<()> {
        let task = Combine {
            columns: self.y.shape().columns,
            top: self.top(),
            experts: self.experts.ids(),
            is_sorted: places.is_some(),
            input: outputs.data_type(),
            shares: weights.data_type(),
            addend: self.addend.as_ref().map(View::data_type),
            accumulates: self.accumulates,
            output: self.y.data_type(),
        };
        let always =
            [(Role::Output, self.y), (Role::Input, outputs), (Role::Ids, ids), (Role::Shares, weights)];
        let optional = [(Role::Places, places), (Role::Addend, self.addend)];
        let operands =
            always.into_iter().chain(optional.into_iter().filter_map(|(role, view)| Some((role, view?))));
        steps.push_as("the sum", Step::task(Task::Combine(task), operands))
    }
}

impl Sorted {
    /// Multiplies each slot's row by its expert's weights, with the steps that `finish` adds.
    fn project(
        &self,
        steps: &mut Steps<'_>,
        name: &str,
        inputs: Inputs<'_>,
        projection: &Projection<'_>,
        results: ViewMut<'_>,
        finish: impl FnOnce(Gemm<'_>) -> Gemm<'_>,
    ) -> Result<()> {
        let (Inputs::Tokens(rows) | Inputs::Slots(rows)) = inputs;
        let gathered =
            |gemm| if let Inputs::Tokens(_) = inputs { Gemm::gathered_rows(gemm, &self.rows) } else { gemm };
        let quantized;
        let gemm = match projection.stack {
            Stack::Plain(weights) => gathered(Gemm::new(rows, weights.t(), results)),
            Stack::Quantized(weights) => gathered(Gemm::with_weights(rows, weights, results)),
            Stack::Fp8 { codes, scales, scaling } => {
                quantized = self.quantize(steps, name, inputs)?;
                let gemm = Gemm::new(&quantized[0], codes.t(), results);
                gemm.a_scales(&quantized[1], INPUT_SCALING).b_scales(scales.t(), scaling)
            }
        };
        let gemm = projection.bias()?.into_iter().fold(gemm.ragged_rows(&self.ends), Gemm::bias);
        steps.push_as(name, finish(gemm))
    }

    /// The codes and the scales of each slot's row.
    fn quantize(&self, steps: &mut Steps<'_>, name: &str, inputs: Inputs<'_>) -> Result<[Matrix; 2]> {
        let (Inputs::Tokens(rows) | Inputs::Slots(rows)) = inputs;
        let mut room = |rows: usize, columns: usize| -> Result<_> {
            let scales = steps.temporary(DataType::F32, INPUT_SCALING.shape([rows, columns]))?;
            Ok([steps.aligned_temporary(INPUT_CODES, [rows, columns])?, scales])
        };
        let Shape { rows: height, columns, .. } = rows.shape();
        let [mut codes, mut scales] = room(height, columns)?;
        let of_slots =
            matches!(inputs, Inputs::Tokens(_)).then(|| room(self.rows.shape().rows, columns)).transpose()?;
        steps.push_as(name, Step::quantize_rows(rows, &mut codes, &mut scales, INPUT_SCALING))?;
        let Some([slot_codes, mut slot_scales]) = of_slots else { return Ok([codes, scales]) };
        // A token is quantised once, however many slots it has.
        steps.push_as(name, Step::gather_rows(&scales, &self.rows, &mut slot_scales))?;
        let (words, mut slot_words) = (codes.as_words(), slot_codes.as_words());
        steps.push_as(name, Step::gather_rows(&words, &self.rows, &mut slot_words))?;
        Ok([slot_codes, slot_scales])
    }
}
