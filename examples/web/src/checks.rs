//! What the page runs for `?checks`: a browser's WGSL compiler is stricter than naga.

use std::collections::HashSet;

use serde_json::Value;
use warpweft::backend::Capability;
use warpweft::manifest::{Kernel, Strategy};
use warpweft::quant::{Codes, Zeros};
use warpweft::verify::{Setup, Trial};
use warpweft::{DataType, Device, Operation, Options, Problem, Scaling, Signature, Sizes, Timing};

use crate::formats::nearest_format;
use crate::showcase::verify;
use crate::{Outcome, verdict};

/// One kernel, forced on one form of sizes.
pub struct Check {
    kernel: Kernel,
    /// Of its weights, if it has any.
    codes: Option<Codes>,
    sizes: Sizes,
}

/// A few kernels that between them have every [feature](features), and then each form of sizes on the device.
pub fn shaders(device: &Device) -> Vec<Check> {
    let mut candidates = Vec::new();
    for kernel in device.kernels() {
        candidates
            .extend(kinds_of_code(kernel).into_iter().map(|codes| (kernel, codes, features(kernel, codes))));
    }
    // Small tiles compile sooner, and the last of equals is taken.
    candidates.sort_by_key(|(kernel, ..)| std::cmp::Reverse(kernel.tile[0] * kernel.tile[1]));
    let (mut covered, mut checks) = (HashSet::<&String>::new(), Vec::new());
    loop {
        let gain = |features: &[String]| features.iter().filter(|feature| !covered.contains(feature)).count();
        let best = candidates.iter().max_by_key(|(.., features)| gain(features));
        let Some(&(kernel, codes, ref features)) = best.filter(|(.., features)| gain(features) > 0) else {
            break;
        };
        covered.extend(features);
        checks.push(Check { kernel: kernel.clone(), codes, sizes: Sizes::Host });
    }
    let gemm = checks
        .iter()
        .find(|check| check.kernel.signature.operation == Operation::Gemm && check.kernel.alignment < 8);
    let kernel = gemm.expect("every device has a GEMM for unaligned operands").kernel.clone();
    let forms = [Sizes::RaggedRows, Sizes::MaskedRows, Sizes::RaggedK, Sizes::LiveShapes];
    checks.extend(forms.map(|sizes| Check { kernel: kernel.clone(), codes: None, sizes }));
    checks
}

fn kinds_of_code(kernel: &Kernel) -> Vec<Option<Codes>> {
    let takes = |&codes: &Codes| {
        let group_size = nearest_format(codes, kernel.scale_span(), Zeros::Symmetric).group_size();
        kernel.capabilities.contains(&Capability::Weights(codes)) && group_size >= Some(kernel.scale_span())
    };
    match kernel.signature.operation {
        Operation::W4A16 => Codes::all().filter(takes).map(Some).collect(),
        _ => vec![None],
    }
}

/// The choices that each put other WGSL in a kernel, or other constants in it.
fn features(kernel: &Kernel, codes: Option<Codes>) -> Vec<String> {
    let Kernel { family, strategy, tile: [rows, columns, _], .. } = kernel;
    let Signature { operation, a, b, d, .. } = kernel.signature;
    let is_aligned = kernel.alignment > a.data_type.bits().div_ceil(8);
    let loader = match operation {
        Operation::W4A16 => format!("weights by {}", kernel.scale_span()),
        Operation::Int4 => "s4".to_owned(),
        Operation::Narrow => "narrow floats".to_owned(),
        _ => "floats".to_owned(),
    };
    // One shader serves all the narrow types.
    let [input, output] = [a.data_type, d].map(|it| if it.is_narrow() { DataType::E4M3 } else { it });
    let mut features = vec![
        format!("{family} runs {operation}"),
        format!("{family} finishes by {strategy:?}"),
        format!("{family} loads {loader}, aligned: {is_aligned}"),
        format!("{family} has tiles of {rows}x{columns}"),
        format!("A is {input}, aligned: {is_aligned}"),
        format!("A is {}", a.layout),
        format!("B is {}", b.layout),
        format!("D is {output}"),
        format!("the codes are {codes:?}"),
    ];
    if operation == Operation::Int4 {
        features.push(format!("int4 is scaled: {}", d.is_wide_float()));
    }
    features
}

