//! Running inside another wgpu program: on its device and queue, on its buffers, and in its encoder.

use std::any::Any;

use crate::api::{Device, Gemm, Matrix, Plan, Sequence, Steps};
use crate::backend::{Launch, Program};
use crate::backends::wgpu::{Wgpu, interop};
use crate::base::{DataType, Region, Result, Shape, ensure, error};

impl Device {
    /// Works on the caller's wgpu device, and submits to `queue`, which must be that device's.
    ///
    /// It uses the features and limits that the device was opened with, and needs only WebGPU's
    /// defaults. The device's callbacks for errors and for its loss stay the caller's.
    pub fn from_wgpu_31(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self> {
        interop::adopt(device, queue).and_then(Self::built_in)
    }

    /// Treats a range of the caller's buffer as a dense row-major matrix, with no copy.
    ///
    /// The range starts at a multiple of 16 bytes, and holds the shape padded to the next. For other
    /// offsets or strides, wrap the enclosing memory and take a [`Matrix::region`] of it.
    ///
    /// The buffer needs the `STORAGE` usage, and `COPY_SRC` or `COPY_DST` if the matrix is to be read
    /// or written from the host. WebGPU forbids a run to read one range of a buffer and write another.
    pub fn wrap_wgpu_31(
        &self,
        range: wgpu::BufferSlice<'_>,
        data_type: DataType,
        shape: impl Into<Shape>,
    ) -> Result<Matrix> {
        ensure!(
            (self.backend() as &dyn Any).is::<Wgpu>(),
            WrongDevice,
            "{} cannot use a wgpu buffer",
            self.info()
        );
        let geometry = Region::new(shape).resolve(data_type)?;
        Ok(Matrix::new(self, interop::wrap(range, &geometry)?, geometry))
    }
}

impl Plan {
    /// Records one [run](Self::run) in the caller's encoder, with no submission and no wait.
    ///
    /// A plan may be recorded any number of times before a submission, with the same operands or
    /// others. So, unlike a run, a record allocates a small table if its offsets or scalars differ from
    /// the last one's. Bad sizes on the device are reported by the first wait after that submission.
    ///
    /// The run is not spread over several submissions, so one of seconds may meet a watchdog.
    pub fn record_wgpu_31<'a>(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        mut groups: impl AsMut<[Gemm<'a>]>,
    ) -> Result<()> {
        let device = self.device.clone();
        self.run_by(groups.as_mut(), &mut |program, launches| record(&device, program, &launches[0], encoder))
    }
}

impl Sequence {
    /// Records one [run](Self::run) in the caller's encoder, as [`Plan::record_wgpu_31`] does.
    pub fn record_wgpu_31(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        describe: impl FnOnce(&mut Steps<'_>) -> Result<()>,
    ) -> Result<()> {
        let device = self.device.clone();
        self.run_by(describe, &mut |program, launches| record(&device, program, &launches[0], encoder))
    }
}

fn record(
    device: &Device,
    program: &mut dyn Program,
    launch: &Launch<'_>,
    encoder: &mut wgpu::CommandEncoder,
) -> Result<()> {
    let recorded = interop::record(program, launch, encoder);
    recorded.ok_or_else(|| error!(WrongDevice, "{} cannot use a wgpu encoder", device.info()))?
}
