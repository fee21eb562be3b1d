//! Checking a run on the caller's own operands.

use std::fmt;

use super::case::{self, Case};
use super::host::HostMatrix;
use super::live::Live;
use super::panel::Columns;
use super::report::{Method, Report};
use super::room;
use super::weights::HostWeights;
use crate::api::{Gemm, View};
use crate::base::{Result, Scaling, Shape, ensure, error};
use crate::spec::{Operation, Problem, Role, each_group};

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
pub struct Reference {
    cases: Vec<Case>,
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
            let download = |view: Option<View<'_>>| view.as_ref().map(HostMatrix::download).transpose();
            let [alpha, beta] = gemm.factors().map(f64::from);
            let [a_scales, b_scales, d_scales] = gemm.block_scales();
            let c = download(gemm.addend())?;
            let reduced = (gemm.spec.operation() == Operation::LogSumExp).then_some(gemm.d.shape().columns);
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
                alpha,
                a: download_scaled(&gemm.a, a_scales)?,
                b: match gemm.weights {
                    Some(weights) => Columns::Weights(HostWeights::download(weights)?),
                    None => Columns::Dense(download_scaled(
                        &gemm.b.t(),
                        b_scales.map(|(scales, scaling)| (scales.t(), scaling)),
                    )?),
                },
                causal: gemm.spec.epilogue.causal,
                scales: [download(gemm.extra(Role::RowScales))?, download(gemm.extra(Role::ColumnScales))?],
                picks: download(gemm.extra(Role::PickedColumns))?,
                addend: c.map(|c| (beta, c)),
                tolerance: None,
            })
        };
        Ok(Self { cases: groups.iter().map(capture).collect::<Result<_>>()? })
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
        let (captured, given) = (self.cases.len(), groups.len());
        ensure!(captured == given, Shape, "the reference holds {captured} groups, but the check has {given}");
        let (mut results, mut scales) = (Vec::with_capacity(given), Vec::new());
        each_group(groups, |index, gemm| {
            let Case { operation, extents, a, live, picks, .. } = &self.cases[index];
            let matrices = live.as_ref().map_or(extents.batch, |(_, d)| d.matrices());
            let columns = operation.output_columns(*extents) + usize::from(picks.is_some());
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
        room::expect(room::to_compare(self.cases.iter().map(|case| (case.operation, case.extents))))?;
        Ok(case::compare(&self.cases, &results, method))
    }
}

fn download_scaled<Access>(
    view: &View<'_, Access>,
    scales: Option<(View<'_>, Scaling)>,
) -> Result<HostMatrix> {
    let scales =
        scales.map(|(scales, scaling)| HostMatrix::download(&scales).map(|scales| (scales, scaling)));
    Ok(HostMatrix::download(view)?.scaled(scales.transpose()?))
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reference({} groups)", self.cases.len())
    }
}
