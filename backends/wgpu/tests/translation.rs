//! The shaders in the languages of Metal, DirectX 12 and Vulkan, and before those platforms' compilers.

mod catalogue;
mod compilers;
mod languages;
mod parts;
mod redefinition;

use anyhow::{Context, Result};
use naga::back::hlsl::ShaderModel;
use rayon::prelude::*;

use self::catalogue::{AMD, APPLE, DXC, FXC};
use self::languages::Parsed;
use crate::backends::wgpu::attention::mainloops::Cooperative;
use crate::backends::wgpu::attention::shader::Pass;
use crate::backends::wgpu::gemm::{carry, kernels, shader};
use crate::backends::wgpu::manifest;
use crate::backends::wgpu::runtime::shader::{Extension, Shader};
use crate::base::DataType;
use crate::spec::Task;
use crate::spec::task::Attend;

/// Two faults of naga 31's, which turns this valid WGSL into text that no compiler accepts.
///
/// An alias makes a second copy of a type, and HLSL gets a constructor for each under one name.
/// MSL gets a variable for each argument of `dot4I8Packed`, even for one that it already has.
const TRAPS: &str = "
    alias Pair = array<u32, 2>;
    @group(0) @binding(0) var<storage, read_write> words: array<u32>;
    @compute @workgroup_size(1)
    fn main() {
        let word = words[0];
        let named = Pair(word, words[1]);
        let unnamed = array(word, words[2]);
        words[0] = u32(dot4I8Packed(word, named[1]) + dot4I8Packed(word, unnamed[1]));
    }";

#[test]
fn every_shader_translates_binds_what_it_uses_and_defines_nothing_twice() {
    let shaders = catalogue::shaders(&[FXC, DXC, APPLE]);
    // A sample that has every line goes into every language. The others take the languages in turn.
    let takes_all = std::env::var_os("WARPWEFT_TEST_EVERYTHING").is_some();
    catalogue::assert_all_pass(&shaders, |shader| {
        let turn = shader.source().len() % LANGUAGES.len();
        translate_into(shader, if takes_all { &LANGUAGES } else { &LANGUAGES[turn..=turn] })
    });
    catalogue::assert_all_pass(&catalogue::sample(shaders), translate);
}

#[test]
fn the_search_for_redefinitions_sees_both_of_nagas_traps() {
    let parsed = Parsed::new(&Shader::of_text(TRAPS)).unwrap();
    let [hlsl, msl] = [parsed.hlsl(ShaderModel::V5_1), parsed.msl()].map(Result::unwrap);
    assert!(redefinition::find(&hlsl).is_some_and(|head| head.contains("Construct")), "{hlsl}");
    assert!(redefinition::find(&msl).is_some_and(|head| head.contains("packed_char4")), "{msl}");
}

#[test]
fn the_kernels_that_take_k_in_parts_have_shaders_for_it() {
    for kernel in products() {
        let passes = shader::passes(&kernel, &shader::samples(&kernel)[0], true, APPLE);
        assert_eq!(carry::serves(&kernel), passes[0].in_parts.is_some(), "{kernel}");
    }
}

#[test]
fn shaders_outside_the_cooperative_tier_need_no_optional_feature() {
    for kernel in products().filter(|kernel| kernel.family != kernels::COOP) {
        assert!(
            shader::plainest(&kernel).iter().all(|shader| shader.extension == Extension::None),
            "{kernel}"
        );
    }
}

fn products() -> impl Iterator<Item = crate::backend::Kernel> {
    manifest().into_iter().filter(|kernel| kernel.family != kernels::ROWS)
}

#[test]
fn the_forms_for_apple_and_amd_translate_and_take_the_memory_that_they_declare() {
    let kernels = products().filter(|kernel| kernel.signature.is_common() && kernel.alignment == 16);
    let kernels: Vec<_> = kernels.collect();
    kernels.par_iter().enumerate().for_each(|(index, kernel)| {
        let shader = &shader::passes(
            kernel,
            &shader::samples(kernel)[0],
            true,
            if index % 2 == 0 { APPLE } else { AMD },
        )[0]
        .whole;
        translate(shader).with_context(|| kernel.to_string()).unwrap();
        assert_eq!(workgroup_bytes(shader), kernel.shared_memory, "{kernel}");
    });
}

/// A variable of another size than whole vectors may push matrices off the alignment that their loads need.
fn workgroup_bytes(shader: &Shader) -> usize {
    let sizes = Vec::from_iter(Parsed::new(shader).unwrap().workgroup_sizes());
    assert!(shader.extension < Extension::Matrices || sizes.iter().all(|size| size % 16 == 0), "{sizes:?}");
    sizes.iter().sum()
}

#[test]
fn cooperative_attention_declares_the_memory_that_it_counts() {
    for (abilities, size) in [(APPLE, 64), (AMD, 256)] {
        let task = Attend::new(DataType::F16, [1, 1], size);
        let [few, many] = Cooperative::of(&task, abilities);
        for mainloop in few.into_iter().chain([many.unwrap()]) {
            let shader = Pass::Cooperative(mainloop).shader(&Task::Attend(task), abilities);
            assert_eq!(workgroup_bytes(&shader), mainloop.workgroup_bytes());
        }
    }
}

type Language = fn(&Shader, &Parsed) -> Result<()>;

const LANGUAGES: [Language; 3] = [
    |_, parsed| parsed.spirv().map(drop).context("SPIR-V"),
    |_, parsed| redefinition::refuse(&parsed.msl()?).context("MSL"),
    |shader, parsed| {
        let oldest = languages::shader_models(shader).first().map(|&model| parsed.hlsl(model));
        oldest.map_or(Ok(()), |text| redefinition::refuse(&text?)).context("HLSL")
    },
];

fn translate(shader: &Shader) -> Result<()> {
    translate_into(shader, &LANGUAGES)
}

fn translate_into(shader: &Shader, languages: &[Language]) -> Result<()> {
    let parsed = Parsed::new(shader)?;
    parts::check_bindings(shader, &parsed)?;
    languages.iter().try_for_each(|language| language(shader, &parsed))
}
