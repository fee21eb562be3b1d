//! A checkpoint's tensors, and checks of them that name what was expected.

use std::fmt;

use half::{bf16, f16};

use crate::base::codes::decode;
use crate::base::{DataType, Result, ensure, error, zeroed_vec};

pub(super) const FLOATS: &[&str] = &["F16", "BF16", "F32"];
pub(super) const INTEGERS: &[&str] = &["I32", "I64"];
pub(super) const WORDS: &[&str] = &["I32", "U32"];
pub(super) const BYTES: &[&str] = &["U8"];
pub(super) const SIGNED_BYTES: &[&str] = &["I8"];
pub(super) const E4M3: &[&str] = &["F8_E4M3"];

/// A row-major, little-endian tensor of a checkpoint: from a [`Model`](super::Model), or for an
/// [`Importer`](super::Importer).
#[derive(Clone)]
pub struct StoredTensor<'a> {
    /// Known once it has been looked up.
    pub(super) name: String,
    pub(super) data_type: String,
    pub(super) shape: Vec<usize>,
    pub(super) bytes: &'a [u8],
}

impl<'a> StoredTensor<'a> {
    /// The type is named as in safetensors, such as `I32` or `BF16`, so that crate's `Dtype` serves.
    pub fn new(data_type: impl fmt::Display, shape: &[usize], bytes: &'a [u8]) -> Self {
        let data_type = data_type.to_string().to_ascii_uppercase();
        Self { name: String::new(), data_type, shape: shape.into(), bytes }
    }

    /// The type, as safetensors or GGUF names it: `BF16`, `F8_E4M3` or `Q4_K`, for example.
    pub fn data_type(&self) -> &str {
        &self.data_type
    }

    /// The extents, with the contiguous one last. GGUF's own tools print them the other way round.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements as they are stored. They may not be aligned.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The values of an F16, BF16 or F32 tensor, such as a norm's gains.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        if self.is_of(FLOATS) && self.shape.contains(&0) { Ok(Vec::new()) } else { self.of(FLOATS)?.floats() }
    }

    pub(super) fn is_of(&self, types: &[&str]) -> bool {
        types.contains(&self.data_type.as_str())
    }

    /// Checks the type, and that the bytes fill the shape.
    pub(super) fn of(&self, types: &[&str]) -> Result<&Self> {
        ensure!(self.is_of(types), Type, "{self} must be {}", types.join(" or "));
        let needed = self.shape.iter().try_fold(self.width(), |bytes, &extent| bytes.checked_mul(extent));
        let given = self.bytes.len();
        ensure!(needed == Some(given), Shape, "{self} cannot be made of {given} bytes");
        ensure!(given > 0, Shape, "{self} is empty");
        Ok(self)
    }

    /// The extents, of which there must be as many as `layout` shows.
    pub(super) fn extents<const AXES: usize>(&self, layout: &str) -> Result<[usize; AXES]> {
        self.shape[..].try_into().map_err(|_| error!(Shape, "{self} must be {layout}"))
    }

    pub(super) fn shaped(&self, layout: &str, shape: &[usize]) -> Result<&Self> {
        ensure!(self.shape == shape, Shape, "{self} must be {layout}, which is {shape:?} here");
        Ok(self)
    }

    /// [`Self::shaped`], where the same values on one axis serve too.
    pub(super) fn shaped_or_flat(&self, layout: &str, shape: &[usize]) -> Result<&Self> {
        if self.shape == [shape.iter().product::<usize>()] { Ok(self) } else { self.shaped(layout, shape) }
    }

    pub(super) fn is_scalar(&self) -> bool {
        self.shape.iter().all(|&extent| extent == 1)
    }

    fn width(&self) -> usize {
        match self.data_type.as_str() {
            "U8" | "I8" | "F8_E4M3" | "F8_E8M0" => 1,
            "F16" | "BF16" => 2,
            "I64" => 8,
            _ => 4,
        }
    }

    /// One of the values of 2, 4 or 8 bits that fill each byte, and so each little-endian word, from its low end.
    #[inline]
    pub(super) fn field(&self, bits: usize, index: usize) -> u8 {
        self.bytes[index * bits / 8] >> (index * bits % 8) & u8::MAX >> (8 - bits)
    }

    pub(super) fn word(&self, index: usize) -> u32 {
        u32::from_le_bytes(self.bytes.as_chunks().0[index])
    }

    /// The values of floats. A U8 holds a ue8m0.
    pub(super) fn floats(&self) -> Result<Vec<f32>> {
        match self.data_type.as_str() {
            "F16" => self.decode(|bytes| f16::from_le_bytes(bytes).to_f32()),
            "BF16" => self.decode(|bytes| bf16::from_le_bytes(bytes).to_f32()),
            "F8_E4M3" => self.decode(|[code]| decode(DataType::E4M3, code)),
            "F8_E8M0" | "U8" => self.decode(|[code]| decode(DataType::UE8M0, code)),
            _ => self.decode(f32::from_le_bytes),
        }
    }

    pub(super) fn integers(&self) -> Result<Vec<i64>> {
        match self.data_type.as_str() {
            "I64" => self.decode(i64::from_le_bytes),
            _ => self.decode(|bytes| i32::from_le_bytes(bytes).into()),
        }
    }

    /// A copy of the bytes.
    pub(super) fn to_vec(&self) -> Result<Vec<u8>> {
        self.decode(|[byte]| byte)
    }

    pub(super) fn decode<T: bytemuck::Zeroable, const WIDTH: usize>(
        &self,
        element: impl Fn([u8; WIDTH]) -> T,
    ) -> Result<Vec<T>> {
        let mut values = zeroed_vec(self.bytes.len() / WIDTH).map_err(|error| error.within(self))?;
        values.iter_mut().zip(self.bytes.as_chunks().0).for_each(|(value, &bytes)| *value = element(bytes));
        Ok(values)
    }
}

impl fmt::Display for StoredTensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor '{}' ({} {:?})", self.name, self.data_type, self.shape)
    }
}

impl fmt::Debug for StoredTensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
