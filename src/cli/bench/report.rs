//! What a benchmark tells people, its CSV file, and a program that paces it.

use std::io::{self, BufRead};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::moe::PosedLayer;
use super::{Case, Measurement, Posed, Subject, Suite};
use crate::backend::DeviceInfo;
use crate::base::{Result, ensure, error};
use crate::cli::{AtomicFile, csv_lines, note, print};

const COLUMNS: [&str; 8] =
    ["gpu", "suite", "case", "peer", "us", "tera_ops_per_s", "tera_bytes_per_s", "kernel"];

/// The rows so far. Their file is brought up to date after each, so that an interrupted run keeps them.
pub(super) struct Table {
    /// The header comes first.
    rows: Vec<[String; COLUMNS.len()]>,
    file: Option<AtomicFile>,
    /// The rows that the file holds.
    saved: usize,
}

impl Table {
    pub fn create(path: Option<&Path>) -> Result<Self> {
        Ok(Self {
            rows: vec![COLUMNS.map(Into::into)],
            file: path.map(AtomicFile::create).transpose()?,
            saved: 0,
        })
    }

    /// Adds a row, and returns it by column name.
    pub fn add(&mut self, device: &DeviceInfo, case: &Case, measurement: &Measurement) -> Value {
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
        if let Err(error) = self.save() {
            note(format_args!("warning: {error}; the cases go on"));
        }
        named
    }

    /// Writes what the file lacks. Without a row, an older file stays.
    pub fn save(&mut self) -> Result<()> {
        let Some(file) = self.file.as_ref().filter(|_| self.rows.len() > self.saved.max(1)) else {
            return Ok(());
        };
        let first = if file.is_stream() { self.saved } else { 0 };
        file.write(&csv_lines(&self.rows[first..])?[..])?;
        self.saved = self.rows.len();
        Ok(())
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
    pub fn ask_for_device(self, posed: &Posed) -> Result<bool> {
        if self == Self::Person {
            return Ok(false);
        }
        let mut ready = json!({ "event": "ready" });
        if let Subject::Layer(PosedLayer(case, _)) = posed.subject {
            // The peers must send each token to the same experts.
            ready["ids"] = case.ids().collect();
        }
        print(ready)?;
        pacer_answers("hold")
    }

    /// Gives the pacer one time of a held case, and waits to hear whether it wants another.
    pub fn ask_for_another_lap(self, case: &Case, posed: &Posed, time: Duration) -> Result<bool> {
        let (mode, us, work) = (posed.mode.to_string(), time.as_secs_f64() * 1e6, posed.work);
        let lap =
            json!({ "form": mode, "us": us, "operations": work.operations, "bytes": work.bytes as f64 });
        self.event("lap", case, lap)?;
        pacer_answers("again")
    }

    pub fn release_device(self, case: &Case) -> Result<()> {
        self.event("released", case, json!({}))
    }

    pub fn timed(self, case: &Case, measurement: &Measurement, row: Value) -> Result<()> {
        if self == Self::Pacer {
            let (mode, workspace) = (measurement.mode.to_string(), measurement.workspace_bytes);
            return self.event("timed", case, json!({ "form": mode, "workspace": workspace, "row": row }));
        }
        let ([us, operations, bytes], kernel) = (measurement.figures(), &measurement.kernel);
        let name = case.to_string();
        let operations =
            if case.suite == Suite::Rows { String::new() } else { format!("{operations:.3} Top/s") };
        print(format_args!("{name:<35} {us:>11.2} us {operations:>14} {bytes:>6.3} TB/s  {kernel}"))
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
