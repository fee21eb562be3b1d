//! Making up a problem's operands on the host.

use std::sync::Arc;

use fastrand::Rng;

use super::arena::{Arena, Content, FENCE, poison};
use super::case::Case;
use super::distribution::{Distribution, Generator, bits_of, draw_scale, fill_with_int8, line_random};
use super::epilogue::HostEpilogue;
use super::extras;
use super::host::HostMatrix;
use super::live::{self, Live};
use super::panel::Columns;
use super::room;
use super::setup::Setup;
use super::weights::HostWeights;
use crate::base::{DataType, Layout, Result, Shape, ensure};
use crate::spec::{EXTRAS, Extents, Format, GemmSpec, Operation, Place, Problem, Role, Signature, Sizes};

/// A trial's arrays have an entry for each [`Place`].
pub(super) const A: usize = Place::A as usize;
pub(super) const B: usize = Place::B as usize;
pub(super) const C: usize = Place::C as usize;
pub(super) const D: usize = Place::D as usize;
pub(super) const FIRST_EXTRA: usize = Place::WithA as usize;
pub(super) const OPERANDS: usize = Place::ALL.len();
/// The operand that each extra goes with.
const SCALED: [usize; EXTRAS] = [A, B, D];

pub(super) type PerOperand<T> = [Vec<T>; OPERANDS];

/// What duplicates of a trial share.
pub(super) struct Host {
    /// An operand has none unless it is used. Nor has a C that is D, or a B of weights.
    pub arenas: PerOperand<Arena>,
    /// The operands that a run writes.
    pub outputs: Vec<usize>,
    /// Of the extras.
    pub roles: [Option<Role>; EXTRAS],
    pub cases: Vec<Case>,
    pub setup: Setup,
    pub spec: GemmSpec,
    pub sizes: Vec<i32>,
    /// Those of A that are gathered.
    pub rows: Option<Vec<i32>>,
}

/// A trial's operands before they reach a device.
pub(crate) struct Operands(pub(super) Arc<Host>);

impl Operands {
    #[cfg(feature = "cli")]
    pub fn generate(problem: &Problem, setup: &Setup) -> Result<Self> {
        Ok(Self::generate_after(problem, setup, |_, _| Ok(()))?.0)
    }

    /// Lays the operands out, and fills them once `reserve` has accepted the arenas and the weights' shapes.
    pub(super) fn generate_after<T>(
        problem: &Problem,
        setup: &Setup,
        reserve: impl FnOnce(&PerOperand<Arena>, &[Shape]) -> Result<T>,
    ) -> Result<(Self, T)> {
        problem.validate()?;
        validate(problem, setup)?;
        let (Signature { operation, a, .. }, form) = (problem.signature(), problem.spec.sizes);
        let (formats, scalings) = (formats(problem, setup), problem.spec.scalings());
        let shapes = Vec::from_iter(problem.groups.iter().map(|&extents| shapes(problem, extents, setup)));
        let mut arenas = PerOperand::<Arena>::default();
        for (operand, format) in formats.into_iter().enumerate() {
            let Some(format) = format else { continue };
            let shapes = Vec::from_iter(shapes.iter().map(|shapes| shapes[operand]).enumerate());
            for groups in shapes.chunks(if setup.separate_buffers { 1 } else { usize::MAX }) {
                arenas[operand].push(Arena::new(groups, format, setup)?);
            }
        }
        let weights = problem.spec.b.weights;
        let weight_shapes = Vec::from_iter(shapes.iter().filter_map(|shapes| weights.and(Some(shapes[B]))));
        let reserved = reserve(&arenas, &weight_shapes)?;
        let roles = extras::of(&problem.spec, setup).map(|extra| extra.map(|(role, _)| role));
        let written = (FIRST_EXTRA..).zip(roles).filter(|(_, role)| role.is_some_and(Role::is_written));
        let outputs = Vec::from_iter([D].into_iter().chain(written.map(|(place, _)| place)));
        room::expect(host_bytes(problem, &arenas, &outputs, &weight_shapes))?;

        let mut random = Rng::with_seed(setup.seed);
        let sizes = device_sizes(problem, setup, &mut random)?;
        let reduced = problem.spec.narrows_d().then(|| shapes.first().map_or(0, |shapes| shapes[D].columns));
        let height = problem.groups.first().map_or(0, |extents| extents.m as i32);
        let rows = problem.spec.gathers.then(|| Vec::from_iter((0..height).map(|_| random.i32(-1..height))));
        let mut live = (form != Sizes::Host).then(|| Live::new(form, problem.groups[0], &sizes, reduced));
        let c_source = if setup.in_place && setup.beta != 0.0 { D } else { C };
        for (operand, (arenas, format)) in arenas.iter_mut().zip(formats).enumerate() {
            let Some(Format { data_type, .. }) = format else { continue };
            let is_output = outputs.contains(&operand);
            let content = (!is_output || operand == c_source)
                .then(|| content(problem, setup, operand, data_type, &mut random));
            let surround = if is_output { FENCE } else { poison(data_type) };
            // Any row may be gathered.
            let live = live.as_ref().filter(|_| operand != A || rows.is_none());
            for slot in arenas.iter_mut().flat_map(|arena| &mut arena.slots) {
                let (matrices, side) = (slot.geometry.shape.batch, operand.checked_sub(FIRST_EXTRA));
                slot.corners = live.map(|live| match side.and_then(|side| Some((side, scalings[side]?))) {
                    Some((side, scaling)) => live.corners_of_scales(SCALED[side], matrices, scaling),
                    None => live.corners(operand, matrices),
                });
            }
            arenas.iter_mut().try_for_each(|arena| arena.paint(content.as_deref(), surround))?;
        }

        let mut inputs = arenas.each_ref().map(|arenas| inputs(arenas).into_iter());
        let mut cases = Vec::with_capacity(shapes.len());
        for (&extents, shapes) in problem.groups.iter().zip(shapes) {
            let group = inputs.each_mut().map(Iterator::next);
            let input = |operand: usize| group[operand].clone();
            // Each operand with its lines as rows, and with its block scales.
            let [x, b, d] = std::array::from_fn(|side| {
                let by_lines =
                    |operand| input(operand).map(|it| if SCALED[side] == B { it.transposed() } else { it });
                by_lines(SCALED[side]).map(|it| it.scaled(by_lines(FIRST_EXTRA + side).zip(scalings[side])))
            });
            let Some(x) = x else { break };
            let b = match weights {
                Some(format) => {
                    let exact = is_exact(setup);
                    Columns::Weights(HostWeights::generate(
                        shapes[B],
                        format,
                        a.data_type,
                        exact,
                        &mut random,
                    )?)
                }
                None => Columns::Dense(b.unwrap_or_else(|| x.clone())),
            };
            let others = (FIRST_EXTRA..).zip(roles).filter_map(|(place, role)| Some((role?, place)));
            let read =
                others.filter(|(role, _)| HostEpilogue::ROLES.contains(role)).chain([(Role::C, c_source)]);
            let read = read.filter_map(|(role, place)| Some((role, input(place)?)));
            cases.push(Case {
                operation,
                extents,
                a: rows.as_deref().map(|rows| x.gathered(rows)).transpose()?.unwrap_or(x),
                b,
                epilogue: HostEpilogue::new(problem.spec, [setup.alpha, setup.beta], read.collect()),
                live: live.take().zip(d),
                tolerance: setup.tolerance,
            });
        }
        Ok((
            Self(Arc::new(Host {
                arenas,
                outputs,
                roles,
                cases,
                setup: setup.clone(),
                spec: problem.spec,
                sizes,
                rows,
            })),
            reserved,
        ))
    }
}

