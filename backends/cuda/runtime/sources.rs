//! The files of `kernels/`, embedded in the crate.

use std::collections::BTreeMap;

use crate::base::DataType;

macro_rules! embed {
    ($($path:literal),+) => {
        &[$(($path, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $path)))),+]
    };
}

/// Every file, by the name it is included under. `build.rs` lists them.
pub const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// The `.cu` files by their stems: modules that are no kernel of the manifest. Every bundle has them.
pub fn helpers() -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().filter_map(|&(path, text)| Some((path.strip_suffix(".cu")?.rsplit('/').next()?, text)))
}

/// The source of one of the [`helpers`].
pub fn helper(name: &str) -> &'static str {
    helpers().find(|(stem, _)| *stem == name).expect("the helper is a file of kernels/").1
}

/// The name of a type in `kernels/common/element.cuh`.
pub fn type_name(data_type: DataType) -> String {
    format!("Type::{}", data_type.to_string().to_uppercase())
}

/// The headers that a source includes, itself or through others. The compiler is shown no more than
/// these, so a cubin cannot depend on one that its hash leaves out.
pub fn included_by(source: &str) -> Vec<(&'static str, &'static str)> {
    let (mut found, mut unread) = (BTreeMap::new(), vec![source]);
    while let Some(text) = unread.pop() {
        let names = text.lines().filter_map(|line| line.strip_prefix("#include \"")?.split('"').next());
        for &(name, header) in names.filter_map(|name| FILES.iter().find(|(path, _)| *path == name)) {
            if found.insert(name, header).is_none() {
                unread.push(header);
            }
        }
    }
    found.into_iter().collect()
}
