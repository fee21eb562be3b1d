//! A backend written with only the public API, which can also be told to misbehave.

use std::future::ready;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use warpweft::backend::{Backend, Buffer, Launch, Pending, Program};
use warpweft::manifest::{Kernel, Selection};
use warpweft::verify::{Method, Report, Setup, Trial};
use warpweft::{DataType, Device, DeviceInfo, ErrorKind, Layout, Operation, Problem, Signature};

use crate::support::*;

const TILE: u32 = 4;

pub fn tests() -> Vec<Test> {
    tests![passes_verification, declines_other_operations, stray_stores_are_caught, stray_loads_are_caught]
}

/// An f32 GEMM in plain loops. It runs `overrun` past the last column, and past the last step of K.
#[derive(Clone)]
struct Loops {
    info: DeviceInfo,
    kernels: Vec<Kernel>,
    overrun: [usize; 2],
}

fn open(overrun: [usize; 2]) -> Device {
    let serves = |found: &Signature| {
        (found.operation, found.a.data_type, found.d) == (Operation::Gemm, DataType::F32, DataType::F32)
    };
    let kernels =
        Signature::all().filter(serves).map(|signature| Kernel::new("loops", "plain", signature, [TILE; 3]));
    Device::from_backend(Loops {
        info: DeviceInfo::new("loops", "three loops"),
        kernels: kernels.collect(),
        overrun,
    })
}

fn memory(buffer: &Buffer) -> warpweft::Result<MutexGuard<'_, Vec<f32>>> {
    Ok(buffer.get::<Mutex<Vec<f32>>>()?.lock().expect("no holder panics"))
}

impl Backend for Loops {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    fn allocate(&self, bytes: usize) -> warpweft::Result<Buffer> {
        Ok(Buffer::new(Mutex::new(vec![0.0f32; bytes / 4])))
    }

    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> warpweft::Result<()> {
        bytemuck::cast_slice_mut(&mut memory(buffer)?)[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        let range = offset..offset + target.len();
        Box::pin(ready(
            memory(buffer).map(|values| target.copy_from_slice(&bytemuck::cast_slice(&values)[range])),
        ))
    }

    fn compile(&self, _: &Selection) -> warpweft::Result<Box<dyn Program>> {
        Ok(Box::new(self.clone()))
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(ready(Ok(())))
    }
}

impl Program for Loops {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> warpweft::Result<()> {
        for tile in launch.schedule.tiles() {
            let (group, batch) = (&launch.schedule.groups[tile.group as usize], tile.batch as usize);
            let [a, b, c, d] = launch.buffers(tile.group as usize);
            let span =
                |index: u32, end: usize| (index * TILE) as usize..end.min(((index + 1) * TILE) as usize);
            for row in span(tile.row, group.m as usize) {
                for column in span(tile.column, group.n as usize + self.overrun[0]) {
                    let mut value = 0.0;
                    for k in 0..group.k as usize + self.overrun[1] {
                        let left = memory(a)?[group.a.index(batch, row, k)];
                        value += left * memory(b)?[group.b.index(batch, k, column)];
                    }
                    value *= group.alpha;
                    if group.beta != 0.0 {
                        value += group.beta * memory(c)?[group.c.index(batch, row, column)];
                    }
                    memory(d)?[group.d.index(batch, row, column)] = value;
                }
            }
        }
        Ok(())
    }
}

fn problem() -> Problem {
    Problem::new(Operation::Gemm, DataType::F32, [[1, 0, 3, 3], [2, 9, 7, 30]])
}

fn passes_verification(_: &Target) -> Result<()> {
    let setup = Setup::new().alpha(0.3).beta(-1.5).padding(3).d_layout(Layout::ColumnMajor);
    verify(&open([0, 0]), &problem(), &setup.clone().in_place())?;
    verify(&open([0, 0]), &problem().layouts(Layout::ColumnMajor, Layout::RowMajor), &setup).map(drop)
}

fn declines_other_operations(_: &Target) -> Result<()> {
    let softmax = Problem::new(Operation::Softmax, DataType::F32, [[1, 1, 1]]);
    expect_error(
        open([0, 0]).plan(&softmax),
        ErrorKind::Unsupported,
        "the loops backend has no kernel for softmax",
    )
}

fn overrunning(overrun: [usize; 2]) -> Result<Report> {
    let device = open(overrun);
    let mut trial = Trial::new(&device, &problem(), &Setup::new().padding(1))?;
    device.run(trial.groups())?;
    Ok(trial.check_by(Method::Full)?)
}

fn stray_stores_are_caught(_: &Target) -> Result<()> {
    let report = overrunning([1, 0])?;
    assert_eq!((report.passed(), report.mismatch_count(), report.stray_bytes()), (false, 0, 2 * 9 * 4));
    assert!(
        report.to_string().contains("group 1: 72 bytes beside D were written, the first at byte 28"),
        "{report}"
    );
    Ok(())
}

fn stray_loads_are_caught(_: &Target) -> Result<()> {
    let report = overrunning([0, 1])?;
    assert_eq!((report.mismatch_count(), report.stray_bytes()), (2 * 9 * 7, 0));
    Ok(())
}
