//! Tasks under this backend's limits, and its own sines. The conformance suite covers the other results.

use super::limits::with_small_bindings;
use super::open;
use crate::DataType::{BF16, E4M3, F32, I32, S4};
use crate::backends::wgpu::runtime::tier::Tier;
use crate::spec::task::{Choose, Route};
use crate::spec::{Role, Routing, Task};
use crate::{Device, ErrorKind, Gemm, Matrix, Pairing, Problem, Result, Scaling, Step, Timing, bf16};

/// The bytes that each task leaves, for seeded `[heads, tokens, size]` that lie token by token.
fn results(device: &Device, [heads, tokens, size]: [usize; 3]) -> Result<Vec<Vec<u8>>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut floats = |shape: [usize; 2]| {
        device.upload(
            &Vec::from_iter((0..shape[0] * shape[1]).map(|_| bf16::from_f32(random.f32() - 0.5))),
            shape,
        )
    };
    let shape = [tokens, heads * size];
    let (x, mut stream, gains) = (floats(shape)?, floats(shape)?, floats([1, size])?);
    let (x, mut y) = (x.view().split_heads(heads)?, device.zeros(BF16, shape)?);
    let (residual, output) = (stream.view_mut().split_heads(heads)?, y.view_mut().split_heads(heads)?);
    device.run_step(Step::add_rms_norm(x, residual, &gains, 1e-6, output))?;

    let frequencies =
        device.upload(&Vec::from_iter((1..=size / 2).map(|pair| 1.0 / pair as f32)), [1, size / 2])?;
    let positions = device.upload(&Vec::from_iter(0..tokens as i32), [1, tokens])?;
    device.run_step(Step::rope(
        y.view_mut().split_heads(heads)?,
        &frequencies,
        &positions,
        Pairing::Halves,
    ))?;

    let mut matrices = vec![stream, y];
    for (data_type, scaling) in [(S4, Scaling::PER_LINE), (E4M3, Scaling::blocks(1, 128))] {
        let (mut codes, mut scales) =
            (device.zeros(data_type, x.shape())?, device.zeros(F32, scaling.shape(x.shape()))?);
        device.run_step(Step::quantize_rows(x, &mut codes, &mut scales, scaling))?;
        matrices.extend([codes, scales]);
    }
    matrices.iter().map(Matrix::read_bytes).collect()
}

#[test]
fn cutting_for_bindings_the_grid_and_the_watchdog_changes_no_bit() {
    let (mut small_grid, mut hasty) = (open(Tier::Baseline), open(Tier::Baseline));
    small_grid.runtime.bounds.grid_side = 3;
    (hasty.runtime.bounds.submission_ns, hasty.runtime.bounds.compute_units) = (1.0, 2);
    let [whole, small_grid, hasty] = [open(Tier::Baseline), small_grid, hasty].map(Device::from_backend);
    let cutters = [with_small_bindings(), small_grid, hasty];
    for extents in [[5, 150, 144], [5, 150, 141], [300, 2, 144]] {
        let expected = results(&whole, extents).unwrap();
        assert!(expected.iter().all(|bytes| bytes.iter().any(|&byte| byte != 0)));
        for (index, device) in cutters.iter().enumerate() {
            assert!(results(device, extents).unwrap() == expected, "device {index}, {extents:?}");
        }
    }
}

#[test]
fn choosing_in_one_dispatch_gives_what_two_steps_give_however_often_and_however_cut() -> Result<()> {
    let mut small_grid = open(Tier::Auto);
    small_grid.runtime.bounds.grid_side = 7;
    let (device, cpu) = (Device::from_backend(small_grid), Device::open("cpu")?);
    let (mut random, routing) = (fastrand::Rng::with_seed(1), Routing::softmax(5));
    for [tokens, experts, columns] in [[11, 5, 4104], [2, 300, 9], [2, 300, 9]] {
        // Any order of adding these is exact.
        let mut draw = |rows| Vec::from_iter((0..rows * columns).map(|_| f32::from(random.i8(-2..3)) / 4.0));
        let (x, router) = (draw(tokens), draw(experts));
        let operands = |device: &Device| -> Result<_> {
            let [x, router] = [&x, &router].map(|rows| device.upload(rows, [rows.len() / columns, columns]));
            Ok([x?, router?, device.zeros(I32, [tokens, 5])?, device.zeros(F32, [tokens, 5])?])
        };
        let ([x, router, mut ids, mut weights], found) = (operands(&cpu)?, operands(&device)?);
        let mut logits = cpu.zeros(F32, [tokens, experts])?;
        cpu.run(Gemm::new(&x, router.t(), &mut logits))?;
        cpu.run_step(Step::route(&logits, routing, &mut ids, &mut weights))?;

        let route = Route { experts, logits: F32, bias: None, routing };
        let roles = [Role::Input, Role::Router, Role::Output, Role::OutputShares];
        let views = roles.into_iter().zip(found.iter().map(Matrix::view));
        device.run_step(Step::task(Task::Choose(Choose { columns, data_type: F32, route }), views))?;
        assert_eq!(found[2].read::<i32>()?, ids.read::<i32>()?);
        for (found, right) in found[3].read::<f32>()?.into_iter().zip(weights.read::<f32>()?) {
            assert!((found - right).abs() <= 1e-5 * right + 1e-30, "{found} against {right}");
        }
    }
    Ok(())
}

