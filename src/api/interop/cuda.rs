//! Running inside another CUDA program: on its context and stream, and on its memory.

use std::any::Any;
use std::ffi::c_void;
use std::path::Path;

use crate::api::{Device, Matrix};
use crate::backend::Buffer;
use crate::backends::cuda::Cuda;
use crate::backends::cuda::runtime::driver::Context;
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::stream::Stream;
use crate::base::{DataType, MAX_ALIGNMENT, Region, Result, Shape, ensure, error};

impl Device {
    /// Works in the caller's `CUcontext`, and queues everything on its `CUstream`.
    ///
    /// [`Plan::run`](crate::Plan::run) may then be captured in a CUDA graph. The graph uses the plan
    /// and the operands, so it must not be launched after they are dropped. [`Device::run`] drops its
    /// plans when it likes, and is not for capturing. Allocating during a capture is an error.
    ///
    /// # Safety
    ///
    /// `stream` must be null or a stream of `context`. Both must stay valid until the device and
    /// every matrix and plan made with it are dropped. `CU_STREAM_PER_THREAD` is another stream on each
    /// thread, so with it all of those must also be used and dropped on one thread.
    pub unsafe fn from_cuda(context: *mut c_void, stream: *mut c_void) -> Result<Self> {
        ensure!(!context.is_null(), InvalidArgument, "the CUDA context is null");
        // SAFETY: the caller's promises.
        let borrow = |driver| unsafe { Stream::borrow(&Context::borrow(driver, context)?, stream) };
        Cuda::open_in(None, borrow).and_then(Self::built_in)
    }

    /// A handle that queues its work on another `CUstream`. It shares this one's matrices, weights, compiled
    /// kernels and options, and is cheap to make. A plan runs on the stream of the handle that made it.
    ///
    /// The caller orders runs on different streams against each other, as in CUDA. The rest is taken care of:
    /// a new matrix is ready on any stream, and reading, writing or dropping one waits for all that used it.
    /// [`Self::synchronize`] waits only for the handle's own stream.
    ///
    /// ```no_run
    /// # use warpweft::{DataType, Device, Gemm};
    /// # let (context, first, second) = (std::ptr::null_mut(), std::ptr::null_mut(), std::ptr::null_mut());
    /// // SAFETY: the context and both streams outlive everything here.
    /// let device = unsafe { Device::from_cuda(context, first) }?;
    /// let beside = unsafe { device.on_cuda_stream(second) }?;
    /// let (x, mut y) = (device.upload(&[1.0f32; 4], [2, 2])?, device.zeros(DataType::F32, [2, 2])?);
    /// beside.run(Gemm::new(&x, x.t(), &mut y))?;
    /// assert_eq!(y.read::<f32>()?, [2.0; 4]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// `stream` must be null or a stream of this device's context, which for [`Self::open`] is the GPU's primary
    /// one. It must stay valid until the handle and every matrix and plan made with it are dropped. If the last
    /// of those goes while the stream is being captured, it must outlive the other handles and theirs too. A
    /// borrowed context must outlive them all. With `CU_STREAM_PER_THREAD` the handle and its plans must stay on one
    /// thread, and a matrix waits only for the stream of the thread that reads, writes or drops it.
    ///
    /// While a run writes a matrix, no run on another stream may use it.
    pub unsafe fn on_cuda_stream(&self, stream: *mut c_void) -> Result<Self> {
        let cuda = self.cuda_for("a CUDA stream")?;
        // SAFETY: the caller's promises.
        let stream = unsafe { Stream::borrow(&cuda.stream.context, stream) }?;
        Ok(self.with_queue(cuda.on(stream)))
    }

    /// [`Self::on_cuda_stream`] for a framework that captures a stream before any plan was made for it.
    ///
    /// During a capture the new handle can still plan, since it then allocates on this handle's stream and waits for that.
    ///
    /// # Safety
    ///
    /// As for [`Self::on_cuda_stream`]. Plans must outlive the graphs that they were captured in, so [`Self::run`]
    /// must not be called during a capture.
    pub unsafe fn on_captured_cuda_stream(&self, stream: *mut c_void) -> Result<Self> {
        let cuda = self.cuda_for("a CUDA stream")?;
        // SAFETY: the caller's promises.
        let stream = unsafe { Stream::borrow_beside(&cuda.stream, stream) }?;
        Ok(self.with_queue(cuda.on(stream)))
    }

    /// Reports a [bad size or index](crate::Sizes) that finished work has met, without waiting for the rest.
    ///
    /// It is for a program that never reads or waits through this library. On other backends it does nothing.
    pub fn poll_cuda(&self) -> Result<()> {
        (self.backend() as &dyn Any).downcast_ref().map_or(Ok(()), Cuda::poll)
    }

    /// Treats the caller's device memory as a dense row-major matrix, with no copy.
    ///
    /// `address` must be a multiple of 16. For other offsets or strides, wrap the enclosing memory
    /// and take a [`Matrix::region`] of it. Dropping the matrix frees nothing.
    ///
    /// # Safety
    ///
    /// The memory must be in this device's context, hold the whole shape, and stay allocated until
    /// the work queued on it has run. While a run writes it, nothing else may use it, another
    /// wrapping of it in the same run included. Runs on one stream never overlap, so its plans may share a workspace.
    pub unsafe fn wrap_cuda(
        &self,
        address: u64,
        data_type: DataType,
        shape: impl Into<Shape>,
    ) -> Result<Matrix> {
        let cuda = self.cuda_for("CUDA memory")?;
        let geometry = Region::new(shape).resolve(data_type)?;
        let bytes = geometry.byte_span().end;
        ensure!(address != 0 || bytes == 0, InvalidArgument, "the device address is null");
        ensure!(
            address.is_multiple_of(MAX_ALIGNMENT as u64),
            InvalidArgument,
            "the device address {address:#x} is not a multiple of {MAX_ALIGNMENT}; wrap an earlier one and take a region"
        );
        let buffer = Buffer::new(Memory::borrowed(&cuda.stream, address, bytes));
        Ok(Matrix::new(self, buffer, geometry))
    }

    fn cuda_for(&self, wanted: &str) -> Result<&Cuda> {
        let cuda = (self.backend() as &dyn Any).downcast_ref();
        cuda.ok_or_else(|| error!(WrongDevice, "{} cannot use {wanted}", self.info()))
    }
}

impl Device {
    /// Opens the CUDA backend with the kernels that `warpweft emit` wrote to `folder`, so that it needs
    /// only NVIDIA's driver. The environment variable `WARPWEFT_BUNDLE` does so for every way of opening it.
    ///
    /// With NVRTC present, a kernel that the bundle lacks is compiled. Without it, the planner chooses
    /// among the bundled kernels, and a problem that none serves is an error that names one to add.
    ///
    /// A cubin serves only the release that emitted it. After an upgrade, the same `emit` renews the folder.
    ///
    /// ```no_run
    /// let device = warpweft::Device::open_cuda_bundle("kernel-bundle")?;
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn open_cuda_bundle(folder: impl AsRef<Path>) -> Result<Self> {
        Cuda::open_in(Some(folder.as_ref()), |driver| Stream::new(&Context::open(driver, 0)?))
            .and_then(Self::built_in)
    }
}
