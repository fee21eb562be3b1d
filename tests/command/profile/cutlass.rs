//! Every flag and name in cutlass_profiler's help for its GEMMs is honoured, or refused with the reason.

use std::fs;

use super::{SMALL, columns, folder, refused};
use crate::harness::{Folder, INPUT, assert_mentions, expect_status};

/// Each word of these runs, beside [`SMALL`].
const ACCEPTED: &str = "
    --help --version --device-info --devices=0 --device=0 --compute-capability=90 --llc-capacity=64 --sm-count=0
    --mode=profile --mode=dry_run --mode=dry --mode=enumerate --mode=trace --function=Gemm
    --operation=gemm --operation=grouped_gemm --operation=GroupedGemm --operation=blockwise_gemm
    --operation=blockwiseGemm --operation=block_scaled_gemm --operation=blockScaledGemm
    --kernels=f16_f16_f32_32x --operation_names=f16_f16_f32_32x --ignore-kernels=512x
    --error-on-no-match --error-if-nothing-is-profiled
    --initialization=true --initialization-enabled=true --initialization-provider=host --seed=1
    --dist=uniform,min:0,max:3,scale:-1 --dist=uniform,integer --dist=sequential,start:0,delta:1,scale:0
    --dist=gaussian,mean:0,stddev:3,pnzA:1,pnzB:1,pnzC:1 --library-algo-mode=default
    --workspace-count=2 --profiling-iterations=2 --profiling-duration=1 --min-iterations=1 --warmup-iterations=1
    --sleep-duration=1 --profiling-enabled=false --use-cuda-graphs=true --providers=cutlass
    --enable-best-kernel-for-fixed-shape=false --enable-kernel-performance-search=false
    --verification-enabled=false --verification-required=true --epsilon=0.1 --nonzero-floor=0.1
    --save-workspace=never --save-workspace=incorrect --save-workspace=always
    --verification-providers=cublas,cudnn,device,host
    --append=true --output=out --junit-output=out --print-kernel-before-running=true --report-not-run=true
    --tags=a:b --verbose=false --sort-results --sort-results=true --sort-results-flops-per-byte=true
    --sort-results-flops-per-sec=true
    --gemm_kind=universal --gemm_kind=gemm --gemm_kind=grouped --problem-size::m=1 --problem-size::n=1
    --problem-size::k=1 --num_groups=2 --batch_count=2 --batch-count=2 --alpha=2 --beta=2 --epilogue::alpha=2
    --epilogue::beta=2 --split_k_mode=serial --split-k-mode=serial --split_k_slices=1 --split-k-slices=1
    --raster_order=heuristic,along_m,along_n,H,M,N --raster-order=along_m --swizzle_size=2 --swizzle-size=2
    --use_pdl=true,false,t,f --use-pdl=1 --enable_sm90_mixed_dtype_shuffle_test=false
    --enable-sm90-mixed-dtype-shuffle-test=false --runtime_input_datatype_a=e4m3,e5m2,e3m2,e2m3,e2m1
    --runtime_input_datatype_b=e4m3 --runtime-input-datatype::a=e4m3 --runtime-input-datatype::b=e4m3
    --scale_vec_size_m=1 --scale_vec_size_n=16 --scale_vec_size_k=16 --scale-vec-size-m=1 --scale-vec-size-n=16
    --scale-vec-size-k=16 --op_class=simt --opcode-class=simt --accum=f32 --accumulator-type=f32
    --cta_m=32 --cta_n=64 --cta_k=256 --threadblock-shape::m=32 --threadblock-shape::n=64
    --threadblock-shape::k=256 --stages=1 --threadblock-stages=1 --cluster_m=1 --cluster_n=1 --cluster_k=1
    --cluster-shape::m=1 --cluster-shape::n=1 --cluster-shape::k=1 --cluster_m_fallback=1 --cluster_n_fallback=1
    --cluster_k_fallback=1 --cluster-shape-fallback::m=1 --cluster-shape-fallback::n=1
    --cluster-shape-fallback::k=1 --min_cc=50 --minimum-compute-capability=50 --max_cc=1024
    --maximum-compute-capability=1024
    --A=f16,bf16,f32,fe4m3,fe5m2,fe3m2,fe2m3,fe2m1,f8,f6,f4,FE4M3,*,unknown --C=void
    --B=f16:row,f16:t,f16:column,f16:col,f16:n,f16:*,f16:unknown";

