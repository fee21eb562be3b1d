//! One run as a list of dispatches, with the bytes of the tables and parameters that steer them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::Pod;
use wgpu::{Buffer, BufferUsages};

use super::command::Command;
use super::compiler::Pipeline;
use super::gpu::Gpu;
use super::memory::STORAGE;
use super::window::Window;
use crate::base::blocking::lock;
use crate::base::{ErrorKind, Result};

/// What a binding is given.
#[derive(Clone)]
pub enum Bound<'a> {
    /// These of the script's own bytes.
    Script(Range<u64>),
    Window(Window<'a>),
}

pub struct Dispatch<'a> {
    pub pipeline: &'a Pipeline,
    /// For each of the pipeline's bindings, in order.
    pub bound: Vec<Bound<'a>>,
    pub grid: [u32; 2],
    pub estimated_ns: f64,
}

pub struct Script<'a> {
    pub bytes: Vec<u8>,
    pub dispatches: Vec<Dispatch<'a>>,
    /// A binding starts at a multiple of this.
    alignment: u64,
}

impl<'a> Script<'a> {
    /// Room for a few hundred dispatches' parameters.
    pub const SPARE_BYTES: u64 = 64 << 10;
    pub const USAGE: BufferUsages = STORAGE.union(BufferUsages::UNIFORM);

    pub fn new(alignment: u64) -> Self {
        Self { bytes: Vec::new(), dispatches: Vec::new(), alignment }
    }

    /// Adds values where a binding may start, and returns their bytes.
    pub fn append<T: Pod>(&mut self, values: &[T]) -> Range<u64> {
        let start = (self.bytes.len() as u64).next_multiple_of(self.alignment);
        self.bytes.resize(start as usize, 0);
        self.bytes.extend(bytemuck::cast_slice(values));
        start..self.bytes.len() as u64
    }

    /// The script of one of the dispatches alone.
    pub fn excerpt(&self, dispatch: &Dispatch<'a>) -> Self {
        let (mut excerpt, mut copied) = (Self::new(self.alignment), Vec::new());
        let mut copy = |bytes: &Range<u64>| match copied.iter().find(|(from, _)| from == bytes) {
            Some((_, to)) => Range::clone(to),
            None => {
                let to = excerpt.append(&self.bytes[bytes.start as usize..bytes.end as usize]);
                copied.push((bytes.clone(), to.clone()));
                to
            }
        };
        let bound = Vec::from_iter(dispatch.bound.iter().map(|bound| match bound {
            Bound::Script(bytes) => Bound::Script(copy(bytes)),
            window => window.clone(),
        }));
        Self { dispatches: vec![Dispatch { bound, ..*dispatch }], ..excerpt }
    }

    /// Its dispatches, bound to a `buffer` that holds its bytes.
    pub fn commands(&self, gpu: &Gpu, buffer: &Buffer) -> Result<Vec<Command>> {
        let window = |bound: &Bound<'a>| match bound.clone() {
            Bound::Script(bytes) => Window { buffer, bytes },
            Bound::Window(window) => window,
        };
        let command = |&Dispatch { pipeline, ref bound, grid, estimated_ns }: &Dispatch<'a>| {
            let bindings = pipeline.bind(gpu, bound.iter().map(window));
            Command { pipeline: pipeline.compiled.clone(), bindings, grid, estimated_ns }
        };
        gpu.checked(ErrorKind::Device, || self.dispatches.iter().map(command).collect())
    }
}

/// The scripts of recorded runs, which may be submitted at any time and so are never rewritten.
///
/// A model's layers have the same ones. In one buffer, they stay in the cache while the weights pass through it.
#[derive(Default)]
pub struct RecordedScripts(Mutex<HashMap<Vec<u8>, Weak<Buffer>>>);

impl RecordedScripts {
    pub fn buffer_of(&self, gpu: &Gpu, bytes: &[u8]) -> Result<Arc<Buffer>> {
        let mut scripts = lock(&self.0);
        if let Some(buffer) = scripts.get(bytes).and_then(Weak::upgrade) {
            return Ok(buffer);
        }
        let buffer = Arc::new(gpu.allocate(bytes.len() as u64, Script::USAGE)?);
        gpu.enqueue_write(&buffer, 0, bytes)?;
        scripts.retain(|_, buffer| buffer.strong_count() > 0);
        scripts.insert(bytes.to_vec(), Arc::downgrade(&buffer));
        Ok(buffer)
    }
}
