//! `run` against known values, and how it treats its output file.

use std::fs;

use safetensors::Dtype::{BF16, F16, F32, I32, I64, U8};

use crate::harness::*;

/// Every expected value is exact in its type, so the bytes must match on each backend.
#[track_caller]
fn assert_gives(operation_and_flags: &str, inputs: &[Tensor], expected: &[Tensor]) {
    for backend in available_backends() {
        let folder = Folder::with(inputs);
        let printed =
            expect_status(&mut folder.run(&format!("{operation_and_flags} --backend={backend}")), 0);
        assert_mentions(&printed.stderr, &[&format!("running on {backend}")]);
        assert_eq!(folder.output(), expected, "on {backend}");
    }
}

fn with_c() -> [Tensor; 3] {
    [ones("a.0", F32, &[1, 3]), ones("b.0", F32, &[2, 3]), tensor("c.0", F32, &[1, 2], &[10.0, 20.0])]
}

#[test]
fn grouped_multiplies_by_b_transposed_in_the_type_of_a() {
    for dtype in [F16, BF16, F32] {
        let inputs = [
            tensor("a.0", dtype, &[2, 2], &[1.0, 2.0, 3.0, 4.0]),
            tensor("b.0", dtype, &[3, 2], &[1.0, 0.0, 0.0, 1.0, 5.0, -6.0]),
            ones("a.1", dtype, &[0, 4]),
            ones("b.1", dtype, &[2, 4]),
            ones("a.2", dtype, &[1, 0]),
            ones("b.2", dtype, &[2, 0]),
        ];
        let expected = [
            tensor("d.0", dtype, &[2, 3], &[1.0, 2.0, -7.0, 3.0, 4.0, -9.0]),
            tensor("d.1", dtype, &[0, 2], &[]),
            tensor("d.2", dtype, &[1, 2], &[0.0, 0.0]),
        ];
        assert_gives("grouped", &inputs, &expected);
    }
}

#[test]
fn groups_pair_up_by_number_past_ten() {
    let scalar = |operand, group: u8| tensor(&format!("{operand}.{group}"), F32, &[1, 1], &[group.into()]);
    let inputs: Vec<_> =
        (0..12).flat_map(|group| [ones(&format!("a.{group}"), F32, &[1, 1]), scalar('b', group)]).collect();
    let expected = [0, 1, 10, 11, 2, 3, 4, 5, 6, 7, 8, 9].map(|group| scalar('d', group));
    assert_gives("grouped", &inputs, &expected);
}

#[test]
fn alpha_beta_and_the_output_type_apply() {
    let inputs = [&with_c()[..], &[ones("a.1", F32, &[1, 5]), ones("b.1", F32, &[1, 5])]].concat();
    let expected = [tensor("d.0", F16, &[1, 2], &[-1.0, 4.0]), tensor("d.1", F16, &[1, 1], &[-10.0])];
    assert_gives("grouped --alpha -2 --beta=0.5 --D=f16", &inputs, &expected);
}

#[test]
fn a_given_c_is_added_by_default_and_never_dropped_in_silence() {
    assert_gives("grouped", &with_c(), &[tensor("d.0", F32, &[1, 2], &[13.0, 23.0])]);

    let folder = Folder::with(&with_c());
    assert_mentions(&expect_status(&mut folder.run("grouped --beta=0"), 0).stderr, &["leaves c out"]);
    assert_eq!(folder.output(), [tensor("d.0", F32, &[1, 2], &[3.0, 3.0])]);
}

#[test]
fn a_bias_is_repeated_along_the_axes_that_it_lacks() {
    for (shape, values, sums) in [
        (&[2][..], &[10.0, 20.0][..], [13.0, 23.0, 13.0, 23.0]),
        (&[1, 2], &[10.0, 20.0], [13.0, 23.0, 13.0, 23.0]),
        (&[2, 1], &[10.0, 20.0], [13.0, 13.0, 23.0, 23.0]),
    ] {
        let inputs =
            [ones("a.0", F16, &[2, 3]), ones("b.0", F16, &[2, 3]), tensor("c.0", F32, shape, values)];
        assert_gives("grouped", &inputs, &[tensor("d.0", F16, &[2, 2], &sums)]);
    }
}

#[test]
fn ragged_gives_each_group_its_rows_and_zeroes_the_rest() {
    for (dtype, index) in [(F16, I32), (BF16, I64), (F32, I32)] {
        let inputs = [
            tensor("a", dtype, &[4, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]),
            tensor("b", dtype, &[3, 1, 2], &[1.0, 0.0, 9.0, 9.0, 0.0, -1.0]),
            tensor("ends", index, &[3], &[1.0, 1.0, 3.0]),
        ];
        assert_gives("ragged --alpha=2", &inputs, &[tensor("d", dtype, &[4, 1], &[2.0, -8.0, -12.0, 0.0])]);
    }
    let no_groups = [ones("a", F16, &[2, 2]), ones("b", F16, &[0, 1, 2]), ones("ends", I32, &[0])];
    assert_gives("ragged --D=f32", &no_groups, &[tensor("d", F32, &[2, 1], &[0.0; 2])]);
}

