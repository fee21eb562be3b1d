//! What the suites of tasks share: making up their operands, and building their kernels.

use std::fmt::Display;

use crate::api::{Device, Matrix, Step};
use crate::base::{DataType, Result, Shape};

/// A task on operands of known types and shapes. It displays what stands for a kernel's name in the table.
pub(super) trait TimedTask: Copy + Display {
    /// In the order in which [`Self::step`] takes them.
    fn matrices(self) -> Vec<(DataType, Shape)>;

    /// The bytes that each starts with. An output has none.
    fn generate(self) -> Vec<Option<Vec<u8>>>;

    fn step(self, matrices: &mut [Matrix]) -> Result<Step<'_>>;

    /// The same task with no rows.
    fn emptied(self) -> Self;

    /// One copy of the operands that [`Self::generate`] made.
    fn upload(self, device: &Device, images: &[Option<Vec<u8>>]) -> Result<Vec<Matrix>> {
        let upload = |((data_type, shape), image): (_, &Option<Vec<u8>>)| match image {
            Some(bytes) => device.upload_bytes(bytes, data_type, shape),
            None => device.zeros(data_type, shape),
        };
        self.matrices().into_iter().zip(images).map(upload).collect()
    }

    /// Builds its kernels, by a run on no rows.
    fn compile(self, device: &Device) -> Result<()> {
        let empty = self.emptied();
        device.run_step(empty.step(&mut empty.upload(device, &empty.generate())?)?)
    }
}
