//! The reference of a mixture-of-experts layer. It follows each token alone, and sorts nothing.

mod projection;

use std::collections::BTreeMap;

use fastrand::Rng;
use rayon::prelude::*;

use self::projection::HostProjection;
use super::bound::{Estimate, FLUSHED, UNIT};
use super::case::FULL_CHECK_LIMIT;
use super::epilogue::{activated, gate_row};
use super::host::HostMatrix;
use super::report::{Method, Report};
use super::tasks::route::Scored;
use crate::api::View;
use crate::base::{Result, Shape, ensure};
use crate::layers::moe::{Choices, Moe, Rise};
use crate::spec::task::LocalExperts;
use crate::spec::{Activation, Gate, Routing};

/// Of a large layer, at least this many tokens are compared.
const LEAST_SAMPLE: usize = 4;
/// The tokens that are worked out together, which bounds the memory that it takes.
const TOKENS_AT_ONCE: usize = 64;

/// A layer's operands as they were before it ran.
pub(super) struct MoeCase {
    x: HostMatrix,
    choices: HostChoices,
    local: LocalExperts,
    /// Their outputs, side by side, are what the function takes.
    rise: Vec<HostProjection>,
    function: Function,
    down: HostProjection,
    addend: Option<HostMatrix>,
    multiplications_per_token: f64,
}

enum HostChoices {
    Given { ids: HostMatrix, weights: HostMatrix },
    Routed { router: HostProjection, routing: Routing, bias: Option<Vec<f64>> },
}

#[derive(Clone, Copy)]
enum Function {
    Gate(Gate),
    Activation(Activation),
}

/// A token's local experts, each with its weight.
type Slots = Vec<(usize, Estimate)>;

impl MoeCase {
    pub fn capture(layer: &Moe<'_>) -> Result<Self> {
        layer.check()?;
        let (local, hidden) = (layer.experts.ids(), layer.x.shape().columns);
        let function = match layer.experts.rise {
            Rise::Joined(_, gate) | Rise::Apart(_, gate) => Function::Gate(gate),
            Rise::Ungated(_, activation) => Function::Activation(activation),
        };
        let download = |view: Option<View<'_>>| view.as_ref().map(HostMatrix::download).transpose();
        let choices = match layer.choices {
            Choices::Given { ids, weights } => HostChoices::Given {
                ids: HostMatrix::download(&ids)?,
                weights: HostMatrix::download(&weights)?,
            },
            Choices::Routed { router, routing } => HostChoices::Routed {
                router: HostProjection::download(&router.into())?,
                routing,
                bias: download(layer.choice_bias)?.map(|bias| bias.line([0; 3], local.total)),
            },
        };
        Ok(Self {
            x: HostMatrix::download(&layer.x)?,
            choices,
            local,
            rise: layer
                .experts
                .rise
                .projections()
                .iter()
                .map(HostProjection::download)
                .collect::<Result<_>>()?,
            function,
            down: HostProjection::download(&layer.experts.down)?,
            addend: download(layer.addend.or(layer.accumulates.then_some(layer.y)))?,
            multiplications_per_token: [3, layer.top(), hidden, layer.experts.inner()]
                .map(|x| x as f64)
                .iter()
                .product(),
        })
    }

    pub fn compare(&self, y: View<'_>) -> Result<Report> {
        let (tokens, hidden, held) = (self.x.rows(), self.x.columns(), y.data_type());
        let (captured, given) = (Shape::from([tokens, hidden]), y.shape());
        ensure!(captured == given, Shape, "the reference is for a y of {captured}, not {given}");
        ensure!(held.is_wide_float(), Type, "a layer's y cannot be {held}");
        let y = HostMatrix::download(&y)?;

        let affordable = ((FULL_CHECK_LIMIT / self.multiplications_per_token) as usize).max(LEAST_SAMPLE);
        let (spacing, mut random) = (tokens.div_ceil(affordable).max(1), Rng::with_seed(tokens as u64));
        let draws = Vec::from_iter((0..tokens).step_by(spacing).map(|first| first + random.usize(..spacing)));
        let is_sampled = |token: usize| token + 1 == tokens || draws[token / spacing] == token;
        let is_suspect = |token: usize| !y.elements([0, token, 0], hidden).all(f64::is_finite);
        let compared: Vec<_> =
            (0..tokens).into_par_iter().filter(|&token| is_sampled(token) || is_suspect(token)).collect();

        let mut report = Report::empty().by(if spacing == 1 { Method::Full } else { Method::Randomised });
        for tokens in compared.chunks(TOKENS_AT_ONCE) {
            for (&token, sums) in tokens.iter().zip(self.sums(tokens)) {
                report.record_row(&y, [0, token], sums.into_iter().flatten());
            }
            if spacing > 1 && !report.passed() {
                break;
            }
        }
        Ok(report)
    }

