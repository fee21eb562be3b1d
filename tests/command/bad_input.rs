//! Bad usage and bad files end with status 2 and a message that names the cause.

use safetensors::Dtype::{BF16, F16, F32, F64, I32, I64, U8};

use crate::harness::*;

fn squares(names: &str) -> Vec<Tensor> {
    names.split_whitespace().map(|name| ones(name, F32, &[2, 2])).collect()
}

#[test]
fn missing_and_unexpected_tensors_are_named() {
    for (operation, names, message) in [
        ("grouped", "", "'a.0' is missing"),
        ("grouped", "a b", "'a.0' is missing"),
        ("grouped", "a.0 b.0 a.1", "'b.1' is missing"),
        ("grouped", "a.0 b.0 c.1", "'a.1' is missing"),
        ("grouped", "a.0 b.0 a.2 b.2", "'a.2' is unexpected"),
        ("grouped", "a.0 b.0 c", "'c' is unexpected"),
        ("ragged", "a b", "'ends' is missing"),
        ("ragged", "a b c ends", "'c' is unexpected"),
        ("softmax", "a b ends", "'ends' is unexpected"),
        ("softmax", "a c", "'b' is missing"),
        ("softmax", "a b C", "'C' is unexpected"),
        ("w4a4", "a b c", "'c' is unexpected"),
    ] {
        assert_refused(&Folder::with(&squares(names)), operation, &[INPUT, message]);
    }
}

#[test]
fn mismatched_tensors_are_named() {
    for (operation, others, odd_one, message) in [
        ("grouped", "a.0", ones("b.0", F32, &[2, 3]), "differ in K"),
        ("grouped", "a.0", ones("b.0", F32, &[4]), "two axes"),
        ("grouped", "b.0", ones("a.0", F32, &[1, 2, 2]), "two axes"),
        ("grouped", "a.0", ones("b.0", F16, &[2, 2]), "must have the type of tensor 'a.0'"),
        ("grouped", "a.0 b.0 b.1", ones("a.1", BF16, &[2, 2]), "must have the type of tensor 'a.0'"),
        ("grouped", "a.0 b.0 c.0 a.1 b.1", ones("c.1", F16, &[2, 2]), "must have the type of tensor 'c.0'"),
        ("grouped", "b.0", ones("a.0", F64, &[2, 2]), "F16, BF16 or F32"),
        ("grouped", "a.0 b.0", ones("c.0", F32, &[2, 3]), "[2, 2]"),
        ("grouped", "a.0 b.0", ones("c.0", F32, &[3]), "[2, 2]"),
        ("softmax", "a b", ones("c", I32, &[2, 2]), "F16, BF16 or F32"),
        ("softmax", "a", ones("b", F32, &[1, 2, 2]), "or both three"),
        ("ragged", "a ends", ones("b", F32, &[2, 2]), "three"),
        ("ragged", "a ends", ones("b", F32, &[2, 2, 3]), "differ in K"),
        ("w4a4", "b", ones("a", F32, &[2, 2]), "must be U8"),
    ] {
        let name = format!("'{}'", odd_one.name);
        assert_refused(
            &Folder::with(&[squares(others), vec![odd_one]].concat()),
            operation,
            &[&name, message],
        );
    }
    let batches = Folder::with(&[ones("a", F32, &[2, 1, 1]), ones("b", F32, &[3, 1, 1])]);
    assert_refused(&batches, "softmax", &["'a'", "'b'", "batch"]);
}

#[test]
fn bad_ends_are_named() {
    for (ends, message) in [
        (tensor("ends", I32, &[2], &[3.0, 2.0]), "group 1"),
        (tensor("ends", I32, &[2], &[-1.0, 2.0]), "row -1"),
        (tensor("ends", I32, &[2], &[1.0, 5.0]), "the 4 rows"),
        (ones("ends", I32, &[3]), "one end for each matrix"),
        (ones("ends", I32, &[1, 2]), "one end for each matrix"),
        (ones("ends", F32, &[2]), "must be I32 or I64"),
        (tensor("ends", I64, &[2], &[1.0, 4294967296.0]), "is 4294967296, which does not fit in i32"),
    ] {
        let folder = Folder::with(&[ones("a", F32, &[4, 2]), ones("b", F32, &[2, 3, 2]), ends]);
        assert_refused(&folder, "ragged", &["'ends'", message]);
    }
}

