//! Timing the likely ways to run random shapes.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rayon::prelude::*;

use super::shapes::{Kind, Shape};
use super::times::{Timed, Way};
use crate::api::Device;
use crate::backend::{Kernel, Level};
use crate::base::Result;
use crate::cli::interrupts::Hold;
use crate::cli::progress_bar;
use crate::cli::timer::{Timer, copies_past};
use crate::cli::work::{Extras, bytes_moved};
use crate::planner::{Options, Tuning};
use crate::verify::{Operands, Trial};

/// A shape that would take longer, or move more, is drawn again, but only so often.
const LONGEST_NS: f64 = 8e6;
const MOST_BYTES: u128 = 3 << 29;
const MOST_DRAWS: usize = 100;
const MOST_COPIES: u128 = 128;

/// A longer run meets a GPU's power limit, where the clock swings. Its ways then take so many turns, in both orders.
const HOT_NS: f64 = 1e5;
const HOT_TURNS: u32 = 4;

/// A kernel is timed if its estimate is within these factors of its family's best, and of the best of all.
const LIKELY: [f64; 2] = [1.7, 8.0];
/// Of each kernel. One more is drawn from the rest, so that a wrong model meets its errors.
const LIKELIEST_CUTS: usize = 3;

/// Adds each shape to `timed` as it ends, until the `hold` is interrupted.
pub fn run(
    device: &Device,
    kinds: &[Kind],
    count: usize,
    seed: u64,
    hold: &Hold,
    timed: &mut Vec<Timed>,
) -> Result<()> {
    let (mut random, all_shares) =
        (Rng::with_seed(seed), kinds.iter().map(|kind| kind.share()).sum::<usize>());
    let wanted = kinds.iter().flat_map(|&kind| vec![kind; (count * kind.share()).div_ceil(all_shares)]);
    let mut planned = Vec::from_iter(wanted.filter_map(|kind| draw(device, kind, &mut random)));
    // Kinds take turns, so that they share any drift of the clock.
    random.shuffle(&mut planned);
    compile(device, &planned, hold);

    let (bar, start) = (progress_bar(planned.len()), Instant::now());
    let (made, operands) = sync_channel(1);
    std::thread::scope(|scope| {
        let shapes = Vec::from_iter(planned.iter().map(|planned| planned.shape));
        scope.spawn(move || {
            shapes
                .iter()
                .try_for_each(|shape| made.send(Operands::generate(&shape.problem(), &shape.setup())))
        });
        for (mut shape, operands) in planned.into_iter().zip(operands).take_while(|_| !hold.is_interrupted())
        {
            bar.set_message(format!("{} {}", shape.shape.kind, shape.shape.extents));
            let operands = operands?;
            while start.elapsed() < device.info().warm_up {
                time(device, &operands, &mut shape)?;
            }
            time(device, &operands, &mut shape)?;
            timed.push(shape);
            bar.inc(1);
        }
        Ok(())
    })
}

/// Those that the planner picks from, without any that is a more general form of another.
pub fn kernels_for(device: &Device, shape: Shape) -> Vec<Kernel> {
    let problem = shape.problem();
    let all = device.backend().kernels_for(problem.signature());
    let serves = |kernel: &&Kernel| {
        let forced = || device.with_options(taking(kernel).splits(1));
        kernel.level <= Level::Planned && forced().select(&problem).is_ok()
    };
    let serving = Vec::from_iter(all.iter().filter(serves));
    let is_plainest = |kernel: &&&Kernel| !serving.iter().any(|other| kernel.generalises(other));
    serving.iter().filter(is_plainest).copied().cloned().collect()
}

fn bytes_of(shape: Shape) -> u128 {
    let problem = shape.problem();
    bytes_moved(&problem.spec, Extras::default(), &problem.typical_groups())
}

