//! The files that a sweep's records go to.

use std::path::{Path, PathBuf};

use super::args::{Mode, ProfileArgs};
use super::csv::{self, Appender};
use super::record::{self, Record};
use super::{junit, winners};
use crate::api::Device;
use crate::base::{Result, error};
use crate::cli::{AtomicFile, OperationName};

/// One file, which is saved again as records come in.
pub(super) struct Report<'a> {
    args: &'a ProfileArgs,
    device: &'a Device,
    path: PathBuf,
    /// The tuning file is for every operation.
    operation: Option<OperationName>,
    destination: Destination,
    /// The records that it holds.
    saved: usize,
}

enum Destination {
    Csv(AtomicFile),
    AppendedCsv(Appender),
    Junit(AtomicFile),
    Tuning,
}

impl<'a> Report<'a> {
    /// Every file that the flags ask for. A bad path shows here, before anything runs.
    pub fn all(args: &'a ProfileArgs, device: &'a Device, operations: &[OperationName]) -> Result<Vec<Self>> {
        let (flags, mut reports) = (&args.report, Vec::new());
        let mut add = |destination, path, operation| {
            reports.push(Self { args, device, path, operation, destination, saved: 0 })
        };
        for &operation in operations {
            if let Some(base) = &flags.output {
                let path = file_name(base, operation, &["csv"]);
                let destination = match flags.append && (path.is_file() || !path.exists()) {
                    true => Destination::AppendedCsv(Appender::new(&path, &flags.tags)?),
                    false => Destination::Csv(AtomicFile::create(&path)?),
                };
                add(destination, path, Some(operation));
            }
            if let Some(base) = &flags.junit_output {
                let path = file_name(base, operation, &["junit", "xml"]);
                add(Destination::Junit(AtomicFile::create(&path)?), path, Some(operation));
            }
        }
        if let Some(path) = &args.tuning.save_tuning {
            add(Destination::Tuning, path.clone(), None);
        }
        Ok(reports)
    }

    /// Brings the file up to date with `records`, which are all so far, in the order that they finished.
    pub fn save(&mut self, records: &[Record], is_last: bool) -> Result<()> {
        let (flags, backend) = (&self.args.report, self.device.info().backend);
        let is_own =
            |record: &&Record| self.operation.map_or(record.is_winner(), |own| own == record.point.name);
        let records = Vec::from_iter(records.iter().filter(is_own));
        if records.len() == self.saved || !self.may_replace(&records, is_last) {
            return Ok(());
        }
        let sorted =
            |records: &[&'_ Record]| csv::rows(&flags.tags, backend, &record::sorted(records, flags));
        match &mut self.destination {
            Destination::Csv(file) => {
                file.write(&[csv::header(&flags.tags)?, sorted(&records)?].concat()[..])?
            }
            Destination::AppendedCsv(file) => file.write(records.len(), |first| sorted(&records[first..]))?,
            Destination::Junit(file) => {
                let xml = junit::render(records[0].point.name, &flags.tags, &record::sorted(&records, flags));
                file.write(&xml.map_err(|cause| error!(Io, "cannot encode the JUnit report: {cause}"))?[..])?;
            }
            Destination::Tuning => winners::save(&self.path, self.device, &records)?,
        }
        self.saved = records.len();
        Ok(())
    }

    /// A pipe takes one copy. An older file gives way only to a sweep in which something ran.
    fn may_replace(&self, records: &[&Record], is_last: bool) -> bool {
        let only_plans = self.args.mode != Mode::Profile;
        let counts = |record: &&Record| record.has_run() || only_plans && !record.disposition.is_refusal();
        match &self.destination {
            Destination::Csv(file) | Destination::Junit(file) if file.is_stream() => is_last,
            Destination::Csv(_) | Destination::Junit(_) => {
                self.saved > 0 || !self.path.exists() || records.iter().any(counts)
            }
            Destination::AppendedCsv(_) | Destination::Tuning => true,
        }
    }

    /// What its user should know of the file, once it is saved for the last time.
    pub fn remark(&self) -> Option<String> {
        let path = self.path.display();
        match self.destination {
            Destination::Tuning => Some(format!("verified winners saved to {path}: {}", self.saved)),
            _ if self.saved == 0 && self.path.is_file() => {
                Some(format!("nothing ran, so {path} is as it was"))
            }
            _ => None,
        }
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
