//! candle's tensor, as the shared operations need it.

use std::cell::Cell;

use candle_core::{
    CpuStorage, DType, Device, DeviceLocation, Error, InplaceOp1, Layout, Storage, Tensor, bail,
};
use warpweft::DataType;
use warpweft_tensors::{Description, Element, Place, Site};

#[derive(Clone)]
pub struct Described {
    pub tensor: Tensor,
    description: Description,
}

/// candle's error, which warpweft's can become.
pub struct Failure(Error);

impl From<warpweft::Error> for Failure {
    fn from(error: warpweft::Error) -> Self {
        Self(Error::wrap(error))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl Described {
    pub fn new(name: &str, tensor: &Tensor) -> Result<Self, Error> {
        if tensor.track_op() {
            bail!("{name} tracks a gradient, which warpweft has none of; detach it")
        }
        let place = match tensor.device().location() {
            DeviceLocation::Cpu => Place::Host,
            DeviceLocation::Cuda { gpu_id } if cfg!(feature = "cuda") => Place::Cuda(gpu_id),
            DeviceLocation::Cuda { .. } => {
                bail!("{name} is on CUDA, which needs warpweft-candle's 'cuda' feature")
            }
            _ => bail!("{name} is neither on the CPU nor on CUDA"),
        };
        let element = match tensor.dtype() {
            DType::F16 => Element::Native(DataType::F16),
            DType::BF16 => Element::Native(DataType::BF16),
            DType::F32 => Element::Native(DataType::F32),
            // A u32 too large for an i32 reads as a negative one.
            DType::I32 | DType::U32 => Element::Native(DataType::I32),
            DType::I64 => Element::WideIndex,
            other => Element::Other(other.as_str().into()),
        };
        let strides = tensor.stride().iter().map(|&stride| stride as isize).collect();
        let description = Description { element, shape: tensor.dims().into(), strides, place };
        Ok(Self { tensor: tensor.clone(), description })
    }

    fn made(tensor: Result<Tensor, Error>) -> Result<Self, Failure> {
        Ok(Self::new("a new tensor", &tensor?)?)
    }
}

/// candle lends a tensor's memory for writing only to an operation. This one notes where it starts.
#[derive(Default)]
struct FindStart(Cell<usize>);

impl InplaceOp1 for FindStart {
    fn name(&self) -> &'static str {
        "warpweft"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<(), Error> {
        self.0.set(match storage {
            CpuStorage::F16(values) => values.as_mut_ptr().expose_provenance(),
            CpuStorage::BF16(values) => values.as_mut_ptr().expose_provenance(),
            CpuStorage::F32(values) => values.as_mut_ptr().expose_provenance(),
            _ => bail!("a result is always of floats"),
        });
        Ok(())
    }
}

fn start_of(storage: &Storage) -> Result<usize, Error> {
    Ok(match storage {
        Storage::Cpu(CpuStorage::F16(values)) => values.as_ptr().expose_provenance(),
        Storage::Cpu(CpuStorage::BF16(values)) => values.as_ptr().expose_provenance(),
        Storage::Cpu(CpuStorage::F32(values)) => values.as_ptr().expose_provenance(),
        Storage::Cpu(CpuStorage::I32(values)) => values.as_ptr().expose_provenance(),
        Storage::Cpu(CpuStorage::U32(values)) => values.as_ptr().expose_provenance(),
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => crate::cuda::start_of(storage)?,
        _ => bail!("the type and the place have been checked"),
    })
}

// SAFETY: a tensor's storage stays where it is while the tensor lives, and candle frees in its stream's order.
unsafe impl warpweft_tensors::Tensor for Described {
    type Error = Failure;

    fn description(&self) -> &Description {
        &self.description
    }

    fn address(&self) -> Result<usize, Failure> {
        let (storage, layout) = self.tensor.storage_and_layout();
        Ok(start_of(&storage)? + layout.start_offset() * self.tensor.dtype().size_in_bytes())
    }

    fn address_mut(&mut self) -> Result<usize, Failure> {
        if self.description.place != Place::Host {
            return self.address();
        }
        let start = FindStart::default();
        self.tensor.inplace_op1(&start)?;
        Ok(start.0.get())
    }

    fn dense(&self) -> Result<Self, Failure> {
        Self::made(
            self.tensor
                .force_contiguous()
                .map_err(|cause| cause.context("an argument's strides need a copy")),
        )
    }

    fn to_i32(&self) -> Result<Self, Failure> {
        Self::made(self.tensor.clamp(i64::from(i32::MIN), i64::from(i32::MAX))?.to_dtype(DType::U32))
    }

    fn empty(&self, shape: &[usize]) -> Result<Self, Failure> {
        // SAFETY: an operation writes all of its result, or returns an error in its place.
        Self::made(unsafe { Tensor::empty(shape, self.tensor.dtype(), self.tensor.device()) })
    }

    fn site(&self) -> Result<Site, Failure> {
        match self.tensor.device() {
            #[cfg(feature = "cuda")]
            Device::Cuda(device) => Ok(crate::cuda::site_of(device)?),
            Device::Cpu => Ok(Site::Host),
            _ => unreachable!("the place has been checked"),
        }
    }
}
