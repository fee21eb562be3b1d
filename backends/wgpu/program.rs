//! Compiling kernels, and running their passes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBindingType, BufferUsages, ComputePipeline};

use super::derive::{Deriver, Fault};
use super::dispatch::{Dispatch, Operands, Parameters, check_reach, reach};
use super::gpu::{Gpu, lock};
use super::{memory, shader, timing};
use crate::backend::{Group, Launch, Program};
use crate::element::DataType;
use crate::error::{ErrorKind, Result, ensure};
use crate::manifest::Selection;
use crate::plan::Timing;
use crate::problem::Signature;

const READ: BufferBindingType = BufferBindingType::Storage { read_only: true };
const WRITE: BufferBindingType = BufferBindingType::Storage { read_only: false };

/// The bindings of every pass: the table, the parameters, and the [`Operands`].
///
/// Eight are storage buffers, which is the most that WebGPU promises.
const BINDINGS: [BufferBindingType; 9] =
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
}

/// A kernel's passes, with the buffers that describe one problem to them.
pub(super) struct Passes {
    gpu: Arc<Gpu>,
    signature: Signature,
    layout: BindGroupLayout,
    /// Each with whether it runs backwards.
    pipelines: Vec<(ComputePipeline, bool)>,
    table: Buffer,
    /// Present when the sizes lie on the device. `table` then holds the capacity.
    deriver: Option<Deriver>,
    /// A slot of [`Parameters`] for each dispatch.
    parameters: Buffer,
    /// What `table` holds, and the type of C that it was checked with.
    uploaded_table: Option<(Vec<Group>, DataType)>,
    uploaded_parameters: Vec<Parameters>,
}

/// A run that is ready to record.
///
/// It is not kept between launches, where it would hold the memory of matrices that were dropped.
struct Bound {
    derive: Option<BindGroup>,
    /// Each with its grid.
    dispatches: Vec<(BindGroup, [u32; 2])>,
}

impl Passes {
    pub fn new(
        gpu: Arc<Gpu>,
        compiler: &Compiler,
        fault: &Arc<Fault>,
        selection: &Selection,
    ) -> Result<Self> {
        let Selection { kernel, schedule, .. } = selection;
        let rows = schedule.groups.len().max(1);
        let live_rows = rows.max(schedule.order.group_count as usize);
        let table_bytes = |rows| (rows * size_of::<Group>()) as u64;
        let limit = reach(&gpu.limits);
        for (name, bytes) in
            [("table of groups", table_bytes(live_rows)), ("workspace", selection.workspace_bytes as u64)]
        {
            ensure!(
                bytes <= limit,
                Unsupported,
                "the {name} takes {bytes} bytes, past this wgpu device's binding limit of {limit}"
            );
        }
        let pipelines = shader::passes(kernel)
            .into_iter()
            .map(|pass| compiler.pipeline(&gpu, pass.source).map(|pipeline| (pipeline, pass.runs_backwards)));
        let uniform = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        Ok(Self {
            signature: kernel.signature,
            layout: compiler.layout.clone(),
            pipelines: pipelines.collect::<Result<_>>().map_err(|error| error.within(kernel))?,
            table: gpu.allocate(table_bytes(rows), memory::STORAGE)?,
            deriver: schedule
                .derivation
                .map(|_| Deriver::new(&gpu, compiler, fault, live_rows))
                .transpose()?,
            parameters: gpu.allocate(rows as u64 * slot_bytes(&gpu) as u64, uniform)?,
            uploaded_table: None,
            uploaded_parameters: Vec::new(),
            gpu,
        })
    }

    fn upload_table(&mut self, launch: &Launch<'_>) -> Result<()> {
        let groups = &launch.schedule.groups;
        let bytes = bytemuck::cast_slice::<_, u8>(groups);
        let is_current = |(table, c_type): &(Vec<Group>, _)| {
            *c_type == launch.c_type && bytes == bytemuck::cast_slice::<_, u8>(table)
        };
        if !self.uploaded_table.as_ref().is_some_and(is_current) {
            check_reach(launch, self.signature, &self.gpu.limits)?;
            self.uploaded_table = None;
            self.gpu.enqueue_write(&self.table, 0, bytes)?;
            self.uploaded_table = Some((groups.clone(), launch.c_type));
        }
        self.deriver.as_mut().map_or(Ok(()), |deriver| deriver.upload(&self.gpu, launch.schedule))
    }

    fn upload_parameters(&mut self, parameters: Vec<Parameters>) -> Result<()> {
        if parameters != self.uploaded_parameters {
            let stride = slot_bytes(&self.gpu);
            let mut slots = vec![0; parameters.len() * stride];
            for (slot, parameters) in slots.chunks_mut(stride).zip(&parameters) {
                slot[..size_of::<Parameters>()].copy_from_slice(bytemuck::bytes_of(parameters));
            }
            self.uploaded_parameters.clear();
            self.gpu.enqueue_write(&self.parameters, 0, &slots)?;
            self.uploaded_parameters = parameters;
        }
        Ok(())
    }

