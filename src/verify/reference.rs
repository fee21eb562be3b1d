//! Checking a run on the caller's own operands.

use std::fmt;

use super::case::{self, Case};
use super::epilogue::HostEpilogue;
use super::host::HostMatrix;
use super::live::Live;
use super::moe::MoeCase;
use super::panel::Columns;
use super::report::{Method, Report};
use super::room;
use super::tasks::TaskCase;
use super::weights::HostWeights;
use crate::api::{Gemm, Step, StepRef, View};
use crate::base::{Error, Result, Scaling, Shape, ensure, error};
use crate::layers::moe::Moe;
use crate::spec::{Extents, Operation, Problem, Role, each_group};

/// The inputs of a run, copied to the host before it, against which its results are then checked.
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, verify::Reference};
/// let device = Device::auto()?;
/// let a = device.upload(&[0.1f32, 0.2, 0.3, 0.4], [2, 2])?;
/// let mut d = device.upload(&[1.0f32; 4], [2, 2])?;
/// let mut gemm = Gemm::new(&a, a.t(), &mut d).accumulate(0.5);
/// let reference = Reference::capture(&gemm)?;
/// assert!(!reference.check(&gemm)?.passed());
/// device.run(&mut gemm)?;
/// assert!(reference.check(&gemm)?.passed());
/// # Ok::<(), warpweft::Error>(())
/// ```
pub struct Reference(Captured);

enum Captured {
    Product(Vec<Case>),
    Task(TaskCase),
    Layer(Box<MoeCase>),
}

