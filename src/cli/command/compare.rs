//! `warpweft compare`: the three operations on every backend, verified and timed.

use crate::base::DataType;
use crate::cli::{Comparison, print};
use crate::spec::{Operation, Problem};
use crate::verify::{Setup, Trial};
use anyhow::{Result, ensure};

/// The tokens that each expert receives, in relative terms: uneven, and none at all for one.
const EXPERT_LOADS: [usize; 8] = [9, 3, 0, 5, 7, 1, 4, 3];

/// Makes a problem. Every size but the head dimension grows with the argument.
type Sizing = fn(usize) -> Problem;

/// A GPU needs large problems to show its speed, and a software adapter would take minutes on them.
const GPU_SCALE: usize = 8;

pub fn main(backend: Option<&str>) -> Result<()> {
    let mut comparison = Comparison::open(backend)?;
    let operations: [(_, Sizing); 3] =
        [("grouped", experts), ("softmax", attention_scores), ("int4", int4_layer)];
    for (label, problem) in operations {
        comparison.add(label, |device| {
            let scale = if device.info().is_gpu { GPU_SCALE } else { 1 };
            Trial::new(device, &problem(scale), &Setup::new())
        });
    }
    print(&comparison)?;
    ensure!(comparison.passed(), "not every operation passed");
    Ok(())
}

fn experts(scale: usize) -> Problem {
    let groups = EXPERT_LOADS.map(|load| [16 * load * scale, 256 * scale, 256 * scale]);
    Problem::new(Operation::Gemm, DataType::BF16, groups)
}

fn attention_scores(scale: usize) -> Problem {
    let (heads, tokens, head_dimension) = (4, 256 * scale, 128);
    Problem::new(Operation::Softmax, DataType::F16, [[heads, tokens, tokens, head_dimension]])
}

fn int4_layer(scale: usize) -> Problem {
    Problem::new(Operation::Int4, DataType::S4, [[256 * scale, 512 * scale, 512 * scale]])
}
