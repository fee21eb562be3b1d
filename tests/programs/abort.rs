//! A program that aborts on a panic must still move past a CUDA that cannot open.
//!
//! Cargo's tests always unwind, so `scripts/test` builds this as an example, with `-C panic=abort`.

use warpweft::{DataType, Device, ErrorKind, Gemm, Result};

fn main() -> Result<()> {
    assert_eq!(if cfg!(panic = "abort") { "abort" } else { "unwind" }, "abort");
    assert_eq!(Device::open("cuda").map_err(|error| error.kind()).err(), Some(ErrorKind::Unavailable));
    let device = Device::auto()?;
    assert_eq!(device.info().passed_over[0].0, "cuda");
    let (x, mut y) = (device.upload(&[3.0f32], [1, 1])?, device.zeros(DataType::F32, [1, 1])?);
    device.run(Gemm::new(&x, &x, &mut y))?;
    assert_eq!(y.read::<f32>()?, [9.0]);
    Ok(())
}
