//! A backend written with only the public API, which can also be told to misbehave.

use std::future::ready;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use warpweft::backend::{Backend, Buffer, Launch, Operand, Pending, Product, Program, Tile};
use warpweft::manifest::{Kernel, Selection};
use warpweft::verify::{Method, Report, Setup, Trial};
use warpweft::{DataType, Device, DeviceInfo, ErrorKind, Layout, Operation, Problem, Signature};

use crate::support::*;

const TILE: u32 = 4;

pub fn tests() -> Vec<Test> {
    tests![passes_verification, declines_other_operations, stray_stores_are_caught, stray_loads_are_caught]
}

/// An f32 GEMM in plain loops. It runs `overrun` past the last column, and past the last step of K.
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

    unsafe fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> warpweft::Result<()> {
        bytemuck::cast_slice_mut(&mut memory(buffer)?)[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn read<'a>(&'a self, buffer: &'a Buffer, offset: usize, target: &'a mut [u8]) -> Pending<'a> {
        let range = offset..offset + target.len();
        Box::pin(ready(
            memory(buffer).map(|values| target.copy_from_slice(&bytemuck::cast_slice(&values)[range])),
        ))
    }

    fn compile(&self, selection: &Selection) -> warpweft::Result<Box<dyn Program>> {
        Ok(Box::new(Tiles { tiles: selection.tiles().collect(), overrun: self.overrun }))
    }

    fn synchronize(&self) -> Pending<'_> {
        Box::pin(ready(Ok(())))
    }
}

struct Tiles {
    tiles: Vec<Tile>,
    overrun: [usize; 2],
}

impl Program for Tiles {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> warpweft::Result<()> {
        let products = Vec::from_iter(launch.products());
        for Tile { group, batch, rows, columns, .. } in self.tiles.iter().cloned() {
            let Product { extents, alpha, beta, a, b, c, d, .. } = &products[group];
            let read = |operand: &Operand<'_>, row, column| {
                memory(operand.buffer).map(|values| values[operand.position(batch, row, column)])
            };
            let end = columns.end + if columns.end == extents.n { self.overrun[0] } else { 0 };
            for (row, column) in rows.flat_map(|row| (columns.start..end).map(move |column| (row, column))) {
                let mut sum = 0.0;
                for k in 0..extents.k + self.overrun[1] {
                    sum += read(a, row, k)? * read(b, k, column)?;
                }
                let addend = c.as_ref().map_or(Ok(0.0), |c| read(c, row, column))?;
                memory(d.buffer)?[d.position(batch, row, column)] = alpha * sum + beta * addend;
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
