//! naga's translations, with the options that wgpu takes from `compiler::compile`.

use anyhow::{Result, anyhow, ensure};
use naga::back::hlsl::{self, ShaderModel};
use naga::back::{msl, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

use crate::backends::wgpu::runtime::shader::{Extension, Shader};

/// What naga renames `main` to in MSL, where the name is reserved.
const MSL_ENTRY_POINT: &str = "main_";

/// The models whose HLSL may differ for a shader: FXC's, and the first with packed dot products.
pub fn shader_models(shader: &Shader) -> &'static [ShaderModel] {
    match shader.extension {
        // HLSL has no cooperative matrices, so no DirectX adapter is given such a shader.
        Extension::Matrices => &[],
        Extension::Halves => &[ShaderModel::V6_4],
        Extension::None => &[ShaderModel::V5_1, ShaderModel::V6_4],
    }
}

pub struct Parsed {
    pub module: naga::Module,
    pub info: ModuleInfo,
}

impl Parsed {
    /// A shader that says it needs no extension must be valid with no optional feature.
    pub fn new(shader: &Shader) -> Result<Self> {
        let source = &shader.source();
        let module =
            naga::front::wgsl::parse_str(source).map_err(|error| anyhow!(error.emit_to_string(source)))?;
        let allowed =
            if shader.extension == Extension::None { Capabilities::empty() } else { Capabilities::all() };
        let info = Validator::new(ValidationFlags::all(), allowed).validate(&module);
        Ok(Self { info: info.map_err(|error| anyhow!(error.emit_to_string(source)))?, module })
    }

    /// The bytes of each variable in workgroup memory.
    pub fn workgroup_sizes(&self) -> impl Iterator<Item = usize> {
        let globals = self.module.global_variables.iter().map(|(_, global)| global);
        let shared = globals.filter(|global| global.space == naga::AddressSpace::WorkGroup);
        shared.map(|global| self.module.types[global.ty].inner.size(self.module.to_ctx()) as usize)
    }

    pub fn msl(&self) -> Result<String> {
        let clamp = BoundsCheckPolicy::Restrict;
        let options = msl::Options {
            // The version of macOS 11 and iOS 14.
            lang_version: (2, 3),
            bounds_check_policies: BoundsCheckPolicies { index: clamp, buffer: clamp, ..Default::default() },
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        let (text, _) = msl::write_string(&self.module, &self.info, &options, &Default::default())?;
        with_entry_point(text, MSL_ENTRY_POINT)
    }

    pub fn hlsl(&self, shader_model: ShaderModel) -> Result<String> {
        let options = hlsl::Options {
            shader_model,
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        let (mut text, pipeline) = (String::new(), Default::default());
        hlsl::Writer::new(&mut text, &options, &pipeline).write(&self.module, &self.info, None)?;
        with_entry_point(text, "main")
    }

    pub fn spirv(&self) -> Result<Vec<u32>> {
        // The version of Vulkan 1.1.
        let options = spv::Options { lang_version: (1, 3), ..Default::default() };
        let words = spv::write_vec(&self.module, &self.info, &options, None)?;
        ensure!(words.contains(&u32::from_le_bytes(*b"main")), "the entry point is missing");
        Ok(words)
    }
}

/// naga leaves out an entry point that it cannot translate, and still succeeds.
fn with_entry_point(text: String, name: &str) -> Result<String> {
    ensure!(text.contains(&format!("void {name}(")), "the entry point {name} is missing");
    Ok(text)
}