/// The start of a flag, its ends, and the reason for which each is refused.
const REFUSED: &[(&str, &str, &str)] = &[
    (
        "--operation=",
        "eq_gemm rank_k RankK rank_2k trmm symm conv2d conv3d spgemm SparseGemm",
        "kernels only for",
    ),
    ("--gemm_kind=", "planar_complex planar_complex_array spgemm", "none is complex or sparse"),
    ("--split_k_mode=", "parallel serial,parallel", "within one launch"),
    ("--op_class=", "sptensorop", "no sparse kernels"),
    ("--warps_", "m=2 n=2 k=1", "follow from its tile"),
    ("--warp-count::", "m=2 n=2 k=1", "follow from its tile"),
    ("--inst_", "m=16 n=8 k=16", "follows from its family"),
    ("--instruction-shape::", "m=16 n=8 k=16", "follows from its family"),
    ("--enable_sm90_mixed_dtype_shuffle_test=", "true", "one layout"),
    ("--devices=", "0,1", "one device"),
    ("--sm-count=", "64", "all of the multiprocessors"),
    ("--initialization", "=false -enabled=false", "always filled"),
    ("--initialization-provider=", "device", "made on the host"),
    ("--library-algo", "-mode=best -mode=matching s=1:4", "never called"),
    ("--providers=", "cublas cudnn host device cutlass,cublas", "own kernels"),
    ("--dist=", "identity", "hide most faults"),
    ("--dist=gaussian,", "pnzA:0.5 pnzB:0.5 pnzC:0.5", "dense"),
    ("--A=", "b1 u2 u4 u8 u16 u32 u64 s2 s8 s16 s64 tf32 f64", "there are no"),
    ("--A=c", "f16 bf16 f32 tf32 f64 u2 u4 u8 u16 u32 u64 s2 s4 s8 s16 s32 s64", "there are no"),
    ("--A=", "fue8m0 fue4m3", "a type of scales"),
    ("--A=f16:", "nk2 tk2 nk4 tk4 nk16 tk16 nk32 tk32 nk64 tk64", "plain matrices"),
    ("--A=f16:", "nchw ncdhw nhwc ndhwc nc32hw32 nc64hw64 c32rsk32 c64rsk64", "plain matrices"),
    ("--", "A=void B=void D=void", "only C"),
    ("--C=void --beta=", "1", "nothing for --beta"),
    ("--A=f8 --runtime_input_datatype_a=", "e2m1 f16", "of 8 bits"),
    ("--min_cc=90 --", "max_cc=80 compute-capability=80", "from 90 to 80"),
];

#[test]
fn what_has_a_meaning_here_runs() {
    for flag in ACCEPTED.split_whitespace() {
        expect_status(&mut folder().profile(&format!("{SMALL} {flag}")), 0);
    }
}

#[test]
fn the_rest_is_refused_with_the_reason() {
    for (start, ends, reason) in REFUSED {
        ends.split(' ').for_each(|end| refused(&format!("{SMALL} {start}{end}"), 2, &[reason]));
    }
}

