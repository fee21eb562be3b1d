//! `warpweft kernels` and `warpweft emit`.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::harness::{Folder, INPUT, assert_mentions, expect_status, warpweft, without_cuda};

type Names = BTreeSet<String>;

fn names_in(folder: &Folder, flags: &str) -> Names {
    let printed = expect_status(without_cuda(&mut folder.warpweft(&format!("kernels {flags}"))), 0);
    let names: Names = printed.stdout.lines().map(|line| line.split(' ').next().unwrap().into()).collect();
    assert_eq!(names.len(), printed.stdout.lines().count(), "a name is listed twice");
    names
}

fn names(flags: &str) -> Names {
    names_in(&Folder::with(&[]), flags)
}

/// The default kernels that pass a test, which must be some but not all.
fn those(test: impl Fn(&str) -> bool) -> Names {
    let (kept, dropped): (Names, Names) = names("").into_iter().partition(|name| test(name));
    assert!(!kept.is_empty() && !dropped.is_empty());
    kept
}

#[test]
fn patterns_keep_and_drop_names() {
    let wanted = those(|name| name.contains("int4") || name.starts_with("cpu") && name.contains("bf16"));
    assert_eq!(names("--kernels=int4,cpu*bf16"), wanted);
    assert_eq!(names("--kernels=bf16*cpu"), Names::new());
    for flag in ["ignore-kernels", "exclude_kernels"] {
        assert_eq!(
            names(&format!("--{flag}=int4,softmax,logsumexp,w4a16,quantize,narrow")),
            those(|name| name.contains("_gemm_"))
        );
        assert_eq!(
            names(&format!("--kernels=softmax --{flag}=f32")),
            those(|name| name.contains("softmax") && !name.contains("f32"))
        );
    }
}

#[test]
fn operations_are_named_in_any_case() {
    assert_eq!(
        names("--operations=grouped_gemm"),
        those(|name| name.contains("_gemm_") || name.contains("_narrow_"))
    );
    assert_eq!(
        names("--operations=GEMMSOFTMAX,Int4Gemm"),
        those(|name| ["softmax", "logsumexp", "int4", "quantize"].iter().any(|part| name.contains(part)))
    );
    assert_eq!(names("--operations=w4a16_gemm"), those(|name| name.contains("_w4a16_")));
}

#[test]
fn a_filter_file_holds_regular_expressions() {
    let folder = Folder::with_bytes("\u{FEFF}# ours\r\n\r\n  _(int4|softmax)_.*_tn  # both\r\n".as_bytes());
    let flag = format!("--kernel_filter_file={INPUT}");
    assert_eq!(names_in(&folder, &flag), those(|name| name.contains("_softmax") || name.contains("int4")));
    for (text, cause) in [("gemm\n\n(int4", "line 3: '(int4'"), ("# nothing", "holds no expression")] {
        fs::write(folder.path(INPUT), text).unwrap();
        assert_mentions(
            &expect_status(&mut folder.warpweft(&format!("kernels {flag}")), 2).stderr,
            &[INPUT, cause],
        );
    }
}

#[test]
#[cfg(feature = "cuda")]
fn each_level_holds_the_one_before() {
    let level = |name| names(&format!("--instantiation-level={name}"));
    let levels = ["0", "default", "planned", "max"].map(level);
    assert!(levels.windows(2).all(|pair| pair[0].is_subset(&pair[1]) && pair[0].len() < pair[1].len()));
    assert_eq!(["0000", "131", "0500", "9992"].map(level), levels);
    assert_eq!(names(""), levels[1]);
    let rare = levels[3].difference(&levels[2]).next().unwrap();
    assert!(names(&format!("--kernels={rare}")).contains(rare));
}

#[test]
#[cfg(feature = "cuda")]
fn architectures_drop_what_cannot_run_or_fit() {
    let on = |list| names(&format!("--instantiation-level=max --operations=Gemm --architectures={list}"));
    let [ampere, ada, hopper] = ["80", "sm_89", "90a"].map(on);
    assert!(ampere.iter().all(|name| name.starts_with("cuda_mma")));
    assert!(hopper.iter().any(|name| name.starts_with("cuda_wgmma")));
    // Ada has less shared memory, but multiplies 8-bit floats.
    assert!(ampere.difference(&ada).count() > 0 && ada.difference(&ampere).count() > 0);
    assert!(ada.difference(&ampere).all(|name| name.contains("_narrow_span128_")));
    assert_eq!(["89;90a", "89,90a"].map(on), [&ada | &hopper, &ada | &hopper]);
}

