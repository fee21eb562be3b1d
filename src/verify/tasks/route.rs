//! Checking the choice of experts.

use super::Copies;
use crate::base::DataType;
use crate::spec::task::Route;
use crate::spec::{Role, Routing};
use crate::verify::bound::{DIVISION, Estimate, FLUSHED, UNIT, Verdict};
use crate::verify::report::Report;

/// A shader's `exp(x)` may be off by `3 + 2 |x|` places, of two units each, and its argument was rounded.
const UNITS_PER_POWER: f64 = 6.0;
/// For the rest of that, for the same in a softmax's sum, and for the division.
const SCORE_UNITS: f64 = 64.0;

/// What is known of one token's experts.
pub(in crate::verify) struct Scored {
    routing: Routing,
    scores: Vec<Estimate>,
    /// Those that may be chosen, unless f32 could keep other groups.
    eligible: Option<Ranking>,
}

/// Numbers with their merits, the best first.
struct Ranking(Vec<(usize, Estimate)>);

impl Ranking {
    fn new(candidates: impl Iterator<Item = (usize, Estimate)>) -> Self {
        let mut candidates = Vec::from_iter(candidates);
        // Adding 0 makes the two zeros equal.
        candidates.sort_by(|(one, first), (other, second)| {
            let by_merit = (second.value + 0.0).total_cmp(&(first.value + 0.0));
            match [first, second].map(|merit| merit.value.is_nan()) {
                [false, false] => by_merit.then(one.cmp(other)),
                [first, second] => (first, one).cmp(&(second, other)),
            }
        });
        Self(candidates)
    }

    /// The best so many, unless f32 could find others.
    fn leaders(&self, count: usize) -> Option<impl Iterator<Item = usize>> {
        let (leaders, rest) = self.0.split_at(count);
        let floor = leaders.iter().map(|(_, merit)| merit.value - merit.slack).fold(f64::INFINITY, f64::min);
        let is_exact = self.0.iter().all(|(_, merit)| merit.slack == 0.0);
        let are_clear = is_exact || rest.iter().all(|(_, merit)| merit.value + merit.slack < floor);
        are_clear.then(|| leaders.iter().map(|&(number, _)| number))
    }
}

impl Scored {
    pub fn new(routing: Routing, logits: &[Estimate], bias: Option<&[f64]>) -> Self {
        let scores = scores(routing, logits);
        let merit =
            |expert: usize| bias.map_or(logits[expert], |bias| scores[expert].scaled(1.0, bias[expert]));
        let size = logits.len() / routing.groups;
        let members = |group: usize| (group * size..(group + 1) * size).map(|expert| (expert, merit(expert)));
        let merit_of_group = |group| {
            let Ranking(ranked) = Ranking::new(members(group));
            let slack = ranked.iter().map(|(_, merit)| merit.slack).fold(0.0, f64::max);
            let best = Estimate { slack, ..ranked[0].1 };
            let second = ranked.get(1).filter(|_| bias.is_some());
            second
                .map_or(best, |(_, second)| Estimate { slack: 2.0 * slack, ..best }.scaled(1.0, second.value))
        };
        let groups = Ranking::new((0..routing.groups).map(|group| (group, merit_of_group(group))));
        let eligible = groups.leaders(routing.kept_groups).map(|kept| Ranking::new(kept.flat_map(members)));
        Self { routing, scores, eligible }
    }

    /// The best so many experts, unless f32 could choose others.
    pub fn leaders(&self, count: usize) -> Option<Vec<usize>> {
        Some(self.eligible.as_ref()?.leaders(count)?.collect())
    }

    /// The weights of a token that has these experts.
    pub fn weights(&self, chosen: &[usize]) -> Vec<Estimate> {
        let scores = || chosen.iter().map(|&expert| self.scores[expert]);
        let sum = scores().map(|score| score.value).sum::<f64>() + f64::from(Route::EPSILON);
        let sum_slack = scores().map(|score| score.slack).sum::<f64>() + chosen.len() as f64 * UNIT * sum;
        let renormalized = |score: Estimate| match sum_slack < sum {
            true => {
                let value = score.value / sum;
                Estimate {
                    value,
                    slack: (score.slack + value * sum_slack) / (sum - sum_slack) + DIVISION * value,
                }
            }
            false => Estimate::OPEN,
        };
        let weights =
            scores().map(|score| if self.routing.renormalizes { renormalized(score) } else { score });
        weights.map(|weight| weight.times(Estimate::exactly(self.routing.scale.into()))).collect()
    }
}

fn scores(routing: Routing, logits: &[Estimate]) -> Vec<Estimate> {
    let peak = logits.iter().map(|logit| logit.value).fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit.value - peak).exp()).sum();
    let widest = logits.iter().map(|logit| logit.slack).fold(0.0, f64::max);
    let score = |&Estimate { value: logit, slack }: &Estimate| {
        let (value, power, shift, terms) = match routing.is_sigmoid {
            true => (1.0 / (1.0 + (-logit).exp()), logit.min(0.0), slack, 1),
            false => ((logit - peak).exp() / total, logit - peak, 2.0 * widest, logits.len()),
        };
        let relative = shift.exp_m1() + UNIT * (SCORE_UNITS + UNITS_PER_POWER * power.abs() + terms as f64);
        match value {
            _ if value.is_nan() => Estimate::OPEN,
            0.0 => Estimate { value, slack: 2.0 * FLUSHED },
            _ => Estimate { value, slack: relative * value + 2.0 * FLUSHED },
        }
    };
    logits.iter().map(score).collect()
}

/// Compares one token. Its weights count as the columns after its ids.
pub(super) fn compare(
    task: &Route,
    before: &Copies,
    after: &Copies,
    [batch, row]: [usize; 2],
    report: &mut Report,
) {
    let (place, top) = ([batch, row, 0], task.routing.top);
    let logits = Vec::from_iter(before.of(Role::Input).elements(place, task.experts).map(Estimate::exactly));
    let bias = task.bias.map(|_| before.of(Role::Bias).line([batch, 0, 0], task.experts));
    let (scored, ids) =
        (Scored::new(task.routing, &logits, bias.as_deref()), after.of(Role::Output).line(place, top));
    let mut chosen = Vec::new();
    for (slot, &found) in ids.iter().enumerate() {
        let is_valid = (0.0..task.experts as f64).contains(&found) && !ids[..slot].contains(&found);
        // The ids so far must be the leaders, in any order that f32 could give them.
        let missing = scored.leaders(slot + 1).unwrap_or_default().into_iter().map(|expert| expert as f64);
        let expected = missing.rev().find(|expert| !ids[..=slot].contains(expert));
        let error = if is_valid && expected.is_none() { 0.0 } else { f64::INFINITY };
        report.record(
            [0, batch, row, slot],
            found,
            Verdict { expected: expected.unwrap_or(f64::NAN), bound: 0.0, error },
        );
        chosen.extend(is_valid.then_some(found as usize));
    }
    if chosen.len() == top {
        let weights =
            scored.weights(&chosen).into_iter().zip(after.of(Role::OutputShares).elements(place, top));
        for (column, (weight, found)) in (top..).zip(weights) {
            report.record([0, batch, row, column], found, weight.judge(found, DataType::F32));
        }
    }
}
