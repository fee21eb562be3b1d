//! `run attention`, and the benchmark's suite of it.

use safetensors::Dtype::{BF16, F16, F32, I32, I64};

use crate::harness::*;

/// Each of some numbers as a row of eight.
fn rows(numbers: &[f32]) -> Vec<f32> {
    numbers.iter().flat_map(|&number| [number; 8]).collect()
}

/// Two queries of ones, and keys of zeros whose values are 1, 3, 5 and 7.
fn inputs(shape: &[usize]) -> Vec<Tensor> {
    vec![
        ones("q", BF16, &[1, 1, 2, 8]),
        tensor("k", BF16, shape, &[0.0; 32]),
        tensor("v", BF16, shape, &rows(&[1.0, 3.0, 5.0, 7.0])),
    ]
}

fn whole() -> Vec<Tensor> {
    inputs(&[1, 1, 4, 8])
}

fn in_pages(table: [f32; 2]) -> Vec<Tensor> {
    with(inputs(&[2, 1, 2, 8]), tensor("pages", I32, &[1, 2], &table))
}

#[test]
fn each_flag_and_tensor_has_its_effect() {
    // A key of ones has a logit of 8 times the scale. With a logit of ln 5, it weighs 5 to the others' 1.
    let peaked = || with(whole(), tensor("k", BF16, &[1, 1, 4, 8], &rows(&[0.0, 0.0, 0.0, 1.0])));
    for backend in available_backends() {
        for (flags, inputs, means, totals) in [
            ("", whole(), [4.0, 4.0], [4.0, 4.0]),
            ("--causal", whole(), [3.0, 4.0], [3.0, 4.0]),
            ("--window=2", whole(), [4.0, 6.0], [2.0, 2.0]),
            ("--causal", with(whole(), tensor("lengths", I64, &[1], &[1.0])), [0.0, 1.0], [0.0, 1.0]),
            ("--causal --window=1", in_pages([1.0, 0.0]), [1.0, 3.0], [1.0, 1.0]),
            ("", with(whole(), tensor("sinks", F32, &[1], &[4f32.ln()])), [2.0, 2.0], [8.0, 8.0]),
            ("--scale=0.20117974", peaked(), [5.5, 5.5], [8.0, 8.0]),
            ("--scale=100 --softcap=1.609438", peaked(), [5.5, 5.5], [8.0, 8.0f32]),
        ] {
            let folder = Folder::with(&inputs);
            expect_status(&mut folder.run(&format!("attention {flags} --backend={backend}")), 0);
            let (outputs, story) = (folder.output(), format!("{flags} on {backend}"));
            let [d, lse] =
                ["d", "lse"].map(|name| outputs.iter().find(|tensor| tensor.name == name).unwrap());
            assert_eq!(*d, tensor("d", BF16, &[1, 1, 2, 8], &rows(&means)), "{story}");
            assert_eq!((lse.dtype, &lse.shape[..]), (F32, &[1, 1, 2][..]));
            let found = lse.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).exp());
            assert!(found.zip(totals).all(|(found, total)| (found - total).abs() < 1e-4), "{story}");
        }
    }
}

#[test]
fn bad_inputs_are_named_and_leave_no_output() {
    for (arguments, inputs, words) in [
        ("attention", whole()[..2].to_vec(), "tensor 'v' is missing"),
        ("attention", with(whole(), ones("mask", F32, &[2, 4])), "tensor 'mask' is unexpected"),
        ("attention", with(whole(), ones("q", BF16, &[1, 2, 8])), "must have 4 axes"),
        ("attention", with(whole(), ones("q", BF16, &[1, 0, 2, 8])), "has no heads"),
        (
            "attention",
            with(inputs(&[1, 2, 2, 8]), ones("q", BF16, &[1, 3, 1, 8])),
            "3 heads of queries cannot share 2",
        ),
        ("attention", with(whole(), ones("v", F16, &[1, 1, 4, 8])), "values must be bf16, not f16"),
        ("attention", with(whole(), ones("lengths", F32, &[1])), "must be I32 or I64"),
        ("attention", with(whole(), tensor("lengths", I32, &[1], &[5.0])), "sequence 0 has a length"),
        ("attention", in_pages([0.0, 2.0]), "sequence 0 has a page number"),
        ("attention --window=0", whole(), "at least one key"),
        ("attention --softcap=-1", whole(), "above 0, not -1"),
        ("attention --alpha=2", whole(), "attention takes no --alpha"),
        ("attention --D=s32", whole(), "must be f16, bf16 or f32"),
        ("softmax --window=1", whole(), "are for attention"),
    ] {
        assert_refused(&Folder::with(&inputs), &format!("{arguments} --backend=cpu"), &[words]);
    }
}

#[test]
fn the_suite_is_verified_and_timed_with_and_without_pages() {
    let bench = |kv_heads: usize, status| {
        let sizes = format!(
            r#""batch": 2, "heads": 4, "kv_heads": {kv_heads}, "m": 3, "n": 40, "d": 16, "causal": true"#
        );
        let file = format!(
            r#"{{"attention": [{{"name": "whole", {sizes}}}, {{"name": "paged", "page": 16, {sizes}}}]}}"#
        );
        expect_status(
            &mut Folder::with_bytes(file.as_bytes())
                .warpweft(&format!("bench {INPUT} --backend=cpu --type=f16")),
            status,
        )
    };
    assert_mentions(&bench(2, 0).stdout, &["attention whole", "attention paged", "attention_f16"]);
    assert_mentions(&bench(3, 2).stderr, &["attention whole", "cannot share 3"]);
}
