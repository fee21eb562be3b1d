//! A checkpoint's tensors, and checks of them that name what was expected.

use std::fmt;

use half::{bf16, f16};

use crate::base::{Result, ensure, error};

pub(super) const FLOATS: &[&str] = &["F16", "BF16", "F32"];
pub(super) const INTEGERS: &[&str] = &["I32", "I64"];
pub(super) const WORDS: &[&str] = &["I32", "U32"];
pub(super) const BYTES: &[&str] = &["U8"];

/// A row-major, little-endian tensor of a checkpoint, for an [`Importer`](super::Importer).
#[derive(Clone)]
pub struct StoredTensor<'a> {
    /// Known once it has been looked up.
    pub(super) name: String,
    data_type: String,
    shape: Vec<usize>,
    bytes: &'a [u8],
}

impl<'a> StoredTensor<'a> {
    /// The type is named as in safetensors, such as `I32` or `BF16`, so that crate's `Dtype` serves.
    pub fn new(data_type: impl fmt::Display, shape: &[usize], bytes: &'a [u8]) -> Self {
        let data_type = data_type.to_string().to_ascii_uppercase();
        Self { name: String::new(), data_type, shape: shape.into(), bytes }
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

    fn width(&self) -> usize {
        match self.data_type.as_str() {
            "U8" => 1,
            "F16" | "BF16" => 2,
            "I64" => 8,
            _ => 4,
        }
    }

    pub(super) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Nibbles count from the low end of each byte, and so of each little-endian word.
    pub(super) fn nibble(&self, index: usize) -> u8 {
        self.bytes[index / 2] >> (index % 2 * 4) & 0xF
    }

    pub(super) fn word(&self, index: usize) -> u32 {
        u32::from_le_bytes(self.bytes.as_chunks().0[index])
    }

    pub(super) fn floats(&self) -> Vec<f32> {
        match self.data_type.as_str() {
            "F16" => self.decode(|bytes| f16::from_le_bytes(bytes).to_f32()),
            "BF16" => self.decode(|bytes| bf16::from_le_bytes(bytes).to_f32()),
            _ => self.decode(f32::from_le_bytes),
        }
    }

    pub(super) fn integers(&self) -> Vec<i64> {
        match self.data_type.as_str() {
            "I64" => self.decode(i64::from_le_bytes),
            _ => self.decode(|bytes| i32::from_le_bytes(bytes).into()),
        }
    }

    fn decode<T, const WIDTH: usize>(&self, element: impl Fn([u8; WIDTH]) -> T) -> Vec<T> {
        self.bytes.as_chunks().0.iter().copied().map(element).collect()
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
