//! The files that the profiler reads and writes.

use std::fs;
use std::process::Stdio;

use safetensors::SafeTensors;

use super::{SMALL, columns, folder};
use crate::harness::{Folder, INPUT, assert_mentions, expect_status};

const SEARCH: &str = "--enable-best-kernel-for-fixed-shape --save-tuning=tuning.json";

#[test]
fn an_untidy_shapes_file_reads_like_a_clean_one() {
    let flags = format!("--operation=GroupedGemm --problem-sizes-file={INPUT} --output=out.csv");
    let folder = Folder::with_bytes("\u{FEFF}# experts\r\n\r\n 8 X 16\tx 4 # first\r\n3×2×1".as_bytes());
    expect_status(&mut folder.profile(&flags), 0);
    assert_eq!(folder.rows("out.grouped_gemm.csv")[0]["problem-sizes"], "[8x16x4][3x2x1]");
    for bad in
        ["8x8", "8x8x8x8", "8,8,8", "1.024x8x8", "-8x8x8", "1 024x8x8", "8x8x8 junk", "8x8x99999999999"]
    {
        let folder = Folder::with_bytes(format!("# sizes\n\n8x8x8\n{bad}\n").as_bytes());
        assert_mentions(&expect_status(&mut folder.profile(&flags), 2).stderr, &[INPUT, "line 4", bad]);
    }
    assert_mentions(
        &expect_status(&mut Folder::with_bytes(b"# none\n").profile(&flags), 2).stderr,
        &["no MxNxK"],
    );
}

#[test]
fn figures_are_counted_as_cutlass_counts_them() {
    let flags =
        "--problem-sizes=[8x16x32][0x16x32][2x4x0] --operation=GroupedGemm --beta=0,1 --C=f32 --D=f16";
    let rows = columns("grouped_gemm", flags, "Bytes Flops Flops/Byte Runtime GB/s GFLOPs");
    assert_eq!(rows.len(), 2);
    for (row, expected_bytes) in rows.iter().zip([1808.0, 2352.0]) {
        let figures: Vec<f64> = row.split(' ').map(|cell| cell.parse().unwrap()).collect();
        let (bytes, flops, seconds) = (figures[0], figures[1], figures[3] / 1e3);
        assert_eq!([bytes, flops], [expected_bytes, 8464.0]);
        let rates = [flops / bytes, bytes / seconds / 2f64.powi(30), flops / seconds / 1e9];
        assert!(
            rates.iter().zip([2, 4, 5]).all(|(rate, at)| (rate / figures[at] - 1.0).abs() < 1e-5),
            "{row}"
        );
    }
    let sorted = columns("gemm", "--m=1,256,2 --n=64 --k=64 --sort-results-flops-per-sec", "GFLOPs");
    assert!(sorted.iter().rev().map(|cell| cell.parse::<f64>().unwrap()).is_sorted(), "{sorted:?}");
}

#[test]
fn reports_are_tagged_escaped_and_appended() {
    let folder = folder();
    let flags = format!("{SMALL} --output=out --tags=run:=1+1,@who:<\"a\"&b>");
    expect_status(
        &mut folder.profile(&format!("{flags} --append --junit-output=out.junit.xml --accum=f16,f32")),
        0,
    );
    expect_status(&mut folder.profile(&format!("{flags} --append=true")), 0);
    let text = fs::read_to_string(folder.path("out.gemm.csv")).unwrap();
    assert!(
        text.starts_with("run,'@who,Problem,Provider,OperationKind,Operation,Disposition,Status,m,"),
        "{text}"
    );
    assert_mentions(&text, &[",Bytes,Flops,Flops/Byte,Runtime,GB/s,GFLOPs\n", ",[8x16x32],"]);
    let rows = folder.rows("out.gemm.csv");
    assert_eq!((rows.len(), &*rows[2]["run"], &*rows[2]["'@who"]), (3, "'=1+1", "<\"a\"&b>"));
    let xml = fs::read_to_string(folder.path("out.gemm.junit.xml")).unwrap();
    assert_mentions(
        &xml,
        &["tests=\"2\"", "skipped=\"1\"", "&lt;&quot;a&quot;&amp;b&gt;", "accumulates in f32"],
    );

    let other_tags = expect_status(&mut folder.profile(&format!("{SMALL} --output=out --append")), 2);
    assert_mentions(&other_tags.stderr, &["columns differ"]);
    expect_status(&mut folder.profile(&flags), 0);
    assert_eq!(folder.rows("out.gemm.csv").len(), 1);
}

fn values(folder: &Folder, file: &str, tensor: &str) -> Vec<f32> {
    let bytes = fs::read(folder.path(file)).unwrap();
    bytemuck::pod_collect_to_vec(SafeTensors::deserialize(&bytes).unwrap().tensor(tensor).unwrap().data())
}

#[test]
fn the_distribution_and_the_seed_make_the_data() {
    let a = |flags| {
        let folder = folder();
        expect_status(&mut folder.profile(&format!("{SMALL} --A=f32 --save-workspace=always {flags}")), 0);
        values(&folder, "gemm_1.safetensors", "a.0")
    };
    assert_eq!(a("--dist=sequential,start:5,delta:2")[..3], [5.0, 7.0, 9.0]);
    assert!(a("--dist=uniform,min:2,max:3").iter().all(|x| (2.0..=3.0).contains(x)));
    let squares: f32 = a("--dist=gaussian,mean:100,stddev:3").iter().map(|x| (x - 100.0).powi(2)).sum();
    assert!((2.5..3.5).contains(&(squares / 256.0).sqrt()));
    assert!(a("--seed=1") == a("--seed=1") && a("--seed=1") != a("--seed=2"));
}

