//! The fit, and the rates that it gave CUDA's kernels.

use clap::ValueEnum;
use fastrand::Rng;

use super::shapes::Kind;
use super::times::{Timed, Way};
use super::{fit, sweep};
use crate::api::Device;
use crate::backend::Rates;

#[test]
fn every_kind_draws_valid_problems() {
    let mut random = Rng::with_seed(0);
    for kind in Kind::value_variants().repeat(50) {
        kind.draw(&mut random).problem().validate().unwrap();
    }
}

#[test]
fn the_fit_predicts_times_that_it_has_not_seen() {
    let (device, mut random) = (Device::open("cpu").unwrap(), Rng::with_seed(1));
    let truth = Rates { ops_per_ns: 31.0, bytes_per_ns: 2.5, launch_ns: 40_000.0, ..Rates::default() };
    let shapes = Vec::from_iter((0..50).map(|_| {
        let mut timed = Timed::new(Kind::Linear.draw(&mut random));
        for kernel in sweep::kernels_for(&device, timed.shape) {
            let cut = timed.cuts(device.info(), &kernel)[0];
            timed.ways.push(Way { ns: timed.estimate(device.info(), &kernel, cut, &truth), kernel, cut });
        }
        timed
    }));
    let (fitted, held_out) = super::hold_out(&shapes);
    assert_eq!([fitted.len(), held_out.len()], [40, 10]);
    let rates = fit::rates(&device, &fitted);
    for timed in held_out {
        for Way { kernel, cut, ns } in &timed.ways {
            let predicted = timed.estimate(device.info(), kernel, *cut, &rates[&kernel.to_string()]);
            assert!((predicted / ns).ln().abs() < 0.1, "{kernel} takes {ns} and not {predicted}");
        }
    }
}

/// After a change to the kernels or to the model, calibrate again and record other shapes, as docs/architecture.md says.
#[test]
#[cfg(feature = "cuda")]
fn the_planner_picks_well_on_an_h100_for_shapes_that_were_not_fitted() {
    let device = crate::backends::cuda::tests::listed_h100();
    let shapes = super::times::decode(&device, include_str!("../../../tests/planner/h100.csv")).unwrap();
    assert!(shapes.len() >= 30 && shapes.iter().all(|timed| timed.ways.len() >= 10));
    let [mean, worst] = super::standing(&device, None, &Vec::from_iter(&shapes));
    println!("the picks have {mean} of the best speed, and at worst {worst}");
    assert!(mean >= 0.97 && worst >= 0.88);
}
