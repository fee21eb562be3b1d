//! A problem's operands on the device, and the checks and timings of kernels on them.

use std::thread::sleep;
use std::time::Duration;

use super::args::{MAX_COPIES, MAX_ITERATIONS, ProfileArgs, Provider, TimingArgs};
use super::point::Point;
use super::record::{Disposition, Measurement, Record};
use crate::api::{Device, Plan};
use crate::backend::{Kernel, Level, Timing};
use crate::base::{ErrorKind, Result};
use crate::cli::timer::{Timer, copies_past};
use crate::planner::Options;
use crate::verify::{Report, Setup, Trial};

// CUTLASS's defaults.
const ITERATIONS: u32 = 100;
const DURATION_MS: u32 = 10;
const CALIBRATION_ITERATIONS: u32 = 5;
const EPSILON: f64 = 0.05;
const NONZERO_FLOOR: f64 = 1.0 / 256.0;
/// The guard bands and the padding around one group's operands, at most.
const GROUP_OVERHEAD: u128 = 3 << 10;

/// The device memory that one copy of a point's operands takes, at most.
pub(super) fn copy_bytes(point: &Point) -> u128 {
    point.footprint().saturating_add(point.groups.len() as u128 * GROUP_OVERHEAD)
}

pub(super) struct TrialCopies<'a> {
    device: &'a Device,
    args: &'a ProfileArgs,
    point: &'a Point,
    /// Made when first needed. Results are checked in the first.
    copies: Vec<Trial>,
}

impl<'a> TrialCopies<'a> {
    pub fn new(device: &'a Device, args: &'a ProfileArgs, point: &'a Point) -> Self {
        Self { device, args, point, copies: Vec::new() }
    }

    pub fn first(&mut self) -> Result<&mut Trial> {
        if self.copies.is_empty() {
            self.copies.push(Trial::new(self.device, &self.point.problem(), &self.setup())?);
        }
        Ok(&mut self.copies[0])
    }

    fn setup(&self) -> Setup {
        let Point { alpha, beta, formats, .. } = *self.point;
        let ProfileArgs { problem, verification, .. } = self.args;
        let setup =
            Setup::new().seed(problem.seed).alpha(alpha).beta(beta).c(formats.c).d_layout(formats.d_layout);
        let setup = setup.int4_scales([formats.is_scaled(); 2]);
        let setup = problem.dist.into_iter().map(|dist| dist.distribution).fold(setup, Setup::distribution);
        match (verification.epsilon, verification.nonzero_floor) {
            (None, None) => setup,
            (epsilon, floor) => setup.tolerance(epsilon.unwrap_or(EPSILON), floor.unwrap_or(NONZERO_FLOOR)),
        }
    }

    /// Runs a plan once on poisoned outputs, and enters the providers' verdict in the record.
    pub fn verify(&mut self, plan: &mut Plan, record: &mut Record) -> Result<()> {
        let (device, flags) = (self.device, &self.args.verification);
        let trial = self.first()?;
        trial.reset()?;
        plan.run(trial.groups())?;
        device.synchronize()?;
        record.disposition = Disposition::NotVerified;
        for provider in flags.verification_providers.iter().filter(|_| flags.verification_enabled) {
            let verdict = match provider {
                Provider::Host => Ok(self.first()?.check()?),
                Provider::Device => {
                    let report = self.check_on_device(&plan.selection().kernel)?;
                    report.ok_or("the device provider has no other kernel that runs this problem")
                }
                Provider::Cublas => Err("cuBLAS and cuDNN are not providers here; use host or device"),
            };
            match verdict {
                Ok(report) if report.passed() => record.disposition = Disposition::Passed,
                Ok(report) => {
                    record.disposition = Disposition::Incorrect;
                    record.remarks.push(report.to_string());
                    break;
                }
                Err(reason) => record.remarks.push(reason.into()),
            }
        }
        if flags.verification_required && record.disposition == Disposition::NotVerified {
            record.disposition = Disposition::Failed;
            record.remarks.push("verification is required, but no provider could check it".into());
        }
        Ok(())
    }

    /// Checks against the plainest other kernel, of another family if there is one.
    fn check_on_device(&mut self, tested: &Kernel) -> Result<Option<Report>> {
        let (device, problem) = (self.device, self.point.problem());
        let is_peer = |&peer: &&Kernel| {
            peer.signature == tested.signature && peer.level <= Level::Planned && peer != tested
        };
        let mut peers: Vec<_> = device.kernels().iter().filter(is_peer).collect();
        peers.sort_by_key(|peer| (peer.family == tested.family, peer.cluster, peer.alignment, peer.tile));
        for peer in peers {
            let mut plan = match device
                .with_options(Options::new().kernel(peer).splits(1).overlap(false))
                .plan(&problem)
            {
                Err(refusal) if refusal.kind() == ErrorKind::Unsupported => continue,
                plan => plan?,
            };
            let trial = self.first()?;
            let mut duplicate = trial.duplicate()?;
            plan.run(duplicate.groups())?;
            return trial.check_against(&duplicate).map(Some);
        }
        Ok(None)
    }

    /// The mean time of a run, after the warm-up.
    pub fn time(&mut self, plan: &mut Plan) -> Result<Measurement> {
        let flags = &self.args.timing;
        let count = self.copy_count();
        self.first()?;
        while self.copies.len() < count {
            self.copies.push(self.copies[0].duplicate()?);
        }
        let mut copies: Vec<_> = self.copies.iter_mut().map(Trial::groups).collect();
        sleep(Duration::from_millis(flags.sleep_duration.into()));
        // The warm-up ends on the last copy, so the timed runs start on the coldest.
        for left in (0..flags.warmup_iterations as usize).rev() {
            plan.run(&mut copies[count - 1 - left % count])?;
        }
        let timer = Timer {
            replays: 1,
            replay_time: Duration::from_millis(flags.profiling_duration.unwrap_or(DURATION_MS).into()),
            calls_per_round: 1,
            rounds: flags.min_iterations.max(1)..=MAX_ITERATIONS,
            rounding: f64::ceil,
            graph: flags.use_cuda_graphs,
        };
        let clock = &mut |timing: &Timing| plan.time(&mut copies, timing);
        let iterations = match fixed_iterations(flags) {
            Some(iterations) => iterations,
            None => timer.calls(timer.estimate(clock, CALIBRATION_ITERATIONS)?),
        };
        Ok(Measurement { runtime: timer.median(clock, iterations)?, iterations, copies: count })
    }

    fn copy_count(&self) -> usize {
        let (flags, info) = (&self.args.timing, self.device.info());
        if let Some(count @ 1..) = flags.workspace_count {
            return count as usize;
        }
        let cache = flags.llc_capacity.map_or(info.cache_bytes as u128, |kib| u128::from(kib) << 10);
        let past_the_cache = copies_past(cache, self.point.bytes());
        let runs = fixed_iterations(flags).map_or(MAX_COPIES, |timed| timed + flags.warmup_iterations);
        // Many small groups take far more memory than they move.
        let room = info.memory_bytes.map_or(1 << 30, |bytes| bytes / 4);
        let affordable = u128::from(room) / copy_bytes(self.point);
        past_the_cache.min(runs.min(MAX_COPIES).into()).min(affordable).max(1) as usize
    }
}

/// The number of timed runs, unless a duration settles it.
fn fixed_iterations(flags: &TimingArgs) -> Option<u32> {
    let usual = flags.profiling_duration.is_none().then_some(ITERATIONS);
    flags.profiling_iterations.or(usual).filter(|&iterations| iterations > 0)
}