impl Check {
    pub async fn row(&self, device: &Device) -> Value {
        let codes = self.codes.map(|codes| format!(", codes: {codes}")).unwrap_or_default();
        verdict(&self.kernel.to_string(), &format!("sizes: {:?}{codes}", self.sizes), self.run(device).await)
    }

    async fn run(&self, device: &Device) -> Outcome {
        let (problem, setup) = self.pose();
        let mut plan = device.with_options(Options::new().kernel(&self.kernel)).plan(&problem)?;
        verify(&mut plan, &mut Trial::new(device, &problem, &setup)?).await.map(drop)
    }

    /// A batch that spills over one tile in every direction, with each extra that the operation takes.
    fn pose(&self) -> (Problem, Setup) {
        let Self { kernel, codes, sizes } = self;
        let Signature { operation, a, b, d, .. } = kernel.signature;
        let unit = (kernel.alignment * 8 / a.data_type.bits()).max(1);
        let [m, n, k] = kernel.tile.map(|extent| (extent as usize + 3).next_multiple_of(unit));
        let n = match operation {
            Operation::Quantize => 1,
            _ if kernel.strategy == Some(Strategy::OnePass) => kernel.tile[1] as usize - unit,
            _ => n,
        };
        let problem = Problem::new(operation, a.data_type, [[2, m, n, k]]);
        let problem = problem.b_type(b.data_type).layouts(a.layout, b.layout).d_type(d).sizes(*sizes);
        let setup = Setup::new().offset(unit);
        let setup = if d.is_wide_float() { setup.alpha(0.25).beta(2.0) } else { setup };
        if let Some(codes) = *codes {
            let format = nearest_format(codes, kernel.scale_span(), Zeros::Points);
            let is_reordered = unit == 1 && codes == Codes::Integers;
            return (problem.weights(if is_reordered { format.with_reordering() } else { format }), setup);
        }
        match operation {
            Operation::Int4 => (problem, setup.int4_scales([d.is_wide_float(); 2])),
            Operation::Narrow => {
                let problem = problem.a_scales(Scaling::MX).b_scales(Scaling::blocks(16, 16));
                (if d.is_narrow() { problem.d_scales(Scaling::NVFP4) } else { problem }, setup)
            }
            Operation::Softmax | Operation::LogSoftmax => (problem.causal(), setup),
            Operation::LogSumExp => (problem, setup.picking()),
            _ => (problem, setup),
        }
    }
}

/// Calls that must give an error, where a hang or a panic would be the easy thing.
pub async fn errors(device: &Device) -> warpweft::Result<Vec<Value>> {
    let problem = Problem::new(Operation::Gemm, DataType::F32, [[2, 4, 4, 4]]).sizes(Sizes::RaggedRows);
    let mut plan = device.plan(&problem)?;
    let mut trial = Trial::new(device, &problem, &Setup::new().sizes([3, 1]))?;
    let matrix = device.upload(&[1.0f32], [1, 1])?;
    let mut rows = vec![
        refusal("Device::auto", Device::auto(), "open_async"),
        refusal("Device::synchronize", device.synchronize(), "synchronize_async"),
        refusal("Matrix::read", matrix.read::<f32>(), "read_async"),
        refusal("Trial::check", trial.check(), "check_async"),
        refusal("Plan::time", plan.time(&mut [trial.groups()], &Timing::new(1, 1)), "blocks"),
        refusal(
            "a matrix past 32-bit addresses",
            device.zeros(DataType::F32, [1 << 16, 1 << 16]),
            "too large",
        ),
    ];
    plan.run(trial.groups())?;
    rows.push(refusal("bad sizes on the device", device.synchronize_async().await, "group 1"));
    Ok(rows)
}

fn refusal<T>(name: &str, outcome: warpweft::Result<T>, cause: &str) -> Value {
    let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
    let names_cause = message.contains(cause).then_some(());
    verdict(
        name,
        &message,
        names_cause.ok_or_else(|| format!("expected an error that names '{cause}'").into()),
    )
}
