//! Lists the files of `kernels/` for the CUDA backend to embed, and says whether the crate is optimised.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The sources in a folder whose own name from `kernels/` is `prefix`.
fn sources(folder: &Path, prefix: &str) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() {
            names.extend(sources(&entry.path(), &format!("{name}/"))?);
        } else if name.ends_with(".cuh") || name.ends_with(".cu") {
            names.push(name);
        }
    }
    Ok(names)
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rustc-check-cfg=cfg(unoptimized)");
    if env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        println!("cargo::rustc-cfg=unoptimized");
    }
    let mut names = sources(Path::new("kernels"), "")?;
    names.sort();
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(output.join("kernels.rs"), format!("embed!{names:?}"))
}