    /// The f32 result of each token, unless its choices are open.
    fn sums(&self, tokens: &[usize]) -> Vec<Option<Vec<Estimate>>> {
        let hidden = self.x.columns();
        let exactly = |matrix: &HostMatrix, token| {
            Vec::from_iter(matrix.elements([0, token, 0], hidden).map(Estimate::exactly))
        };
        let rows = Vec::from_iter(tokens.iter().map(|&token| exactly(&self.x, token)));
        let slots = self.slots(tokens, &rows);
        let mut takers = BTreeMap::<usize, Vec<(usize, Estimate)>>::new();
        for (position, slots) in slots.iter().enumerate() {
            slots
                .iter()
                .flatten()
                .for_each(|&(expert, weight)| takers.entry(expert).or_default().push((position, weight)));
        }
        let mut terms = Vec::from_iter(
            tokens
                .iter()
                .map(|&token| Vec::from_iter(self.addend.iter().map(|addend| exactly(addend, token)))),
        );
        for (expert, takers) in takers {
            let outputs = self
                .outputs(expert, &Vec::from_iter(takers.iter().map(|&(position, _)| rows[position].clone())));
            for ((position, weight), outputs) in takers.into_iter().zip(outputs) {
                terms[position].push(outputs.into_iter().map(|output| output.times(weight)).collect());
            }
        }
        let sum = |terms: Vec<Vec<Estimate>>| {
            (0..hidden).map(|column| in_any_order(terms.iter().map(|row| row[column]))).collect()
        };
        slots.into_iter().zip(terms).map(|(slots, terms)| slots.map(|_| sum(terms))).collect()
    }

    fn slots(&self, tokens: &[usize], rows: &[Vec<Estimate>]) -> Vec<Option<Slots>> {
        let LocalExperts { first, count, .. } = self.local;
        let local = |(id, weight): (f64, Estimate)| {
            (first as f64..(first + count) as f64).contains(&id).then(|| (id as usize - first, weight))
        };
        match &self.choices {
            HostChoices::Given { ids, weights } => {
                let given = |&token: &usize| {
                    let [ids, weights] =
                        [ids, weights].map(|list| list.elements([0, token, 0], ids.columns()));
                    Some(ids.zip(weights.map(Estimate::exactly)).filter_map(local).collect())
                };
                tokens.iter().map(given).collect()
            }
            HostChoices::Routed { router, routing, bias } => {
                let routed = |logits: Vec<Estimate>| {
                    let scored = Scored::new(*routing, &logits, bias.as_deref());
                    let chosen = scored.leaders(routing.top)?;
                    Some(
                        chosen
                            .iter()
                            .map(|&id| id as f64)
                            .zip(scored.weights(&chosen))
                            .filter_map(local)
                            .collect(),
                    )
                };
                router.apply(0, rows).into_iter().map(routed).collect()
            }
        }
    }

    /// One expert's outputs for some tokens, as they are stored.
    fn outputs(&self, expert: usize, rows: &[Vec<Estimate>]) -> Vec<Vec<Estimate>> {
        let stored = |row: Vec<Estimate>| {
            Vec::from_iter(row.into_iter().map(|value| value.stored_as(self.x.data_type())))
        };
        let parts = Vec::from_iter(self.rise.iter().map(|projection| projection.apply(expert, rows)));
        let inner = (0..rows.len()).map(|row| {
            let sums = parts.iter().flat_map(|part| part[row].iter().copied());
            stored(match self.function {
                Function::Gate(gate) => gate_row(gate, &Vec::from_iter(sums)),
                Function::Activation(activation) => sums.map(|sum| activated(activation, sum)).collect(),
            })
        });
        self.down.apply(expert, &Vec::from_iter(inner)).into_iter().map(stored).collect()
    }
}

/// An f32 sum.
fn in_any_order(terms: impl ExactSizeIterator<Item = Estimate>) -> Estimate {
    let additions = terms.len().saturating_sub(1) as f64;
    terms.fold(Estimate::exactly(0.0), |sum, Estimate { value, slack }| {
        let rounding =
            if value.is_finite() { additions * (UNIT * (value.abs() + slack) + FLUSHED) } else { 0.0 };
        Estimate { value: sum.value + value, slack: sum.slack + slack + rounding }
    })
}
