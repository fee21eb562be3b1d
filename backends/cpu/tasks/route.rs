//! Chooses each token's experts.

use std::cmp::Ordering;

use warpweft::backend::task::Route;
use warpweft::backend::{Launch, Program, Role};
use warpweft::{Result, Routing};

use super::each_row;

pub(super) struct Router(pub Route);

impl Program for Router {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Route { experts, bias, routing, .. } = self.0;
        let has_bias = bias.is_some();
        let roles =
            [Role::Input, if has_bias { Role::Bias } else { Role::Input }, Role::Output, Role::OutputShares];
        // SAFETY: every row lies inside its operand, and the token is this thread's alone.
        each_row(launch, roles, |[logits, bias, ids, weights], token| unsafe {
            let mut merits = vec![0.0; experts];
            logits.load(token, 0, &mut merits);
            let scores = scores(routing, &merits);
            // Without a bias the logits rank the experts, since they are not rounded.
            if has_bias {
                bias.load(0, 0, &mut merits);
                merits.iter_mut().zip(&scores).for_each(|(merit, score)| *merit += score);
            }
            let chosen = best(eligible(routing, &merits, has_bias), &merits, routing.top);
            let sum: f32 = chosen.iter().map(|&expert| scores[expert]).sum();
            let divisor = if routing.renormalizes { sum + Route::EPSILON } else { 1.0 };
            let weight = |&expert: &usize| scores[expert] / divisor * routing.scale;
            weights.store(token, 0, &Vec::from_iter(chosen.iter().map(weight)));
            let chosen = Vec::from_iter(chosen.iter().map(|&expert| expert as i32));
            ids.store_integers([(token, chosen.as_slice())].into_iter(), 0);
        })
    }
}

fn scores(routing: Routing, logits: &[f32]) -> Vec<f32> {
    if routing.is_sigmoid {
        return logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).collect();
    }
    let peak = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let powers = Vec::from_iter(logits.iter().map(|logit| (logit - peak).exp()));
    let total: f32 = powers.iter().sum();
    powers.iter().map(|power| power / total).collect()
}

/// The experts of the groups that are kept.
fn eligible(routing: Routing, merits: &[f32], has_bias: bool) -> Vec<usize> {
    let size = merits.len() / routing.groups;
    let members = |group: usize| group * size..(group + 1) * size;
    let merit = |group| {
        let leaders = best(members(group).collect(), merits, if has_bias { 2 } else { 1 });
        leaders.iter().map(|&expert| merits[expert]).sum()
    };
    let of_groups = Vec::from_iter((0..routing.groups).map(merit));
    best((0..routing.groups).collect(), &of_groups, routing.kept_groups)
        .into_iter()
        .flat_map(members)
        .collect()
}

/// Up to `count` of the candidates, the best first.
fn best(mut candidates: Vec<usize>, merits: &[f32], count: usize) -> Vec<usize> {
    let order = |&one: &usize, &other: &usize| {
        let by_merit = merits[other].partial_cmp(&merits[one]).unwrap_or(Ordering::Equal);
        merits[one].is_nan().cmp(&merits[other].is_nan()).then(by_merit).then(one.cmp(&other))
    };
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, order);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(order);
    candidates
}
