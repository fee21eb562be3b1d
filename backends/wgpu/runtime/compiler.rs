//! Pipelines, each with a layout of the bindings that its shader uses.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use wgpu::{BindGroup, BindGroupLayout, BufferBindingType, ComputePipeline};

use super::gpu::Gpu;
use super::shader::{Binding, Shader};
use super::window::Window;
use crate::base::blocking::lock;
use crate::base::{ErrorKind, Result};

/// Makes pipelines for one device, and keeps them by their source.
#[derive(Default)]
pub struct Compiler {
    pipelines: Mutex<HashMap<String, Arc<Pipeline>>>,
}

impl Compiler {
    pub fn pipeline(&self, gpu: &Gpu, shader: &Shader) -> Result<Arc<Pipeline>> {
        let source = shader.source();
        if let Some(known) = lock(&self.pipelines).get(&source) {
            return Ok(known.clone());
        }
        let pipeline = Arc::new(Pipeline::new(gpu, shader)?);
        lock(&self.pipelines).insert(source, pipeline.clone());
        Ok(pipeline)
    }
}

#[derive(Debug)]
pub struct Pipeline {
    pub compiled: ComputePipeline,
    pub bindings: Vec<Binding>,
    layout: BindGroupLayout,
}

impl Pipeline {
    pub fn new(gpu: &Gpu, shader: &Shader) -> Result<Self> {
        #[cfg(test)]
        gpu.made.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let entries = &Vec::from_iter(shader.bindings().map(layout_entry));
        gpu.checked(ErrorKind::Compile, || {
            let layout = gpu
                .device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries });
            let whole_layout = gpu.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            });
            let compiled = compile(gpu, &shader.source(), &whole_layout);
            Self { compiled, bindings: shader.bindings().collect(), layout }
        })
    }

    /// Binds a window to each of its bindings, in their order. Call it within [`Gpu::checked`].
    pub fn bind<'a>(&self, gpu: &Gpu, windows: impl IntoIterator<Item = Window<'a>>) -> BindGroup {
        let entry = |(binding, window): (&Binding, Window<'a>)| wgpu::BindGroupEntry {
            binding: binding.number(),
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: window.buffer,
                offset: window.bytes.start,
                size: wgpu::BufferSize::new(window.len()),
            }),
        };
        let entries = &Vec::from_iter(self.bindings.iter().zip(windows).map(entry));
        gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.layout,
            entries,
        })
    }
}

fn layout_entry(binding: Binding) -> wgpu::BindGroupLayoutEntry {
    let ty = match binding {
        Binding::Uniform(_) => BufferBindingType::Uniform,
        Binding::Read(_) => BufferBindingType::Storage { read_only: true },
        Binding::Written(_) => BufferBindingType::Storage { read_only: false },
    };
    wgpu::BindGroupLayoutEntry {
        binding: binding.number(),
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    }
}

/// Compiles one of this crate's shaders. Call it within [`Gpu::checked`].
fn compile(gpu: &Gpu, source: &str, layout: &wgpu::PipelineLayout) -> ComputePipeline {
    // Counted loops cannot be unrolled, and clamped indices cannot be folded into addresses. Together
    // they cost a sixth of a register tile's speed, and send cooperative matrices to memory.
    let checks = wgpu::ShaderRuntimeChecks {
        force_loop_bounding: false,
        bounds_checks: gpu.device.adapter_info().backend != wgpu::Backend::Vulkan,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    let descriptor =
        wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
    // SAFETY: Every loop counts up to a constant, or to a size that validation keeps below 2^31. Indices
    // into local and workgroup arrays are bounded by constants. Vulkan itself keeps accesses inside their
    // buffers, since wgpu turns on `robustBufferAccess`, which every driver has.
    let module = unsafe { gpu.device.create_shader_module_trusted(descriptor, checks) };
    gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(layout),
        module: &module,
        entry_point: Some("main"),
        // Every shader writes its workgroup memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    })
}
