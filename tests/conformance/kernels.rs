//! Every configuration in a device's manifest, forced by name.

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;
use warpweft::backend::Capability;
use warpweft::manifest::{Kernel, Level, Strategy};
use warpweft::quant::{Codes, Zeros};
use warpweft::verify::{Distribution, Setup};
use warpweft::{DataType, Device, Layout, Operation, Problem, Scaling};

use crate::formats::nearest_format;
use crate::properties::problem_of;
use crate::support::*;

/// The kernels beyond the planner's that are tried. There are thousands.
const SAMPLED: usize = 16;

/// One test for each of the planner's configurations, and for a sample of the other kernels.
pub fn tests(device: &Device) -> Vec<Test> {
    let (planned, mut others): (Vec<_>, Vec<_>) =
        device.kernels().iter().partition(|kernel| kernel.level <= Level::Planned);
    let mut configurations = BTreeMap::<_, Vec<_>>::new();
    for kernel in planned {
        let Kernel { signature, family, tile, cluster, alignment, .. } = *kernel;
        let has_scales = matches!(signature.operation, Operation::W4A16 | Operation::Narrow);
        let scale_span = if has_scales { kernel.scale_span() } else { 0 };
        // Softmax and its logarithm share their configurations, and take turns like the types.
        let kind = kernel.strategy.map_or(signature.operation.to_string(), |strategy| strategy.to_string());
        // The size of an aligned load follows from the types. So do the depth of a step and the stages, but for a 16-bit GEMM.
        let is_aligned = alignment > signature.a.data_type.bits().div_ceil(8);
        // A tile that is deeper than it is high has the more lines when they run across K.
        let is_gemm = signature.operation == Operation::Gemm;
        let is_deep = is_gemm && tile[2] > tile[0];
        let across_k = is_deep && signature.a.layout == Layout::ColumnMajor;
        let key = (
            (kind, across_k),
            family,
            [tile[0], tile[1]],
            (
                cluster,
                if is_gemm && signature.a.data_type != DataType::F32 {
                    [tile[2], kernel.stages]
                } else {
                    [0; 2]
                },
            ),
            is_aligned,
            scale_span,
            codes_of(kernel).next().map(|codes| (codes as u8, signature.a.data_type == DataType::F32)),
        );
        configurations.entry(key).or_default().push(kernel);
    }
    let compiles_slowly = device.info().backend == "cuda";
    let choose = |(number, mut kernels): (usize, Vec<&Kernel>)| {
        // The other modules compile these anyway.
        let is_shared = |kernel: &&Kernel| {
            kernel.level == Level::Default && kernel.signature.a.data_type == DataType::BF16
        };
        if compiles_slowly
            && kernels[0].signature.operation != Operation::Gemm
            && kernels.iter().any(is_shared)
        {
            kernels.retain(is_shared);
        }
        test("kernels", kernels[number * 7 % kernels.len()])
    };
    Rng::with_seed(0).shuffle(&mut others);
    let sample = others.into_iter().take(SAMPLED).map(|kernel| test("large::kernels", kernel));
    configurations.into_values().enumerate().map(choose).chain(sample).collect()
}

fn codes_of(kernel: &Kernel) -> impl Iterator<Item = Codes> {
    kernel.capabilities.iter().filter_map(|capability| match capability {
        Capability::Weights(codes) => Some(*codes),
        _ => None,
    })
}

fn test(module: &str, kernel: &Kernel) -> Test {
    let kernel = kernel.clone();
    Test::new(format!("{module}::{kernel}"), move |target| force(target, &kernel))
}

