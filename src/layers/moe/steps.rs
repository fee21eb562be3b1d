//! The steps of a layer: choose, multiply twice, and add up.

use super::slots::{Inputs, Slots};
use super::{Choices, Moe, Rise};
use crate::api::{Gemm, Matrix, Step, Steps, View};
use crate::base::{DataType, Layout, Result, Shape};
use crate::spec::task::{Choose, Combine};
use crate::spec::{Role, Routing, Task};

impl Moe<'_> {
    /// For a layer that has been checked.
    pub(super) fn push_steps(&self, steps: &mut Steps<'_>, sorts: bool) -> Result<()> {
        match self.choices {
            Choices::Given { ids, weights } => self.mix(steps, sorts, ids, weights),
            Choices::Routed { router, routing } => {
                let [ids, weights] = self.choose(steps, !sorts, router, routing)?;
                self.mix(steps, sorts, ids.view(), weights.view())
            }
        }
    }

    /// The ids and their weights.
    fn choose(
        &self,
        steps: &mut Steps<'_>,
        are_few: bool,
        router: View<'_>,
        routing: Routing,
    ) -> Result<[Matrix; 2]> {
        let Shape { rows: tokens, columns, .. } = self.x.shape();
        let mut ids = steps.temporary(DataType::I32, [tokens, routing.top])?;
        let mut weights = steps.temporary(DataType::F32, [tokens, routing.top])?;
        let at_once =
            Task::Choose(Choose { columns, data_type: self.x.data_type(), route: self.route(routing) });
        if are_few && router.layout() == Layout::RowMajor && steps.has_kernel_for(at_once) {
            let always = [
                (Role::Input, self.x),
                (Role::Router, router),
                (Role::Output, ids.view()),
                (Role::OutputShares, weights.view()),
            ];
            let bias = self.choice_bias.map(|bias| (Role::Bias, bias));
            steps.push_as("the choices", Step::task(at_once, always.into_iter().chain(bias)))?;
            return Ok([ids, weights]);
        }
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
        let (inner, down, hidden) = (self.rise(steps, &slots)?, &self.experts.down, self.x.shape().columns);
        // The outputs take the memory of the gathered tokens or, if those are large, of inner values that have
        // been quantised.
        let early = (2 * self.experts.inner() < hidden).then(|| self.room(steps, self.x.data_type(), hidden));
        let inner = slots.prepare(steps, "down", Inputs::of_slots(inner), down)?;
        let mut outputs = early.unwrap_or_else(|| self.room(steps, self.x.data_type(), hidden))?;
        slots.project(steps, "down", inner, down, &mut outputs, |gemm| gemm)?;
        self.combine(steps, outputs.view(), [ids, weights], slots.places())
    }

    /// For a row of each slot.
    fn room(&self, steps: &mut Steps<'_>, data_type: DataType, columns: usize) -> Result<Matrix> {
        steps.aligned_temporary(data_type, [self.x.shape().rows.saturating_mul(self.top()), columns])
    }

    /// Each slot's inner values.
    fn rise(&self, steps: &mut Steps<'_>, slots: &Slots<'_>) -> Result<Matrix> {
        let (data_type, columns) = (self.x.data_type(), self.experts.inner());
        let mut project = |name, projection, data_type, finish: &dyn Fn(Gemm<'_>) -> Gemm<'_>| -> Result<_> {
            let tokens = slots.prepare(steps, name, Inputs::tokens(self.x), projection)?;
            let mut results = self.room(steps, data_type, columns)?;
            slots.project(steps, name, tokens, projection, &mut results, finish)?;
            Ok(results)
        };
        match &self.experts.rise {
            Rise::Joined(gate_up, gate) => project("gate_up", gate_up, data_type, &|gemm| gemm.gated(*gate)),
            Rise::Ungated(up, activation) => {
                project("up", up, data_type, &|gemm| gemm.activation(*activation))
            }
            Rise::Apart([gates, ups], gate) => {
                let gates = project("gate", gates, DataType::F32, &|gemm| gemm)?;
                let ups = project("up", ups, DataType::F32, &|gemm| gemm)?;
                let mut inner = self.room(steps, data_type, columns)?;
                steps.push_as("the gate", Step::gate(&gates, &ups, *gate, &mut inner))?;
                Ok(inner)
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
