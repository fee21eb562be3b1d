//! Choosing a kernel and its schedule for a problem.

use std::collections::HashSet;
use std::ops::ControlFlow::{Break, Continue};

use super::cost::Run;
use super::cuts::cuts;
use super::{Failures, Options, Tuning};
use crate::backend::schedule::{Cut, Schedule};
use crate::backend::{Backend, Kernel, Level, Raster, Selection};
use crate::base::{Error, ErrorKind, Result, ensure, error};
use crate::spec::{Extents, Problem};

/// Bands of eight keep a wave of tiles near a square, whose operands fit the L2 cache.
const BAND_WIDTH: u32 = 8;

/// A kernel that would copy more of B to the workspace is taken only for want of another.
const MOST_COPIED_BYTES: f64 = (1 << 30) as f64;

/// So is one that would stream a larger B several times for a few rows. The rates are of a card whose cache hides that.
const MOST_REREAD_BYTES: f64 = (16 << 20) as f64;
const FEW_ROWS: usize = 16;

/// Offers selections to `accept` until it takes one: the tuned, the preferred, and then the fallback.
///
/// `Unsupported`, from the manifest or from `accept`, moves on to the next of those. `Compile` from
/// `accept` strikes the kernel out, and the next best is offered.
pub(crate) fn select<T>(
    backend: &dyn Backend,
    failures: &Failures,
    problem: &Problem,
    options: &Options,
    mut accept: impl FnMut(&Selection) -> Result<T>,
) -> Result<(Selection, T)> {
    let alignment = problem.validate()?;
    options.validate()?;
    let mut first_to_compile = |options: &Options| loop {
        let selection = cheapest(backend, failures, problem, alignment, options)?;
        match accept(&selection) {
            Err(cause) if cause.kind() == ErrorKind::Compile => failures.insert(&selection.kernel, cause),
            outcome => return outcome.map(|accepted| (selection, accepted)),
        }
    };
    let mut attempt = |options: &Options| match first_to_compile(options) {
        Err(refusal) if matches!(refusal.kind(), ErrorKind::Unsupported | ErrorKind::Compile) => {
            Continue(refusal)
        }
        settled => Break(settled),
    };
    let winner = options.tuning.as_ref().and_then(|tuning| tuning.winner(backend.info(), problem, alignment));
    if let Some(Break(tuned)) = winner.and_then(|winner| options.following(winner)).as_ref().map(&mut attempt)
    {
        return tuned;
    }
    let refusal = match attempt(options) {
        Break(preferred) => return preferred,
        Continue(refusal) => refusal,
    };
    match options.fallback().as_ref().map(attempt) {
        Some(Break(fallback)) => fallback,
        Some(Continue(second)) if options.fallback_cluster.is_some() && second != refusal => {
            Err(Error::new(refusal.kind(), format!("{refusal}; as for the fallback, {second}")))
        }
        _ => Err(refusal),
    }
}

/// Where the raster's own axis is no longer than a band is wide, a wave is square anyway, and narrow
/// bands bring the tiles that share an operand closer in time.
fn default_swizzle(kernel: &Kernel, groups: &[Extents], cut: Cut, raster: Raster) -> u32 {
    let is_short = |&extents: &Extents| {
        kernel.cover(extents, cut.height).1.iter().any(|&clusters| clusters <= BAND_WIDTH)
    };
    if raster == Raster::Heuristic && groups.iter().all(is_short) { 2 } else { BAND_WIDTH }
}

fn copies_much(kernel: &Kernel, groups: &[Extents]) -> bool {
    let copy_of_b = |&extents: &Extents| kernel.scratch.matrix_bytes(extents) as f64 * extents.batch as f64;
    groups.iter().map(copy_of_b).sum::<f64>() > MOST_COPIED_BYTES
}

fn rereads_much(kernel: &Kernel, groups: &[Extents]) -> bool {
    let element_bytes = kernel.signature.b.data_type.bits() as f64 / 8.0;
    let is_large =
        |extents: &Extents| extents.n as f64 * extents.k as f64 * element_bytes > MOST_REREAD_BYTES;
    let needs_several_tiles = kernel.tile[0] as usize + 1..=FEW_ROWS;
    kernel.cost.streams_b
        && groups.iter().any(|extents| needs_several_tiles.contains(&extents.m) && is_large(extents))
}

