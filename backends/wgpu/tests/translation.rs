//! Every distinct shader, in the languages of Metal, DirectX 12 and Vulkan.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use naga::Module;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use rayon::prelude::*;

use crate::backends::wgpu::{carry, manifest, shader};

#[test]
fn every_shader_translates_to_msl_hlsl_and_spirv() {
    let mut shaders = HashMap::from([(shader::derive_source(), "the table's derivation".to_owned())]);
    for kernel in manifest() {
        let mut sources = shader::sources(&kernel);
        // Those that take K in parts add little to a pass, so one pair of layouts stands for all.
        if kernel.signature.k_major() == [true, true] {
            sources.extend(carry::sources(&sources[0]).into_iter().flatten());
        }
        shaders.extend(sources.into_iter().map(|source| (source, kernel.to_string())));
    }
    let outcome = shaders.par_iter().try_for_each(|(source, name)| translate(source).context(name.clone()));
    outcome.unwrap();
    println!("translated {} shaders", shaders.len());
}

fn translate(source: &str) -> Result<()> {
    let module =
        naga::front::wgsl::parse_str(source).map_err(|error| anyhow!(error.emit_to_string(source)))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;
    to_msl(&module, &info).context("MSL")?;
    to_spirv(&module, &info).context("SPIR-V")?;
    // HLSL has no cooperative matrices, so no DirectX adapter is given such a shader.
    if !source.contains("enable wgpu_cooperative_matrix") {
        to_hlsl(&module, &info).context("HLSL")?;
    }
    Ok(())
}

fn to_msl(module: &Module, info: &ModuleInfo) -> Result<()> {
    // The version of macOS 11 and iOS 14.
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (text, translation) = msl::write_string(module, info, &options, &Default::default())?;
    expect_entry_point(&text, translation.entry_point_names[0].clone()?)
}

fn to_hlsl(module: &Module, info: &ModuleInfo) -> Result<()> {
    let (mut text, options, pipeline) = (String::new(), hlsl::Options::default(), Default::default());
    let reflection = hlsl::Writer::new(&mut text, &options, &pipeline).write(module, info, None)?;
    expect_entry_point(&text, reflection.entry_point_names[0].clone()?)
}

fn to_spirv(module: &Module, info: &ModuleInfo) -> Result<()> {
    // The version of Vulkan 1.1.
    let options = spv::Options { lang_version: (1, 3), ..Default::default() };
    let words = spv::write_vec(module, info, &options, None)?;
    ensure!(words.contains(&u32::from_le_bytes(*b"main")), "the entry point is missing");
    Ok(())
}

fn expect_entry_point(text: &str, name: String) -> Result<()> {
    ensure!(text.contains(&format!("void {name}(")), "the entry point {name} is missing");
    Ok(())
}
