//! The report files of one operation.

use std::path::{Path, PathBuf};

use super::args::ReportArgs;
use super::csv::CsvFile;
use super::junit;
use super::record::Record;
use crate::cli::{AtomicFile, OperationName};
use crate::error::{Result, error};

pub(super) struct Reports<'a> {
    args: &'a ReportArgs,
    operation: OperationName,
    csv: Option<CsvFile>,
    junit: Option<AtomicFile>,
}

impl<'a> Reports<'a> {
    /// Starts the files, so that a bad path shows before anything runs.
    pub fn create(args: &'a ReportArgs, operation: OperationName) -> Result<Self> {
        let csv = |base| CsvFile::create(&file_name(base, operation, &["csv"]), &args.tags, args.append);
        let junit = |base| AtomicFile::create(&file_name(base, operation, &["junit", "xml"]));
        let csv = args.output.as_deref().map(csv).transpose()?;
        Ok(Self { args, operation, csv, junit: args.junit_output.as_deref().map(junit).transpose()? })
    }

    pub fn finish(self, backend: &str, records: &[Record]) -> Result<()> {
        let records: Vec<_> = records.iter().filter(|record| record.point.name == self.operation).collect();
        if let Some(file) = self.csv {
            file.finish(backend, &records)?;
        }
        if let Some(file) = self.junit {
            let xml = junit::render(self.operation, &self.args.tags, &records);
            file.finish(&xml.map_err(|cause| error!(Io, "cannot encode the JUnit report: {cause}"))?[..])?;
        }
        Ok(())
    }
}

/// Puts the operation before the extensions, whether or not `base` has them.
fn file_name(base: &Path, operation: OperationName, extensions: &[&str]) -> PathBuf {
    let mut path = base.to_path_buf();
    for extension in extensions.iter().rev() {
        if path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension)) {
            path.set_extension("");
        }
    }
    path.as_mut_os_string().push(format!(".{}.{}", operation.snake_case(), extensions.join(".")));
    path
}