    /// Binds a table, a slot of the parameters, and the buffers that follow them.
    fn bind_group(&self, table: &Buffer, slot: usize, buffers: Operands<'_>) -> BindGroup {
        let gpu = &self.gpu;
        let range =
            |buffer, offset, size| wgpu::BufferBinding { buffer, offset, size: wgpu::BufferSize::new(size) };
        let storage = |buffer| range(buffer, 0, Buffer::size(buffer).min(reach(&gpu.limits)));
        let parameters =
            range(&self.parameters, (slot * slot_bytes(gpu)) as u64, size_of::<Parameters>() as u64);
        let ranges = [storage(table), parameters].into_iter().chain(buffers.map(storage));
        let entry = |(binding, range)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(range),
        };
        let entries: Vec<_> = (0..).zip(ranges).map(entry).collect();
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries };
        gpu.device.create_bind_group(&descriptor)
    }

    fn bind(&self, launch: &Launch<'_>, dispatches: &[Dispatch<'_>]) -> Result<Bound> {
        let workspace = launch.workspace.get::<Buffer>()?;
        let sizes = launch.sizes().map(|sizes| sizes.get::<Buffer>()).transpose()?;
        let table = self.deriver.as_ref().map_or(&self.table, |deriver| &deriver.table);
        let bind_one = |(slot, dispatch): (usize, &Dispatch<'_>)| {
            let buffers = dispatch.buffers(self.signature.operation, workspace);
            (self.bind_group(table, slot, buffers), dispatch.grid(&self.gpu.limits))
        };
        let derive_buffers = self.deriver.as_ref().zip(sizes).map(|(deriver, sizes)| deriver.buffers(sizes));
        self.gpu.checked(ErrorKind::Device, || Bound {
            derive: derive_buffers.map(|buffers| self.bind_group(&self.table, 0, buffers)),
            dispatches: dispatches.iter().enumerate().map(bind_one).collect(),
        })
    }

    fn record(&self, pass: &mut wgpu::ComputePass<'_>, bound: &Bound) {
        if let Some((deriver, bindings)) = self.deriver.as_ref().zip(bound.derive.as_ref()) {
            pass.set_pipeline(&deriver.pipeline);
            pass.set_bind_group(0, bindings, &[]);
            pass.dispatch_workgroups(1, 1, 1);
        }
        for (pipeline, runs_backwards) in &self.pipelines {
            pass.set_pipeline(pipeline);
            let mut dispatches = bound.dispatches.iter();
            while let Some((bindings, [x, y])) =
                if *runs_backwards { dispatches.next_back() } else { dispatches.next() }
            {
                pass.set_bind_group(0, bindings, &[]);
                pass.dispatch_workgroups(*x, *y, 1);
            }
        }
    }

    fn watch_for_bad_sizes(&self) {
        if let Some(deriver) = &self.deriver {
            deriver.fault.watch();
        }
    }
}

impl Program for Passes {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (dispatches, parameters) = divide(launch)?;
        self.upload_table(launch)?;
        self.upload_parameters(parameters)?;
        let bound = self.bind(launch, &dispatches)?;
        self.gpu
            .submit(|encoder| self.record(&mut encoder.begin_compute_pass(&Default::default()), &bound))?;
        self.watch_for_bad_sizes();
        Ok(())
    }

    unsafe fn time(&mut self, launches: &[Launch<'_>], timing: &Timing) -> Result<Option<Vec<Duration>>> {
        // A browser cannot block until the timestamps arrive.
        if !self.gpu.has_timestamps() || cfg!(target_family = "wasm") {
            return Ok(None);
        }
        let mut copies = Vec::new();
        for launch in launches {
            let (dispatches, parameters) = divide(launch)?;
            if copies.is_empty() {
                self.upload_table(launch)?;
                self.upload_parameters(parameters)?;
            } else if parameters != self.uploaded_parameters {
                // Copies whose groups share buffers in different ways cannot share a submission.
                return Ok(None);
            }
            copies.push(self.bind(launch, &dispatches)?);
        }
        let record_calls = |pass: &mut wgpu::ComputePass<'_>| {
            copies.iter().cycle().take(timing.calls as usize).for_each(|copy| self.record(pass, copy));
        };
        let totals = (0..timing.replays).map(|_| timing::time_pass(&self.gpu, record_calls)).collect();
        self.watch_for_bad_sizes();
        totals
    }
}

fn divide<'a>(launch: &Launch<'a>) -> Result<(Vec<Dispatch<'a>>, Vec<Parameters>)> {
    let dispatches = Dispatch::cover(launch)?;
    let parameters = dispatches.iter().map(|dispatch| dispatch.parameters(launch)).collect();
    Ok((dispatches, parameters))
}

fn slot_bytes(gpu: &Gpu) -> usize {
    size_of::<Parameters>().next_multiple_of(gpu.limits.min_uniform_buffer_offset_alignment as usize)
}