#[test]
fn a_row_past_a_binding_or_the_loop_limit_is_refused() {
    let mut limited = open(Tier::Baseline);
    limited.runtime.bounds.abilities.loop_limit = Some(105);
    for (device, cause) in
        [(with_small_bindings(), "binding limit"), (Device::from_backend(limited), "loop limit")]
    {
        let (x, mut y) = (device.zeros(F32, [1, 40_001]).unwrap(), device.zeros(F32, [1, 40_001]).unwrap());
        let error = device.run_step(Step::rms_norm(&x, &x, 1e-6, &mut y)).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_longest_row_of_a_bare_device_stays_within_the_loop_limit() {
    let device = Device::from_backend(open(Tier::Baseline));
    // It is odd, so that it takes the shader with the shorter sweeps, and its largest value comes last.
    let mut row = vec![bf16::ONE; (1 << 26) - 257];
    *row.last_mut().unwrap() = bf16::from_f32(7.0);
    let x = device.upload(&row, [1, row.len()]).unwrap();
    let (mut codes, mut scale) = (device.zeros(S4, x.shape()).unwrap(), device.zeros(F32, [1, 1]).unwrap());
    device.run_step(Step::quantize_rows(&x, &mut codes, &mut scale, Scaling::PER_LINE)).unwrap();
    let codes = codes.read_bytes().unwrap();
    assert!(matches!(codes.split_last(), Some((0x07, rest)) if rest.iter().all(|&pair| pair == 0x11)));
}

#[test]
fn sines_and_cosines_are_right_far_from_zero() {
    let (device, mut random) = (Device::from_backend(open(Tier::Auto)), fastrand::Rng::with_seed(2));
    let in_binade = |index: u32| f32::from_bits((index % 255) << 23 | random.u32(..) & 0x807F_FFFF);
    let mut angles = Vec::from_iter((0..255 * 64).map(in_binade));
    angles[..4].copy_from_slice(&[0.0, 16_777_216.0, f32::INFINITY, f32::NAN]);
    let mut points = device.upload(&[1.0f32, 0.0].repeat(angles.len()), [1, 2 * angles.len()]).unwrap();
    let (frequencies, one) =
        (device.upload(&angles, [1, angles.len()]).unwrap(), device.upload(&[1], [1, 1]).unwrap());
    device.run_step(Step::rope(&mut points, &frequencies, &one, Pairing::Neighbours)).unwrap();
    for (angle, point) in angles.into_iter().map(f64::from).zip(points.read::<f32>().unwrap().chunks(2)) {
        let [x, y] = [point[0], point[1]].map(f64::from);
        let error = match angle.abs() <= 2f64.powi(24) {
            true => (x - angle.cos()).hypot(y - angle.sin()),
            false => (x.hypot(y) - 1.0).abs(),
        };
        assert!(
            if angle.is_finite() { error < 2f64.powi(-22) } else { x.is_nan() && y.is_nan() },
            "{angle:e}: {error:e}"
        );
    }
}

#[test]
fn a_task_is_timed_by_running_it() {
    let device = Device::from_backend(open(Tier::Auto));
    let x = device.upload(&[7.0f32, -1.0], [1, 2]).unwrap();
    let (mut codes, mut scale) = (device.zeros(S4, [1, 2]).unwrap(), device.zeros(F32, [1, 1]).unwrap());
    let gemm = Gemm::quantize_rows(&x, &mut codes, &mut scale);
    let times =
        device.plan(&Problem::of(&gemm).unwrap()).unwrap().time(&mut [gemm], &Timing::new(4, 3)).unwrap();
    assert!(times.len() == 3 && times.iter().all(|time| !time.is_zero()));
    assert_eq!(codes.read_bytes().unwrap(), [0xF7]);
}
