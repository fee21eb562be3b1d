//! A sample of the shaders before real compilers, which `scripts/test` installs.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::TRAPS;
use super::catalogue::{self, APPLE, DXC, FXC};
use super::languages::{Parsed, shader_models};
use crate::backends::wgpu::runtime::shader::Shader;

/// Stands in for the headers that come with Metal.
const METAL_HEADERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/backends/wgpu/tests/translation/metal");

/// An old DXC takes the literal 0 that naga passes for 64 bits wide (DirectXShaderCompiler#7400).
const TYPED_DOT4: &str = "#define dot4add_i8packed(a, b, sum) dot4add_i8packed(a, b, int(sum))";

#[test]
#[ignore = "needs dxc"]
fn dxc_compiles_the_hlsl() {
    let refusal = compile_hlsl(&Shader::of_text(TRAPS)).unwrap_err();
    assert!(refusal.to_string().contains("redefinition of 'Construct"), "{refusal:#}");
    catalogue::assert_all_pass(&catalogue::sample(catalogue::shaders(&[FXC, DXC])), compile_hlsl);
}

#[test]
#[ignore = "needs clang++"]
fn clang_accepts_the_msl_as_cpp() {
    let refusal = check_msl(&Shader::of_text(TRAPS)).unwrap_err();
    assert!(refusal.to_string().contains("redefinition of 'reinterpreted"), "{refusal:#}");
    catalogue::assert_all_pass(&catalogue::sample(catalogue::shaders(&[FXC, APPLE])), check_msl);
}

/// Compiles to DXIL with wgpu's arguments. DXC has no model 5.1, so it takes FXC's text as 6.4 too.
fn compile_hlsl(shader: &Shader) -> Result<()> {
    let arguments =
        ["-E", "main", "-T", "cs_6_4", "-HV", "2018", "-no-warnings", "-Ges", "-enable-16bit-types"];
    let parsed = Parsed::new(shader)?;
    let mut texts =
        shader_models(shader).iter().map(|&model| parsed.hlsl(model)).collect::<Result<Vec<_>>>()?;
    texts.dedup();
    texts.iter().try_for_each(|text| run("dxc", &arguments, &format!("{TYPED_DOT4}\n{text}")))
}

/// MSL is C++14 with extensions and without doubles, and Apple's compiler is a clang.
fn check_msl(shader: &Shader) -> Result<()> {
    let language = ["-x", "c++", "-std=c++14", "-Xclang", "-cl-single-precision-constant"];
    let check = ["-fsyntax-only", "-w", "-nostdinc", "-I", METAL_HEADERS];
    run("clang++", &[language, check].concat(), &Parsed::new(shader)?.msl()?)
}

fn run(compiler: &str, arguments: &[&str], text: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("shader");
    std::fs::write(&file, text)?;
    let output = Command::new(compiler).args(arguments).arg(file).output();
    let output = output.with_context(|| format!("{compiler} did not start"))?;
    ensure!(
        output.status.success(),
        "{compiler}: {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