#[test]
fn an_empty_or_bad_choice_is_explained() {
    for (arguments, status, cause) in [
        ("kernels --kernels=nothing", 0, "no kernel's name matches"),
        ("kernels --kernels=_nn_", 0, "a higher --instantiation-level"),
        ("kernels --kernel-filter-file=absent.txt", 2, "cannot read absent.txt"),
        ("kernels --operations=conv2d", 2, "unknown operation 'conv2d'"),
        ("kernels --architectures=75", 2, "unknown architecture '75'"),
        ("kernels --instantiation-level=12345", 2, "the levels are"),
        ("emit --kernels=nothing", 2, "no kernel's name matches"),
        ("emit --backend=cpu", 2, "no source to emit"),
    ] {
        let printed = expect_status(&mut warpweft(arguments), status);
        assert_mentions(&printed.stderr, &[cause]);
        assert_eq!(printed.stdout, "");
    }
}

/// The paths in the index of the bundle `out`, each checked against its checksum.
pub fn bundled(folder: &Folder) -> Names {
    let index: Value = serde_json::from_slice(&fs::read(folder.path("out/index.json")).unwrap()).unwrap();
    assert_eq!(index["format"], 1);
    let checked = |entry: &Value| {
        let path = entry["path"].as_str().unwrap();
        let content = fs::read(folder.path("out").join(path)).unwrap();
        assert_eq!(entry["checksum"], blake3::hash(&content).to_string(), "{path}");
        path.to_string()
    };
    index["files"].as_array().unwrap().iter().map(checked).collect()
}

#[test]
#[cfg(all(feature = "cuda", not(target_vendor = "apple")))]
fn emit_compiles_for_each_architecture_and_mends_its_bundle() {
    let folder = Folder::with(&[]);
    let filter = "--kernels=cuda_mma_gemm_bf16 --instantiation-level=0 --architectures=80;90a";
    let emit =
        || expect_status(without_cuda(&mut folder.warpweft(&format!("emit --output=out {filter}"))), 0);
    emit();
    let (paths, kernel) = (bundled(&folder), names(filter).pop_first().unwrap());
    let cubins =
        [&kernel, "write_table"].map(|name| ["80", "90a"].map(|sm| format!("cuda/sm_{sm}/{name}.cubin")));
    assert!(cubins.as_flattened().iter().all(|cubin| paths.contains(cubin)), "{paths:?}");
    let stub = fs::read_to_string(folder.path(&format!("out/cuda/{kernel}.cu"))).unwrap();
    let headers: Names =
        stub.split('"').skip(1).step_by(2).map(|name| format!("cuda/include/{name}")).collect();
    assert!(!headers.is_empty() && headers.is_subset(&paths));

    fs::write(folder.path("out").join(&cubins[0][0]), "damaged").unwrap();
    emit();
    assert_eq!(bundled(&folder), paths);
}

#[test]
#[cfg(feature = "cuda")]
fn only_sources_are_emitted_without_nvrtc() {
    let folder = Folder::with(&[]);
    let emit = |flags: &str, status| {
        let mut command = folder.warpweft(&format!("emit --output=out --backend=cuda {flags}"));
        expect_status(command.env("WARPWEFT_NVRTC", "off"), status)
    };
    assert_mentions(&emit("", 1).stderr, &["--sources-only", "WARPWEFT_NVRTC"]);
    assert!(!folder.path("out/index.json").exists());
    emit("--sources-only", 0);
    let expected: Names = names("--backend=cuda").iter().map(|name| format!("cuda/{name}.cu")).collect();
    assert!(expected.is_subset(&bundled(&folder)));
}

#[test]
#[cfg(feature = "wgpu")]
fn processes_that_emit_at_once_all_reach_the_index() {
    let folder = Folder::with(&[]);
    std::thread::scope(|scope| {
        for operation in ["gemm", "softmax", "int4"] {
            let mut command = folder.warpweft(&format!("emit --output=out --kernels=wgpu*_{operation}_"));
            scope.spawn(move || expect_status(&mut command, 0));
        }
    });
    let kernels = names("--kernels=wgpu*_gemm_,wgpu*_softmax_,wgpu*_int4_");
    let expected: Names = kernels.iter().map(|name| format!("wgpu/{name}.0.wgsl")).collect();
    assert!(!expected.is_empty() && expected.is_subset(&bundled(&folder)));

    fs::write(folder.path("out/index.json"), "{}").unwrap();
    let printed = expect_status(&mut folder.warpweft("emit --output=out --backend=wgpu"), 2);
    assert_mentions(&printed.stderr, &["index.json: this is not a bundle's index", "remove it"]);
}
