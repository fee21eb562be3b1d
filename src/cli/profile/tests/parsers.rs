//! Property tests of the flags' values.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::super::shapes::{parse_groups, parse_shape, spell};
use super::super::sweep::{Integers, MAX_PROBLEMS, expand};
use super::super::values::{Dist, FormatWish, Tag};
use crate::base::{MAX_EXTENT, Result};
use crate::spec::Extents;
use crate::verify::Distribution;

fn integers(text: &str, seed: u64) -> Result<Vec<u32>> {
    expand(&[text.parse::<Integers>()?], &mut Rng::with_seed(seed))
}

#[test]
fn randlg2_spreads_evenly_over_the_octaves() {
    let below_1024 = |text| integers(text, 1).unwrap().into_iter().filter(|&value| value < 1024).count();
    assert!((400..600).contains(&below_1024("randlg2:1:1048576:1000")));
    assert!(below_1024("rand:1:1048576:1000") < 10);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn spelt_groups_read_back(groups in prop::collection::vec([0..=MAX_EXTENT, 0..=MAX_EXTENT, 0..=MAX_EXTENT], 1..5)) {
        let groups: Vec<_> = groups.into_iter().map(Extents::from).collect();
        prop_assert_eq!(&*parse_groups(&spell(&groups)).unwrap(), &groups[..]);
    }

    #[test]
    fn every_way_of_typing_a_shape_reads_alike([m, n, k]: [u16; 3], by in "[ \t]{0,2}[xX×][ \t]{0,2}") {
        prop_assert_eq!(parse_shape(&format!("{m}{by}{n}{by}{k}")), Ok([m, n, k].map(usize::from).into()));
    }

    #[test]
    fn a_stray_character_spoils_a_shape(at in 0..=8usize, stray in "[-+.,;*_a-zA-Z\\[\\]]") {
        let mut text = String::from("12x34x56");
        text.insert_str(at, &stray);
        let bracketed = format!("[{text}]");
        prop_assert!(parse_shape(&text).is_err() && parse_groups(&bracketed).is_err());
    }

    #[test]
    fn ranges_are_inclusive(start in 0..100u32, length in 0..100u32, step in 1..9usize) {
        let end = start + length;
        prop_assert_eq!(integers(&format!("{start}:{end}:{step}"), 0), Ok((start..=end).step_by(step).collect()));
    }

    #[test]
    fn random_values_are_multiples_within_their_range(
        kind in "rand|randlg2", min in 1..1000u32, width in 0..i32::MAX as u32 - 2000, multiple in 1..64u32, seed: u64,
    ) {
        let max = min + multiple + width % (1 << (seed % 32));
        let text = format!("{kind}:{min}:{max}:20:{multiple}");
        let values = integers(&text, seed).unwrap();
        prop_assert!(values.len() == 20 && values.iter().all(|x| (min..=max).contains(x) && x % multiple == 0));
        prop_assert_eq!(integers(&text, seed), Ok(values));
    }

    #[test]
    fn any_range_is_refused_or_bounded(text in "(rand:|randlg2:)?-?[0-9]{0,11}(:[0-9]{0,11}){0,4}") {
        prop_assert!(integers(&text, 0).map_or(true, |values| (1..=MAX_PROBLEMS).contains(&values.len())));
    }

    #[test]
    fn distributions_keep_their_parameters(min in -1e6..1e6, width in 0.0..1e6) {
        let max: f64 = min + width;
        let dist: Dist = format!("Uniform, max:{max}, min:{min},scale:-1").parse().unwrap();
        prop_assert_eq!(dist, Dist { distribution: Distribution::Uniform { min, max }, asks_rounding: false });
    }

    #[test]
    fn any_text_is_read_or_refused_with_a_reason(text in "(uniform,|f16:|\\[)?[\\PC:,x*\\]]{0,12}") {
        let errors =
            [parse_groups(&text).err(), text.parse::<Dist>().err(), text.parse::<FormatWish>().err(), text.parse::<Tag>().err()];
        prop_assert!(errors.iter().flatten().all(|error| !error.to_string().is_empty()));
    }
}
