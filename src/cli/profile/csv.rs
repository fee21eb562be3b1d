//! The CSV report, in cutlass_profiler's columns.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use csv::Reader;

use super::record::Record;
use super::shapes::spell;
use super::values::Tag;
use crate::base::{Error, ErrorKind, Result, ensure};
use crate::cli::{AtomicFile, SoftmaxMode, csv_lines};
use crate::spec::Extents;

/// A column's name, and its cell for a record on a backend. An unknown value leaves the cell empty.
type Column = (&'static str, fn(&Record, &str) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("Problem", |it, _| text(it.point.number)),
    ("Provider", |_, _| text("warpweft")),
    ("OperationKind", |it, _| text(it.point.name.snake_case())),
    ("Operation", |it, _| text(it.kernel.as_ref()?)),
    ("Disposition", |it, _| text(it.disposition.name())),
    ("Status", |it, _| text(it.disposition.status())),
    ("m", |it, _| shared(it, |group| group.m)),
    ("n", |it, _| shared(it, |group| group.n)),
    ("k", |it, _| shared(it, |group| group.k)),
    ("num_groups", |it, _| text(it.point.groups.len())),
    ("batch_count", |it, _| shared(it, |group| group.batch)),
    ("problem-sizes", |it, _| text(spell(&it.point.groups))),
    ("A", |it, _| text(it.point.formats.signature.a.spelling())),
    ("B", |it, _| text(it.point.formats.signature.b.spelling())),
    ("C", |it, _| text(it.point.formats.c.spelling())),
    ("D", |it, _| text(it.point.formats.d().spelling())),
    ("alpha", |it, _| text(it.point.alpha)),
    ("beta", |it, _| text(it.point.beta)),
    ("softmax_mode", |it, _| SoftmaxMode::name_of(it.point.formats.signature.operation)),
    ("causal", |it, _| text(it.point.variant.causal)),
    ("group_size", |it, _| it.point.group_size()),
    ("zeros", |it, _| it.point.zeros()),
    ("codes", |it, _| it.point.codes()),
    ("scaling", |it, _| text(&it.point.scalings()?[0])),
    ("scaling_d", |it, _| text(&it.point.scalings()?[1])),
    ("accum", |it, _| text(it.point.accumulator)),
    ("runtime_input_datatype_a", |it, _| text(it.point.formats.signature.a.data_type)),
    ("runtime_input_datatype_b", |it, _| text(it.point.formats.signature.b.data_type)),
    ("raster_order", |it, _| text(it.planned?.0.raster())),
    ("swizzle_size", |it, _| text(it.planned?.0.swizzle)),
    ("split_k_slices", |it, _| text(it.planned?.0.splits)),
    ("use_pdl", |it, _| text(it.point.choices.overlap)),
    ("cta_m", |it, _| text(it.kernel.as_ref()?.tile[0])),
    ("cta_n", |it, _| text(it.kernel.as_ref()?.tile[1])),
    ("cta_k", |it, _| text(it.kernel.as_ref()?.tile[2])),
    ("cluster_m", |it, _| text(it.kernel.as_ref()?.cluster[0])),
    ("cluster_n", |it, _| text(it.kernel.as_ref()?.cluster[1])),
    ("cluster_k", |it, _| it.kernel.as_ref().and(text(1))),
    ("cluster_m_fallback", |it, _| text(it.point.choices.clusters[1][0])),
    ("cluster_n_fallback", |it, _| text(it.point.choices.clusters[1][1])),
    ("cluster_k_fallback", |it, _| text(it.point.choices.clusters[1][2])),
    ("stages", |it, _| text(it.kernel.as_ref()?.stages)),
    ("backend", |_, backend| text(backend)),
    ("profiling-iterations", |it, _| text(it.measurement?.iterations)),
    ("workspace-count", |it, _| text(it.measurement?.copies)),
    ("Bytes", |it, _| text(it.point.bytes())),
    ("Flops", |it, _| text(it.point.flops())),
    ("Flops/Byte", |it, _| figure(it.point.flops_per_byte())),
    ("Runtime", |it, _| figure(it.seconds()? * 1e3)),
    ("GB/s", |it, _| figure(it.gibibytes_per_second()?)),
    ("GFLOPs", |it, _| figure(it.gigaflops()?)),
];

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// About seven digits, which is more than any clock gives.
fn figure(value: f64) -> Option<String> {
    text(value as f32).filter(|_| value.is_finite())
}