#[test]
fn flags_have_their_effects() {
    for (report, flags, names, expected) in [
        ("gemm", "--A=fe4m3:row --B=fe2m1:column", "A B", &["e4m3:row e2m1:column"][..]),
        ("gemm", "--A=f6", "A", &["e3m2:row", "e2m3:row"]),
        ("gemm", "--A=f8 --runtime_input_datatype_a=e5m2", "A", &["e5m2:row"]),
        ("int4_gemm", "--A=s4 --C=void --D=s32", "D Disposition", &["s32:row passed"]),
        ("gemm", "--scaling=1x32:fue8m0/1x16:fue4m3", "scaling", &["1x32:ue8m0/1x16:e4m3"]),
        ("blockwise_gemm", "--operation=blockwise_gemm", "scaling", &["1x128:f32/128x128:f32"]),
        ("block_scaled_gemm", "--operation=block_scaled_gemm --A=f4", "scaling", &["1x32:ue8m0/1x32:ue8m0"]),
        (
            "block_scaled_gemm",
            "--operation=block_scaled_gemm --scaling=nvfp4",
            "scaling",
            &["1x16:e4m3/1x16:e4m3"],
        ),
        (
            "gemm",
            "--scale_vec_size_m=2 --scale_vec_size_n=4 --scale_vec_size_k=16",
            "scaling",
            &["2x16:f32/4x16:f32"],
        ),
        ("gemm", "--mode=trace --verification-providers=cublas", "Disposition Runtime", &["passed "]),
        ("gemm", "--llc-capacity=0 --profiling-iterations=9", "workspace-count", &["1"]),
        ("gemm", "--llc-capacity=2 --profiling-iterations=9", "Bytes workspace-count", &["1792 4"]),
        ("gemm", "--m=64,1 --sort-results", "m", &["1", "8", "64"]),
        (
            "gemm",
            "--A=f16:t --B=f16:n --D=f16 --cta_m=128 --report-not-run",
            "cta_m Disposition",
            &["128 passed", "512 not_run", "32 not_run"],
        ),
    ] {
        assert_eq!(columns(report, &format!("--m=8 --n=16 --k=32 {flags}"), names), expected, "{flags}");
    }
    for class in ["tensorop", "wmmatensorop", "wmma"] {
        refused(&format!("{SMALL} --op_class={class}"), 1, &["no kernel is of that --op_class"]);
    }
    refused(
        &format!("{SMALL} --ignore-kernels=512x --cluster_k=2 --report-not-run"),
        1,
        &["nothing could run"],
    );
    let printed = |flags| expect_status(&mut folder().profile(flags), 0).stdout;
    assert_mentions(&printed("--version"), &[env!("CARGO_PKG_VERSION")]);
    assert_mentions(&printed("--device-info --backend=cpu"), &["runs on"]);
}

#[test]
fn a_kernels_file_adds_to_the_patterns() {
    let folder = Folder::with_bytes("\u{FEFF}# tiles\r\n_128x\r\n".as_bytes());
    let flags =
        format!("{SMALL} --A=f16:t --B=f16:n --D=f16 --kernels=_32x --kernels-file={INPUT} --output=out");
    expect_status(&mut folder.profile(&flags), 0);
    assert_eq!(Vec::from_iter(folder.rows("out.gemm.csv").iter().map(|row| &row["cta_m"])), ["128", "32"]);
}

#[test]
fn a_test_list_gives_each_kernel_its_problem() {
    let list = "\u{FEFF}Kernel,M, beta ,gemm_kind\r\n\r\nf16_f16_f32_32x*_tn,3,1,universal\r\n,,,\r\ngemm_f32*_128x*_nt,\"4:5\",,\r\n";
    let folder = Folder::with_bytes(list.as_bytes());
    let flags = format!("{SMALL} --D=f32 --A=f16,f32 --alpha=2 --testlist-file={INPUT} --output=out");
    expect_status(&mut folder.profile(&flags), 0);
    let cells =
        |row: &super::Row| ["Problem", "cta_m", "m", "n", "alpha", "beta"].map(|name| &*row[name]).join(" ");
    let rows = Vec::from_iter(folder.rows("out.gemm.csv").iter().map(cells));
    assert_eq!(rows, ["1 32 3 16 2 1", "2 128 4 16 2 0", "3 128 5 16 2 0"]);
    for (list, status, parts) in [
        ("simd", 2, [INPUT, "columns' names"]),
        ("kernel;beta\nsimd;0,5", 2, ["line 2", "no comma"]),
        ("kernel,m\nsimd,\"1,024\"", 2, ["line 2", "no comma"]),
        ("kernel\tbeta\nsimd\t#N/A", 2, ["line 2", "#N/A"]),
        ("kernel,m\n\nsimd,x", 2, ["line 3", "'x' is not a whole number"]),
        ("kernel,rows\nsimd,3", 2, ["line 2", "--rows"]),
        ("kernel,m\nsimd,3,4", 2, ["line 2", "3 cells"]),
        ("kernel,m\n,3", 2, ["line 2", "names no kernel"]),
        ("kernel,seed\nsimd,3", 2, ["line 2", "cannot be columns"]),
        ("kernel,m", 2, [INPUT, "no row"]),
        ("kernel,m\nsimd,3\nnonesuch,3", 1, ["line 3", "no kernel's name matches"]),
    ] {
        fs::write(folder.path(INPUT), list).unwrap();
        assert_mentions(&expect_status(&mut folder.profile(&flags), status).stderr, &parts);
    }
}
