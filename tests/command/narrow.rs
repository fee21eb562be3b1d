//! `run` on narrow floats and their scales.

use safetensors::Dtype::{BF16, F4, F8_E4M3, F8_E8M0, F32, I32, U8};

use crate::harness::*;

/// The codes of 1 and 2 in e4m3.
const ONE: f32 = 0x38 as f32;
const TWO: f32 = 0x40 as f32;

fn output(flags: &str, inputs: &[Tensor]) -> Vec<Tensor> {
    let folder = Folder::with(inputs);
    expect_status(&mut folder.run(&format!("{flags} --backend=cpu")), 0);
    folder.output()
}

/// Two experts of one output, and a token for each.
fn blockwise() -> Vec<Tensor> {
    vec![
        tensor("a", F8_E4M3, &[2, 130], &[ONE; 260]),
        tensor("b", F8_E4M3, &[2, 1, 130], &[[ONE; 130], [TWO; 130]].concat()),
        tensor("ends", I32, &[2], &[1.0, 2.0]),
        tensor("a_scale", F32, &[2, 2], &[1.0, 8.0, 0.5, 0.0]),
        tensor("b_scale", F32, &[2, 1, 2], &[0.25, 1.0, 1.0, 1.0]),
    ]
}

#[test]
fn ragged_takes_blockwise_fp8() {
    assert_eq!(
        output("ragged --scaling=blockwise", &blockwise()),
        [tensor("d", BF16, &[2, 1], &[48.0, 128.0])]
    );
}

#[test]
fn mxfp4_comes_typed_or_as_bytes() {
    // Each byte is 0.5 and then 6, and the scale is 4.
    let (a, bytes) = (ones("a.0", BF16, &[1, 32]), tensor("b.0", U8, &[1, 16], &[0x71 as f32; 16]));
    let typed = Tensor { dtype: F4, shape: vec![1, 32], ..bytes.clone() };
    for (flag, b, scales) in [("", typed, F8_E8M0), ("--B=e2m1", bytes, U8)] {
        let inputs = [a.clone(), b, tensor("b_scale.0", scales, &[1, 1], &[129.0])];
        let found = output(&format!("grouped --scaling=none/mx {flag}"), &inputs);
        assert_eq!(found, [tensor("d.0", BF16, &[1, 1], &[416.0])]);
    }
}

#[test]
fn a_narrow_output_comes_with_its_scales() {
    let inputs = [
        tensor("a.0", F8_E4M3, &[1, 1], &[ONE]),
        tensor("b.0", F8_E4M3, &[2, 1], &[ONE, TWO]),
        tensor("a_scale.0", F32, &[], &[3.0]),
    ];
    // Twice 3 and 6, over a scale of 2.
    let found = output("grouped --scaling=tensor/none --D=e2m1 --scaling-d=nvfp4 --normalization=2", &inputs);
    let codes = Tensor { name: "d.0".into(), dtype: F4, shape: vec![1, 2], bytes: vec![0x75] };
    assert_eq!(found, [codes, tensor("d_scale.0", F8_E4M3, &[1, 1], &[TWO])]);
}

#[test]
fn bad_scales_and_types_are_named() {
    for (flags, replacement, words) in [
        ("ragged", None, "'a_scale' needs --scaling"),
        ("ragged --scaling=1x128", Some(ones("b_scale", F32, &[2, 2, 1])), "must be [2, 1, 2]"),
        ("ragged --scaling=mx", None, "does not hold ue8m0"),
        ("ragged --scaling=blockwise", Some(ones("b", BF16, &[2, 1, 130])), "must be narrow"),
        ("ragged --scaling=blockwise", Some(ones("a", U8, &[2, 130])), "--A says what a U8 holds"),
        ("ragged --scaling=blockwise --A=e3m2", Some(ones("a", U8, &[2, 130])), "multiples of 3 bytes"),
        ("ragged --scaling=blockwise --D=e2m1", None, "multiple of 2 values"),
        ("ragged --scaling=blockwise --scaling-d=mx", None, "for a narrow D"),
        ("softmax --scaling=blockwise", None, "are for grouped and ragged"),
    ] {
        let mut inputs = blockwise();
        inputs.retain(|input| replacement.as_ref().is_none_or(|new| new.name != input.name));
        inputs.extend(replacement);
        let printed = expect_status(&mut Folder::with(&inputs).run(&format!("{flags} --backend=cpu")), 2);
        assert_mentions(&printed.stderr, &[words]);
    }
    let printed = expect_status(&mut Folder::with(&blockwise()[..4]).run("ragged --scaling=blockwise"), 2);
    assert_mentions(&printed.stderr, &["'b_scale' is missing", "[2, 1, 2]"]);
}