/// An extent, if all the groups have the same.
fn shared(record: &Record, extent: fn(&Extents) -> usize) -> Option<String> {
    let mut extents = record.point.groups.iter().map(extent);
    extents.next().filter(|&first| extents.all(|other| other == first)).and_then(text)
}

/// Refuses tags that would make two columns of one name.
pub(super) fn check_tags(tags: &[Tag]) -> Result<()> {
    for (index, Tag { key, .. }) in tags.iter().enumerate() {
        let is_taken =
            COLUMNS.iter().any(|(name, _)| name == key) || tags[..index].iter().any(|tag| tag.key == *key);
        ensure!(!is_taken, InvalidArgument, "the tag '{key}' names a column that the report already has");
    }
    Ok(())
}

pub(super) fn header(tags: &[Tag]) -> Result<Vec<u8>> {
    csv_lines([tags.iter().map(|tag| tag.key.as_str()).chain(COLUMNS.iter().map(|&(name, _)| name))])
}

pub(super) fn rows(tags: &[Tag], backend: &str, records: &[&Record]) -> Result<Vec<u8>> {
    csv_lines(records.iter().map(|record| {
        let cells = COLUMNS.iter().map(|(_, cell)| cell(record, backend).unwrap_or_default());
        tags.iter().map(|tag| tag.value.clone()).chain(cells)
    }))
}

/// Adds a sweep's rows to a file, which other sweeps may be adding to as well.
///
/// While its rows are the file's last, it writes them again with the new ones, which keeps them sorted.
pub(super) struct Appender {
    path: PathBuf,
    header: Vec<u8>,
    /// The rows that it wrote last, counted in the order that they finished.
    rows: Range<usize>,
    /// Where they lie.
    bytes: Range<u64>,
}

impl Appender {
    /// Refuses a file that cannot be written, or that has other columns.
    pub fn new(path: &Path, tags: &[Tag]) -> Result<Self> {
        let appender = Self { path: path.into(), header: header(tags)?, rows: 0..0, bytes: 0..0 };
        if path.exists() {
            let checked = appender.open().and_then(|file| appender.preamble(&file));
            checked.map_err(|cause| appender.error(ErrorKind::InvalidArgument, cause))?;
        } else {
            AtomicFile::create(path)?;
        }
        Ok(appender)
    }

    /// Brings the file up to `count` rows. `lines_from` gives the lines of those from a number on.
    pub fn write(&mut self, count: usize, lines_from: impl Fn(usize) -> Result<Vec<u8>>) -> Result<()> {
        self.try_write(count, lines_from).map_err(|cause| self.error(ErrorKind::Io, cause))
    }

    fn try_write(&mut self, count: usize, lines_from: impl Fn(usize) -> Result<Vec<u8>>) -> io::Result<()> {
        let mut file = self.open()?;
        let preamble = self.preamble(&file)?;
        let length = file.seek(SeekFrom::End(0))?;
        let (first, start) = match !self.rows.is_empty() && length == self.bytes.end {
            true => (self.rows.start, self.bytes.start),
            false => (self.rows.end, length + preamble.len() as u64),
        };
        let lines = lines_from(first).map_err(io::Error::other)?;
        // The file grows first, so that a full disk spoils no row that it holds.
        let (rewritten, added) = lines.split_at(length.saturating_sub(start) as usize);
        file.write_all(&[preamble, added].concat()).inspect_err(|_| drop(file.set_len(length)))?;
        file.seek(SeekFrom::Start(start))?;
        file.write_all(rewritten)?;
        (self.rows, self.bytes) = (first..count, start..start + lines.len() as u64);
        Ok(())
    }

    /// The file, locked for as long as it is open.
    fn open(&self) -> io::Result<File> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&self.path)?;
        file.lock().map(|()| file)
    }

    /// What must come before more rows: the header in an empty file, or the end of an unfinished line.
    fn preamble(&self, mut file: &File) -> io::Result<&[u8]> {
        if file.metadata()?.len() == 0 {
            return Ok(&self.header);
        }
        if Reader::from_reader(file).byte_headers()?
            != Reader::from_reader(&self.header[..]).byte_headers()?
        {
            return Err(io::Error::other("its columns differ from this run's; were its tags the same?"));
        }
        let mut last_byte = [0];
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last_byte)?;
        Ok(if last_byte == *b"\n" { b"" } else { b"\n" })
    }

    fn error(&self, kind: ErrorKind, cause: io::Error) -> Error {
        Error::new(kind, format!("cannot append to {}: {cause}", self.path.display()))
    }
}
