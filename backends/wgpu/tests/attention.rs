//! Attention under this backend's limits. The conformance suite covers its results.

use super::limits::with_small_bindings;
use super::open;
use crate::DataType::F32;
use crate::backends::wgpu::runtime::tier::Tier;
use crate::{Attention, Device, ErrorKind, Lengths, Result};

/// Of 20 sequences that each have two heads of so many tokens.
fn attended(device: &Device, tokens: usize) -> Result<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let x = device.upload(&Vec::from_iter((0..40 * tokens * 8).map(|_| random.f32())), [40, tokens, 8])?;
    let (mut y, lengths) = (device.zeros(F32, x.shape())?, device.upload(&Vec::from_iter(0..20), [1, 20])?);
    let x = x.view().stacked_heads(2)?;
    device.run_step(
        Attention::new(x, x, x, y.view_mut().stacked_heads(2)?).lengths(Lengths::new().keys(&lengths)),
    )?;
    y.read_bytes()
}

#[test]
fn cutting_for_the_grid_and_the_watchdog_changes_no_bit() {
    let (mut small_grid, mut hasty) = (open(Tier::Baseline), open(Tier::Baseline));
    (small_grid.runtime.bounds.grid_side, hasty.runtime.bounds.submission_ns) = (3, 1.0);
    let [whole, cut @ ..] =
        [open(Tier::Baseline), small_grid, hasty].map(|it| attended(&Device::from_backend(it), 70).unwrap());
    assert!(whole.iter().any(|&byte| byte != 0) && cut.iter().all(|bytes| *bytes == whole));
}

#[test]
fn a_tensor_past_a_binding_is_refused_by_name() {
    let error = attended(&with_small_bindings(), 700).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("queries spans"), "{error}");
}
