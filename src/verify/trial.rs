//! Generated operands for a problem, and the check of a run on them.

use std::fmt;
use std::sync::Arc;

use fastrand::Rng;

use super::arena::{Arena, FENCE, poison};
use super::case::{self, Case};
use super::distribution::{Distribution, Generator};
use super::host::HostMatrix;
use super::live::{self, Live};
use super::report::{Method, Report};
use super::setup::Setup;
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::gemm::Gemm;
use crate::matrix::Matrix;
use crate::problem::{Extents, Format, Operation, Problem, Signature};
use crate::region::Shape;
use crate::sizes::Sizes;
use crate::view::{View, ViewMut};

/// The places of the operands in a trial's arrays.
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
pub(super) const D: usize = 3;

/// Operands made up for a problem, on a device, with the means to check a run on them.
///
/// Outputs start as NaN between guard bands, and the gaps of the inputs hold NaN too. So an element
/// left unwritten, a store beside D and a load beside an input all fail the check. Whatever lies
/// outside the [sizes on the device](Setup::sizes) counts as such a gap or guard band.
pub struct Trial {
    device: Device,
    matrices: [Vec<Matrix>; 4],
    sizes: Option<Matrix>,
    host: Arc<Host>,
}

/// What duplicates of a trial share.
struct Host {
    /// C has none unless it is read, and is apart from D.
    arenas: [Vec<Arena>; 4],
    cases: Vec<Case>,
    setup: Setup,
    form: Sizes,
    sizes: Vec<i32>,
}

/// A trial's operands before they reach a device.
pub(crate) struct Operands(Arc<Host>);

impl Operands {
    #[cfg(feature = "cli")]
    pub fn generate(problem: &Problem, setup: &Setup) -> Result<Self> {
        Ok(Self::generate_after(problem, setup, |_| Ok(()))?.0)
    }

    /// Lays the operands out, and fills them once `reserve` has accepted their sizes.
    fn generate_after<T>(
        problem: &Problem,
        setup: &Setup,
        reserve: impl FnOnce(&[Vec<Arena>; 4]) -> Result<T>,
    ) -> Result<(Self, T)> {
        let Signature { operation, a, b, d } = problem.signature();
        let d = Format::new(d, setup.d_layout);
        let formats = [a, b, setup.c.unwrap_or(d), d];
        let distribution = setup.distribution.unwrap_or(match a.data_type.is_float() {
            true => Distribution::Uniform { min: -1.0, max: 1.0 },
            false => Distribution::SmallIntegers,
        });
        problem.validate()?;
        distribution.validate()?;
        ensure!(
            setup.tolerance.is_none_or(|rule| [rule.epsilon, rule.nonzero_floor]
                .iter()
                .all(|x| (0.0..f64::INFINITY).contains(x))),
            InvalidArgument,
            "a tolerance must be finite and not negative"
        );
        ensure!(
            operation != Operation::Int4 || (setup.alpha, setup.beta) == (1.0, 0.0),
            Unsupported,
            "the int4 GEMM is exact, so its trial takes no alpha or beta"
        );
        let c_type = formats[C].data_type;
        ensure!(setup.beta == 0.0 || c_type.is_float(), Type, "C must be f16, bf16 or f32, not {c_type}");

        let form = problem.variant.sizes;
        let c_source = (setup.beta != 0.0).then_some(if setup.in_place { D } else { C });
        let mut arenas: [Vec<Arena>; 4] = Default::default();
        for operand in [A, B, C, D].into_iter().filter(|&operand| operand != C || c_source == Some(C)) {
            let shapes = problem.groups().iter().map(|&extents| shapes(form, extents, setup)[operand]);
            let shapes: Vec<_> = shapes.enumerate().collect();
            for groups in shapes.chunks(if setup.separate_buffers { 1 } else { usize::MAX }) {
                arenas[operand].push(Arena::new(groups, formats[operand], setup)?);
            }
        }
        let reserved = reserve(&arenas)?;
        let mut random = Rng::with_seed(setup.seed);
        let sizes = device_sizes(problem, setup, &mut random)?;
        let mut live = (form != Sizes::Host).then(|| Live::new(form, problem.groups[0], &sizes));
        for (operand, (arenas, Format { data_type, .. })) in arenas.iter_mut().zip(formats).enumerate() {
            let is_input = operand != D || c_source == Some(D);
            let content = is_input.then(|| Generator::new(distribution, data_type, &mut random));
            let surround = if operand == D { FENCE } else { poison(data_type) };
            for slot in arenas.iter_mut().flat_map(|arena| &mut arena.slots) {
                slot.corners = live.as_ref().map(|live| live.corners(operand, slot.geometry.shape.batch));
            }
            arenas.iter_mut().try_for_each(|arena| arena.paint(content.as_ref(), surround))?;
        }

        let mut addends = c_source.into_iter().flat_map(|source| inputs(&arenas[source]));
        let mut outputs = inputs(&arenas[D]);
        let groups = problem.groups().iter().zip(inputs(&arenas[A]).zip(inputs(&arenas[B])));
        let cases = groups.map(move |(&extents, (a, b))| Case {
            operation,
            extents,
            alpha: setup.alpha.into(),
            a,
            transposed_b: b.transposed(),
            addend: addends.next().map(|c| (setup.beta.into(), c)),
            live: live.take().zip(outputs.next()),
            tolerance: setup.tolerance,
        });
        let cases = cases.collect();
        Ok((Self(Arc::new(Host { arenas, cases, setup: setup.clone(), form, sizes })), reserved))
    }