impl Reference {
    /// Downloads the inputs. Call it before the run, which overwrites C if D is C.
    ///
    /// With sizes on the device it downloads them and D too, to see that the run changes nothing
    /// outside them, and nothing at all if one is out of range.
    pub fn capture<'a>(groups: impl AsRef<[Gemm<'a>]>) -> Result<Self> {
        let groups = groups.as_ref();
        if !groups.is_empty() {
            Problem::of(groups)?.validate()?;
        }
        let capture = |gemm: &Gemm<'_>| {
            let [a_scales, b_scales, d_scales] = gemm.block_scales();
            let extras = HostEpilogue::ROLES.iter().map(|&role| (role, gemm.extra(role)));
            let read =
                extras.chain([(Role::C, gemm.addend())]).filter_map(|(role, view)| Some((role, view?)));
            let read = HostMatrix::download_all(read)?;
            let reduced = gemm.spec.narrows_d().then_some(gemm.d.shape().columns);
            let extents = gemm.extents()?;
            let live = match gemm.extra(Role::Sizes) {
                Some(list) => Some((
                    Live::new(gemm.spec.sizes, extents, &list.read()?, reduced),
                    download_scaled(&gemm.d, d_scales)?,
                )),
                None => None,
            };
            Ok(Case {
                operation: gemm.spec.operation(),
                extents,
                live,
                a: match gemm.extra(Role::Rows) {
                    Some(rows) => HostMatrix::download(&gemm.a)?.gathered(&rows.read()?)?,
                    None => download_scaled(&gemm.a, a_scales)?,
                },
                b: match gemm.packed_weights() {
                    Some(weights) => Columns::Weights(HostWeights::download(weights)?),
                    None => Columns::Dense(download_scaled(
                        &gemm.b.t(),
                        b_scales.map(|(scales, scaling)| (scales.t(), scaling)),
                    )?),
                },
                epilogue: HostEpilogue::new(gemm.spec, gemm.factors(), read),
                tolerance: None,
            })
        };
        Ok(Self(Captured::Product(groups.iter().map(capture).collect::<Result<_>>()?)))
    }

    /// [`Self::capture`] for any step, such as a task.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Step, verify::Reference};
    /// let device = Device::auto()?;
    /// let (x, mut y) = (device.upload(&[0.1f32, 0.7], [1, 2])?, device.zeros(DataType::F32, [1, 2])?);
    /// let reference = Reference::capture_step(&Step::rms_norm(&x, &x, 1e-6, &mut y))?;
    /// device.run_step(Step::rms_norm(&x, &x, 1e-6, &mut y))?;
    /// assert!(reference.check_step(&Step::rms_norm(&x, &x, 1e-6, &mut y))?.passed());
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn capture_step(step: &Step<'_>) -> Result<Self> {
        match step.borrowed() {
            StepRef::Product(groups) => Self::capture(groups),
            StepRef::Task(task, views) => Ok(Self(Captured::Task(TaskCase::capture(task, views)?))),
        }
    }

    /// [`Self::check`] for any step. A task's outputs are compared in full, except that of a large attention it compares
    /// some rows and sees that the rest are finite.
    pub fn check_step(&self, step: &Step<'_>) -> Result<Report> {
        match (step.borrowed(), &self.0) {
            (StepRef::Product(groups), _) => self.check(groups),
            (StepRef::Task(task, views), Captured::Task(case)) => case.compare(task, views),
            (StepRef::Task(..), _) => Err(self.is_not_for("a task")),
        }
    }

    /// [`Self::capture`] for a mixture-of-experts layer.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Experts, Gate, Moe, Routing, verify::Reference};
    /// let device = Device::auto()?;
    /// let (x, router) = (device.upload(&[0.3f32], [1, 1])?, device.upload(&[1.0f32, 2.0], [2, 1])?);
    /// let (gate_up, down) = (device.upload(&[0.7f32; 4], [2, 2, 1])?, device.upload(&[0.9f32; 2], [2, 1, 1])?);
    /// let (experts, routing) = (Experts::gated(&gate_up, Gate::SWIGLU, &down), Routing::softmax(1));
    /// let mut y = device.zeros(DataType::F32, [1, 1])?;
    /// let reference = Reference::capture_moe(&Moe::routed(&x, &router, routing, experts, &mut y))?;
    /// device.run_moe(Moe::routed(&x, &router, routing, experts, &mut y))?;
    /// assert!(reference.check_moe(&y)?.passed());
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn capture_moe(layer: &Moe<'_>) -> Result<Self> {
        Ok(Self(Captured::Layer(Box::new(MoeCase::capture(layer)?))))
    }

    /// Reads a layer's `y` and compares it. Of a large layer it compares some tokens, and sees that the rest are finite.
    ///
    /// A token whose router is too near a tie for f32 to settle is not compared.
    pub fn check_moe<'a>(&self, y: impl Into<View<'a>>) -> Result<Report> {
        match &self.0 {
            Captured::Layer(case) => case.compare(y.into()),
            _ => Err(self.is_not_for("a layer")),
        }
    }

    fn subject(&self) -> &'static str {
        match self.0 {
            Captured::Product(_) => "a product",
            Captured::Task(_) => "a task",
            Captured::Layer(_) => "a layer",
        }
    }

    fn is_not_for(&self, given: &str) -> Error {
        error!(InvalidArgument, "the reference is for {}, not {given}", self.subject())
    }

    /// Reads each group's D and compares it, in full unless the problem is large.
    ///
    /// Only D is taken from `groups`, so one reference can judge runs on several devices.
    pub fn check<'a>(&self, groups: impl AsRef<[Gemm<'a>]>) -> Result<Report> {
        self.compare(groups.as_ref(), None)
    }

    /// [`Self::check`] by a method of the caller's choice.
    pub fn check_by<'a>(&self, groups: impl AsRef<[Gemm<'a>]>, method: Method) -> Result<Report> {
        self.compare(groups.as_ref(), Some(method))
    }

    fn compare(&self, groups: &[Gemm<'_>], method: Option<Method>) -> Result<Report> {
        let Captured::Product(cases) = &self.0 else { return Err(self.is_not_for("a product")) };
        let (captured, given) = (cases.len(), groups.len());
        ensure!(captured == given, Shape, "the reference holds {captured} groups, but the check has {given}");
        let (mut results, mut scales) = (Vec::with_capacity(given), Vec::new());
        each_group(groups, |index, gemm| {
            let case @ Case { operation, extents, a, live, epilogue, .. } = &cases[index];
            let matrices = live.as_ref().map_or(extents.batch, |(_, d)| d.matrices());
            let columns = operation.output_columns(Extents { n: case.width(), ..*extents })
                + usize::from(epilogue.operand(Role::PickedColumns).is_some());
            let (captured, given) = (Shape::from([matrices, extents.m, columns]), gemm.d.shape());
            ensure!(captured == given, Shape, "the reference is for a D of {captured}, not {given}");
            let (input, output) = (a.data_type(), gemm.d.data_type());
            let may_be_integer = matches!(operation, Operation::Int4 | Operation::Quantize);
            let is_narrow = *operation == Operation::Narrow && output.is_narrow();
            ensure!(
                output.is_wide_float() || may_be_integer || is_narrow,
                Type,
                "a product of {input} cannot be {output}"
            );
            if *operation == Operation::Quantize {
                let written =
                    gemm.extra(Role::OutputScales).ok_or_else(|| error!(Shape, "the check has no scales"))?;
                gemm.extents()?;
                scales.push(HostMatrix::download(&written)?);
            }
            if is_narrow {
                Problem::of(gemm)?.validate()?;
            }
            download_scaled(&gemm.d, gemm.block_scales()[2].filter(|_| is_narrow)).map(|d| results.push(d))
        })?;
        results.append(&mut scales);
        room::expect(room::to_compare(cases.iter().map(|case| (case.operation, case.extents))))?;
        Ok(case::compare(cases, &results, method))
    }
}

pub(super) fn download_scaled<Access>(
    view: &View<'_, Access>,
    scales: Option<(View<'_>, Scaling)>,
) -> Result<HostMatrix> {
    let scales =
        scales.map(|(scales, scaling)| HostMatrix::download(&scales).map(|scales| (scales, scaling)));
    Ok(HostMatrix::download(view)?.scaled(scales.transpose()?))
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Captured::Product(cases) => write!(f, "Reference({} groups)", cases.len()),
            _ => write!(f, "Reference({})", self.subject()),
        }
    }
}