#[test]
fn softmax_scales_the_logits() {
    let inputs = [tensor("a", F16, &[1, 2], &[1.0, 2.0]), tensor("b", F16, &[2, 2], &[0.0, 0.0, -1.0, 1.0])];
    let flags = format!("softmax --alpha={}", 3f32.ln());
    assert_gives(&flags, &inputs, &[tensor("d", F16, &[1, 2], &[0.25, 0.75])]);
}

#[test]
fn softmax_takes_a_batch_and_a_mask() {
    const MASKED: f32 = f32::NEG_INFINITY;
    let inputs = [
        ones("a", BF16, &[3, 1, 4]),
        ones("b", BF16, &[3, 2, 4]),
        tensor("c", F32, &[3, 1, 2], &[0.0, 0.0, MASKED, 0.0, MASKED, MASKED]),
    ];
    assert_gives("softmax", &inputs, &[tensor("d", BF16, &[3, 1, 2], &[0.5, 0.5, 0.0, 1.0, 0.0, 0.0])]);
}

#[test]
fn softmax_has_a_causal_mask_and_three_modes() {
    let (hidden, ln2) = (f32::NEG_INFINITY, 2f32.ln());
    let inputs = [ones("a", F16, &[2, 1]), ones("b", F16, &[2, 1])];
    for (mode, shape, values) in [
        ("softmax", &[2, 2][..], &[1.0, 0.0, 0.5, 0.5][..]),
        ("log_softmax", &[2, 2], &[0.0, hidden, -ln2, -ln2]),
        ("logsumexp", &[2], &[1.0, 1.0 + ln2]),
    ] {
        assert_gives(&format!("softmax --causal --mode={mode}"), &inputs, &[tensor("d", F16, shape, values)]);
    }
}

#[test]
fn a_batch_may_share_b_and_repeat_c() {
    let a = tensor("a", BF16, &[2, 2, 1], &[1.0, 2.0, 3.0, 4.0]);
    let inputs = [a, ones("b", BF16, &[2, 1]), tensor("c", F32, &[2], &[f32::NEG_INFINITY, 1.0])];
    assert_gives("softmax --mode=logsumexp", &inputs, &[tensor("d", BF16, &[2, 2], &[2.0, 3.0, 4.0, 5.0])]);
}

#[test]
fn w4a4_reads_signed_nibbles() {
    let packed = |name, shape, bytes: &[u8]| Tensor { bytes: bytes.into(), ..ones(name, U8, shape) };
    // A is [1, -8, 7, -1]. B's rows are [1, 0, 0, 0], [0, -8, 0, 0] and [1, 1, 2, 3].
    let inputs = [packed("a", &[1, 2], &[0x81, 0xF7]), packed("b", &[3, 2], &[0x01, 0, 0x80, 0, 0x11, 0x32])];
    assert_gives("w4a4", &inputs, &[tensor("d", I32, &[1, 3], &[1.0, 64.0, 4.0])]);
}

#[test]
fn the_output_is_replaced_only_by_a_run_that_succeeds() {
    let folder = Folder::with(&with_c());
    fs::write(folder.path(OUTPUT), "old").unwrap();
    expect_status(without_cuda(&mut folder.run("grouped --backend=cuda")), 1);
    assert_eq!((fs::read(folder.path(OUTPUT)).unwrap(), folder.file_count()), (b"old".into(), 2));

    expect_status(&mut folder.run("grouped"), 0);
    assert_eq!((folder.output().len(), folder.file_count()), (1, 2));
}

#[cfg(unix)]
#[test]
fn the_output_follows_a_link_and_has_ordinary_permissions() {
    let folder = Folder::with(&with_c());
    let permissions = |name| fs::metadata(folder.path(name)).unwrap().permissions();
    expect_status(&mut folder.warpweft(&format!("run grouped {INPUT} new")), 0);
    assert_eq!(permissions("new"), permissions(INPUT));

    std::os::unix::fs::symlink("new", folder.path(OUTPUT)).unwrap();
    expect_status(&mut folder.run("grouped --alpha=0"), 0);
    assert!(folder.path(OUTPUT).is_symlink());
    assert_eq!(folder.output(), [tensor("d.0", F32, &[1, 2], &[10.0, 20.0])]);
}
