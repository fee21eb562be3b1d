//! Ranges of integers, and the Cartesian products that lists of values form.

use std::str::FromStr;

use fastrand::Rng;

use crate::base::{Error, MAX_EXTENT, Result, ensure, error};

/// The most problems that one command may sweep.
pub(super) const MAX_PROBLEMS: usize = 100_000;

/// One entry of a list of integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Integers {
    Steps {
        start: u32,
        step: u32,
        count: u32,
    },
    /// `multiple` times a number from `least` to `most`.
    Random {
        least: u32,
        most: u32,
        multiple: u32,
        count: u32,
        logarithmic: bool,
    },
}

/// A size or a count: digits alone, up to the largest extent.
pub(super) fn integer(text: &str) -> Result<u32> {
    let text = text.trim();
    let is_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    ensure!(is_digits, InvalidArgument, "'{text}' is not a whole number of 0 or more");
    let value = text.parse().ok().filter(|&value: &u32| value as usize <= MAX_EXTENT);
    value.ok_or_else(|| error!(Overflow, "{text} is too large; the limit is {MAX_EXTENT}"))
}

impl FromStr for Integers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let numbers = |text: &str| text.split(':').map(integer).collect::<Result<Vec<_>>>();
        match text.split_once(':') {
            Some((kind @ ("rand" | "randlg2"), rest)) => match numbers(rest)?[..] {
                [min, max, count] => Self::random(kind, [min, max], count, 1),
                [min, max, count, multiple] => Self::random(kind, [min, max], count, multiple),
                _ => Err(error!(InvalidArgument, "write {kind}:min:max:count[:multiple]")),
            },
            _ => match numbers(&text)?[..] {
                [only] => Self::steps(only, only, 1),
                [start, end] => Self::steps(start, end, 1),
                [start, end, step] => Self::steps(start, end, step),
                _ => Err(error!(InvalidArgument, "write start:end[:step]")),
            },
        }
    }
}

impl Integers {
    fn steps(start: u32, end: u32, step: u32) -> Result<Self> {
        ensure!(step > 0, InvalidArgument, "the step must be at least 1");
        ensure!(start <= end, InvalidArgument, "the range ends at {end}, before its start at {start}");
        Ok(Self::Steps { start, step, count: (end - start) / step + 1 })
    }

    fn random(kind: &str, [min, max]: [u32; 2], count: u32, multiple: u32) -> Result<Self> {
        let logarithmic = kind == "randlg2";
        ensure!(count > 0 && multiple > 0, InvalidArgument, "the count and the multiple must be at least 1");
        ensure!(min > 0 || !logarithmic, InvalidArgument, "randlg2 must start at 1 or more");
        let (least, most) = (min.div_ceil(multiple), max / multiple);
        ensure!(least <= most, InvalidArgument, "no multiple of {multiple} lies from {min} to {max}");
        Ok(Self::Random { least, most, multiple, count, logarithmic })
    }

    fn count(self) -> u32 {
        let (Self::Steps { count, .. } | Self::Random { count, .. }) = self;
        count
    }

    fn value(self, index: u32, random: &mut Rng) -> u32 {
        match self {
            Self::Steps { start, step, .. } => start + index * step,
            Self::Random { least, most, multiple, logarithmic: false, .. } => {
                multiple * random.u32(least..=most)
            }
            Self::Random { least, most, multiple, .. } => {
                let drawn = f64::from(least) * (f64::from(most + 1) / f64::from(least)).powf(random.f64());
                multiple * (drawn as u32).clamp(least, most)
            }
        }
    }
}

/// Every value of a list.
pub(super) fn expand(list: &[Integers], random: &mut Rng) -> Result<Vec<u32>> {
    expect_problems(list.iter().map(|entry| u128::from(entry.count())).sum())?;
    let places = list.iter().flat_map(|&entry| (0..entry.count()).map(move |index| (entry, index)));
    Ok(places.map(|(entry, index)| entry.value(index, random)).collect())
}

pub(super) fn expect_problems(count: u128) -> Result<()> {
    ensure!(
        count <= MAX_PROBLEMS as u128,
        InvalidArgument,
        "the sweep has at least {count} problems, and the limit is {MAX_PROBLEMS}"
    );
    Ok(())
}

/// A Cartesian product, built one axis at a time. Later axes vary faster.
pub(super) struct Sweep<T>(pub Vec<T>);

impl<T: Clone> Sweep<T> {
    pub fn of(first: T) -> Self {
        Self(vec![first])
    }

    /// Repeats each item with each of `values` set in it. No values leave the items as they are.
    pub fn by<V: Clone>(self, values: &[V], set: impl Fn(&mut T, V)) -> Result<Self> {
        if values.is_empty() {
            return Ok(self);
        }
        expect_problems(self.0.len() as u128 * values.len() as u128)?;
        let vary = |item: &T, value: &V| {
            let mut item = item.clone();
            set(&mut item, value.clone());
            item
        };
        Ok(Self(self.0.iter().flat_map(|item| values.iter().map(|value| vary(item, value))).collect()))
    }
}
