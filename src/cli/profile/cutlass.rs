//! The choices that cutlass_profiler offers and warpweft does not, each with the reason.

use clap::Arg;
use clap::builder::PossibleValue;

use crate::base::{Result, ensure, error};

/// Flags that change nothing here: they take only the values that say what warpweft does anyway.
struct Fixed {
    /// Each flag's name, and then its aliases.
    flags: &'static [&'static [&'static str]],
    values: &'static [&'static str],
    reason: &'static str,
}

const FIXED: [Fixed; 10] = [
    Fixed {
        flags: &[&["gemm-kind"]],
        values: &["universal", "gemm", "grouped"],
        reason: "every kernel is universal and grouped, and none is complex or sparse",
    },
    Fixed {
        flags: &[&["split-k-mode"]],
        values: &["serial"],
        reason: "the parts of K are added in order within one launch, which is the serial mode",
    },
    Fixed {
        flags: &[&["warps-m", "warp-count::m"], &["warps-n", "warp-count::n"], &["warps-k", "warp-count::k"]],
        values: &[],
        reason: "a kernel's warps follow from its tile; choose by --cta_m, --cta_n and --cta_k",
    },
    Fixed {
        flags: &[
            &["inst-m", "instruction-shape::m"],
            &["inst-n", "instruction-shape::n"],
            &["inst-k", "instruction-shape::k"],
        ],
        values: &[],
        reason: "a kernel's instruction follows from its family and types; choose by --kernels or --op_class",
    },
    Fixed {
        flags: &[&["enable-sm90-mixed-dtype-shuffle-test"]],
        values: &["false", "f", "0"],
        reason: "4-bit weights have one layout on a device, which --operation=W4A16Gemm runs",
    },
    Fixed {
        flags: &[&["sm-count"]],
        values: &["0"],
        reason: "kernels always take all of the multiprocessors",
    },
    Fixed {
        flags: &[&["initialization", "initialization-enabled"]],
        values: &["true", "t", "1"],
        reason: "operands are always filled, since a kernel's speed depends on their values",
    },
    Fixed {
        flags: &[&["initialization-provider"]],
        values: &["host", "reference_host"],
        reason: "operands are made on the host, so that a seed gives the same on every backend",
    },
    Fixed { flags: &[&["library-algo-mode"]], values: &["default"], reason: NO_LIBRARIES },
    Fixed { flags: &[&["library-algos"]], values: &[], reason: NO_LIBRARIES },
];
const NO_LIBRARIES: &str = "cuBLAS and cuDNN are never called";

pub(super) fn fixed_flags() -> impl Iterator<Item = Arg> {
    FIXED.into_iter().flat_map(|Fixed { flags, values, reason }| {
        let check = move |text: &str| match values.iter().any(|value| value.eq_ignore_ascii_case(text.trim()))
        {
            true => Ok(()),
            false => Err(reason),
        };
        flags.iter().map(move |names| {
            let flag = Arg::new(names[0]).long(names[0]).aliases(&names[1..]).value_name("VALUE").hide(true);
            flag.num_args(0..=1).default_missing_value("true").value_delimiter(',').value_parser(check)
        })
    })
}

/// The hidden ones are known only to be refused with a reason.
pub(super) fn providers() -> Vec<PossibleValue> {
    let others = ["cublas", "cudnn", "host", "device"].map(|name| PossibleValue::new(name).hide(true));
    ["cutlass", "warpweft"].map(PossibleValue::new).into_iter().chain(others).collect()
}

pub(super) fn one_device(text: &str) -> Result<u32> {
    ensure!(!text.contains(','), Unsupported, "a sweep runs on one device; start one for each");
    text.trim().parse().map_err(|_| error!(InvalidArgument, "it must be a device's number, from 0"))
}

/// Refuses a type, in lower case, that CUTLASS knows and no operand here has.
pub(super) fn refuse_other_type(name: &str) -> Result<()> {
    const REAL: [&str; 13] =
        ["b1", "u2", "u4", "u8", "u16", "u32", "u64", "s2", "s8", "s16", "s64", "tf32", "f64"];
    const ALSO_COMPLEX: [&str; 5] = ["f16", "bf16", "f32", "s4", "s32"];
    let is_complex =
        name.strip_prefix('c').is_some_and(|part| REAL.contains(&part) || ALSO_COMPLEX.contains(&part));
    ensure!(
        !REAL.contains(&name) && !is_complex,
        Unsupported,
        "there are no {name} kernels; the inputs are f16, bf16, f32, s4, e4m3, e5m2, e3m2, e2m3 and e2m1"
    );
    ensure!(
        !matches!(name, "fue8m0" | "fue4m3"),
        Unsupported,
        "{name} is a type of scales, as in --scaling=1x32:{name}"
    );
    ensure!(
        !matches!(name, "f8" | "f6" | "f4" | "void"),
        InvalidArgument,
        "{name} is for --A, --B, --C and --D; this flag takes one type, such as e4m3 or f32"
    );
    Ok(())
}

/// Refuses a layout, in lower case, that CUTLASS knows and no operand here has.
pub(super) fn refuse_other_layout(name: &str) -> Result<()> {
    const TENSORS: [&str; 8] =
        ["nchw", "ncdhw", "nhwc", "ndhwc", "nc32hw32", "nc64hw64", "c32rsk32", "c64rsk64"];
    let is_interleaved = matches!(name.split_once('k'), Some(("n" | "t", "2" | "4" | "16" | "32" | "64")));
    ensure!(
        !is_interleaved && !TENSORS.contains(&name),
        Unsupported,
        "there are no {name} kernels; operands are plain matrices, by row or by column"
    );
    Ok(())
}
