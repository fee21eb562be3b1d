//! The planner on an outside backend that declares no capabilities, and whose compiler rejects some kernels.

use std::future::ready;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use warpweft::backend::{Backend, Buffer, Launch, Pending, Program};
use warpweft::manifest::{Kernel, Selection};
use warpweft::{
    Activation, DataType, Device, DeviceInfo, Error, ErrorKind, Gemm, Operation, Options, Problem, Sizes,
    Step,
};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        kernels_get_no_option_that_they_have_not_declared,
        the_next_kernel_is_taken_and_the_failure_reported,
        with_none_left_the_compilers_error_is_returned
    ]
}

/// It has square tiles of 64, 16 and 4, and compiles none above `largest`.
struct Fussy {
    info: DeviceInfo,
    kernels: Vec<Kernel>,
    largest: u32,
    attempts: Arc<Mutex<Vec<u32>>>,
}

fn problem(k: usize) -> Problem {
    Problem::new(Operation::Gemm, DataType::F32, [[256, 256, k]])
}

fn open(largest: u32) -> (Device, Arc<Mutex<Vec<u32>>>) {
    let kernel = |side| Kernel::new("fussy", "plain", problem(1).signature(), [side; 3]);
    let (info, attempts) = (DeviceInfo::new("fussy", "no device"), Arc::<Mutex<_>>::default());
    let backend =
        Fussy { info, kernels: [4, 16, 64].map(kernel).into(), largest, attempts: attempts.clone() };
    (Device::from_backend(backend), attempts)
}

impl Backend for Fussy {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn allocate(&self, _: usize) -> warpweft::Result<Buffer> {
        Ok(Buffer::new(()))
    }

    unsafe fn write(&self, _: &Buffer, _: usize, _: &[u8]) -> warpweft::Result<()> {
        unreachable!("these tests only plan")
    }

    fn read<'a>(&'a self, _: &'a Buffer, _: usize, _: &'a mut [u8]) -> Pending<'a> {
        unreachable!("these tests only plan")
    }

    fn compile(&self, selection: &Selection) -> warpweft::Result<Box<dyn Program>> {
        let side = selection.kernel.tile[0];
        self.attempts.lock().unwrap().push(side);
        match side <= self.largest {
            true => Ok(Box::new(Idle)),
            false => Err(Error::new(ErrorKind::Compile, "error X3003: redefinition")),
        }
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(ready(Ok(())))
    }
}

struct Idle;

impl Program for Idle {
    unsafe fn launch(&mut self, _: &Launch<'_>) -> warpweft::Result<()> {
        unreachable!("these tests only plan")
    }
}

fn the_next_kernel_is_taken_and_the_failure_reported(_: &Target) -> Result<()> {
    let (device, attempts) = open(16);
    let best = device.select(&problem(256))?.kernel;
    let plan = device.plan(&problem(256))?;
    assert_eq!((best.tile[0], plan.selection().kernel.tile[0]), (64, 16));
    assert_eq!(plan.selection().passed_over, [(best.to_string(), "error X3003: redefinition".into())]);
    assert_eq!(&device.select(&problem(256))?, plan.selection());
    device.with_options(Options::new()).plan(&problem(512))?;
    assert_eq!(*attempts.lock().unwrap(), [64, 16, 16]);
    expect_error(
        device.with_options(Options::new().kernel(best)).plan(&problem(256)),
        ErrorKind::Compile,
        "X3003",
    )
}

fn with_none_left_the_compilers_error_is_returned(_: &Target) -> Result<()> {
    let (device, attempts) = open(0);
    (0..2).try_for_each(|_| expect_error(device.plan(&problem(256)), ErrorKind::Compile, "X3003"))?;
    assert_eq!(*attempts.lock().unwrap(), [64, 16, 4]);
    Ok(())
}

fn kernels_get_no_option_that_they_have_not_declared(_: &Target) -> Result<()> {
    let (device, plain) = (open(64).0, || problem(8));
    for (problem, words) in [
        (plain().activation(Activation::Relu), "with relu"),
        (plain().bias(DataType::F32), "with a bias"),
        (plain().sizes(Sizes::MaskedRows), "with sizes on the device"),
    ] {
        expect_error(device.plan(&problem), ErrorKind::Unsupported, words)?;
    }
    let (x, mut y) = (device.zeros(DataType::F32, [2, 2])?, device.zeros(DataType::F32, [2, 2])?);
    let norm = device.run_step(Step::rms_norm(&x, x.view().rows(..1)?, 1e-6, &mut y));
    expect_error(norm, ErrorKind::Unsupported, "the fussy backend has no kernel for RMSNorm")?;
    let mut sequence = device.plan_sequence(|steps| steps.push(Gemm::new(&x, x.t(), &mut y)))?;
    let shorter =
        sequence.run(|steps| steps.push(Gemm::new(x.view().rows(..1)?, x.t(), y.view_mut().rows(..1)?)));
    expect_error(shorter, ErrorKind::Unsupported, "takes only the 2 rows")
}
