//! The CSV report, in cutlass_profiler's columns.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::record::Record;
use super::shapes::spell;
use super::values::Tag;
use crate::cli::{AtomicFile, SoftmaxMode};
use crate::error::{Result, ensure, error};
use crate::problem::Extents;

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
    ("problem-sizes", |it, _| text(quote(&spell(&it.point.groups)))),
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
    ("Flops/Byte", |it, _| figure(it.point.flops() as f64 / it.point.bytes() as f64)),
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

/// Quotes text, with an apostrophe before what a spreadsheet would run as a formula.
pub(super) fn quote(text: &str) -> String {
    let is_number = text.parse().is_ok_and(f64::is_finite);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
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

/// A report that is ready to be written.
pub(super) struct CsvFile {
    target: Target,
    header: String,
    tags: Vec<String>,
}

enum Target {
    Replace(AtomicFile),
    Append(File, PathBuf),
}

impl CsvFile {
    pub fn create(path: &Path, tags: &[Tag], append: bool) -> Result<Self> {
        let is_plain = |key: &str| key.chars().all(|c| c.is_alphanumeric() || c == '_');
        let keys = tags.iter().map(|Tag { key, .. }| if is_plain(key) { key.clone() } else { quote(key) });
        let header = keys.chain(COLUMNS.iter().map(|&(name, _)| name.into())).collect::<Vec<_>>().join(",");
        let target = if append {
            let unusable = |cause| error!(InvalidArgument, "cannot append to {}: {cause}", path.display());
            let file = File::options().read(true).append(true).create(true).open(path).map_err(unusable)?;
            file.lock()
                .and_then(|()| preamble(&file, &header))
                .and_then(|_| file.unlock())
                .map_err(unusable)?;
            Target::Append(file, path.into())
        } else {
            Target::Replace(AtomicFile::create(path)?)
        };
        Ok(Self { target, header, tags: tags.iter().map(|tag| quote(&tag.value)).collect() })
    }

    pub fn finish(self, backend: &str, records: &[&Record]) -> Result<()> {
        let row = |record: &&Record| {
            let cells = COLUMNS.iter().map(|(_, cell)| cell(record, backend).unwrap_or_default());
            self.tags.iter().cloned().chain(cells).collect::<Vec<_>>().join(",") + "\n"
        };
        let rows: String = records.iter().map(row).collect();
        match self.target {
            Target::Replace(file) => file.finish(format!("{}\n{rows}", self.header).as_bytes()),
            Target::Append(mut file, path) => {
                let start = file.lock().and_then(|()| preamble(&file, &self.header));
                let written = start.and_then(|start| file.write_all((start + &rows).as_bytes()));
                written.map_err(|cause| error!(Io, "cannot append to {}: {cause}", path.display()))
            }
        }
    }
}

/// What must come before more rows: the header in an empty file, or the end of an unfinished line.
fn preamble(mut file: &File, header: &str) -> std::io::Result<String> {
    if file.metadata()?.len() == 0 {
        return Ok(format!("{header}\n"));
    }
    let (mut first_line, mut last_byte) = (String::new(), [0]);
    file.rewind()?;
    BufReader::new(file).read_line(&mut first_line)?;
    if first_line.trim_start_matches('\u{FEFF}').trim_end() != header {
        return Err(std::io::Error::other("its columns differ from this run's; were its tags the same?"));
    }
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last_byte)?;
    Ok(if last_byte == *b"\n" { "" } else { "\n" }.into())
}
