//! candle's memory and streams on CUDA.

use candle_core::cuda::cudarc::driver::sys::CUstreamCaptureStatus;
use candle_core::cuda::cudarc::driver::{CudaSlice, DevicePtr};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{CudaDevice, CudaStorage, Result, bail};
use warpweft_tensors::Site;

pub fn start_of(storage: &CudaStorage) -> Result<usize> {
    fn start<T>(slice: &CudaSlice<T>) -> usize {
        slice.device_ptr(slice.stream()).0 as usize
    }
    Ok(match &storage.slice {
        CudaStorageSlice::F16(slice) => start(slice),
        CudaStorageSlice::BF16(slice) => start(slice),
        CudaStorageSlice::F32(slice) => start(slice),
        CudaStorageSlice::I32(slice) => start(slice),
        CudaStorageSlice::U32(slice) => start(slice),
        _ => bail!("the type has been checked"),
    })
}

pub fn site_of(device: &CudaDevice) -> Result<Site> {
    let stream = device.cuda_stream();
    Ok(Site::Cuda {
        number: stream.context().ordinal(),
        stream: stream.cu_stream().addr(),
        is_captured: stream.capture_status().w()? != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
        owner: Some(stream),
    })
}
