//! Which problems and kernels the flags select.

use super::{SMALL, columns, folder, refused};
use crate::harness::{assert_mentions, available_backends, expect_status};

#[test]
fn every_operation_passes_both_providers_on_every_backend() {
    for backend in available_backends() {
        let flags =
            "--problem-sizes=[33x65x17][0x8x8][8x8x0] --verification-providers=device,host --use-cuda-graphs";
        let printed = expect_status(&mut folder().profile(&format!("{flags} --backend={backend}")), 0).stdout;
        assert_mentions(
            &printed,
            &[backend, "GroupedGemm", "GemmSoftmax", "Int4Gemm", "W4A16Gemm", "GFLOP/s", " 4 passed\n"],
        );
        assert!(!printed.contains("no other kernel"), "{printed}");
    }
}

#[test]
fn shapes_come_from_any_one_source() {
    let sizes = |flags| {
        columns("grouped_gemm", &format!("--operation=grouped_GEMM {flags}"), "problem-sizes").join(",")
    };
    assert_eq!(sizes(""), String::from_iter((1..=8).map(|i| format!("[{}x{}x{}]", 16 * i, 32 * i, 64 * i))));
    assert_eq!(sizes("--problem_sizes=[8x8x8],[1x2x3][4X5×6]"), "[8x8x8],[1x2x3][4x5x6]");
    assert_eq!(sizes("--m=1 --n=2 --k=3 --num-groups=1,2"), "[1x2x3],[1x2x3][1x2x3]");
    assert_eq!(columns("gemm", &format!("{SMALL} --batch_count=3"), "batch_count Flops"), ["3 25344"]);
    refused("--m=8 --problem-sizes=[8x8x8]", 2, &["cannot be used with"]);
}

#[test]
fn lists_and_ranges_form_a_product() {
    let flags = "--operation=gemm --m=2:6:4,9 --n=1:2 --k=4 --alpha=-2 --beta=0.5 --providers=cutlass";
    let expected =
        ["1 2 1", "2 2 2", "3 6 1", "4 6 2", "5 9 1", "6 9 2"].map(|row| format!("{row} -2 0.5 passed"));
    assert_eq!(columns("gemm", flags, "Problem m n alpha beta Disposition"), expected);
    let drawn = |seed| {
        columns("gemm", &format!("--m=rand:8:999:3:8 --n=randlg2:8:99:2 --mode=dry_run --seed={seed}"), "m n")
    };
    assert!(drawn(1).len() == 6 && drawn(1) == drawn(1) && drawn(1) != drawn(2));
}

#[test]
fn operands_take_types_layouts_and_wildcards() {
    let formats = |flags| columns("gemm", &format!("{SMALL} --beta=1 {flags}"), "A B C D Disposition");
    assert_eq!(formats(""), ["f16:row f16:column f16:row f16:row passed"]);
    assert_eq!(
        formats("--A=bf16:n --B=*:t --C=f32:col"),
        ["bf16:column bf16:row f32:column f32:column passed"]
    );
    assert_eq!(formats("--C=f32:column --D=bf16:row"), ["f16:row f16:column f32:column bf16:row passed"]);
    assert_eq!(formats("--A=*:*").len(), 6);
    for flag in ["--runtime_input_datatype_a=f32", "--runtime_input_datatype_b=f32"] {
        assert_eq!(formats(flag), ["f32:row f32:column f32:row f32:row passed"]);
    }
    assert_eq!(formats("--A=f16 --B=f32,f16")[0], "f16:row f32:column f16:row f16:row invalid_problem");
    let sums = columns("gemm", &format!("{SMALL} --accumulator-type=f16,f32"), "accum Disposition Status");
    assert_eq!(sums, ["f16 not_supported not_supported", "f32 passed success"]);
}

#[test]
fn the_planner_runs_one_kernel_and_a_filter_every_match() {
    let tiles =
        |flags: &str| columns("gemm", &format!("{SMALL} --A=f16:t --B=f16:n --D=f16 {flags}"), "cta_m");
    let [planned] = &tiles("")[..] else { panic!("the planner ran several kernels") };
    assert_ne!(&tiles(&format!("--ignore-kernels=_{planned}x"))[0], planned);
    assert_eq!(tiles("--kernels=cpu*gemm"), ["512", "128", "32"]);
    assert_eq!(tiles("--kernels=gemm --exclude-kernels=512x512"), ["128", "32"]);
    assert_eq!(tiles("--cta_n=64,512 --cta_k=256 --stages=1"), ["512", "32"]);
    assert_eq!(columns("gemm", &format!("{SMALL} --kernels=bf16_bf16_f32_32x"), "A").len(), 4);
}

#[test]
fn schedule_flags_are_swept() {
    let flags = format!("{SMALL} --raster_order=along_m,heuristic --swizzle_size=2,4 --use_pdl=false");
    let expected = ["along_m 2 false", "along_m 4 false", "heuristic 2 false", "heuristic 4 false"];
    assert_eq!(columns("gemm", &flags, "raster_order swizzle_size use_pdl"), expected);
}

