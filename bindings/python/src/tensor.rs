//! A Python tensor, seen through DLPack.

use std::slice;

use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
    DLPACK_MAJOR_VERSION, DLTensor,
};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use warpweft::DataType;
use warpweft_tensors::{Description, Element, Place, Site, Tensor};

use crate::{Object, Raised, Result};

/// A framework's module of helpers, and the backend that the host's tensors are to be sent to, if any.
#[derive(Clone, FromPyObject)]
pub struct Kit<'py>(Object<'py>, Option<String>);

#[derive(Clone)]
pub struct PyTensor<'py> {
    pub object: Object<'py>,
    kit: Kit<'py>,
    description: Description,
    address: usize,
    /// It is never consumed, so its destructor releases the memory.
    _keeps_the_memory: Bound<'py, PyCapsule>,
}

impl<'py> Kit<'py> {
    pub fn read(&self, name: &str, object: Object<'py>) -> Result<PyTensor<'py>> {
        self.export(object).map_err(|cause| {
            let error = PyTypeError::new_err(format!("{name} cannot be used: {}", cause.value(self.0.py())));
            error.set_cause(self.0.py(), Some(cause));
            error.into()
        })
    }

    pub fn read_any(&self, name: &str, object: Option<Object<'py>>) -> Result<Option<PyTensor<'py>>> {
        object.map(|object| self.read(name, object)).transpose()
    }

    fn export(&self, object: Object<'py>) -> PyResult<PyTensor<'py>> {
        let capsule =
            self.0.call_method1(intern!(object.py(), "export"), (&object,))?.cast_into::<PyCapsule>()?;
        let tensor = tensor_in(&capsule)?;
        Ok(PyTensor {
            // SAFETY: the capsule keeps the tensor's lists.
            description: unsafe { describe(&tensor) }?,
            address: tensor.data.expose_provenance() + tensor.byte_offset as usize,
            object,
            kit: self.clone(),
            _keeps_the_memory: capsule,
        })
    }
}

fn tensor_in(capsule: &Bound<'_, PyCapsule>) -> PyResult<DLTensor> {
    const VERSIONED: Option<&std::ffi::CStr> = Some(c"dltensor_versioned");
    // SAFETY: DLPack says what a capsule of each name points to.
    unsafe {
        if !capsule.is_valid_checked(VERSIONED) {
            return Ok(capsule
                .pointer_checked(Some(c"dltensor"))?
                .cast::<DLManagedTensor>()
                .as_ref()
                .dl_tensor);
        }
        let managed = capsule.pointer_checked(VERSIONED)?.cast::<DLManagedTensorVersioned>().as_ref();
        match managed.version.major {
            DLPACK_MAJOR_VERSION => Ok(managed.dl_tensor),
            other => Err(PyTypeError::new_err(format!("it has DLPack's version {other}"))),
        }
    }
}

/// # Safety
///
/// The tensor's shape, and its strides unless they are null, must be valid.
unsafe fn describe(tensor: &DLTensor) -> PyResult<Description> {
    let axes = tensor.ndim as usize;
    // SAFETY: the caller's promise.
    let list = |start: *mut i64| (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, axes) });
    let shape = Vec::from_iter(list(tensor.shape).unwrap_or_default().iter().map(|&extent| extent as usize));
    let strides = match list(tensor.strides) {
        Some(strides) => strides.iter().map(|&stride| stride as isize).collect(),
        None => (1..=axes).map(|inner| shape[inner..].iter().product::<usize>() as isize).collect(),
    };
    let place = match tensor.device.device_type {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => Place::Host,
        DLDeviceType::CUDA => Place::Cuda(tensor.device.device_id as usize),
        _ => return Err(PyTypeError::new_err("it is neither on the CPU nor on CUDA")),
    };
    Ok(Description { element: element_of(tensor.dtype), shape, strides, place })
}

fn element_of(DLDataType { code, bits, .. }: DLDataType) -> Element {
    match (code, bits) {
        (DLDataTypeCode::FLOAT, 16) => Element::Native(DataType::F16),
        (DLDataTypeCode::BFLOAT, 16) => Element::Native(DataType::BF16),
        (DLDataTypeCode::FLOAT, 32) => Element::Native(DataType::F32),
        (DLDataTypeCode::INT, 32) => Element::Native(DataType::I32),
        (DLDataTypeCode::INT, 64) => Element::WideIndex,
        (DLDataTypeCode::BOOL, _) => Element::Other("bool".into()),
        (DLDataTypeCode::INT, _) => Element::Other(format!("i{bits}")),
        (DLDataTypeCode::UINT, _) => Element::Other(format!("u{bits}")),
        (DLDataTypeCode::COMPLEX, _) => Element::Other(format!("complex{bits}")),
        _ => Element::Other(format!("f{bits}")),
    }
}

// SAFETY: the framework's DLPack is trusted. Its kit names the current stream, in whose order PyTorch reuses memory.
unsafe impl Tensor for PyTensor<'_> {
    type Error = Raised;

    fn description(&self) -> &Description {
        &self.description
    }

    fn address(&self) -> Result<usize> {
        Ok(self.address)
    }

    fn dense(&self) -> Result<Self> {
        Ok(self.kit.export(self.kit.0.call_method1("dense", (&self.object,))?)?)
    }

    fn to_i32(&self) -> Result<Self> {
        Ok(self.kit.export(self.kit.0.call_method1("to_int32", (&self.object,))?)?)
    }

    fn empty(&self, shape: &[usize]) -> Result<Self> {
        Ok(self
            .kit
            .export(self.kit.0.call_method1(intern!(self.object.py(), "empty"), (&self.object, shape))?)?)
    }

    fn site(&self) -> Result<Site> {
        let Place::Cuda(number) = self.description.place else {
            return Ok(self.kit.1.clone().map_or(Site::Host, Site::Copied));
        };
        let (stream, is_captured) =
            self.kit.0.call_method1(intern!(self.object.py(), "stream"), (number,))?.extract()?;
        Ok(Site::Cuda { number, stream, owner: None, is_captured })
    }

    fn unlocked<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.object.py().detach(work)
    }
}
