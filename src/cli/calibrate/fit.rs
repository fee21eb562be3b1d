//! Fitting each kernel's rates to its times.
//!
//! Errors are ratios, and count for more the nearer a way is to its family's best. Only the ranking within a shape
//! matters, so most of what all its ways miss by is forgiven. Each round also stresses the ways that the last one
//! ranked wrongly.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::times::{Timed, Way};
use crate::api::Device;
use crate::backend::{DeviceInfo, Rates};
use crate::planner::Tuning;

/// A kernel with fewer times keeps its rates.
const LEAST_TIMES: usize = 8;
/// A kernel that is always far from the best must still be found slow.
const LEAST_WEIGHT: f64 = 0.05;
const ROUNDS: usize = 6;
/// The weight that a way gains for each part of the time that a bad pick loses.
const STRESS: f64 = 20.0;
const SHARE_FORGIVEN: f64 = 0.7;
/// Errors beyond this are likely accidents, and count less than their square.
const USUAL_ERROR: f64 = 0.04;
/// What it costs to move a rate by a factor of e, which holds those that the times do not settle.
const RELUCTANCE: f64 = 0.005;
/// The factors by which a rate is moved, as logarithms: from the first, halving to the last.
const STEPS: [f64; 2] = [0.4, 0.005];
const MOST_SWEEPS: usize = 150;

struct Sample<'a> {
    shape: usize,
    timed: &'a Timed,
    way: &'a Way,
    weight: f64,
}

impl Sample<'_> {
    fn estimate(&self, device: &DeviceInfo, rates: &Rates) -> f64 {
        self.timed.estimate(device, &self.way.kernel, self.way.cut, rates)
    }

    fn error(&self, device: &DeviceInfo, rates: &Rates) -> f64 {
        (self.estimate(device, rates) / self.way.ns).ln()
    }
}

/// By the kernels' names.
pub fn rates(device: &Device, shapes: &[&Timed]) -> BTreeMap<String, Rates> {
    let mut by_kernel = BTreeMap::<_, Vec<_>>::new();
    for (shape, &timed) in shapes.iter().enumerate() {
        for way in &timed.ways {
            let family = timed.ways.iter().filter(|other| other.kernel.family == way.kernel.family);
            let best_ns = family.map(|other| other.ns).fold(way.ns, f64::min);
            let weight = (best_ns / way.ns).powi(3).max(LEAST_WEIGHT);
            by_kernel.entry(way.kernel.to_string()).or_default().push(Sample { shape, timed, way, weight });
        }
    }
    by_kernel.retain(|_, samples| samples.len() >= LEAST_TIMES);
    let (info, tuning) = (device.info(), device.options().tuning.as_ref());
    let (names, mut samples): (Vec<_>, Vec<_>) = by_kernel.into_iter().unzip();
    let before = Vec::from_iter(
        samples.iter().map(|samples| movable(*Tuning::rates_of(tuning, info, &samples[0].way.kernel))),
    );
    let (mut fitted, mut forgiven) = (before.clone(), vec![0.0; shapes.len()]);
    for _ in 0..ROUNDS {
        (&mut fitted, &before, &samples).into_par_iter().for_each(|(rates, before, samples)| {
            *rates = minimise(*rates, |rates| {
                loss(info, samples, &forgiven, rates) + RELUCTANCE * distance(rates, before)
            });
        });
        let mut sums = vec![[0.0, f64::MIN_POSITIVE]; shapes.len()];
        for (rates, samples) in fitted.iter().zip(&samples) {
            for sample in samples {
                sums[sample.shape][0] += sample.weight * sample.error(info, rates);
                sums[sample.shape][1] += sample.weight;
            }
        }
        forgiven = sums.into_iter().map(|[errors, weights]| SHARE_FORGIVEN * errors / weights).collect();
        stress_bad_picks(info, &fitted, &mut samples, |sample| sample.shape);
        // Another chip may have only one of the families.
        stress_bad_picks(info, &fitted, &mut samples, |sample| (sample.shape, sample.way.kernel.family));
    }
    names.into_iter().zip(fitted.into_iter().map(rounded)).collect()
}

