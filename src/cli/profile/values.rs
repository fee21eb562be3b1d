//! The values of flags that are more than a number.

use std::str::FromStr;

use super::cutlass;
use crate::backend::Raster;
use crate::base::{DataType, Error, Layout, Result, ensure, error};
use crate::spec::{Codes, Zeros};
use crate::verify::Distribution;

pub(super) fn data_type(text: &str) -> Result<DataType> {
    let name = text.trim().to_ascii_lowercase();
    cutlass::refuse_other_type(&name)?;
    // CUTLASS writes e4m3 as fe4m3.
    name.strip_prefix('f').filter(|rest| rest.starts_with('e')).unwrap_or(&name).parse()
}

fn layout(text: &str) -> Result<Layout> {
    match text.to_ascii_lowercase().as_str() {
        "row" | "t" => Ok(Layout::RowMajor),
        "column" | "col" | "n" => Ok(Layout::ColumnMajor),
        name => {
            cutlass::refuse_other_layout(name)?;
            Err(error!(InvalidArgument, "unknown layout '{text}'; the layouts are row, t, column, col, n"))
        }
    }
}

pub(super) fn raster(text: &str) -> Result<Raster> {
    match text.trim().to_ascii_lowercase().replace('-', "_").as_str() {
        "heuristic" | "h" => Ok(Raster::Heuristic),
        "along_m" | "m" => Ok(Raster::AlongM),
        "along_n" | "n" => Ok(Raster::AlongN),
        _ => Err(error!(InvalidArgument, "the raster orders are heuristic, along_m and along_n")),
    }
}

pub(super) fn zeros(text: &str) -> Result<Zeros> {
    let kinds = [Zeros::Symmetric, Zeros::Points, Zeros::Offsets];
    let found = kinds.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| error!(InvalidArgument, "the kinds are symmetric, points and offsets"))
}

pub(super) fn codes(text: &str) -> Result<Codes> {
    let name = text.trim().to_ascii_lowercase();
    let kinds = || Codes::all().filter(|codes| codes.are_packed_beside(DataType::F32));
    let found =
        kinds().find(|codes| name == codes.to_string() || name == format!("{codes:?}").to_lowercase());
    let names = || Vec::from_iter(kinds().map(|codes| codes.to_string())).join(", ");
    found.ok_or_else(|| error!(InvalidArgument, "the kinds are {}", names()))
}

pub(super) fn not_negative(text: &str) -> Result<f64> {
    let value = text.trim().parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value));
    value.ok_or_else(|| error!(InvalidArgument, "it must be a finite number of 0 or more"))
}

/// What a flag says of a type or a layout.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Wish<T> {
    #[default]
    Unsaid,
    Every,
    Only(T),
}

impl<T: Copy> Wish<T> {
    fn parse(text: &str, parse: fn(&str) -> Result<T>) -> Result<Self> {
        match text.trim() {
            "*" | "unknown" => Ok(Self::Every),
            text => parse(text).map(Self::Only),
        }
    }

    pub fn only(self) -> Option<T> {
        if let Self::Only(value) = self { Some(value) } else { None }
    }

    pub fn or(self, other: Self) -> Self {
        if let Self::Unsaid = self { other } else { self }
    }

    /// The values wished for, of `all`.
    pub fn among(self, all: &[T]) -> Vec<T> {
        self.only().map_or_else(|| all.to_vec(), |value| vec![value])
    }
}

/// `type[:layout]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct FormatWish {
    pub data_type: Wish<DataType>,
    pub layout: Wish<Layout>,
    /// The bits of `f8`, `f6` or `f4`, which stand for each narrow type of that width.
    pub width: Option<usize>,
    /// Whether it is `void`, as a C that is not read may be.
    pub is_void: bool,
}

impl FormatWish {
    /// Itself, or one for each type of its width.
    pub fn spelt_out(self) -> Vec<Self> {
        let Some(width) = self.width else { return vec![self] };
        let types =
            DataType::ALL.into_iter().filter(|data_type| data_type.is_narrow() && data_type.bits() == width);
        types.map(|data_type| Self { data_type: Wish::Only(data_type), ..self }).collect()
    }
}

impl FromStr for FormatWish {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, layout) = match text.split_once(':') {
            Some((name, rest)) => (name, Wish::parse(rest, layout)?),
            None => (text, Wish::Unsaid),
        };
        let operand = Self { layout, ..Self::default() };
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            name @ ("f8" | "f6" | "f4") => Self { width: name[1..].parse().ok(), ..operand },
            "void" => Self { is_void: true, ..operand },
            _ => Self { data_type: Wish::parse(name, data_type)?, ..operand },
        })
    }
}

/// `--dist`. Parameters that are left out have CUTLASS's defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Dist {
    pub distribution: Distribution,
    /// Whether it asks for CUTLASS's rounding to a few binary places.
    pub asks_rounding: bool,
}

impl FromStr for Dist {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.to_ascii_lowercase();
        let mut parts = text.split(',').map(str::trim);
        let kind = parts.next().unwrap_or_default();
        let (keys, mut values, make): (_, _, fn([f64; 2]) -> _) = match kind {
            "uniform" => (["min", "max"], [-4.0, 4.0], |[min, max]| Distribution::Uniform { min, max }),
            "gaussian" => {
                (["mean", "stddev"], [0.0, 4.0], |[mean, stddev]| Distribution::Gaussian { mean, stddev })
            }
            "sequential" => {
                (["start", "delta"], [0.0, 4.0], |[start, delta]| Distribution::Sequential { start, delta })
            }
            "identity" => {
                let reason =
                    "an identity would hide most faults, so operands are uniform, gaussian or sequential";
                return Err(error!(Unsupported, "{reason}"));
            }
            _ => return Err(error!(InvalidArgument, "'{kind}' is not uniform, gaussian or sequential")),
        };
        let mut asks_rounding = false;
        for part in parts {
            let unknown =
                || error!(InvalidArgument, "{kind} takes {}:X and {}:X, not '{part}'", keys[0], keys[1]);
            let (key, value) =
                if part == "integer" { ("scale", "0") } else { part.split_once(':').ok_or_else(unknown)? };
            let value: f64 = value.trim().parse().map_err(|_| unknown())?;
            match key.trim() {
                "scale" => asks_rounding = value >= 0.0,
                "pnza" | "pnzb" | "pnzc" => {
                    ensure!(
                        value == 1.0,
                        Unsupported,
                        "operands are dense, so their share of nonzeros can only be 1"
                    );
                }
                key => values[keys.iter().position(|&known| known == key).ok_or_else(unknown)?] = value,
            }
        }
        let distribution: Distribution = make(values);
        distribution.validate().map(|()| Self { distribution, asks_rounding })
    }
}

/// `key:value`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tag {
    pub key: String,
    pub value: String,
}

impl FromStr for Tag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.contains(char::is_control), InvalidArgument, "a tag cannot hold control characters");
        let pair = text.split_once(':').filter(|(key, _)| !key.trim().is_empty());
        let (key, value) = pair.ok_or_else(|| error!(InvalidArgument, "write a tag as key:value"))?;
        Ok(Self { key: key.trim().into(), value: value.trim().into() })
    }
}
