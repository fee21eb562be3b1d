//! Allocating, writing and reading buffers.

use futures_channel::oneshot;
use wgpu::{Buffer, BufferUsages};

use super::backlog::DISPATCH_BYTES;
use super::gpu::Gpu;
use crate::base::{ErrorKind, Result, ensure, error};

/// The usage of matrices, workspaces and tables.
pub const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// Copies go through staging memory in pieces, because wgpu loses a device that runs out of it.
const PIECE_BYTES: usize = 32 << 20;

/// wgpu copies whole words.
const WORD_BYTES: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;

/// A matrix's or a workspace's memory: a buffer of its own, or a range of the caller's.
pub struct Memory {
    pub buffer: Buffer,
    /// Where it starts in the buffer. It is a multiple of 16.
    pub offset: u64,
}

/// A copy to the host, from byte `offset` of a buffer on.
pub struct Reading<'a> {
    pub buffer: &'a Buffer,
    pub offset: u64,
    pub target: &'a mut [u8],
}

impl Reading<'_> {
    /// Two of them fit the staging memory.
    fn pieces(self) -> impl Iterator<Item = Self> {
        let (Self { buffer, offset, target }, length) = (self, PIECE_BYTES / 2);
        let pieces = (offset..).step_by(length).zip(target.chunks_mut(length));
        pieces.map(move |(offset, target)| Self { buffer, offset, target })
    }

    /// The bytes of its first word that come before it.
    fn lead(&self) -> usize {
        self.offset as usize % WORD_BYTES
    }

    fn staged_bytes(&self) -> u64 {
        (self.lead() + self.target.len()).next_multiple_of(WORD_BYTES) as u64
    }
}

impl Gpu {
    pub fn allocate(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        let limit = self.limits.max_buffer_size;
        ensure!(
            size <= limit,
            OutOfMemory,
            "{size} bytes pass this wgpu device's limit of {limit} for a buffer"
        );
        #[cfg(test)]
        self.made.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let create = || self.checked(ErrorKind::Device, || self.device.create_buffer(&descriptor));
        // A dropped buffer is freed only when a poll finds that its last submission has ended. A small write
        // holds its buffer until the next submission.
        let buffer = create().or_else(|error| match error.kind() {
            ErrorKind::OutOfMemory => self.submit(|_| ()).and_then(|_| self.drain()).and_then(|()| create()),
            _ => Err(error),
        });
        buffer.map_err(|error| error.within(format_args!("allocating {size} bytes")))
    }

    /// Queues a copy to byte `offset` of `buffer`, padded with zeros to a whole word. It never waits.
    pub fn enqueue_write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        let (words, rest) = bytes.split_at(bytes.len() - bytes.len() % WORD_BYTES);
        self.checked(ErrorKind::Device, || {
            if !words.is_empty() {
                self.queue.write_buffer(buffer, offset, words);
            }
            if !rest.is_empty() {
                let mut last = [0; WORD_BYTES];
                last[..rest.len()].copy_from_slice(rest);
                self.queue.write_buffer(buffer, offset + words.len() as u64, &last);
            }
        })
    }

    pub fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        // A write goes ahead of the commands of the next submission.
        self.flush()?;
        for (index, piece) in bytes.chunks(PIECE_BYTES).enumerate() {
            self.enqueue_write(buffer, offset + (index * PIECE_BYTES) as u64, piece)?;
            // Staging memory is freed only after a submission. A small write can wait for the next.
            if piece.len() > DISPATCH_BYTES {
                self.submit(|_| ())?;
            }
            self.keep_pace(piece.len() + DISPATCH_BYTES)?;
        }
        Ok(())
    }

    pub async fn read(&self, buffer: &Buffer, offset: u64, target: &mut [u8]) -> Result<()> {
        self.read_all(vec![Reading { buffer, offset, target }]).await
    }

    /// Waits for queued work. Two small readings take one submission and one wait.
    pub async fn read_all(&self, readings: Vec<Reading<'_>>) -> Result<()> {
        let mut pieces = Vec::from_iter(readings.into_iter().flat_map(Reading::pieces));
        if pieces.is_empty() {
            return self.synchronize().await;
        }
        for pair in pieces.chunks_mut(2) {
            self.read_at_once(pair).await?;
        }
        Ok(())
    }

    async fn read_at_once(&self, readings: &mut [Reading<'_>]) -> Result<()> {
        let size = readings.iter().map(Reading::staged_bytes).sum();
        let staging = self.allocate(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        self.submit(|encoder| {
            let mut start = 0;
            for reading @ Reading { buffer, offset, .. } in &*readings {
                let (first, size) = (offset - reading.lead() as u64, reading.staged_bytes());
                encoder.copy_buffer_to_buffer(buffer, first, &staging, start, size);
                start += size;
            }
        })?;

        let (sender, mapped) = oneshot::channel();
        let report = move |outcome| _ = sender.send(outcome);
        self.checked(ErrorKind::Device, || staging.map_async(wgpu::MapMode::Read, .., report))?;
        let failed =
            |cause: &dyn std::error::Error| error!(Device, "reading from the wgpu device failed: {cause}");
        self.wait_for(mapped).await?.map_err(|cause| failed(&cause))?;
        let (bytes, mut start) = (staging.get_mapped_range(..).map_err(|cause| failed(&cause))?, 0);
        for reading in readings {
            let own = &bytes[start + reading.lead()..][..reading.target.len()];
            reading.target.copy_from_slice(own);
            start += reading.staged_bytes() as usize;
        }
        Ok(())
    }
}