/// Where the planner would lose time among the ways that share a `field`, its pick and the best one gain weight.
fn stress_bad_picks<'a, Field: Ord>(
    device: &DeviceInfo,
    fitted: &[Rates],
    samples: &mut [Vec<Sample<'a>>],
    field: impl Fn(&Sample<'a>) -> Field,
) {
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for (rates, samples) in fitted.iter().zip(samples) {
        for sample in samples {
            fields.entry(field(sample)).or_default().push((sample.estimate(device, rates), sample));
        }
    }
    for mut ways in fields.into_values() {
        ways.sort_by(|left, right| left.0.total_cmp(&right.0));
        let [(_, picked), others @ ..] = &mut ways[..] else { continue };
        let best = others.iter_mut().min_by(|left, right| left.1.way.ns.total_cmp(&right.1.way.ns));
        let Some((_, best)) = best else { continue };
        let stress = (STRESS * (picked.way.ns / best.way.ns).ln()).max(0.0);
        picked.weight += stress;
        best.weight += stress;
    }
}

/// No factor moves a rate of 0, so such a one starts at a usual value.
fn movable(mut rates: Rates) -> Rates {
    let usual = Rates {
        launch_ns: 2000.0,
        step_ns: 10.0,
        lookup_ns: 1500.0,
        stall_ns: 100.0,
        share_of_a_again: 0.05,
        share_of_b_again: 0.05,
        share_contended: 0.1,
        share_exposed: 0.5,
        share_made_up: 0.05,
        share_left_idle: 0.1,
        ..Rates::default()
    };
    for (figure, &usual) in rates.figures_mut().iter_mut().zip(usual.figures()) {
        *figure = if *figure > 0.0 { *figure } else { usual };
    }
    rates
}

fn rounded(mut rates: Rates) -> Rates {
    for figure in rates.figures_mut() {
        *figure = format!("{figure:.3e}").parse().expect("it was a number");
    }
    rates
}

fn loss(device: &DeviceInfo, samples: &[Sample<'_>], forgiven: &[f64], rates: &Rates) -> f64 {
    let of_error = |error: f64| 2.0 * USUAL_ERROR * (error.hypot(USUAL_ERROR) - USUAL_ERROR);
    samples
        .iter()
        .map(|sample| sample.weight * of_error(sample.error(device, rates) - forgiven[sample.shape]))
        .sum()
}

fn distance(rates: &Rates, other: &Rates) -> f64 {
    rates.figures().iter().zip(other.figures()).map(|(own, other)| (own / other).ln().powi(2)).sum()
}

/// Hooke and Jeeves' pattern search, since the model has steps and corners that gradients stumble on.
fn minimise(start: Rates, loss: impl Fn(&Rates) -> f64) -> Rates {
    let explore = |mut best: Rates, step: f64| {
        let mut least = loss(&best);
        for at in 0..best.figures().len() {
            for factor in [step.exp(), (-step).exp()] {
                let mut moved = best;
                moved.figures_mut()[at] *= factor;
                let found = loss(&moved);
                if found < least {
                    (best, least) = (moved, found);
                    break;
                }
            }
        }
        (best, least)
    };
    let (mut best, mut least, mut step) = (start, loss(&start), STEPS[0]);
    let mut probe = best;
    for _ in 0..MOST_SWEEPS {
        let (found, its_loss) = explore(probe, step);
        if its_loss < least * (1.0 - 1e-4) {
            // What has helped is tried once more.
            probe = found;
            probe.figures_mut().iter_mut().zip(best.figures()).for_each(|(new, old)| *new *= *new / old);
            (best, least) = (found, its_loss);
        } else if probe != best {
            probe = best;
        } else if step > STEPS[1] {
            step /= 2.0;
        } else {
            break;
        }
    }
    best
}
