//! What the manifest lists and the planner chooses, held against `recorded.txt`.
//!
//! A change that means to move these runs the test with `RECORD=1`, and shows the difference in its commit.

#[path = "../common/listing.rs"]
mod listing;

use std::fmt::Write;
use std::{env, fs};

use fastrand::Rng;
use warpweft::manifest::{self, Kernel};
use warpweft::quant::{WeightFormat, Zeros};
use warpweft::{Device, DeviceInfo, Operation, Problem, Scaling, Signature, Sizes};

use listing::Listing;

const RECORD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/planner/recorded.txt");
const PROBLEMS: usize = 120;

/// The length of a list, and its FNV-1a hash.
fn digest(lines: impl Iterator<Item = String>) -> String {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    let add = |(count, hash), line: String| (count + 1, line.bytes().chain(*b"\n").fold(hash, mix));
    let (count, hash) = lines.fold((0, 0xCBF2_9CE4_8422_2325), add);
    format!("{count} {hash:016x}")
}

fn random_problem(random: &mut Rng, signatures: &[Signature]) -> Problem {
    let operation = random.choice([
        Operation::Gemm,
        Operation::Softmax,
        Operation::LogSoftmax,
        Operation::LogSumExp,
        Operation::Int4,
        Operation::W4A16,
        Operation::Quantize,
        Operation::Narrow,
        Operation::Gemm,
        Operation::W4A16,
    ]);
    let fitting =
        Vec::from_iter(signatures.iter().filter(|signature| Some(signature.operation) == operation));
    let Signature { operation, a, b, d, .. } = *random.choice(fitting).unwrap();
    let sizes = match operation {
        Operation::Quantize => Sizes::Host,
        Operation::Gemm | Operation::Int4 | Operation::W4A16 if random.u8(..3) == 0 => Sizes::RaggedRows,
        _ => random.choice([Sizes::Host, Sizes::Host, Sizes::MaskedRows]).unwrap(),
    };
    let (count, unit) =
        (if sizes == Sizes::Host { random.usize(1..4) } else { 1 }, random.choice([1, 64, 64]).unwrap());
    let groups = Vec::from_iter((0..count).map(|_| {
        let mut extent = |bits: u32| {
            let largest = 1usize << random.u32(..=bits);
            random.usize(1..=largest)
        };
        let [batch, m, n, k] = [extent(3), extent(13), unit * extent(8), unit * extent(8)];
        [batch, m, if operation == Operation::Quantize { 1 } else { n }, k]
    }));
    let problem =
        Problem::new(operation, a.data_type, groups).layouts(a.layout, b.layout).b_type(b.data_type);
    let problem = problem.d_type(d).sizes(sizes);
    match operation {
        Operation::W4A16 => {
            let formats = [
                WeightFormat::mxfp4(),
                WeightFormat::per_channel(),
                WeightFormat::grouped(128).with_zeros(Zeros::Points),
                WeightFormat::grouped(32).with_reordering(),
            ];
            problem.weights(random.choice(formats).unwrap())
        }
        Operation::Narrow => {
            problem.b_scales(random.choice([Scaling::MX, Scaling::blocks(128, 128)]).unwrap())
        }
        Operation::Softmax if random.bool() => problem.causal(),
        _ => problem,
    }
}

fn describe() -> std::result::Result<String, std::fmt::Error> {
    let (signatures, kernels, mut text) = (Vec::from_iter(Signature::all()), manifest::all(), String::new());
    writeln!(text, "signatures {}", digest(signatures.iter().map(Signature::to_string)))?;
    type Serves = fn(&Kernel) -> bool;
    let devices: [(&str, u32, Serves); 5] = [
        ("sm_90", 132, |kernel| kernel.runs_on(90)),
        ("sm_89", 128, |kernel| kernel.runs_on(89) && kernel.shared_memory <= 99 << 10),
        ("wgpu", 80, |kernel| kernel.backend == "wgpu"),
        ("wgpu-baseline", 12, |kernel| {
            kernel.backend == "wgpu" && !["coop", "dot4"].contains(&kernel.family)
        }),
        ("cpu", 8, |kernel| kernel.backend == "cpu"),
    ];
    for (name, units, serves) in devices {
        let own = Vec::from_iter(kernels.iter().filter(|kernel| serves(kernel)).cloned());
        let entry = |kernel: &Kernel| format!("{kernel} {:?} {}", kernel.level, kernel.shared_memory);
        writeln!(text, "{name} kernels {}", digest(own.iter().map(entry)))?;
        let mut info = DeviceInfo::new("catalogue", name);
        info.compute_units = units;
        let (device, mut random) = (Device::from_backend(Listing(info, own)), Rng::with_seed(units.into()));
        for _ in 0..PROBLEMS {
            let problem = random_problem(&mut random, &signatures);
            let selection = device.select(&problem).unwrap_or_else(|error| panic!("{problem:?}: {error}"));
            let tiles = selection
                .tiles()
                .map(|tile| format!("{:?}", (tile.group, tile.batch, tile.rows, tile.columns)));
            let (first, kernel, bytes) = (problem.groups()[0], &selection.kernel, selection.workspace_bytes);
            writeln!(text, "{name} {first}: {kernel}, {bytes} bytes, tiles {}", digest(tiles))?;
        }
    }
    Ok(text)
}

#[test]
#[cfg_attr(not(all(feature = "cuda", feature = "wgpu")), ignore = "the record has every backend's kernels")]
fn kernels_and_selections_are_as_recorded() {
    let found = describe().unwrap();
    if env::var_os("RECORD").is_some() {
        fs::write(RECORD, &found).unwrap();
    }
    let recorded = fs::read_to_string(RECORD).unwrap();
    found.lines().zip(recorded.lines()).for_each(|(found, recorded)| assert_eq!(found, recorded));
    assert_eq!(found.lines().count(), recorded.lines().count());
}
