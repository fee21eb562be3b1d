//! A Python tensor, seen through DLPack.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;

use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
    DLPACK_MAJOR_VERSION, DLPackExchangeAPI, DLTensor,
};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple, PyType};
use warpweft::DataType;
use warpweft_tensors::{Description, Element, Place, Site, Tensor};

use crate::{Object, Raised, Result};

/// How to handle one framework's tensors.
#[pyclass(frozen, module = "warpweft._native")]
pub struct Kit {
    helpers: Py<PyAny>,
    /// The backend that the host's tensors are to be sent to.
    device: Option<String>,
    /// A class of tensors, and its function that describes one without making a capsule.
    exchange: Option<(Py<PyType>, Describe)>,
}

type Describe = unsafe extern "C" fn(*mut c_void, *mut DLTensor) -> c_int;

#[pymethods]
impl Kit {
    #[new]
    fn new(helpers: Py<PyAny>, tensor_class: Bound<'_, PyType>, device: Option<String>) -> Self {
        Self {
            helpers,
            device,
            exchange: exchange_of(&tensor_class).map(|describe| (tensor_class.unbind(), describe)),
        }
    }
}

fn exchange_of(class: &Bound<'_, PyType>) -> Option<Describe> {
    let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
    let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast::<DLPackExchangeAPI>();
    // SAFETY: DLPack says that a capsule of this name holds such a table, for the life of the process.
    let table = unsafe { table.as_ref() };
    table.dltensor_from_py_object_no_sync.filter(|_| table.header.version.major == DLPACK_MAJOR_VERSION)
}

#[derive(Clone)]
pub struct PyTensor<'py> {
    pub object: Object<'py>,
    kit: &'py Kit,
    description: Description,
    address: usize,
    /// It is never consumed, so its destructor releases the memory.
    _keeps_the_memory: Option<Bound<'py, PyCapsule>>,
}

impl<'py> Kit {
    pub fn read(&'py self, name: &str, object: Object<'py>) -> Result<PyTensor<'py>> {
        let py = object.py();
        self.export(object).map_err(|cause| {
            let error = PyTypeError::new_err(format!("{name} cannot be used: {}", cause.value(py)));
            error.set_cause(py, Some(cause));
            error.into()
        })
    }

    pub fn read_any(&'py self, name: &str, object: Option<Object<'py>>) -> Result<Option<PyTensor<'py>>> {
        object.map(|object| self.read(name, object)).transpose()
    }

    /// `None` leaves the object to the helpers' `export`, which can also say what is wrong with it.
    fn peek(&self, object: &Object<'_>) -> Option<DLTensor> {
        let (class, describe) = self.exchange.as_ref()?;
        object.is_instance(class.bind(object.py())).ok().filter(|&is_one| is_one)?;
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the object is of the function's class. It fills the tensor, or else raises.
        match unsafe { describe(object.as_ptr().cast(), tensor.as_mut_ptr()) } {
            // SAFETY: as above.
            0 => Some(unsafe { tensor.assume_init() }),
            _ => PyErr::take(object.py()).and(None),
        }
    }

    fn export(&'py self, object: Object<'py>) -> PyResult<PyTensor<'py>> {
        let (tensor, capsule) = match self.peek(&object) {
            Some(tensor) => (tensor, None),
            None => {
                let helpers = self.helpers.bind(object.py());
                let capsule =
                    helpers.call_method1(intern!(object.py(), "export"), (&object,))?.cast_into()?;
                (tensor_in(&capsule)?, Some(capsule))
            }
        };
        Ok(PyTensor {
            // SAFETY: the capsule keeps the tensor's lists, or the object does while no Python runs.
            description: unsafe { describe(&tensor) }?,
            address: tensor.data.expose_provenance() + tensor.byte_offset as usize,
            object,
            kit: self,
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

impl<'py> PyTensor<'py> {
    fn helpers(&self) -> &Object<'py> {
        self.kit.helpers.bind(self.object.py())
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
        Ok(self.kit.export(self.helpers().call_method1("dense", (&self.object,))?)?)
    }

    fn to_i32(&self) -> Result<Self> {
        Ok(self.kit.export(self.helpers().call_method1("to_int32", (&self.object,))?)?)
    }

    fn empty(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.kit.export(self.helpers().call_method1(
            intern!(self.object.py(), "empty"),
            (&self.object, PyTuple::new(self.object.py(), shape)?),
        )?)?)
    }

    fn site(&self) -> Result<Site> {
        let Place::Cuda(number) = self.description.place else {
            return Ok(self.kit.device.clone().map_or(Site::Host, Site::Copied));
        };
        let (stream, is_captured) =
            self.helpers().call_method1(intern!(self.object.py(), "stream"), (number,))?.extract()?;
        Ok(Site::Cuda { number, stream, owner: None, is_captured })
    }

    fn unlocked<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.object.py().detach(work)
    }
}
