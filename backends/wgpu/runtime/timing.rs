//! Timing whole submissions, by the device's own clock if it has one.

use std::time::{Duration, Instant};

use wgpu::BufferUsages;

use super::Runtime;
use super::command::{self, Command};
use super::gpu::Gpu;
use crate::backend::Timing;
use crate::base::{ErrorKind, Result, ensure};

/// A replay is recorded whole before it starts, at a few hundred bytes a dispatch.
const MOST_TIMED_DISPATCHES: usize = 1 << 22;

/// The time of each replay. `record` gives the commands of a run on one of the `copies`.
pub fn measure(
    Runtime { gpu, bounds, .. }: &Runtime,
    copies: usize,
    timing: &Timing,
    record: impl FnMut(usize) -> Result<Vec<Command>>,
) -> Result<Option<Vec<Duration>>> {
    // A browser cannot block until they have ended.
    if cfg!(target_family = "wasm") {
        return Ok(None);
    }
    let copies = (0..copies).map(record).collect::<Result<Vec<_>>>()?;
    if copies[0].is_empty() {
        return Ok(None);
    }
    let most = copies[0].len().saturating_mul(timing.calls as usize);
    ensure!(
        most <= MOST_TIMED_DISPATCHES,
        Unsupported,
        "one replay on wgpu holds {MOST_TIMED_DISPATCHES} dispatches, not {most}; time fewer calls"
    );
    let calls: Vec<_> = copies.iter().cycle().take(timing.calls as usize).flatten().cloned().collect();
    let batches = command::batches(&calls, bounds.submission_ns);
    let batches = Vec::from_iter(batches.into_iter().map(|batch| one_at_a_time(batch, &copies)));
    let batches = Vec::from_iter(batches.iter().map(Vec::as_slice));
    let time = if gpu.has_timestamps() { time_on_device } else { time_on_host };
    (0..timing.replays).map(|_| time(gpu, &batches)).collect()
}

/// Keeps calls from overlapping, which those of a model cannot. wgpu makes a dispatch wait for all earlier ones only if one
/// of them in its pass has its output. So an empty dispatch goes before the first call on each of the `copies`.
pub fn one_at_a_time(batch: &[Command], copies: &[Vec<Command>]) -> Vec<Command> {
    let mut unused = Vec::from_iter(copies.iter().map(|commands| &commands[0].bindings));
    let mut commands = Vec::new();
    for command in batch {
        if let Some(at) = unused.iter().position(|&bindings| *bindings == command.bindings) {
            unused.swap_remove(at);
            commands.push(Command { grid: [0, 0], ..command.clone() });
        }
        commands.push(command.clone());
    }
    commands
}

fn time_on_host(gpu: &Gpu, batches: &[&[Command]]) -> Result<Option<Duration>> {
    pollster::block_on(gpu.synchronize())?;
    let (encoded, start) = (command::encode(gpu, batches, None)?, Instant::now());
    command::enqueue(gpu, encoded)?;
    gpu.drain()?;
    Ok(Some(start.elapsed()))
}

/// A clock that did not advance gives `None`.
fn time_on_device(gpu: &Gpu, batches: &[&[Command]]) -> Result<Option<Duration>> {
    let mut ticks = [0u64; 2];
    let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
    let queries = gpu.checked(ErrorKind::Device, || gpu.device.create_query_set(&descriptor))?;
    let resolved =
        gpu.allocate(size_of_val(&ticks) as u64, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
    command::enqueue(gpu, command::encode(gpu, batches, Some(&queries))?)?;
    gpu.submit(|encoder| encoder.resolve_query_set(&queries, 0..2, &resolved, 0))?;
    pollster::block_on(gpu.read(&resolved, 0, bytemuck::cast_slice_mut(&mut ticks)))?;

    let [start, end] = ticks;
    let tick_ns = f64::from(gpu.queue.get_timestamp_period());
    Ok((end > start).then(|| Duration::from_nanos(((end - start) as f64 * tick_ns) as u64)))
}
