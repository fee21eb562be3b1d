//! What a benchmark tells people, its CSV file, and a program that paces it.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Case, Measurement, Posed};
use crate::backend::DeviceInfo;
use crate::cli::{AtomicFile, note, print};
use crate::error::{Result, ensure, error};

const COLUMNS: [&str; 8] =
    ["gpu", "suite", "case", "peer", "us", "tera_ops_per_s", "tera_bytes_per_s", "kernel"];

/// The rows so far. Their file is rewritten after each, so that an interrupted run keeps them.
pub(super) struct Table {
    rows: Vec<[String; COLUMNS.len()]>,
    path: Option<PathBuf>,
    /// Made first, so that a bad path shows before any work.
    last_copy: Option<AtomicFile>,
}

impl Table {
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let last_copy = path.map(AtomicFile::create).transpose()?;
        // A pipe cannot be rewritten.
        let path = path.filter(|path| path.is_file() || !path.exists()).map(Into::into);
        let last_copy = last_copy.filter(|_| path.is_none());
        Ok(Self { rows: Vec::new(), path, last_copy })
    }

    /// Adds a row, and returns it by column name.
    pub fn add(&mut self, device: &DeviceInfo, case: &Case, measurement: &Measurement) -> Result<Value> {
        let [us, operations, bytes] = measurement.figures();
        let row = [
            device.name.clone(),
            case.suite.to_string(),
            case.name.clone(),
            format!("warpweft-{}", device.backend),
            format!("{us:.3}"),
            format!("{operations:.4}"),
            format!("{bytes:.4}"),
            measurement.kernel.clone(),
        ];
        let named = COLUMNS.into_iter().zip(row.clone()).collect();
        self.rows.push(row);
        if let Some(path) = &self.path {
            self.write(AtomicFile::create(path)?)?;
        }
        Ok(named)
    }

    pub fn finish(mut self) -> Result<()> {
        let file = self.path.as_deref().map(AtomicFile::create).transpose()?;
        file.or(self.last_copy.take()).map_or(Ok(()), |file| self.write(file))
    }

    fn write(&self, file: AtomicFile) -> Result<()> {
        let mut text = COLUMNS.join(",") + "\n";
        for row in &self.rows {
            text += &(row.each_ref().map(|text| cell(text)).join(",") + "\n");
        }
        file.finish(text.as_bytes())
    }
}

/// Quotes a cell that needs it, and keeps a spreadsheet from taking it for a formula.
fn cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    match text.contains([',', '"', '\n', '\r']) {
        true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
        false => format!("{guard}{text}"),
    }
}

/// Who reads standard output.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    /// A person, who gets a line for each case.
    Person,
    /// A program, which gets a JSON object for each event and says when the device is free.
    Pacer,
}

impl Audience {
    /// Waits until the device may be used. Returns whether the pacer wants the case held there for more laps.
    pub fn ask_for_device(self) -> Result<bool> {
        if self == Self::Person {
            return Ok(false);
        }
        print(json!({ "event": "ready" }))?;
        pacer_answers("hold")
    }

    /// Gives the pacer one time of a held case, and waits to hear whether it wants another.
    pub fn ask_for_another_lap(self, case: &Case, posed: &Posed, time: Duration) -> Result<bool> {
        let (form, us, work) = (posed.form.to_string(), time.as_secs_f64() * 1e6, case.work(&posed.problem));
        let lap = json!({ "form": form, "us": us, "operations": work.operations, "bytes": work.bytes });
        self.event("lap", case, lap)?;
        pacer_answers("again")
    }

    pub fn release_device(self, case: &Case) -> Result<()> {
        self.event("released", case, json!({}))
    }

    pub fn timed(self, case: &Case, measurement: &Measurement, row: Value) -> Result<()> {
        if self == Self::Pacer {
            let (form, workspace) = (measurement.form.to_string(), measurement.workspace_bytes);
            return self.event("timed", case, json!({ "form": form, "workspace": workspace, "row": row }));
        }
        let ([us, operations, bytes], kernel) = (measurement.figures(), &measurement.kernel);
        let name = case.to_string();
        print(format_args!("{name:<26} {us:>11.2} us {operations:>8.3} Top/s {bytes:>6.3} TB/s  {kernel}"))
    }

    /// Says that a case was `skipped`, or that it `failed`.
    pub fn untimed(self, verdict: &str, case: &Case, reason: &str) -> Result<()> {
        note(format_args!("{case}: {verdict}: {reason}"));
        self.event(verdict, case, json!({ "reason": reason }))
    }

    fn event(self, event: &str, case: &Case, mut fields: Value) -> Result<()> {
        if self == Self::Person {
            return Ok(());
        }
        fields["event"] = event.into();
        fields["suite"] = case.suite.to_string().into();
        fields["case"] = case.name.as_str().into();
        print(fields)
    }
}

fn pacer_answers(word: &str) -> Result<bool> {
    let mut line = Vec::new();
    let read = io::stdin().lock().read_until(b'\n', &mut line);
    let read = read.map_err(|cause| error!(Io, "cannot read standard input: {cause}"))?;
    ensure!(read > 0, Io, "standard input ended while --paced waited for its turn");
    Ok(line.trim_ascii() == word.as_bytes())
}