/// What the host needs for the operands, for the outputs once more when they come back, and for the check.
fn host_bytes(problem: &Problem, arenas: &PerOperand<Arena>, outputs: &[usize], weights: &[Shape]) -> u128 {
    let copies = arenas.iter().chain(outputs.iter().map(|&operand| &arenas[operand])).flatten();
    let weights =
        weights.iter().filter_map(|&shape| Some(room::to_make_weights(problem.spec.b.weights?, shape)));
    let live = problem.groups.iter().filter(|_| problem.spec.sizes != Sizes::Host);
    let live = live.map(|capacity| capacity.batch as u128 * room::BYTES_PER_LIVE_GROUP);
    let check =
        room::to_compare(problem.groups.iter().map(|&extents| (problem.signature().operation, extents)));
    copies.map(|arena| arena.bytes() as u128).chain(weights).chain(live).sum::<u128>() + check
}

/// Checks that the setup asks only for what the operation has.
fn validate(problem: &Problem, setup: &Setup) -> Result<()> {
    let Signature { operation, d, .. } = problem.signature();
    ensure!(
        problem.spec.epilogue.gate.is_none() || setup.beta == 0.0 && setup.d_layout == Layout::RowMajor,
        Unsupported,
        "a gate takes no C, and its D is row-major"
    );
    setup.distribution.map(Distribution::validate).transpose()?;
    let is_size = |x: &f64| (0.0..f64::INFINITY).contains(x);
    ensure!(
        setup.tolerance.is_none_or(|rule| [rule.epsilon, rule.nonzero_floor].iter().all(is_size)),
        InvalidArgument,
        "a tolerance must be finite and not negative"
    );
    ensure!(
        d.is_wide_float() || d.is_narrow() || (setup.alpha, setup.beta) == (1.0, 0.0),
        Unsupported,
        "{operation} into {d} is exact, so its trial takes no alpha or beta"
    );
    ensure!(
        setup.scales == [false; 2] || (operation == Operation::Int4 && d.is_wide_float()),
        Unsupported,
        "row and column scales are for int4 into floats, not for {operation} into {d}"
    );
    ensure!(!d.is_narrow() || setup.d_layout == Layout::RowMajor, Shape, "a D of {d} must be row-major");
    ensure!(
        !setup.int8_activations || operation == Operation::W4A16,
        Unsupported,
        "int8 activations are for quantised weights, not for {operation}"
    );
    let is_reduced = operation == Operation::LogSumExp;
    ensure!(is_reduced || !setup.picking, Unsupported, "only logsumexp picks logits, not {operation}");
    if setup.beta != 0.0 {
        let c = if setup.in_place { d } else { c_format(d, setup).data_type };
        ensure!(c.is_wide_float(), Type, "C must be f16, bf16 or f32, not {c}");
        ensure!(!(is_reduced && setup.in_place), Unsupported, "logsumexp's D holds no logits to serve as C");
    }
    Ok(())
}

