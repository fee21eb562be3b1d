//! The CPU backend with faults of a test's choosing, clustered kernels, and a log.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::api::Device;
use crate::backend::{Backend, Buffer, DeviceInfo, Kernel, Launch, Pending, Program, Selection, Timing};
use crate::base::{Result, ensure};

#[derive(Default)]
pub struct Log {
    pub compiled: Vec<Selection>,
    pub allocations: usize,
    /// Outside the timed runs.
    pub launches: usize,
    /// With the number of copies of the operands.
    pub timings: Vec<(Timing, usize)>,
}

pub struct Spy {
    cpu: Device,
    pub info: DeviceInfo,
    pub kernels: Vec<Kernel>,
    /// The factor by which a kernel's products are wrong.
    pub skew: fn(&Kernel) -> f32,
    pub can_launch: fn(&Kernel) -> bool,
    /// What its clock says of one run.
    pub microseconds: fn(&Selection) -> u32,
    log: Arc<Mutex<Log>>,
}

impl Spy {
    pub fn new() -> Self {
        let cpu = Device::open("cpu").unwrap();
        Self {
            info: DeviceInfo::new("cpu", "spy"),
            kernels: cpu.kernels().to_vec(),
            skew: |_| 1.0,
            can_launch: |_| true,
            microseconds: |_| 100,
            log: Arc::default(),
            cpu,
        }
    }

    /// Adds twins in clusters of 2x1 and 1x2, of which the cost model prefers the first.
    ///
    /// They serve 32x32 outputs, since the CPU's code expects no tile wholly outside D.
    pub fn clustered(mut self) -> Self {
        let twin = |kernel: &Kernel, cluster| Kernel { cluster, tile: [16, 16, 256], ..kernel.clone() };
        self.kernels.iter_mut().for_each(|kernel| kernel.cost.penalty_ns = 1e9);
        for kernel in self.cpu.kernels().iter().filter(|kernel| kernel.tile[0] == 32) {
            let slow = crate::backend::Cost { penalty_ns: 1e8, ..kernel.cost };
            self.kernels.extend([twin(kernel, [2, 1]), Kernel { cost: slow, ..twin(kernel, [1, 2]) }]);
        }
        self
    }

    pub fn open(self) -> (Device, Arc<Mutex<Log>>) {
        let log = self.log.clone();
        (Device::from_backend(self), log)
    }
}

impl Backend for Spy {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.log.lock().unwrap().allocations += 1;
        self.cpu.backend().allocate(bytes)
    }

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.cpu.backend().write(buffer, offset, bytes) }
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        self.cpu.backend().read(buffer, offset, target)
    }

    fn compile(&self, selection: &Selection) -> Result<Box<dyn Program>> {
        ensure!((self.can_launch)(&selection.kernel), Unsupported, "{} cannot launch", selection.kernel);
        self.log.lock().unwrap().compiled.push(selection.clone());
        Ok(Box::new(Watched {
            program: self.cpu.backend().compile(selection)?,
            skew: (self.skew)(&selection.kernel),
            runtime: Duration::from_micros((self.microseconds)(selection).into()),
            log: self.log.clone(),
        }))
    }

    fn synchronize(&self) -> Pending<'_> {
        self.cpu.backend().synchronize()
    }
}

struct Watched {
    program: Box<dyn Program>,
    skew: f32,
    runtime: Duration,
    log: Arc<Mutex<Log>>,
}

impl Program for Watched {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        ensure!(!self.skew.is_nan(), Device, "the device is lost");
        self.log.lock().unwrap().launches += 1;
        let mut schedule = launch.schedule.clone();
        schedule.groups.iter_mut().for_each(|group| group.alpha *= self.skew);
        // SAFETY: the caller's promises, which say nothing of alpha.
        unsafe { self.program.launch(&Launch { schedule: &schedule, ..*launch }) }
    }

    unsafe fn time(&mut self, launches: &[Launch<'_>], timing: &Timing) -> Result<Option<Vec<Duration>>> {
        self.log.lock().unwrap().timings.push((*timing, launches.len()));
        Ok(Some(vec![self.runtime * timing.calls; timing.replays as usize]))
    }
}