#[test]
fn modes_masks_weight_formats_and_scales_are_swept_on_every_backend() {
    for backend in available_backends() {
        let run = |report, flags, names| {
            columns(report, &format!("--m=5 --n=9 --k=64 --backend={backend} {flags}"), names)
        };
        let flags = "--softmax-mode=log_softmax,logsumexp --causal=false,true";
        let modes = ["log_softmax false", "log_softmax true", "logsumexp false", "logsumexp true"];
        assert_eq!(
            run("gemm_softmax", flags, "softmax_mode causal Disposition"),
            modes.map(|it| format!("{it} passed"))
        );
        let flags = "--operation=W4A16Gemm --A=bf16 --group-size=-1,32 --zeros=points";
        let bytes = |groups| 2 * 5 * 64 + 9 * (32 + 3 * groups) + 2 * 5 * 9;
        let expected = [format!("-1 points {} passed", bytes(1)), format!("32 points {} passed", bytes(2))];
        assert_eq!(run("w4a16_gemm", flags, "group_size zeros Bytes Disposition"), expected);
        let scaled = "--operation=Int4Gemm --D=bf16 --beta=1";
        assert_eq!(run("int4_gemm", scaled, "accum Disposition"), ["s32 passed"]);
        assert_eq!(run("int4_gemm", "--operation=Int4Gemm --A=bf16", "n D Disposition"), ["1 s4:row passed"]);
    }
    refused("--operation=W4A16Gemm --group-size=8", 2, &["a group size of 8"]);
}

#[test]
fn narrow_types_and_scalings_are_swept() {
    let run = |flags: &str, names| columns("gemm", &format!("--m=5 --n=40 --k=160 {flags}"), names);
    let types = "--runtime_input_datatype_a=e4m3,bf16 --runtime_input_datatype_b=e2m1";
    let unscaled = ["e4m3:row bf16:row none/none passed", "bf16:row bf16:row none/none passed"];
    assert_eq!(run(types, "A D scaling Disposition"), unscaled);
    assert_eq!(
        run("--operation=Gemm --A=f16,e5m2", "B Disposition"),
        ["f16:column passed", "e5m2:column passed"]
    );
    assert_eq!(run("--A=e3m2 --B=*", "B").len(), 5);
    let bytes = |scales: usize| 5 * 160 + 40 * 160 + 2 * 5 * 40 + scales;
    assert_eq!(
        run("--scaling=blockwise,none/mx,tensor", "scaling Bytes Disposition"),
        [
            format!("1x128:f32/128x128:f32 {} passed", bytes(4 * (5 * 2 + 2))),
            format!("none/1x32:ue8m0 {} passed", bytes(40 * 5)),
            format!("allxall:f32/allxall:f32 {} passed", bytes(8)),
        ]
    );
    let output = "--A=e2m1 --scaling=nvfp4 --D=e2m1 --scaling_d=nvfp4 --beta=1";
    assert_eq!(run(output, "C scaling_d Disposition"), ["f32:row 1x16:e4m3 passed"]);
    let weights =
        columns("w4a16_gemm", "--m=5 --n=9 --k=64 --codes=e2m1 --group-size=32", "codes Disposition");
    assert_eq!(weights, ["e2m1 passed"]);
}

#[test]
fn dry_run_and_enumerate_run_nothing() {
    assert_eq!(
        columns("gemm", "--operation=gemm --mode=dry_run", "m Disposition Runtime"),
        ["1024 not_run "]
    );
    let names =
        expect_status(&mut folder().profile("--mode=enumerate --operation=Int4Gemm --D=s32 --m=1,2"), 0)
            .stdout;
    assert!(
        names.lines().count() == 3 && names.lines().all(|name| name.starts_with("cpu_simd_int4_")),
        "{names}"
    );
}

#[test]
fn what_cannot_run_says_why() {
    for (flags, status, reason) in [
        ("--kernels=nonesuch", 1, "no kernel's name matches"),
        ("--cta_m=7", 1, "--cta_m"),
        ("--cluster_k=2", 1, "cluster_k must be 1"),
        ("--cluster_k_fallback=2", 1, "cluster_k must be 1"),
        ("--cluster_m=2", 1, "in clusters of 2x1"),
        ("--split_k_slices=2", 1, "K cut into 2 parts"),
        ("--group-size=32", 2, "are for W4A16Gemm"),
        ("--A=f16 --B=f16 --scaling=mx", 2, "B must be e4m3"),
        ("--A=e4m3:column", 2, "K must be contiguous"),
        ("--causal", 2, "are for GemmSoftmax"),
        ("--A=f16 --B=f32", 2, "A is f16 and B is f32"),
    ] {
        refused(&format!("{SMALL} {flags}"), status, &[reason]);
    }
}

#[test]
fn bad_flags_are_refused_at_once() {
    for (flags, reason) in [
        ("--m=1:2000000000", "limit is 100000"),
        ("--m=1:999 --n=1:999", "limit is 100000"),
        ("--num_groups=2000000000", "limit is 10000000"),
        ("--m=99999999999999999999", "too large"),
        ("--m=8,1000000 --n=1000000000 --k=8", "cannot fit"),
        ("--operation=Int4Gemm --m=1 --n=1 --k=40000000", "could overflow"),
        ("--m=-1", "whole number"),
        ("--m=8:16:0", "step"),
        ("--swizzle_size=0", "swizzle"),
        ("--alpha=nan", "finite"),
        ("--runtime_input_datatype_a=tf32", "no tf32 kernels"),
        ("--scaling=128", "unknown scaling"),
        ("--scaling=1x24", "multiple of 16"),
        ("--scaling=1x32:f16", "f32, ue8m0 or e4m3"),
        ("--A=f16:diagonal", "unknown layout"),
        ("--dist=uniform,min:3,max:0", "negative width"),
        ("--dist=gaussian,max:1", "mean:X and stddev:X"),
        ("--providers=cublas", "cutlass"),
        ("--tags=Runtime:1", "already has"),
        ("--output=missing/out", "cannot write"),
        ("--save-tuning=tuning.json", "--enable-best-kernel-for-fixed-shape"),
        ("--verification-enabled=false --verification-required=true", "contradicts"),
    ] {
        refused(flags, 2, &[reason]);
    }
}
