//! Placeholder.
use crate::Result;
use crate::backend::*;
use crate::manifest::*;
pub(crate) enum Cuda {}
impl Cuda {
    pub fn open() -> Result<Self> {
        Err(crate::error::error!(Unavailable, "not built yet"))
    }
}
impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        match *self {}
    }
    fn kernels(&self) -> &[Kernel] {
        match *self {}
    }
    fn allocate(&self, _: usize) -> Result<Buffer> {
        match *self {}
    }
    fn write(&self, _: &mut Buffer, _: &[u8]) -> Result<()> {
        match *self {}
    }
    fn read<'a>(&'a self, _: &'a Buffer, _: usize, _: &'a mut [u8]) -> Pending<'a> {
        match *self {}
    }
    fn compile(&self, _: &Selection) -> Result<Box<dyn Program>> {
        match *self {}
    }
    fn synchronize(&self) -> Pending<'_> {
        match *self {}
    }
}
