//! Every distinct shader, in the languages of Metal, DirectX 12 and Vulkan.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use naga::Module;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use rayon::prelude::*;

use crate::backends::wgpu::abilities::{Abilities, Matrices};
use crate::backends::wgpu::{carry, manifest, shader};

#[test]
fn every_shader_translates_to_msl_hlsl_and_spirv() {
    let mut shaders = HashMap::from([(shader::derive_source(), "the table's derivation".to_owned())]);
    for kernel in manifest() {
        let mut sources = shader::sources(&kernel);
        let can_carry = sources.iter().any(|source| carry::sources(source).is_some());
        assert_eq!(carry::serves(&kernel), can_carry, "{kernel}");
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

#[test]
fn the_forms_for_apple_and_amd_translate_and_take_the_memory_that_they_declare() {
    let [apple, amd] = [Matrices { side: 8, subgroups: [8, 64] }, Matrices { side: 16, subgroups: [4, 8] }];
    let kernels =
        manifest().into_iter().filter(|kernel| kernel.signature.is_common() && kernel.alignment == 16);
    let kernels: Vec<_> = kernels.collect();
    kernels.par_iter().enumerate().for_each(|(index, kernel)| {
        let matrices = Some(if index % 2 == 0 { apple } else { amd });
        let source =
            &shader::passes(kernel, Abilities { halves: true, matrices, ..Abilities::BASELINE })[0].source;
        translate(source).with_context(|| kernel.to_string()).unwrap();
        assert_eq!(workgroup_bytes(source), kernel.shared_memory, "{kernel}");
    });
}

fn workgroup_bytes(source: &str) -> usize {
    let module = naga::front::wgsl::parse_str(source).unwrap();
    let shared =
        module.global_variables.iter().filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
    shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()) as usize).sum()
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