/// Picks the kernel with the least estimated time, or says why none serves.
fn cheapest(
    backend: &dyn Backend,
    failures: &Failures,
    problem: &Problem,
    alignment: usize,
    options: &Options,
) -> Result<Selection> {
    let splits = options.splits.unwrap_or(1);
    let (device, signature) = (backend.info(), problem.signature());
    let longest_k = problem.groups.iter().map(|extents| extents.k).max().unwrap_or(0);
    let described = backend.kernels_for(signature);
    let (gate, has_picks) = (problem.spec.epilogue.gate, problem.spec.picks.is_some());
    let is_for_it = |kernel: &&Kernel| {
        (gate.is_some() || !kernel.needs_gate)
            && (has_picks || !kernel.needs_picks)
            && (options.int8_activations || !kernel.rounds_activations)
            && kernel.gathers_rows == problem.spec.gathers
    };
    let mut kernels = Vec::from_iter(described.iter().filter(is_for_it));
    let mut wanted = format!("{signature}");
    let mut narrow = |keep: &dyn Fn(&Kernel) -> bool, need: String| {
        let before = kernels.len();
        kernels.retain(|kernel| keep(kernel));
        if kernels.len() < before {
            wanted += &need;
        }
        ensure!(
            !kernels.is_empty(),
            Unsupported,
            "the {} backend has no kernel for {wanted}",
            device.backend
        );
        Ok(())
    };
    narrow(&|_| true, String::new())?;
    if let Some(pattern) = &options.pattern {
        narrow(&|kernel| kernel.matches(pattern), format!(", named like '{pattern}'"))?;
    }
    if let Some(names) = &options.names {
        let need = match &names[..] {
            [name] => format!(", named {name}"),
            _ => format!(", among the {} allowed", names.len()),
        };
        // Spelling out the names of thousands of kernels would take milliseconds.
        let tiles = HashSet::<_>::from_iter(names.iter().filter_map(|name| Kernel::tile_in_name(name)));
        narrow(&|kernel| tiles.contains(&kernel.tile) && names.contains(&kernel.to_string()), need)?;
    }
    if let Some(cluster @ [m, n]) = options.cluster {
        narrow(&|kernel| kernel.cluster == cluster, format!(", in clusters of {m}x{n}"))?;
    }
    narrow(
        &|kernel| kernel.alignment <= alignment,
        format!(", with A and B aligned to only {alignment} bytes"),
    )?;
    narrow(&|kernel| kernel.max_k >= longest_k, format!(", at K = {longest_k}"))?;
    let longest_n = problem.groups.iter().map(|extents| extents.n).max().unwrap_or(0);
    narrow(&|kernel| kernel.max_n() >= longest_n, format!(", at N = {longest_n}"))?;
    if let Some(format) = problem.spec.b.weights {
        let (size, codes) = (format.stored_group_size(), format.codes);
        narrow(&|kernel| kernel.takes_codes(codes), format!(", with {codes} codes"))?;
        narrow(&|kernel| size.is_multiple_of(kernel.scale_span()), format!(", in groups of {size}"))?;
    }
    for scaling in problem.scalings().into_iter().take(2).flatten() {
        let serves = |kernel: &Kernel| {
            scaling.length.is_multiple_of(kernel.scale_span()) && kernel.takes_scales(scaling.data_type)
        };
        narrow(&serves, format!(", with scales of {scaling}"))?;
    }
    for need in problem.spec.needs() {
        narrow(&|kernel| kernel.can(need), format!(", with {need}"))?;
    }
    if gate.is_some_and(|gate| !gate.is_interleaved()) {
        let width = longest_n / 2;
        narrow(
            &|kernel| width.is_multiple_of(kernel.gate_multiple as usize),
            format!(", into {width} columns"),
        )?;
    }
    narrow(&|kernel| kernel.takes_picks || !has_picks, ", for unsorted tokens".into())?;
    narrow(&|kernel| kernel.splits_k() || splits == 1, format!(", with K cut into {splits} parts"))?;
    narrow(&|kernel| kernel.streams_k() || options.stream_k != Some(true), ", with stream-K".into())?;
    let (groups, sizes) = (&*problem.typical_groups(), problem.spec.sizes);
    let is_wasteful = |kernel: &Kernel| copies_much(kernel, &problem.groups) || rereads_much(kernel, groups);

    if kernels.iter().any(|kernel| kernel.level <= Level::Planned) {
        kernels.retain(|kernel| kernel.level <= Level::Planned);
    }
    if !kernels.iter().all(|kernel| is_wasteful(kernel)) {
        kernels.retain(|kernel| !is_wasteful(kernel));
    }
    let failed = failures.remove_from(&mut kernels);
    if let ([], [(_, cause), ..]) = (&kernels[..], &failed[..]) {
        return Err(cause.clone().within(format_args!("no kernel for {wanted} compiles")));
    }

    let is_plainest = |kernel: &&&Kernel| !kernels.iter().any(|other| kernel.generalises(other));
    let candidates = kernels.iter().filter(is_plainest).flat_map(|&kernel| {
        let rates = Tuning::rates_of(options.tuning.as_ref(), device, kernel);
        let priced =
            move |cut| (Run { device, groups, sizes, has_picks, kernel, rates, cut }.estimate(), kernel, cut);
        // Picks are there to save launches.
        let keeps_k_whole = has_picks && kernel.cost.adds_splits_apart;
        let cuts = cuts(kernel, groups, sizes, options, device).into_iter();
        cuts.filter(move |cut| !keeps_k_whole || cut.splits == splits).map(priced)
    });
    let (estimated_ns, kernel, cut) = candidates
        .min_by(|left, right| left.0.total_cmp(&right.0))
        .ok_or_else(|| error!(Unsupported, "no kernel serves {signature}"))?;

    let raster = options.raster.unwrap_or_default();
    let swizzle = options.swizzle.unwrap_or_else(|| default_swizzle(kernel, groups, cut, raster));
    let schedule = Schedule::of(&problem.spec, &problem.groups, kernel, raster, swizzle, cut)?;
    let descriptors_offset = schedule.scratch_bytes;
    let descriptors = (kernel.descriptor_bytes * schedule.order.group_count as usize)
        .next_multiple_of(Schedule::SCRATCH_ALIGNMENT);
    let partials_offset = descriptors_offset + descriptors;
    let slack = if cut.splits > 1 { kernel.cost.slack_of_sums } else { 0 };
    let partials = schedule.partial_tiles().saturating_mul(kernel.bytes_of_sums()).saturating_add(slack);
    Ok(Selection {
        kernel: kernel.clone(),
        spec: problem.spec,
        estimated_ns,
        schedule,
        workspace_bytes: partials_offset.saturating_add(partials),
        passed_over: failed.into_iter().map(|(name, cause)| (name, cause.to_string())).collect(),
        descriptors_offset,
        partials_offset,
        int8_activations: options.int8_activations,
        overlap: options.overlaps(),
        leading_dimensions: problem.leading_dimensions,
    })
}
