//! The plain packed layout: two's complement, even k in the low nibble, rows on whole bytes.

use crate::element::DataType;
use crate::error::{Result, ensure};
use crate::matrix::expect_bytes;
use crate::region::{Region, Shape};

/// Packs row-major values from -8 to 7 for [`Device::upload_bytes`](crate::Device::upload_bytes).
///
/// ```
/// # use warpweft::{DataType, Device, Gemm, quant::pack_s4};
/// let device = Device::auto()?;
/// let a = device.upload_bytes(DataType::S4, &pack_s4(&[1, -8, 7], [1, 3])?, [1, 3])?;
/// let b = device.upload_bytes(DataType::S4, &pack_s4(&[1, 1, 1, 0, -8, 0], [2, 3])?, [2, 3])?;
/// let mut d = device.zeros(DataType::I32, [1, 2])?;
/// device.run(Gemm::new(&a, b.t(), &mut d))?;
/// assert_eq!(d.read::<i32>()?, [0, 64]);
/// # Ok::<(), warpweft::Error>(())
/// ```
pub fn pack_s4(values: &[i8], shape: impl Into<Shape>) -> Result<Vec<u8>> {
    let shape = shape.into();
    let (needed, given) = (shape.elements(), values.len());
    ensure!(needed == given, Shape, "{shape} takes {needed} values, not {given}");
    for (index, value) in values.iter().enumerate() {
        ensure!((-8..8).contains(value), InvalidArgument, "value {index} is {value}, but s4 holds -8 to 7");
    }
    let pairs = values.chunks(shape.columns.max(1)).flat_map(|row| row.chunks(2));
    Ok(pairs.map(|pair| pair[0] as u8 & 0xF | (pair.get(1).copied().unwrap_or(0) as u8) << 4).collect())
}

/// Undoes [`pack_s4`].
///
/// ```
/// assert_eq!(warpweft::quant::unpack_s4(&[0x81, 0x07], [1, 3])?, [1, -8, 7]);
/// # Ok::<(), warpweft::Error>(())
/// ```
pub fn unpack_s4(packed: &[u8], shape: impl Into<Shape>) -> Result<Vec<i8>> {
    let shape = shape.into();
    expect_bytes(&Region::new(shape).resolve(DataType::S4)?, packed.len())?;
    let rows = packed.chunks(shape.columns.div_ceil(2).max(1));
    let nibbles = |&byte: &u8| [(byte << 4) as i8 >> 4, byte as i8 >> 4];
    Ok(rows.flat_map(|row| row.iter().flat_map(nibbles).take(shape.columns)).collect())
}
