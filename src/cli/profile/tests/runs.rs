//! Whole runs on a [`Spy`], through the calls that the command makes.

use std::fs;

use clap::{CommandFactory, Parser};

use super::super::record::Disposition::{self, *};
use super::super::{Profile, ProfileArgs, Results};
use super::spy::{Log, Spy};
use crate::backend::Kernel;
use crate::cli::exit_status;
use crate::cli::flags::respell_flags;
use crate::{DataType, Operation, Options, Problem, Raster, Result, Tuning};

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: ProfileArgs,
}

fn try_profile(spy: Spy, flags: &str) -> (Result<Results>, Log) {
    let line =
        format!("profile --operation=gemm --m=32 --n=32 --k=32 --A=f32:row --B=f32:col --D=f32 {flags}");
    let args = Line::try_parse_from(respell_flags(&Line::command(), line.split_whitespace())).unwrap().args;
    let (device, log) = spy.open();
    let results = Profile::new(args).and_then(|profile| profile.run(&device));
    (results, std::mem::take(&mut log.lock().unwrap()))
}

fn profile(spy: Spy, flags: &str) -> (Results, Log) {
    let (results, log) = try_profile(spy, flags);
    (results.unwrap(), log)
}

/// The dispositions, and the command's exit status.
fn outcome(spy: Spy, flags: &str) -> (Vec<Disposition>, u8) {
    let (results, _) = profile(spy, flags);
    let status = results.verdict().map_or_else(|error| exit_status(&error), |()| 0);
    (results.records.iter().map(|record| record.disposition).collect(), status)
}

fn skewed(skew: fn(&Kernel) -> f32) -> Spy {
    let mut spy = Spy::new();
    spy.skew = skew;
    spy
}

fn wrong_in_small_tiles() -> Spy {
    skewed(|kernel| if kernel.tile[0] == 32 { 1.01 } else { 1.0 })
}

#[test]
fn a_wrong_kernel_is_incorrect_with_status_1() {
    for provider in ["host", "device", "cublas,device,host"] {
        let flags = format!("--kernels=simd --verification-providers={provider}");
        assert_eq!(outcome(wrong_in_small_tiles(), &flags), (vec![Passed, Passed, Incorrect], 1));
    }
    let (results, _) = profile(wrong_in_small_tiles(), "--cta_m=32 --verbose=false");
    assert!(results.to_string().contains("row 0, column 0: found"), "{results}");
    assert_eq!(outcome(skewed(|_| f32::NAN), ""), (vec![Failed], 1));
}

#[test]
fn either_flag_selects_the_looser_rule() {
    for (flags, expected) in [
        ("", Incorrect),
        ("--epsilon=0.01", Passed),
        ("--epsilon=0.001", Incorrect),
        ("--nonzero-floor=0.001", Passed),
        ("--epsilon=0.001 --nonzero-floor=1000", Passed),
        ("--verification-enabled=false", NotVerified),
    ] {
        assert_eq!(outcome(skewed(|_| 1.01), flags).0, [expected], "{flags}");
    }
}

#[test]
fn a_device_with_one_kernel_cannot_check_itself() {
    let lone = || {
        let mut spy = Spy::new();
        spy.kernels.retain(|kernel| kernel.tile[0] == 32);
        spy
    };
    let flags = "--verification-providers=device";
    assert!(profile(lone(), flags).0.to_string().contains("no other kernel"));
    assert_eq!(outcome(lone(), flags), (vec![NotVerified], 0));
    assert_eq!(outcome(lone(), &format!("{flags} --verification-required")), (vec![Failed], 1));
}

#[test]
fn only_an_incorrect_run_saves_its_workspace() {
    for (spy, files) in [(Spy::new(), 0), (skewed(|_| 2.0), 1)] {
        let folder = tempfile::tempdir().unwrap();
        outcome(spy, &format!("--save-workspace=incorrect --workspace-folder={}", folder.path().display()));
        assert_eq!(folder.path().read_dir().unwrap().count(), files);
    }
}

#[test]
fn older_reports_outlast_a_sweep_in_which_nothing_ran() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["out.gemm.csv", "out.gemm.junit.xml"].map(|name| folder.path().join(name));
    let mentions = |word| files.each_ref().map(|file| fs::read_to_string(file).unwrap().contains(word));
    let outputs = format!("--output={0}/out --junit-output={0}/out", folder.path().display());
    let lost = || skewed(|_| f32::NAN);
    assert_eq!((outcome(lost(), &outputs), mentions("failed")), ((vec![Failed], 1), [true; 2]));
    assert_eq!((outcome(Spy::new(), &outputs).1, mentions("passed")), (0, [true; 2]));
    for (spy, flags) in [(lost(), ""), (Spy::new(), "--cluster_k=2")] {
        let (results, _) = profile(spy, &format!("{outputs} {flags}"));
        assert!(results.verdict().is_err() && results.to_string().contains("is as it was"), "{results}");
        assert_eq!(mentions("passed"), [true; 2]);
    }
    assert_eq!((outcome(skewed(|_| 2.0), &outputs).1, mentions("incorrect")), (1, [true; 2]));
}

