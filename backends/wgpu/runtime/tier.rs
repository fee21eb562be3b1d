//! How much of an adapter is used.

use std::{env, fmt};

use wgpu::Features;

use crate::base::{Result, error};

const VARIABLE: &str = "WARPWEFT_WGPU_TIER";

/// Each tier but `Auto` holds the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// The highest that works.
    Auto,
    /// What WebGPU promises everywhere: the default limits and no optional feature.
    Baseline,
    /// The adapter's own limits, and whichever it has of f16, `dot4I8Packed` and timestamps.
    Extended,
    /// Also subgroups and their cooperative matrices, which are experimental in wgpu.
    Cooperative,
}

impl Tier {
    const ALL: [Self; 4] = [Self::Auto, Self::Baseline, Self::Extended, Self::Cooperative];

    /// What the cooperative tier cannot do without.
    pub const MATRIX_FEATURES: Features =
        Features::SHADER_F16.union(Features::SUBGROUP).union(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);

    pub fn from_env() -> Result<Self> {
        Self::parse(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
    }

    pub fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::Auto);
        }
        Self::ALL.into_iter().find(|tier| tier.to_string().eq_ignore_ascii_case(text.trim())).ok_or_else(
            || {
                let known = Self::ALL.map(|tier| tier.to_string()).join(", ");
                error!(InvalidArgument, "{VARIABLE}={text} names no tier; the tiers are {known}")
            },
        )
    }

    /// The features that it uses where the adapter has them.
    pub fn features(self) -> Features {
        let extended = Features::TIMESTAMP_QUERY | Features::SHADER_F16;
        match self {
            Self::Baseline => Features::empty(),
            Self::Extended => extended,
            Self::Auto | Self::Cooperative => extended | Self::MATRIX_FEATURES,
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
