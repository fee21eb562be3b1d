//! The steps of a layer: choose, multiply twice, and add up.

use super::slots::{Inputs, Slots};
use super::{Choices, Moe, Rise};
use crate::api::{Gemm, Matrix, Step, Steps, View};
use crate::base::{DataType, Result};
use crate::spec::task::Combine;
use crate::spec::{Role, Routing, Task};

impl Moe<'_> {
    /// For a layer that has been checked.
    pub(super) fn push_steps(&self, steps: &mut Steps<'_>, sorts: bool) -> Result<()> {
        match self.choices {
            Choices::Given { ids, weights } => self.mix(steps, sorts, ids, weights),
            Choices::Routed { router, routing } => {
                let [ids, weights] = self.choose(steps, router, routing)?;
                self.mix(steps, sorts, ids.view(), weights.view())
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

    fn mix(&self, steps: &mut Steps<'_>, sorts: bool, ids: View<'_>, weights: View<'_>) -> Result<()> {
        let experts = self.experts.ids();
        let slots = if sorts { Slots::sort(steps, ids, experts)? } else { Slots::Unsorted { ids, experts } };
        let (count, data_type) = (ids.shape().rows.saturating_mul(self.top()), self.x.data_type());
        let mut inner = steps.aligned_temporary(data_type, [count, self.experts.inner()])?;
        self.rise(steps, &slots, &mut inner)?;
        let mut outputs = steps.aligned_temporary(data_type, [count, self.x.shape().columns])?;
        slots.project(
            steps,
            "down",
            Inputs::Slots(inner.view()),
            &self.experts.down,
            &mut outputs,
            |gemm| gemm,
        )?;
        self.combine(steps, outputs.view(), [ids, weights], slots.places())
    }

    fn rise(&self, steps: &mut Steps<'_>, slots: &Slots<'_>, inner: &mut Matrix) -> Result<()> {
        let tokens = Inputs::Tokens(self.x);
        match &self.experts.rise {
            Rise::Joined(gate_up, gate) => {
                slots.project(steps, "gate_up", tokens, gate_up, inner, |gemm| gemm.gated(*gate))
            }
            Rise::Ungated(up, activation) => {
                slots.project(steps, "up", tokens, up, inner, |gemm| gemm.activation(*activation))
            }
            Rise::Apart([gates, ups], gate) => {
                let mut half = |name, projection| -> Result<_> {
                    let mut sums = steps.aligned_temporary(DataType::F32, inner.shape())?;
                    slots.project(steps, name, tokens, projection, &mut sums, |gemm| gemm)?;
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