#[test]
fn a_panic_in_mid_sweep_keeps_the_rows_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("--kernels=simd --output={}/out", folder.path().display());
    let sweep =
        || profile(skewed(|kernel| if kernel.tile[0] == 32 { panic!("planted") } else { 1.0 }), &flags);
    assert!(std::panic::catch_unwind(sweep).is_err());
    assert_eq!(
        fs::read_to_string(folder.path().join("out.gemm.csv")).unwrap().matches(",passed,").count(),
        2
    );
}

#[test]
fn a_class_or_a_capability_narrows_the_planners_choice() {
    let tile = |flags| {
        let mut spy = Spy::new();
        for kernel in &mut spy.kernels {
            kernel.architectures = Some(if kernel.tile[0] == 512 { 90..=90 } else { 80..=89 });
            if kernel.tile[0] == 128 {
                (kernel.backend, kernel.family) = ("wgpu", "coop");
            }
        }
        let results = try_profile(spy, &format!("--mode=dry_run {flags}")).0.ok()?;
        let [record] = &results.records[..] else { panic!("{flags} gave several rows") };
        Some(record.kernel.as_ref()?.tile[0])
    };
    for (flags, expected) in [
        ("--op_class=tensorop", Some(128)),
        ("--op_class=wmma --min_cc=50 --max_cc=1024", Some(128)),
        ("--op_class=simt --max_cc=86", Some(32)),
        ("--min_cc=90", Some(512)),
        ("--compute-capability=90", Some(512)),
        ("--max_cc=75", None),
    ] {
        assert_eq!(tile(flags), expected, "{flags}");
    }
}

#[test]
#[cfg(all(feature = "cuda", feature = "wgpu"))]
fn each_family_has_its_class() {
    use super::super::allowed::OpClass::{Simt, TensorOp};
    let kernels = crate::manifest::all();
    for (pattern, class) in [
        ("cuda_wgmma", TensorOp),
        ("cuda_mma_gemm_f16", TensorOp),
        ("cuda_mma_gemm_f32", Simt),
        ("cuda_mma_quantize", Simt),
        ("wgpu_coop", TensorOp),
        ("wgpu_tiled", Simt),
    ] {
        let kernel = kernels.iter().find(|kernel| kernel.matches(pattern)).unwrap();
        assert_eq!(
            [Simt, TensorOp].map(|each| each.holds(kernel)),
            [Simt, TensorOp].map(|each| each == class)
        );
    }
}

#[test]
fn timing_flags_reach_the_device() {
    let timed = |flags| {
        let mut spy = Spy::new();
        // A copy of the operands is 12 KiB.
        spy.info.cache_bytes = 24 << 10;
        let (results, log) = profile(spy, flags);
        assert_eq!(results.records[0].seconds(), Some(100e-6));
        let (timing, copies) = *log.timings.last().unwrap();
        (log.launches - 1, timing.calls, timing.graph, copies)
    };
    assert_eq!(timed(""), (10, 100, false, 7));
    assert_eq!(timed("--warmup-iterations=3 --profiling-iterations=9 --workspace-count=2"), (3, 9, false, 2));
    assert_eq!(timed("--profiling-duration=25 --use-cuda-graphs=true"), (10, 250, true, 7));
    assert_eq!(timed("--profiling-duration=25 --profiling-iterations=5").1, 5);
    assert_eq!(timed("--profiling-iterations=0 --min-iterations=500").1, 500);
    assert!(profile(Spy::new(), "--profiling-enabled=false").1.timings.is_empty());
}

#[test]
fn schedule_flags_reach_the_device() {
    let mut spy = Spy::new();
    spy.kernels.iter_mut().for_each(|kernel| kernel.capabilities.push(crate::backend::Capability::SplitK));
    let (_, log) = profile(spy, "--raster_order=N --swizzle_size=2 --split_k_slices=3 --use_pdl=false,1");
    let seen = log.compiled.iter().map(|selection| {
        let order = selection.schedule.order;
        (order.raster(), order.swizzle, order.splits, selection.overlap)
    });
    assert_eq!(Vec::from_iter(seen), [false, true].map(|overlap| (Raster::AlongN, 2, 3, overlap)));
    assert!(profile(Spy::new(), "").1.compiled[0].overlap);
}

