//! Pipelines, and the bindings that they share.

use std::collections::HashMap;
use std::sync::Mutex;

use wgpu::{BindGroup, BindGroupLayout, BufferBindingType, ComputePipeline};

use super::gpu::Gpu;
use super::operand::{Slot, Window};
use crate::base::blocking::lock;
use crate::base::{ErrorKind, Result};

const READ: BufferBindingType = BufferBindingType::Storage { read_only: true };
const WRITE: BufferBindingType = BufferBindingType::Storage { read_only: false };

/// The bindings of every pass: the table, the parameters, and the [slots](Slot).
///
/// Eight are storage buffers, which is the most that WebGPU promises.
const BINDINGS: [BufferBindingType; 2 + Slot::COUNT] =
    [READ, BufferBindingType::Uniform, READ, READ, READ, WRITE, WRITE, READ, READ];

/// Dispatches that may write one buffer run one after another. So this is read-only where it is not
/// used, and small groups in separate matrices run side by side.
const WORKSPACE: usize = 2 + Slot::Workspace as usize;

/// Makes pipelines for one device, and keeps them by their source.
pub(crate) struct Compiler {
    /// For shaders that leave the workspace alone, and for those that write it.
    layouts: [BindGroupLayout; 2],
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
        let layout = |workspace| {
            let mut bindings = BINDINGS;
            bindings[WORKSPACE] = workspace;
            let entries: Vec<_> = (0..).zip(bindings).map(entry).collect();
            gpu.device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        };
        Ok(Self {
            layouts: gpu.checked(ErrorKind::Unavailable, || [READ, WRITE].map(layout))?,
            pipelines: Mutex::default(),
        })
    }

    pub fn pipeline(&self, gpu: &Gpu, source: String) -> Result<ComputePipeline> {
        if let Some(known) = lock(&self.pipelines).get(&source) {
            return Ok(known.clone());
        }
        #[cfg(test)]
        gpu.made.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let writes_workspace = source.contains(&format!("@binding({WORKSPACE})"));
        let pipeline = gpu.checked(ErrorKind::Compile, || {
            let layout = gpu.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&self.layouts[usize::from(writes_workspace)])],
                ..Default::default()
            });
            compile(gpu, &source, Some(&layout))
        })?;
        lock(&self.pipelines).insert(source, pipeline.clone());
        Ok(pipeline)
    }
}

/// Binds a window to each of a pipeline's places, in order.
pub(crate) fn bind<'a>(
    gpu: &Gpu,
    pipeline: &ComputePipeline,
    windows: impl IntoIterator<Item = Window<'a>>,
) -> BindGroup {
    let entry = |(binding, window): (u32, Window<'a>)| wgpu::BindGroupEntry {
        binding,
        resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: window.buffer,
            offset: window.bytes.start,
            size: wgpu::BufferSize::new(window.len()),
        }),
    };
    let entries: Vec<_> = (0..).zip(windows).map(entry).collect();
    let descriptor = wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &entries,
    };
    gpu.device.create_bind_group(&descriptor)
}

/// Compiles one of this crate's shaders. Call it within [`Gpu::checked`].
pub(crate) fn compile(gpu: &Gpu, source: &str, layout: Option<&wgpu::PipelineLayout>) -> ComputePipeline {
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
        layout,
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
