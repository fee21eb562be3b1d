//! Block scalings as flags spell them.

use std::fmt;
use std::str::FromStr;

use crate::base::{DataType, Error, Result, Scaling, error};

const NAMED: [(&str, Option<Scaling>); 5] = [
    ("none", None),
    ("tensor", Some(Scaling::PER_TENSOR)),
    ("row", Some(Scaling::PER_LINE)),
    ("mx", Some(Scaling::MX)),
    ("nvfp4", Some(Scaling::NVFP4)),
];

/// One operand's scaling, if it has any: a name, or `LINESxLENGTH[:TYPE]`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ScalingFlag(pub Option<Scaling>);

impl FromStr for ScalingFlag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        if let Some((_, named)) = NAMED.into_iter().find(|&(name, _)| name == text) {
            return Ok(Self(named));
        }
        let (block, data_type) = text.split_once(':').unwrap_or((&text, "f32"));
        let size = |text: &str| if text == "all" { Some(Scaling::WHOLE) } else { text.parse().ok() };
        let scaling = block
            .split_once('x')
            .and_then(|(lines, length)| Some(Scaling::blocks(size(lines)?, size(length)?)));
        let names = NAMED.map(|(name, _)| name).join(", ");
        let scaling = scaling.ok_or_else(|| {
            error!(
                InvalidArgument,
                "unknown scaling '{text}'; give one of {names}, or blocks as in 1x128 or 1x32:ue8m0"
            )
        })?;
        let scaling = scaling.stored_as(scale_type(data_type)?);
        scaling.validate().map(|()| Self(Some(scaling)))
    }
}

/// CUTLASS has its own names for the types of scales.
fn scale_type(name: &str) -> Result<DataType> {
    match name {
        "fue8m0" => Ok(DataType::UE8M0),
        "fue4m3" | "ue4m3" => Ok(DataType::E4M3),
        _ => name.parse(),
    }
}

impl fmt::Display for ScalingFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Scaling::spelling(self.0))
    }
}

/// The scalings of A and B: one for both, `A/B`, or `blockwise`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InputScalings(pub [Option<Scaling>; 2]);

impl InputScalings {
    /// DeepSeek's.
    pub(super) const BLOCKWISE: [Scaling; 2] = [Scaling::blocks(1, 128), Scaling::blocks(128, 128)];
}

impl FromStr for InputScalings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("blockwise") {
            return Ok(Self(Self::BLOCKWISE.map(Some)));
        }
        let (a, b) = text.split_once('/').unwrap_or((text, text));
        Ok(Self([a.parse::<ScalingFlag>()?.0, b.parse::<ScalingFlag>()?.0]))
    }
}

impl fmt::Display for InputScalings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(Scaling::spelling).join("/"))
    }
}