    pub fn upload(&self, device: &Device) -> Result<Trial> {
        Trial::upload(device, allocate(device, &self.0.arenas)?, self.0.clone())
    }
}

/// What a run left in a trial's D, back on the host.
pub(crate) struct Outputs {
    host: Arc<Host>,
    images: Vec<Arc<Vec<u8>>>,
}

impl Outputs {
    pub fn check(&self, method: Option<Method>) -> Report {
        self.with_strays(case::compare(&self.host.cases, &self.results(), method))
    }

    fn arenas(&self) -> impl Iterator<Item = (&Arena, &Arc<Vec<u8>>)> {
        self.host.arenas[D].iter().zip(&self.images)
    }

    fn results(&self) -> Vec<HostMatrix> {
        self.arenas().flat_map(|(arena, bytes)| arena.operands(bytes)).collect()
    }

    fn with_strays(&self, mut report: Report) -> Report {
        report.strays = self.arenas().flat_map(|(arena, bytes)| arena.strays(bytes)).collect();
        report
    }
}

impl Trial {
    /// Generates the operands and uploads them.
    pub fn new(device: &Device, problem: &Problem, setup: &Setup) -> Result<Self> {
        // The device refuses a size that cannot fit before the host spends memory on it.
        let (operands, matrices) =
            Operands::generate_after(problem, setup, |arenas| allocate(device, arenas))?;
        Self::upload(device, matrices, operands.0)
    }

    /// Another copy of the operands as they started, in new memory on the same device.
    pub fn duplicate(&self) -> Result<Self> {
        Operands(self.host.clone()).upload(&self.device)
    }

    fn upload(device: &Device, matrices: [Vec<Matrix>; 4], host: Arc<Host>) -> Result<Self> {
        let upload_sizes = |width| device.upload(&host.sizes, [host.sizes.len() / width, width]);
        let sizes = (host.form != Sizes::Host).then(|| upload_sizes(host.form.per_group())).transpose()?;
        let mut trial = Self { device: device.clone(), matrices, sizes, host };
        [A, B, C, D].into_iter().try_for_each(|operand| trial.restore(operand))?;
        Ok(trial)
    }

    /// Puts D back as it started, so that the next check sees only the next run.
    pub fn reset(&mut self) -> Result<()> {
        self.restore(D)
    }

    fn restore(&mut self, operand: usize) -> Result<()> {
        let mut pairs = self.matrices[operand].iter_mut().zip(&self.host.arenas[operand]);
        pairs.try_for_each(|(matrix, arena)| matrix.write_bytes(&arena.image))
    }

