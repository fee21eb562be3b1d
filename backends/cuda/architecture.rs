//! The NVIDIA architectures that kernels can be built for with no device at hand.

use std::fmt;
use std::str::FromStr;

use crate::backend::Kernel;
use crate::base::{Error, Result, error};

/// Each compute capability, with the KiB of shared memory that one block may take.
const KNOWN: [(u32, usize); 11] = [
    (80, 163),
    (86, 99),
    (87, 163),
    (89, 99),
    (90, 227),
    (100, 227),
    (101, 227),
    (103, 227),
    (110, 227),
    (120, 99),
    (121, 99),
];

/// New chips may yet appear among these, and are taken to have the least shared memory of any so far.
const OPEN_GENERATIONS: std::ops::Range<u32> = 100..1000;
const LEAST_KIB: usize = 99;

/// A compute capability, read from `90`, `90a`, `sm_90a` or `9.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    /// Such as 90 for 9.0.
    pub number: u32,
    shared_memory: usize,
}

impl Architecture {
    pub(crate) fn numbered(number: u32) -> Option<Self> {
        let known = KNOWN.into_iter().find(|(known, _)| *known == number).map(|(_, kib)| kib);
        let kib = known.or(OPEN_GENERATIONS.contains(&number).then_some(LEAST_KIB))?;
        Some(Self { number, shared_memory: kib << 10 })
    }

    /// Whether a kernel runs here, and fits the shared memory.
    pub fn runs(self, kernel: &Kernel) -> bool {
        kernel.runs_on(self.number) && kernel.shared_memory <= self.shared_memory
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.number)
    }
}

impl FromStr for Architecture {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replacen('.', "", 1);
        let digits = ["sm_", "sm"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name);
        let digits = digits.strip_suffix(['a', 'f']).unwrap_or(digits);
        digits.parse().ok().and_then(Self::numbered).ok_or_else(|| {
            let known = KNOWN.map(|(number, _)| number.to_string()).join(", ");
            error!(
                InvalidArgument,
                "unknown architecture '{text}'; there are kernels for {known} and later chips"
            )
        })
    }
}
