//! As much of a device as choosing a kernel takes.

use warpweft::backend::{Backend, Buffer, Pending, Program};
use warpweft::manifest::{Kernel, Selection};
use warpweft::{DeviceInfo, Result};

pub struct Listing(pub DeviceInfo, pub Vec<Kernel>);

impl Backend for Listing {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }
    fn kernels(&self) -> &[Kernel] {
        &self.1
    }
    fn allocate(&self, _: usize) -> Result<Buffer> {
        unreachable!()
    }
    unsafe fn write(&self, _: &Buffer, _: usize, _: &[u8]) -> Result<()> {
        unreachable!()
    }
    fn read<'a>(&'a self, _: &'a Buffer, _: usize, _: &'a mut [u8]) -> Pending<'a> {
        unreachable!()
    }
    fn compile(&self, _: &Selection) -> Result<Box<dyn Program>> {
        unreachable!()
    }
    fn synchronize(&self) -> Pending<'_> {
        unreachable!()
    }
}
