//! `wasm-bindgen --target web`, at the version in the lock file, and far quicker to build than that command.

use anyhow::{Result, bail};
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, folder] = &arguments[..] else { bail!("usage: warpweft-web-bind MODULE.wasm FOLDER") };
    Bindgen::new().input_path(module).web(true)?.omit_default_module_path(false).generate(folder)
}
