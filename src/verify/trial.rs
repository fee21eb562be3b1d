//! Generated operands for a problem, and the check of a run on them.

use std::fmt;
use std::sync::Arc;

use super::arena::Arena;
use super::case;
use super::host::HostMatrix;
use super::operands::{A, B, C, D, FIRST_EXTRA, Host, OPERANDS, Operands, PerOperand};
use super::panel::Columns;
use super::report::{Method, Report};
use super::setup::Setup;
use crate::api::{Device, Gemm, Matrix, View, ViewMut, Weights};
use crate::base::{DataType, Result, Shape, blocking, ensure};
use crate::spec::{Problem, Sizes};

/// Operands made up for a problem, on a device, with the means to check a run on them.
///
/// Outputs start as NaN between guard bands, and the gaps of the inputs hold NaN too. So an element
/// left unwritten, a store beside D and a load beside an input all fail the check. Whatever lies
/// outside the [sizes on the device](Setup::sizes) counts as such a gap or guard band.
pub struct Trial {
    device: Device,
    matrices: PerOperand<Matrix>,
    weights: Vec<Weights>,
    sizes: Option<Matrix>,
    rows: Option<Matrix>,
    host: Arc<Host>,
}

impl Host {
    fn output_arenas(&self) -> impl Iterator<Item = &Arena> {
        self.outputs.iter().flat_map(|&operand| &self.arenas[operand])
    }
}

impl Operands {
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
        self.host.output_arenas().zip(&self.images)
    }

    fn results(&self) -> Vec<HostMatrix> {
        let mut results: Vec<_> = self.arenas().flat_map(|(arena, bytes)| arena.operands(bytes)).collect();
        let Some(scaling) = self.host.spec.epilogue.scaling else { return results };
        let scales = results.split_off(self.host.cases.len());
        results.into_iter().zip(scales).map(|(d, scales)| d.scaled(Some((scales, scaling)))).collect()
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
        let (operands, matrices) = Operands::generate_after(problem, setup, |arenas, weights| {
            let codes = |&Shape { batch, rows, columns }| device.zeros(DataType::S4, [batch, columns, rows]);
            weights.iter().map(codes).collect::<Result<Vec<_>>>().and_then(|_| allocate(device, arenas))
        })?;
        Self::upload(device, matrices, operands.0)
    }

    /// Another copy of the operands as they started, in new memory on the same device.
    pub fn duplicate(&self) -> Result<Self> {
        Operands(self.host.clone()).upload(&self.device)
    }

    fn upload(device: &Device, matrices: PerOperand<Matrix>, host: Arc<Host>) -> Result<Self> {
        let upload_sizes = |width| device.upload(&host.sizes, [host.sizes.len() / width, width]);
        let sizes = (host.spec.sizes != Sizes::Host)
            .then(|| upload_sizes(host.spec.sizes.per_group()))
            .transpose()?;
        let weights = host.cases.iter().filter_map(|case| match &case.b {
            Columns::Weights(weights) => Some(weights.upload(device)),
            Columns::Dense(_) => None,
        });
        let weights = weights.collect::<Result<_>>()?;
        let rows = host.rows.as_ref().map(|rows| device.upload(rows, [rows.len(), 1])).transpose()?;
        let mut trial = Self { device: device.clone(), matrices, weights, sizes, rows, host };
        (A..OPERANDS).try_for_each(|operand| trial.restore(operand))?;
        Ok(trial)
    }

    /// Puts D back as it started, so that the next check sees only the next run.
    pub fn reset(&mut self) -> Result<()> {
        self.host.outputs.clone().into_iter().try_for_each(|operand| self.restore(operand))
    }

    fn restore(&mut self, operand: usize) -> Result<()> {
        let mut pairs = self.matrices[operand].iter_mut().zip(&self.host.arenas[operand]);
        pairs.try_for_each(|(matrix, arena)| matrix.write_bytes(&arena.image))
    }

    /// The groups, to hand to [`Device::run`] or [`Plan::run`](crate::Plan::run).
    pub fn groups(&mut self) -> Vec<Gemm<'_>> {
        let Host { arenas, roles, setup, spec, .. } = &*self.host;
        // The outputs may be lent for writing, since `self` is borrowed exclusively and slots are disjoint.
        let places = |operand: usize| {
            let pairs = self.matrices[operand].iter().zip(&arenas[operand]);
            pairs.flat_map(|(matrix, arena)| arena.slots.iter().map(move |slot| (matrix, slot.geometry)))
        };
        let views = |operand| places(operand).map(|(matrix, geometry)| View::new(matrix, geometry));
        let [mut dense_b, mut addends] = [B, C].map(views);
        let mut extras = Vec::from_iter((FIRST_EXTRA..OPERANDS).map(views));
        let mut weights = self.weights.iter();
        let gemms = views(A).zip(places(D)).map(|(a, (matrix, geometry))| {
            let d = ViewMut::new(matrix, geometry);
            let mut gemm = match weights.next() {
                Some(weights) => Gemm::with_weights(a, weights, d),
                // The quantiser's B is never read.
                None => Gemm::new(a, dense_b.next().unwrap_or(a.t()), d),
            };
            (gemm.spec, gemm.alpha) = (*spec, setup.alpha);
            let given = roles.iter().zip(&mut extras).filter_map(|(role, views)| role.zip(views.next()));
            let gemm = given.fold(gemm, |gemm, (role, view)| gemm.with(role, view, "an operand"));
            let gemm = self.rows.iter().fold(gemm, Gemm::gathered_rows);
            let gemm = match &self.sizes {
                Some(sizes) => gemm.sized(spec.sizes, sizes.view()),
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

    /// [`Self::check`] for a browser, which cannot block. Elsewhere it may.
    pub async fn check_async(&self) -> Result<Report> {
        Ok(self.download_async().await?.check(None))
    }

    /// [`Self::check`] by a method of the caller's choice.
    pub fn check_by(&self, method: Method) -> Result<Report> {
        Ok(self.download()?.check(Some(method)))
    }

    /// Checks every output against that of a [duplicate](Self::duplicate) which another kernel has run.
    ///
    /// The reference settles the rows where the two differ, and the report counts only those. A
    /// fault that both kernels share passes. Quantised outputs get [`Self::check`] instead.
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
        if self.host.arenas[D].iter().any(|arena| arena.data_type.bits() <= 8) {
            return self.check();
        }
        let (ours, theirs) = (self.download()?, peer.download()?);
        Ok(ours.with_strays(case::compare_with_peers(&self.host.cases, &ours.results(), &theirs.results())))
    }

    pub(crate) fn download(&self) -> Result<Outputs> {
        blocking::wait(self.download_async())
    }

    async fn download_async(&self) -> Result<Outputs> {
        let mut images = Vec::new();
        for &operand in self.host.outputs.iter() {
            for matrix in &self.matrices[operand] {
                images.push(Arc::new(matrix.view().read_bytes_async().await?));
            }
        }
        Ok(Outputs { host: self.host.clone(), images })
    }
}

fn allocate(device: &Device, arenas: &PerOperand<Arena>) -> Result<PerOperand<Matrix>> {
    let mut matrices = PerOperand::default();
    for (matrices, arenas) in matrices.iter_mut().zip(arenas) {
        *matrices = arenas.iter().map(|arena| arena.allocate(device)).collect::<Result<_>>()?;
    }
    Ok(matrices)
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trial({} groups on {})", self.host.cases.len(), self.device.info().backend)
    }
}