fn c_format(d: DataType, setup: &Setup) -> Format {
    setup.c.unwrap_or(Format::new(if d.is_narrow() { DataType::F32 } else { d }, setup.d_layout))
}

/// The format of each operand that needs an arena.
fn formats(problem: &Problem, setup: &Setup) -> [Option<Format>; OPERANDS] {
    let Signature { operation, a, b, d } = problem.signature();
    let [with_a, with_b, with_d] =
        extras::of(&problem.spec, setup).map(|extra| extra.map(|(_, format)| format));
    let quantises = operation == Operation::Quantize;
    let d = Format::new(d, if quantises { Layout::RowMajor } else { setup.d_layout });
    [
        Some(a),
        (!quantises && operation != Operation::W4A16).then_some(b),
        (setup.beta != 0.0 && !setup.in_place).then_some(c_format(d.data_type, setup)),
        Some(d),
        with_a,
        with_b,
        with_d,
    ]
}

/// The shapes of a group's operands.
fn shapes(problem: &Problem, extents: Extents, setup: &Setup) -> [Shape; OPERANDS] {
    let (operation, form) = (problem.signature().operation, problem.spec.sizes);
    let [a, b, product] = form.shapes(extents);
    let c = if setup.repeated_c[1] { Shape { batch: extents.batch, ..product } } else { product };
    let repeated = |shape: Shape, axes: [bool; 3]| {
        let extents = [shape.batch, shape.rows, shape.columns];
        Shape::from(std::array::from_fn::<_, 3, _>(|axis| if axes[axis] { 1 } else { extents[axis] }))
    };
    let shared =
        [setup.shared[A] && operation != Operation::Quantize, setup.shared[B] && form != Sizes::RaggedRows];
    let [a, b] =
        [(a, shared[A]), (b, shared[B])].map(|(shape, shared)| repeated(shape, [shared, false, false]));
    let d = Shape { columns: problem.spec.output_columns(extents) + usize::from(setup.picking), ..product };
    let extra = |(role, _)| extras::shape(role, &problem.spec, extents, [a, b, d]);
    let [with_a, with_b, with_d] = extras::of(&problem.spec, setup).map(|given| given.map_or(d, extra));
    [a, b, repeated(c, setup.repeated_c), d, with_a, with_b, with_d]
}

fn is_exact(setup: &Setup) -> bool {
    setup.distribution == Some(Distribution::SmallIntegers)
}

/// What fills the lines of an input.
fn content<'a>(
    problem: &'a Problem,
    setup: &'a Setup,
    operand: usize,
    data_type: DataType,
    random: &mut Rng,
) -> Box<Content<'a>> {
    if operand == A && setup.int8_activations {
        let seed = random.u64(..);
        return Box::new(move |group, first, line| {
            fill_with_int8(data_type, line, line_random(seed, group, first))
        });
    }
    if operand <= D {
        let distribution = setup.distribution.unwrap_or(match problem.signature().a.data_type {
            DataType::S4 => Distribution::SmallIntegers,
            // The range of the narrowest.
            _ if data_type.is_narrow() => Distribution::Uniform { min: -6.0, max: 6.0 },
            _ => Distribution::Uniform { min: -1.0, max: 1.0 },
        });
        let generator = Generator::new(distribution, data_type, random);
        return Box::new(move |group, first, line| generator.fill(group, first, line));
    }
    let seed = random.u64(..);
    Box::new(move |group, first, line| {
        let mut random = line_random(seed, group, first);
        for element in line.chunks_exact_mut(data_type.bytes(1)) {
            let bits = match setup.picking {
                true => random.u32(..problem.groups[group].n as u32),
                false => bits_of(draw_scale(is_exact(setup), &mut random), data_type),
            };
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
    })
}

/// The list that goes to the device, which is empty for sizes on the host.
fn device_sizes(problem: &Problem, setup: &Setup, random: &mut Rng) -> Result<Vec<i32>> {
    let (form, capacity) = (problem.spec.sizes, problem.groups.first().copied().unwrap_or([0; 4].into()));
    let sizes = setup.sizes.clone().unwrap_or_else(|| live::draw(form, capacity, random));
    let (needed, given) = (capacity.batch * form.per_group(), sizes.len());
    ensure!(
        needed == given,
        Shape,
        "this problem with {form} takes {needed} sizes, but the setup has {given}"
    );
    Ok(sizes)
}

fn inputs(arenas: &[Arena]) -> Vec<HostMatrix> {
    arenas.iter().flat_map(|arena| arena.operands(&arena.image)).collect()
}