    /// The groups, to hand to [`Device::run`] or [`Plan::run`](crate::Plan::run).
    pub fn groups(&mut self) -> Vec<Gemm<'_>> {
        let Host { arenas, cases, setup, form, .. } = &*self.host;
        // The outputs may be lent for writing, since `self` is borrowed exclusively and slots are disjoint.
        let places = |operand: usize| {
            let pairs = self.matrices[operand].iter().zip(&arenas[operand]);
            pairs.flat_map(|(matrix, arena)| arena.slots.iter().map(move |slot| (matrix, slot.geometry)))
        };
        let views = |operand| places(operand).map(|(matrix, geometry)| View::new(matrix, geometry));
        let mut addends = views(C);
        let groups = views(A).zip(views(B)).zip(places(D)).zip(cases);
        let gemms = groups.map(|(((a, b), (matrix, geometry)), case)| {
            let gemm = Gemm::new(a, b, ViewMut::new(matrix, geometry)).alpha(setup.alpha);
            let gemm = if case.operation == Operation::Softmax { gemm.softmax() } else { gemm };
            let gemm = match &self.sizes {
                Some(sizes) => gemm.sized(*form, sizes.view()),
                None => gemm,
            };
            match addends.next() {
                Some(c) => gemm.plus(setup.beta, c),
                None => gemm.accumulate(setup.beta),
            }
        });
        gemms.collect()
    }

    /// Reads the outputs, and checks them and their guard bands: in full, unless the problem is large.
    pub fn check(&self) -> Result<Report> {
        Ok(self.download()?.check(None))
    }

    /// [`Self::check`] by a method of the caller's choice.
    pub fn check_by(&self, method: Method) -> Result<Report> {
        Ok(self.download()?.check(Some(method)))
    }

    /// Checks every output against that of a [duplicate](Self::duplicate) which another kernel has run.
    ///
    /// The reference settles the rows where the two differ, and the report counts only those. A
    /// fault that both kernels share passes.
    pub fn check_against(&self, peer: &Self) -> Result<Report> {
        ensure!(
            Arc::ptr_eq(&self.host, &peer.host),
            InvalidArgument,
            "the peer is no duplicate of this trial"
        );
        let sizes_are_on_host = self.host.cases.iter().all(|case| case.live.is_none());
        ensure!(
            sizes_are_on_host,
            Unsupported,
            "with sizes on the device, only the reference can check a trial"
        );
        let (ours, theirs) = (self.download()?, peer.download()?);
        Ok(ours.with_strays(case::compare_with_peers(&self.host.cases, &ours.results(), &theirs.results())))
    }

    pub(crate) fn download(&self) -> Result<Outputs> {
        let images = self.matrices[D].iter().map(|matrix| matrix.view().read_bytes().map(Arc::new));
        Ok(Outputs { host: self.host.clone(), images: images.collect::<Result<_>>()? })
    }
}

/// The list that goes to the device, which is empty for sizes on the host.
fn device_sizes(problem: &Problem, setup: &Setup, random: &mut Rng) -> Result<Vec<i32>> {
    let (form, capacity) = (problem.variant.sizes, problem.groups.first().copied().unwrap_or([0; 4].into()));
    let sizes = setup.sizes.clone().unwrap_or_else(|| live::draw(form, capacity, random));
    let (needed, given) = (capacity.batch * form.per_group(), sizes.len());
    ensure!(
        needed == given,
        Shape,
        "this problem with {form} takes {needed} sizes, but the setup has {given}"
    );
    Ok(sizes)
}

/// The shapes of a group's A, B, C and D.
fn shapes(form: Sizes, extents: Extents, setup: &Setup) -> [Shape; 4] {
    let [a, b, d] = form.shapes(extents);
    let c = if setup.repeated_c[1] { Shape { batch: extents.batch, ..d } } else { d };
    let repeated = |shape: Shape, axes: [bool; 3]| {
        let extents = [shape.batch, shape.rows, shape.columns];
        Shape::from(std::array::from_fn::<_, 3, _>(|axis| if axes[axis] { 1 } else { extents[axis] }))
    };
    let shared = [setup.shared[A], setup.shared[B] && form != Sizes::RaggedRows];
    let [a_axes, b_axes] = shared.map(|shared| [shared, false, false]);
    [repeated(a, a_axes), repeated(b, b_axes), repeated(c, setup.repeated_c), d]
}

fn inputs(arenas: &[Arena]) -> impl Iterator<Item = HostMatrix> {
    arenas.iter().flat_map(|arena| arena.operands(&arena.image))
}

fn allocate(device: &Device, arenas: &[Vec<Arena>; 4]) -> Result<[Vec<Matrix>; 4]> {
    let all =
        |operand: usize| arenas[operand].iter().map(|arena| arena.allocate(device)).collect::<Result<_>>();
    Ok([all(A)?, all(B)?, all(C)?, all(D)?])
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trial({} groups on {})", self.host.cases.len(), self.device.info().backend)
    }
}