/// Profiles, runs each command that it prints for a replay, and leaves the last one's output.
fn replayed(flags: &str, count: usize) -> Folder {
    let folder = folder();
    let printed = expect_status(&mut folder.profile(&format!("--save-workspace=always {flags}")), 0).stdout;
    let commands: Vec<_> =
        printed.lines().filter_map(|line| line.split_once("replay with: warpweft ")).collect();
    assert_eq!(commands.len(), count, "{printed}");
    for (_, command) in commands {
        expect_status(&mut folder.warpweft(command), 0);
    }
    folder
}

#[test]
fn run_replays_a_saved_workspace() {
    // Stored by columns, A is [1 3; 2 4]. Stored by rows, B and C are [1 2; 3 4].
    let counting = "--m=2 --n=2 --k=2 --dist=sequential,start:1,delta:1";
    let folder =
        replayed(&format!("{counting} --operation=gemm --A=f16:n --B=f16:t --D=f32 --alpha=2 --beta=-1"), 1);
    assert_eq!(values(&folder, "d.safetensors", "d.0"), [19.0, 26.0, 25.0, 36.0]);
    let folder = replayed("--operation=GemmSoftmax --m=1 --n=4 --k=3 --batch_count=2 --alpha=0 --D=f32", 2);
    assert_eq!(values(&folder, "d.safetensors", "d"), [0.25; 4]);
    let folder = replayed("--operation=Int4Gemm --m=1 --n=1 --k=3 --dist=uniform,min:2,max:2", 1);
    assert_eq!(values(&folder, "d.safetensors", "d")[0].to_bits(), 12);
}

#[test]
fn plans_use_the_winners_that_a_search_saved() {
    let folder = folder();
    let chosen = |flags: &str, variable: &str| {
        let mut command = folder.profile(&format!("{SMALL} --output=out {flags}"));
        expect_status(command.env("WARPWEFT_TUNING_FILE", variable), 0);
        let [row] = &folder.rows("out.gemm.csv")[..] else { panic!("{flags} gave several rows") };
        ["Operation", "raster_order", "swizzle_size"].map(|name| row[name].clone())
    };
    let winner = chosen(SEARCH, "");
    assert_ne!(chosen("", ""), winner);
    assert_eq!(chosen("--tuning-file=tuning.json", ""), winner);
    assert_eq!(chosen("", "tuning.json"), winner);
}

#[test]
fn searches_at_the_same_time_all_keep_their_winners() {
    let folder = folder();
    let start = |m| {
        folder
            .profile(&format!("--operation=gemm --m={m} --n=8 --k=8 {SEARCH}"))
            .stdout(Stdio::null())
            .spawn()
    };
    let statuses = [1, 2, 4, 8, 16, 16].map(start).map(|search| search.unwrap().wait().unwrap());
    assert!(statuses.iter().all(|status| status.success()));
    assert_eq!(fs::read_to_string(folder.path("tuning.json")).unwrap().matches("\"winner\"").count(), 5);
}

#[test]
fn rows_are_appended_under_a_header_however_it_is_quoted() {
    let (folder, flags) = (folder(), format!("{SMALL} --output=out --append --tags=a-b:c"));
    expect_status(&mut folder.profile(&flags), 0);
    let text = fs::read_to_string(folder.path("out.gemm.csv")).unwrap();
    let saved_again = text.replace("a-b", "\u{FEFF}\"a-b\"").trim_end().replace('\n', "\r\n");
    fs::write(folder.path("out.gemm.csv"), saved_again).unwrap();
    expect_status(&mut folder.profile(&flags), 0);
    assert_eq!(Vec::from_iter(folder.rows("out.gemm.csv").iter().map(|row| &row["a-b"])), ["c", "c"]);
}

#[test]
fn winners_go_into_an_empty_file_and_one_that_windows_saved() {
    for text in ["", "\n", "\u{FEFF}", "\u{FEFF}{\"version\": 1,\r\n\"entries\": []}"] {
        for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
            let folder = folder();
            fs::write(folder.path("tuning.json"), bytes).unwrap();
            expect_status(&mut folder.profile(&format!("{SMALL} {SEARCH}")), 0);
            assert_eq!(
                fs::read_to_string(folder.path("tuning.json")).unwrap().matches("\"winner\"").count(),
                1
            );
        }
    }
}

#[test]
fn a_bad_tuning_file_is_refused_and_left_alone() {
    for (text, reason) in
        [("{\"version\": 2, \"other\": 0}", "format version 2"), ("{\"version\": 1, \"entr", "damaged")]
    {
        let folder = Folder::with_bytes(text.as_bytes());
        let mut by_variable = folder.profile(SMALL);
        by_variable.env("WARPWEFT_TUNING_FILE", INPUT);
        let by_flag =
            |flag| folder.profile(&format!("{SMALL} --enable-best-kernel-for-fixed-shape {flag}={INPUT}"));
        for mut command in [by_variable, by_flag("--tuning-file"), by_flag("--save-tuning")] {
            assert_mentions(&expect_status(&mut command, 2).stderr, &[INPUT, reason]);
        }
        assert_eq!(fs::read_to_string(folder.path(INPUT)).unwrap(), text);
    }
}
