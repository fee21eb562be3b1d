//! The page's table: each operation, verified and then timed.

use std::error::Error;

use serde_json::{Value, json};
use warpweft::verify::{Report, Setup, Trial};
use warpweft::{DataType, Device, Extents, Operation, Plan, Problem};

use crate::now;

/// Browsers coarsen their clocks, so a timed batch of runs lasts at least this long.
const BATCH_MILLISECONDS: f64 = 200.0;

pub struct Case {
    name: &'static str,
    problem: Problem,
}

pub fn cases(device: &Device) -> [Case; 4] {
    // A software adapter is about a thousand times slower than a GPU.
    let side = if device.info().is_gpu { 2048 } else { 128 };
    let experts = [1, 7, 0, 3, 5].map(|share| [share * side / 16, side, side]);
    [
        ("Grouped GEMM, f16", Problem::new(Operation::Gemm, DataType::F16, experts)),
        ("GEMM + softmax, f16", Problem::new(Operation::Softmax, DataType::F16, [[side, side, side]])),
        ("int4 × int4", Problem::new(Operation::Int4, DataType::S4, [[side, side, side]])),
        ("f16 × 4-bit weights", Problem::new(Operation::W4A16, DataType::F16, [[4, 2 * side, 2 * side]])),
    ]
    .map(|(name, problem)| Case { name, problem })
}

impl Case {
    pub async fn row(&self, device: &Device) -> Value {
        let mut row =
            self.measure(device).await.unwrap_or_else(|error| json!({ "failure": error.to_string() }));
        row["name"] = self.name.into();
        row["groups"] =
            self.problem.groups().iter().map(|group| json!([group.m, group.n, group.k])).collect();
        row
    }

    async fn measure(&self, device: &Device) -> Result<Value, Box<dyn Error>> {
        let mut plan = device.plan(&self.problem)?;
        let mut trial = Trial::new(device, &self.problem, &Setup::new())?;
        let report = verify(&mut plan, &mut trial).await?;
        let operations = |&Extents { m, n, k, .. }| 2.0 * m as f64 * n as f64 * k as f64;
        Ok(json!({
            "kernel": plan.selection().kernel.to_string(),
            "ratio": report.worst_ratio(),
            "operations": self.problem.groups().iter().map(operations).sum::<f64>(),
            "unit": if self.problem.signature().operation == Operation::Int4 { "OP/s" } else { "FLOP/s" },
            "milliseconds": time(device, &mut plan, &mut trial).await?,
        }))
    }
}

/// Runs once, and fails unless the result agrees with the f64 reference.
pub async fn verify(plan: &mut Plan, trial: &mut Trial) -> Result<Report, Box<dyn Error>> {
    plan.run(trial.groups())?;
    let report = trial.check_async().await?;
    if report.passed() { Ok(report) } else { Err(report.to_string().into()) }
}

/// The milliseconds of one run, with its share of submitting the batch and waiting for it.
async fn time(device: &Device, plan: &mut Plan, trial: &mut Trial) -> warpweft::Result<f64> {
    let (mut groups, mut runs) = (trial.groups(), 1);
    loop {
        let start = now();
        (0..runs).try_for_each(|_| plan.run(&mut groups))?;
        device.synchronize_async().await?;
        let elapsed = now() - start;
        if elapsed >= BATCH_MILLISECONDS {
            return Ok(elapsed / f64::from(runs));
        }
        runs *= 2;
    }
}