#[test]
fn an_empty_tensor_of_impossible_size_is_named() {
    let folder = Folder::with(&[ones("a", F32, &[1 << 40, 0]), ones("b", F32, &[1, 0])]);
    assert_refused(&folder, "softmax", &["'a'"]);
}

#[test]
fn a_truncated_file_names_the_first_tensor_cut() {
    let whole = encode(&squares("a b"));
    let tensor_bytes = 16;
    for (length, message) in [
        (whole.len() - 1, "truncated: tensor 'b'"),
        (whole.len() - tensor_bytes - 1, "truncated: tensor 'a'"),
        (20, "truncated inside its header"),
        (0, "too few"),
    ] {
        assert_refused(&Folder::with_bytes(&whole[..length]), "softmax", &[INPUT, message]);
    }
}

#[test]
fn a_damaged_file_is_explained() {
    let file = |header: String| [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 8]].concat();
    let entry = |dtype, shape, offsets| {
        file(format!(r#"{{"a": {{"dtype": "{dtype}", "shape": {shape}, "data_offsets": {offsets}}}}}"#))
    };
    for (bytes, message) in [
        (entry("F32", "[2, 2]", "[0, 8]"), "'a' (F32 [2, 2]) takes 16 bytes"),
        (entry("F32", "[1, 2]", "[8, 0]"), "'a'"),
        (entry("F32", "[1, 1]", "[4, 8]"), "`a`"),
        (entry("F32", "[-1]", "[0, 8]"), "'a' is damaged"),
        (entry("F33", "[1, 2]", "[0, 8]"), "'a' is damaged"),
        (entry("F32", "[4294967296, 4294967296]", "[0, 8]"), "too large"),
        (entry("F32", "[1, 1]", "[0, 4]"), "4 bytes after its last tensor"),
        (file("{".into()), "header is damaged"),
        (b"a,b,c\n1,2,3\n".into(), "not a safetensors file"),
    ] {
        assert_refused(&Folder::with_bytes(&bytes), "softmax", &[INPUT, message]);
    }
}

#[test]
fn flags_that_cannot_apply_are_refused() {
    let floats = Folder::with(&squares("a b"));
    let packed = Folder::with(&[ones("a", U8, &[2, 2]), ones("b", U8, &[2, 2])]);
    for (folder, arguments, message) in [
        (&floats, "hardmax", "hardmax"),
        (&floats, "softmax --gamma=1", "--gamma"),
        (&floats, "softmax --backend=metal", "metal"),
        (&floats, "softmax --alpha=nan", "finite"),
        (&floats, "softmax --alpha=1e39", "finite"),
        (&floats, "softmax --beta=2", "no c"),
        (&floats, "softmax --D=f8", "f8"),
        (&floats, "softmax --D=s32", "s32"),
        (&packed, "w4a4 --alpha=2", "alpha"),
        (&packed, "w4a4 --beta=1", "no c"),
        (&packed, "w4a4 --D=f32", "s32"),
    ] {
        assert_refused(folder, arguments, &[message]);
    }
}

#[test]
fn bad_paths_are_named() {
    let folder = Folder::with(&squares("a b"));
    for (input, output, message) in [
        ("absent", OUTPUT, "absent: cannot read"),
        (".", OUTPUT, "not a regular file"),
        (INPUT, "absent/out", "cannot write absent/out"),
        (INPUT, ".", "cannot write ."),
    ] {
        let printed = expect_status(&mut folder.warpweft(&format!("run softmax {input} {output}")), 2);
        assert_mentions(&printed.stderr, &[message]);
    }
}