#[test]
fn a_cluster_that_cannot_launch_falls_back() {
    let ran = |can_launch, flags: &str| {
        let mut spy = Spy::new().clustered();
        spy.can_launch = can_launch;
        let records = profile(spy, flags).0.records;
        records
            .iter()
            .find(|record| record.disposition == Passed)
            .map(|record| record.kernel.as_ref().unwrap().cluster)
    };
    let all: fn(&Kernel) -> bool = |_| true;
    let no_2x1: fn(&Kernel) -> bool = |kernel| kernel.cluster != [2, 1];
    assert_eq!([ran(all, ""), ran(no_2x1, "")], [Some([2, 1]), Some([1, 1])]);
    for way in ["", "--kernels=simd", "--enable-best-kernel-for-fixed-shape"] {
        let ran = |can_launch, flags| {
            ran(can_launch, &format!("{way} --warmup-iterations=0 --workspace-count=1 {flags}"))
        };
        assert_eq!(ran(all, "--cluster_n=2 --cluster_k=1 --cluster_m_fallback=1"), Some([1, 2]));
        assert_eq!(ran(no_2x1, "--cluster_m=2"), None);
        assert_eq!(ran(no_2x1, "--cluster_m=2 --cluster_n_fallback=2"), Some([1, 2]));
        assert_eq!(ran(all, "--cluster_m=4 --cluster_m_fallback=2"), Some([2, 1]));
    }
}

#[test]
fn the_search_reports_the_fastest_kernel_that_is_right() {
    let mut spy = wrong_in_small_tiles();
    spy.microseconds = |selection| {
        let order = selection.schedule.order;
        selection.kernel.tile[0] + u32::from((order.raster(), order.swizzle) != (Raster::AlongN, 4))
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.json");
    let (results, log) =
        profile(spy, &format!("--enable-best-kernel-for-fixed-shape --save-tuning={}", path.display()));
    assert_eq!(log.timings.len(), 3 * 2 * 4);
    assert_eq!(Vec::from_iter(results.records.iter().map(|record| record.disposition)), [Incorrect, Passed]);
    assert!(results.verdict().is_err());
    assert_eq!(Tuning::load(path), Tuning::from_json(SAMPLE));
}

#[test]
fn sizes_that_cannot_fit_are_refused_before_any_allocation() {
    let mut spy = Spy::new();
    spy.info.memory_bytes = Some(1 << 20);
    let (results, log) = try_profile(spy, "--m=65536");
    assert_eq!((exit_status(&results.unwrap_err()), log.allocations), (2, 0));
}

/// A file of format version 1, which every later release must read.
const SAMPLE: &str = include_str!("tuning-v1.json");

#[test]
fn plans_follow_a_tuning_where_it_can_serve() {
    let planned = |spy: Spy, text: &str, options: Options, m: usize| {
        let device = spy.open().0.with_options(Options::new().tuning(Tuning::from_json(text).unwrap()));
        let plan = device
            .with_options(options)
            .plan(&Problem::new(Operation::Gemm, DataType::F32, [[m, 32, 32]]))
            .unwrap();
        (plan.selection().kernel.tile[0], plan.selection().schedule.order.swizzle)
    };
    let (tuned, untuned) =
        ((128, 4), planned(Spy::new(), &Tuning::new().to_json().unwrap(), Options::new(), 32));
    assert_ne!(tuned, untuned);
    assert_eq!([17, 32].map(|m| planned(Spy::new(), SAMPLE, Options::new(), m)), [tuned; 2]);
    assert_eq!(planned(Spy::new(), SAMPLE, Options::new(), 33).1, untuned.1);
    assert_eq!(planned(Spy::new(), SAMPLE, Options::new().swizzle(2), 32), (128, 2));
    assert_eq!(planned(Spy::new(), SAMPLE, Options::new().kernels_matching("512x512"), 32), (512, untuned.1));
    for (from, to) in [("spy", "another"), ("simd", "gone"), ("\"splits\": 1", "\"splits\": 2")] {
        assert_eq!(planned(Spy::new(), &SAMPLE.replace(from, to), Options::new(), 32), untuned, "{to}");
    }
    let mut spy = Spy::new();
    spy.can_launch = |kernel| kernel.tile[0] != 128;
    assert_eq!(planned(spy, SAMPLE, Options::new(), 32).1, untuned.1);
}

#[test]
fn a_forced_name_does_not_match_a_longer_one() {
    let mut spy = Spy::new();
    let problem = Problem::new(Operation::Int4, DataType::S4, [[32, 32, 32]]);
    let mut plain =
        spy.kernels.iter().find(|kernel| kernel.signature == problem.signature()).unwrap().clone();
    let aligned = Kernel { alignment: 16, ..plain.clone() };
    plain.cost.penalty_ns = 1e9;
    spy.kernels = vec![aligned, plain.clone()];
    let device = spy.open().0;
    let alignment = |options| device.with_options(options).select(&problem).unwrap().kernel.alignment;
    assert_eq!(
        [Options::new().kernels_matching(plain.to_string()), Options::new().kernel(&plain)].map(alignment),
        [16, 1]
    );
}
