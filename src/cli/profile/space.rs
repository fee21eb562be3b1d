//! The space that the flags span: its points, and the kernels that may run them.

use std::collections::HashSet;

use fastrand::Rng;

use super::allowed::Allowed;
use super::args::{Mode, ProblemArgs, ProfileArgs, ScheduleArgs};
use super::formats;
use super::point::{Choices, Point, Variant};
use super::shapes::{Groups, read_groups};
use super::sweep::{Sweep, expand, expect_problems};
use crate::api::Device;
use crate::base::{Error, ErrorKind, Result, Scaling, ensure};
use crate::cli::{InputScalings, OperationName};
use crate::spec::{Extents, Operation, Signature, WeightFormat};

/// The most groups in all of a sweep's problems together.
const MAX_GROUPS: u128 = 10_000_000;
/// CUTLASS's M, N and K when none is given.
const DEFAULT_EXTENT: u32 = 1024;
const DEFAULT_GROUP_SIZE: usize = 128;

pub(super) struct Space {
    pub allowed: Allowed,
    pub points: Vec<Point>,
    /// The row of a test list that it comes from, for errors.
    pub row: Option<String>,
}

impl Space {
    pub fn new(args: &ProfileArgs) -> Result<Self> {
        let allowed = Allowed::new(args)?;
        Ok(Self { points: points(args, &allowed)?, allowed, row: None })
    }

    /// The points, without those whose signature the filters leave no kernel for.
    pub fn points_on(&self, device: &Device) -> Result<Vec<&Point>> {
        let asked: HashSet<_> = self.points.iter().map(|point| point.formats.signature).collect();
        let mut unserved: Vec<_> = Signature::valid().filter(|signature| asked.contains(signature)).collect();
        if !unserved.is_empty() {
            let kernels = self
                .allowed
                .of(device, &unserved)
                .map_err(|error| self.row.iter().fold(error, Error::within))?;
            let served: HashSet<_> = kernels.iter().map(|kernel| kernel.signature).collect();
            unserved.retain(|signature| !served.contains(signature));
        }
        Ok(self.points.iter().filter(|point| !unserved.contains(&point.formats.signature)).collect())
    }
}