fn force(target: &Target, kernel: &Kernel) -> Result<()> {
    let (name, signature) = (kernel.to_string(), kernel.signature);
    let [rows, columns] = [0, 1].map(|axis| (kernel.tile[axis] * kernel.cluster[axis]) as usize);
    let depth = (kernel.tile[2] * (kernel.stages + 1)) as usize;
    // Extents are multiples of the kernel's alignment, and the offset leaves the operands no more.
    let unit = aligned_elements(signature, kernel.alignment);
    let widest = match signature.operation {
        Operation::Quantize => 1,
        _ if kernel.strategy == Some(Strategy::OnePass) => columns - 3,
        _ => columns + 11,
    };
    let groups = [[1, rows + 5, widest, depth + 3], [1, 0, 8, 8], [2, 7, 9, 40], [1, 9, 7, 0]];
    let groups = groups.map(|[batch, m, n, k]: [usize; 4]| {
        let round = |extent: usize, contiguous| extent.next_multiple_of(if contiguous { unit } else { 1 });
        let (a, b) = (signature.a.layout, signature.b.layout);
        [
            batch,
            round(m, a == Layout::ColumnMajor),
            round(n.min(widest), b == Layout::RowMajor),
            round(k, true),
        ]
    });
    let splits = if kernel.splits_k() { 3 } else { 1 };
    let [(first, plain), (second, elaborate)] = cases(kernel, problem_of(signature, groups));
    let mut runs = vec![(first, plain, 1, false), (second, elaborate, splits, false)];
    if kernel.streams_k() {
        // A lone group, which travels without a table.
        let [(lone, setup), _] = cases(kernel, problem_of(signature, [groups[0]]));
        runs.push((lone, setup, 1, true));
    }
    for (problem, setup, splits, streams) in runs {
        let device = target.with(|options| options.kernel(&name).splits(splits).stream_k(streams));
        assert_eq!(verify(&device, &problem, &setup)?, name);
    }
    Ok(())
}

/// A plain form of a problem and an elaborate one, with whatever the kernel's operation takes.
fn cases(kernel: &Kernel, problem: Problem) -> [(Problem, Setup); 2] {
    let (signature, unit) = (kernel.signature, aligned_elements(kernel.signature, kernel.alignment));
    let plain = Setup::new().offset(unit);
    let exact =
        plain.clone().distribution(Distribution::SmallIntegers).d_layout(Layout::ColumnMajor).padding(unit);
    let exact = if signature.d.is_wide_float() { exact.alpha(0.25).beta(2.0) } else { exact };
    let with_zeros = |zeros| {
        let codes = codes_of(kernel).next().unwrap_or_default();
        let format = nearest_format(codes, kernel.scale_span(), zeros);
        // Reordered weights gather single elements of A, which only the least aligned kernels do.
        let may_reorder = unit == 1 && !matches!(codes, Codes::Int3 | Codes::Int5 | Codes::Int6);
        problem.clone().weights(if zeros == Zeros::Offsets && may_reorder {
            format.with_reordering()
        } else {
            format
        })
    };
    let (first, second, elaborate) = match signature.operation {
        Operation::W4A16 => (with_zeros(Zeros::Points), with_zeros(Zeros::Offsets), exact),
        Operation::Int4 => (problem.clone(), problem, exact.int4_scales([signature.d.is_wide_float(); 2])),
        Operation::Narrow => {
            let span = kernel.scale_span();
            let taken = |types: [DataType; 2]| types[usize::from(!kernel.takes_scales(types[0]))];
            let [usual, other] =
                [[DataType::F32, DataType::E4M3], [DataType::UE8M0, DataType::F32]].map(taken);
            let [of_a, of_b] = [1, 128].map(|lines| Scaling::blocks(lines, span).stored_as(usual));
            let blockwise = problem.clone().a_scales(of_a).b_scales(of_b);
            let fine = problem.b_scales(Scaling::blocks(1, span).stored_as(other));
            match signature.d.is_narrow() {
                true => (
                    blockwise.d_scales(Scaling::NVFP4),
                    fine.d_scales(Scaling::MX),
                    exact.d_layout(Layout::RowMajor),
                ),
                false => (blockwise, fine, exact),
            }
        }
        Operation::Softmax | Operation::LogSoftmax => (problem.clone(), problem.causal(), exact),
        Operation::LogSumExp => (problem.clone(), problem.causal(), exact.picking()),
        _ => (problem.clone(), problem, exact),
    };
    [(first, plain), (second, elaborate)]
}
