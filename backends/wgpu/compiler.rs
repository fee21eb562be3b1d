//! Pipelines, and the one layout of bindings that they share.

use std::collections::HashMap;
use std::sync::Mutex;

use wgpu::{BindGroup, BindGroupLayout, BufferBindingType, ComputePipeline};

use super::gpu::{Gpu, lock};
use super::operand::{Slot, Window};
use crate::error::{ErrorKind, Result};

const READ: BufferBindingType = BufferBindingType::Storage { read_only: true };
const WRITE: BufferBindingType = BufferBindingType::Storage { read_only: false };

/// The bindings of every pass: the table, the parameters, and the [slots](Slot).
///
/// Eight are storage buffers, which is the most that WebGPU promises.
const BINDINGS: [BufferBindingType; 2 + Slot::COUNT] =
    [READ, BufferBindingType::Uniform, READ, READ, READ, WRITE, WRITE, READ, READ];

/// Makes pipelines for one device, and keeps them by their source.
pub(super) struct Compiler {
    layout: BindGroupLayout,
    pipelines: Mutex<HashMap<String, ComputePipeline>>,
}

impl Compiler {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> = (0..).zip(BINDINGS).map(entry).collect();
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
        let layout =
            gpu.checked(ErrorKind::Unavailable, || gpu.device.create_bind_group_layout(&descriptor))?;
        Ok(Self { layout, pipelines: Mutex::default() })
    }

    pub fn pipeline(&self, gpu: &Gpu, source: String) -> Result<ComputePipeline> {
        if let Some(known) = lock(&self.pipelines).get(&source) {
            return Ok(known.clone());
        }
        let pipeline = gpu.checked(ErrorKind::Compile, || {
            let module = gpu.device.create_shader_module(wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Wgsl(source.as_str().into()),
            });
            let layout = gpu.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&self.layout)],
                ..Default::default()
            });
            gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&layout),
                module: &module,
                entry_point: Some("main"),
                // Every shader writes its workgroup memory before it reads it.
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        })?;
        lock(&self.pipelines).insert(source, pipeline.clone());
        Ok(pipeline)
    }

    /// Binds a window to each place of a pass, in order.
    pub fn bind<'a>(&self, gpu: &Gpu, windows: impl IntoIterator<Item = Window<'a>>) -> BindGroup {
        let entry = |(binding, window): (u32, Window<'a>)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer: window.buffer,
                offset: window.bytes.start,
                size: wgpu::BufferSize::new(window.len()),
            }),
        };
        let entries: Vec<_> = (0..).zip(windows).map(entry).collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries };
        gpu.device.create_bind_group(&descriptor)
    }
}