/// Every point, operation after operation.
fn points(args: &ProfileArgs, allowed: &Allowed) -> Result<Vec<Point>> {
    let problem = &args.problem;
    let mut random = Rng::with_seed(problem.seed);
    let given_shapes = shapes(problem, &mut random)?;
    let choices = choices(&args.schedule, &mut random)?;
    let open = allowed.names_kernels() || args.mode == Mode::Enumerate;

    let mut candidates = Vec::new();
    for name in operations(problem)? {
        let modes: Vec<_> = problem.softmax_mode.iter().map(|mode| mode.operation()).collect();
        let has_modes = name == OperationName::GemmSoftmax && !modes.is_empty();
        // The quantiser is no product, so it runs only where it is asked for.
        let kinds = match name.operations() {
            _ if has_modes => &modes,
            // The operands' types tell a narrow product from a plain one.
            [plain @ Operation::Gemm, ..] => std::slice::from_ref(plain),
            all if open || !problem.operation.is_empty() => all,
            all => &all[..1],
        };
        let mut each = formats::among(problem, kinds, open)?;
        if !open && !has_modes {
            each.truncate(1);
        }
        candidates.push((name, each.concat()));
    }
    if problem.operation.is_empty() {
        candidates = formats::fitting_or_first(candidates, |(_, all)| all);
    }

    let mut points = Vec::new();
    for (name, all_formats) in candidates {
        let shapes = given_shapes.clone().unwrap_or_else(|| vec![default_shape(name)]);
        let (groups, formats) = (shapes[0].clone(), all_formats[0]);
        let accumulator = formats.accumulator();
        let first = Point {
            number: 0,
            name,
            groups,
            formats,
            variant: Variant::default(),
            alpha: 1.0,
            beta: 0.0,
            accumulator,
            choices: choices[0],
        };
        let sweep = Sweep::of(first)
            .by(&shapes, |point, groups| point.groups = groups)?
            .by(&all_formats, |point, formats| {
                (point.formats, point.accumulator) = (formats, formats.accumulator())
            })?
            .by(&variants(problem, name, &mut random)?, |point, variant| point.variant = variant)?
            .by(&problem.accumulator_type, |point, accumulator| point.accumulator = accumulator)?
            .by(&problem.alpha, |point, alpha| point.alpha = alpha)?
            .by(&problem.beta, |point, beta| point.beta = beta)?
            .by(&choices, |point, choices| point.choices = choices)?;
        points.extend(sweep.0);
    }
    expect_problems(points.len() as u128)?;
    expect_groups(points.iter().map(|point| point.groups.len() as u128).sum())?;
    for point in &mut points {
        if point.formats.signature.operation == Operation::Quantize {
            point.groups = point.groups.iter().map(|&group| Extents { n: 1, ..group }).collect();
        }
        match point.problem().validate() {
            Err(error) if matches!(error.kind(), ErrorKind::Overflow | ErrorKind::InvalidArgument) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(points)
}

fn operations(args: &ProblemArgs) -> Result<Vec<OperationName>> {
    use OperationName::{Gemm, GemmSoftmax, GroupedGemm, Int4Gemm, W4A16Gemm};
    let is_plain =
        args.problem_sizes.is_empty() && args.problem_sizes_file.is_empty() && args.num_groups.is_empty();
    let gemm = if is_plain { Gemm } else { GroupedGemm };
    let own_flags = [
        (
            GemmSoftmax,
            "--softmax-mode and --causal",
            !args.softmax_mode.is_empty() || args.causal.contains(&true),
        ),
        (
            W4A16Gemm,
            "--group-size, --zeros and --codes",
            !args.group_size.is_empty() || !args.zeros.is_empty() || !args.codes.is_empty(),
        ),
        (gemm, "--scaling, --scaling-d and --scale_vec_size", args.has_scalings()),
    ];
    let implied = own_flags.into_iter().filter(|&(.., are_given)| are_given);
    if !args.operation.is_empty() {
        for (name, flags, _) in implied {
            let is_named = args.operation.iter().any(|named| serves_as(*named, name));
            ensure!(is_named, InvalidArgument, "{flags} are for {name}");
        }
        return Ok(OperationName::ALL.into_iter().filter(|name| args.operation.contains(name)).collect());
    }
    let implied: Vec<_> = implied.map(|(name, ..)| name).collect();
    Ok(if implied.is_empty() { vec![gemm, GemmSoftmax, Int4Gemm, W4A16Gemm] } else { implied })
}

/// Whether one operation takes another's own flags.
fn serves_as(named: OperationName, owner: OperationName) -> bool {
    named.operations().iter().any(|operation| owner.operations().contains(operation))
}

/// The masks, weight formats or scalings that the flags ask of an operation.
fn variants(args: &ProblemArgs, name: OperationName, random: &mut Rng) -> Result<Vec<Variant>> {
    let plain = Variant::default();
    Ok(match name {
        OperationName::GemmSoftmax => args.causal.iter().map(|&causal| Variant { causal, ..plain }).collect(),
        OperationName::W4A16Gemm => {
            let formats = Sweep::of(WeightFormat::grouped(DEFAULT_GROUP_SIZE))
                .by(&args.group_size, |format, size| *format = WeightFormat::grouped(size))?
                .by(&args.zeros, |format, zeros| format.zeros = zeros)?
                .by(&args.codes, |format, codes| format.codes = codes)?;
            formats.0.into_iter().map(|format| Variant { weights: Some(format), ..plain }).collect()
        }
        OperationName::Int4Gemm => Vec::new(),
        _ => {
            let variants = Sweep::of(plain)
                .by(&input_scalings(args, name, random)?, |variant, pair| {
                    variant.scalings[..2].copy_from_slice(&pair)
                })?
                .by(&args.scaling_d, |variant, flag| variant.scalings[2] = flag.0)?;
            variants.0
        }
    })
}

/// The scalings of A and B that the flags ask for, or else the operation's own.
fn input_scalings(
    args: &ProblemArgs,
    name: OperationName,
    random: &mut Rng,
) -> Result<Vec<[Option<Scaling>; 2]>> {
    if !args.scaling.is_empty() {
        return Ok(args.scaling.iter().map(|flag| flag.0).collect());
    }
    let usual = match name {
        OperationName::BlockScaledGemm => [Scaling::MX; 2],
        _ if name == OperationName::BlockwiseGemm || args.has_scale_sizes() => InputScalings::BLOCKWISE,
        _ => return Ok(Vec::new()),
    };
    let pairs = Sweep::of(usual)
        .by(&expand(&args.scale_vec_size_m, random)?, |[a, _], rows| a.lines = rows as usize)?
        .by(&expand(&args.scale_vec_size_n, random)?, |[_, b], columns| b.lines = columns as usize)?
        .by(&expand(&args.scale_vec_size_k, random)?, |[a, b], k| {
            (a.length, b.length) = (k as usize, k as usize)
        })?;
    Ok(pairs.0.into_iter().map(|pair| pair.map(Some)).collect())
}

fn expect_groups(count: u128) -> Result<()> {
    ensure!(
        count <= MAX_GROUPS,
        InvalidArgument,
        "the sweep has {count} groups in all, and the limit is {MAX_GROUPS}"
    );
    Ok(())
}

fn default_shape(name: OperationName) -> Groups {
    match name {
        OperationName::GroupedGemm => (1..=8).map(|i| [16 * i, 32 * i, 64 * i].into()).collect(),
        _ => [[DEFAULT_EXTENT as usize; 3].into()].into(),
    }
}

/// The problems' sizes, if any flag gives them.
fn shapes(args: &ProblemArgs, random: &mut Rng) -> Result<Option<Vec<Groups>>> {
    if !args.problem_sizes.is_empty() {
        return Ok(Some(args.problem_sizes.clone()));
    }
    if !args.problem_sizes_file.is_empty() {
        return args.problem_sizes_file.iter().map(|path| read_groups(path)).collect::<Result<_>>().map(Some);
    }
    let lists = [&args.m, &args.n, &args.k, &args.batch_count, &args.num_groups];
    if lists.iter().all(|list| list.is_empty()) {
        return Ok(None);
    }
    let mut sizes = Sweep::of([DEFAULT_EXTENT, DEFAULT_EXTENT, DEFAULT_EXTENT, 1, 1]);
    for (axis, list) in lists.into_iter().enumerate() {
        sizes = sizes.by(&expand(list, random)?, |size, value| size[axis] = value)?;
    }
    let has_products = sizes.0.iter().all(|&[.., batch, groups]| batch > 0 && groups > 0);
    ensure!(has_products, InvalidArgument, "--num_groups and --batch_count must be at least 1");
    expect_groups(sizes.0.iter().map(|&[.., groups]| u128::from(groups)).sum())?;
    let repeat = |[m, n, k, batch, groups]: [usize; 5]| vec![Extents { batch, m, n, k }; groups].into();
    Ok(Some(sizes.0.into_iter().map(|size| repeat(size.map(|value| value as usize))).collect()))
}

fn choices(args: &ScheduleArgs, random: &mut Rng) -> Result<Vec<Choices>> {
    let mut sweep = Sweep::of(Choices::default())
        .by(&args.raster_order, |choices, raster| choices.raster = Some(raster))?
        .by(&expand(&args.swizzle_size, random)?, |choices, width| choices.swizzle = Some(width))?
        .by(&expand(&args.split_k_slices, random)?, |choices, parts| choices.splits = Some(parts))?
        .by(&args.use_pdl, |choices, overlap| choices.overlap = overlap)?;
    let preferred = [&args.cluster_m, &args.cluster_n, &args.cluster_k];
    let fallback = [&args.cluster_m_fallback, &args.cluster_n_fallback, &args.cluster_k_fallback];
    for (shape, lists) in [preferred, fallback].into_iter().enumerate() {
        for (axis, list) in lists.into_iter().enumerate() {
            sweep =
                sweep.by(&expand(list, random)?, |choices, tiles| choices.clusters[shape][axis] = tiles)?;
        }
    }
    sweep.0.iter().try_for_each(|choices| choices.options().validate())?;
    Ok(sweep.0)
}