/// A shape with its likely ways, whose times are still estimates.
fn draw(device: &Device, kind: Kind, random: &mut Rng) -> Option<Timed> {
    let is_quick =
        |shape: &Shape| device.select(&shape.problem()).is_ok_and(|it| it.estimated_ns <= LONGEST_NS);
    let shape = (0..MOST_DRAWS)
        .map(|_| kind.draw(random))
        .find(|shape| bytes_of(*shape) <= MOST_BYTES && is_quick(shape))?;
    let (mut timed, info) = (Timed::new(shape), device.info());
    let mut by_kernel = Vec::new();
    let mut best_of_family = HashMap::<_, f64>::new();
    for kernel in kernels_for(device, shape) {
        let rates = Tuning::rates_of(device.options().tuning.as_ref(), info, &kernel);
        let way = |cut| Way { kernel: kernel.clone(), cut, ns: timed.estimate(info, &kernel, cut, rates) };
        let mut ways = Vec::from_iter(timed.cuts(info, &kernel).into_iter().map(way));
        ways.sort_by(|left, right| left.ns.total_cmp(&right.ns));
        if let Some(rest) = ways.get_mut(LIKELIEST_CUTS..) {
            random.shuffle(rest);
        }
        ways.truncate(LIKELIEST_CUTS + 1);
        best_of_family
            .entry(kernel.family)
            .and_modify(|best| *best = best.min(ways[0].ns))
            .or_insert(ways[0].ns);
        by_kernel.push(ways);
    }
    let best = best_of_family.values().copied().fold(f64::INFINITY, f64::min);
    by_kernel.retain(|ways| {
        ways[0].ns <= (LIKELY[0] * best_of_family[ways[0].kernel.family]).min(LIKELY[1] * best)
    });
    timed.ways = by_kernel.concat();
    random.shuffle(&mut timed.ways);
    Some(timed)
}

fn taking(kernel: &Kernel) -> Options {
    Options::new().kernel(kernel).int8_activations(kernel.rounds_activations)
}

fn forcing(device: &Device, way: &Way) -> Device {
    let mut options = taking(&way.kernel);
    options.cut = Some(way.cut);
    device.with_options(options)
}

/// Side by side. A failure shows again when its kernel is timed.
fn compile(device: &Device, planned: &[Timed], hold: &Hold) {
    // On wgpu, each kind of weights and a split K have shaders of their own.
    let mut by_kernel = BTreeMap::<_, BTreeMap<_, _>>::new();
    for &Timed { shape, ref ways, .. } in planned {
        for way in ways {
            let forms = by_kernel.entry(way.kernel.to_string()).or_default();
            forms.insert((shape.kind, way.cut.splits > 1), (shape, way));
        }
    }
    let forms = by_kernel.into_par_iter().flat_map_iter(|(_, forms)| forms.into_values());
    forms.filter(|_| !hold.is_interrupted()).for_each(|(shape, way)| {
        let selection = forcing(device, way).select(&shape.problem());
        drop(selection.and_then(|selection| device.backend().compile(&selection)));
    });
}

fn time(device: &Device, operands: &Operands, timed: &mut Timed) -> Result<()> {
    let count = copies_past(device.info().cache_bytes as u128, bytes_of(timed.shape)).min(MOST_COPIES) as u32;
    let mut trials = (0..count).map(|_| operands.upload(device)).collect::<Result<Vec<_>>>()?;
    let mut copies = Vec::from_iter(trials.iter_mut().map(Trial::groups));
    let timer = Timer {
        replays: 3,
        replay_time: Duration::from_micros(500),
        calls_per_round: count,
        rounds: 1..=(MOST_COPIES as u32 / count),
        rounding: f64::ceil,
        graph: true,
    };
    // Every way gets as many calls, so that what a replay itself costs favours none.
    let least_ns = timed.ways.iter().map(|way| way.ns).fold(f64::INFINITY, f64::min);
    let (problem, calls) = (timed.shape.problem(), timer.calls(Duration::from_nanos(least_ns as u64)));
    let turns = if device.info().is_gpu && least_ns > HOT_NS { HOT_TURNS } else { 1 };
    timed.ways.iter_mut().for_each(|way| way.ns = 0.0);
    for _ in 0..turns {
        for way in &mut timed.ways {
            let mut plan = forcing(device, way).plan(&problem)?;
            let time = timer.median(&mut |timing: &_| plan.time(&mut copies, timing), calls)?;
            way.ns += time.as_nanos() as f64 / f64::from(turns);
        }
        timed.ways.reverse();
    }
    Ok(())
}
