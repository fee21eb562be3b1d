//! What products and tasks share: the device, its memory, shaders, and the way from a launch to the queue.

pub mod abilities;
pub mod activations;
pub mod adapter;
pub mod backlog;
pub mod bounds;
pub mod command;
pub mod compiler;
pub mod fault;
pub mod gpu;
mod held;
mod kind;
pub mod memory;
pub mod ports;
pub mod probe;
pub mod runner;
pub mod script;
pub mod shader;
pub mod tier;
pub mod timing;
pub mod window;

use std::sync::Arc;

use self::abilities::Abilities;
use self::bounds::Bounds;
use self::compiler::{Compiler, Pipeline};
use self::fault::Fault;
use self::gpu::Gpu;
use self::script::RecordedScripts;
use self::shader::Shader;
use crate::base::Result;

/// The threads of every workgroup, which is the most that WebGPU promises.
pub const THREADS: u32 = 256;

/// An open device, as each of its programs holds it.
#[derive(Clone)]
pub struct Runtime {
    pub gpu: Arc<Gpu>,
    pub bounds: Bounds,
    pub fault: Arc<Fault>,
    compiler: Arc<Compiler>,
    scripts: Arc<RecordedScripts>,
}

impl Runtime {
    pub fn new(gpu: Gpu, abilities: Abilities) -> Result<Self> {
        Ok(Self {
            bounds: Bounds::new(&gpu.limits, gpu.device.adapter_info().device_type, abilities),
            fault: Arc::new(Fault::new(&gpu)?),
            compiler: Arc::default(),
            scripts: Arc::default(),
            gpu: Arc::new(gpu),
        })
    }

    /// Compiles a shader, unless it has been.
    pub fn pipeline(&self, shader: &Shader) -> Result<Arc<Pipeline>> {
        self.compiler.pipeline(&self.gpu, shader)
    }
}
