//! Running work on each backend, verified and timed, for one table.

use std::time::Duration;
use std::{env, fmt};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish};

use super::timer::Timer;
use super::{BACKEND_VARIABLE, open_device, work};
use crate::api::{Device, Gemm, Plan};
use crate::backend::Timing;
use crate::base::{ErrorKind, Result};
use crate::spec::{Extents, Operation, Problem};
use crate::verify::{Report, Trial};

const TIMER: Timer = Timer {
    replays: 5,
    replay_time: Duration::from_millis(20),
    calls_per_round: 1,
    rounds: 1..=200,
    rounding: f64::floor,
    graph: true,
};
/// A run that takes longer is timed only once.
const SLOW_RUN: Duration = Duration::from_millis(100);

const HEADER: [&str; 8] = ["operation", "backend", "types", "MxNxK", "time", "rate", "max error", "verdict"];
const FIGURE_COLUMNS: [usize; 3] = [4, 5, 6];

/// Operands on a device, which can be run and then checked.
pub trait Workload {
    /// The products to run.
    fn groups(&mut self) -> Vec<Gemm<'_>>;

    /// Compares the outputs of one run with the reference.
    fn check(&mut self) -> Result<Report>;
}

impl Workload for Trial {
    fn groups(&mut self) -> Vec<Gemm<'_>> {
        Trial::groups(self)
    }

    fn check(&mut self) -> Result<Report> {
        Trial::check(self)
    }
}

/// Backends, and how each did on each piece of work. It displays as a table.
pub struct Comparison {
    backends: Vec<(&'static str, Result<Device>)>,
    rows: Vec<Row>,
}

struct Row {
    label: String,
    backend: &'static str,
    /// `None` if the backend did not open.
    outcome: Option<Result<Measurement>>,
}

struct Measurement {
    problem: Problem,
    time: Duration,
    report: Report,
}

impl Comparison {
    /// Opens the backend that `only` or the environment names, or else every one that it can.
    pub fn open(only: Option<&str>) -> Result<Self> {
        let is_overridden =
            env::var_os(BACKEND_VARIABLE).is_some_and(|name| !name.is_empty() && name != "auto");
        Ok(match only.or(is_overridden.then_some("auto")) {
            Some(name) => Self::of(open_device(name)?),
            None => {
                let backends = Device::backend_names().iter().map(|&name| (name, Device::open(name)));
                Self { backends: backends.collect(), rows: Vec::new() }
            }
        })
    }

    /// A comparison on one device.
    pub fn of(device: Device) -> Self {
        Self { backends: vec![(device.info().backend, Ok(device))], rows: Vec::new() }
    }

    /// Runs, verifies and times on each backend the work that `prepare` puts there.
    pub fn add<W: Workload>(&mut self, label: &str, mut prepare: impl FnMut(&Device) -> Result<W>) {
        for (backend, device) in &self.backends {
            let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
            spinner.set_message(format!("{label} on {backend}"));
            spinner.enable_steady_tick(Duration::from_millis(100));
            let outcome = device.as_ref().ok().map(|device| measure(device, &mut prepare(device)?));
            self.rows.push(Row { label: label.into(), backend, outcome });
        }
    }

    /// Whether everything that could run was right, and something did.
    pub fn passed(&self) -> bool {
        let any = |verdict| self.rows.iter().any(|row| row.verdict() == verdict);
        any(Verdict::Passed) && !any(Verdict::Incorrect) && !any(Verdict::Failed)
    }
}

fn measure(device: &Device, workload: &mut impl Workload) -> Result<Measurement> {
    let problem = Problem::of(workload.groups())?;
    let mut plan = device.plan(&problem)?;
    plan.run(workload.groups())?;
    let report = workload.check()?;
    Ok(Measurement { problem, report, time: median_time(&mut plan, workload.groups())? })
}

fn median_time(plan: &mut Plan, groups: Vec<Gemm<'_>>) -> Result<Duration> {
    let copies = &mut [groups];
    let clock = &mut |timing: &Timing| plan.time(copies, timing);
    let estimate = TIMER.estimate(clock, 1)?;
    if estimate > SLOW_RUN { Ok(estimate) } else { TIMER.median(clock, TIMER.calls(estimate)) }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Passed,
    Incorrect,
    Failed,
    Skipped,
}

impl Verdict {
    fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Incorrect => "incorrect",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

impl Row {
    fn verdict(&self) -> Verdict {
        match &self.outcome {
            Some(Ok(measurement)) if measurement.report.passed() => Verdict::Passed,
            Some(Ok(_)) => Verdict::Incorrect,
            Some(Err(error)) if error.kind() != ErrorKind::Unsupported => Verdict::Failed,
            _ => Verdict::Skipped,
        }
    }

    fn cells(&self) -> Vec<String> {
        let measured = match &self.outcome {
            Some(Ok(measurement)) => measurement.cells(),
            _ => ["-"; 5].map(String::from),
        };
        [&[self.label.clone(), self.backend.into()][..], &measured, &[self.verdict().name().into()]].concat()
    }

    /// What went wrong, which is too long for a cell.
    fn remark(&self) -> Option<String> {
        match self.outcome.as_ref()? {
            Ok(Measurement { report, .. }) => (!report.passed()).then(|| report.to_string()),
            Err(error) => Some(error.to_string()),
        }
    }
}

impl Measurement {
    fn cells(&self) -> [String; 5] {
        let (signature, groups) = (self.problem.signature(), self.problem.groups());
        let unit = if signature.operation == Operation::Int4 { "OP/s" } else { "FLOP/s" };
        let rate = match work::operations(groups) / self.time.as_secs_f64() {
            rate if !rate.is_finite() => "-".into(),
            rate if rate >= 1e12 => format!("{:.1} T{unit}", rate / 1e12),
            rate => format!("{:.2} G{unit}", rate / 1e9),
        };
        let error = match self.report.max_error() {
            0.0 => "0".into(),
            error => format!("{error:.1e}"),
        };
        let types = format!("{} > {}", signature.a.data_type, signature.d);
        [types, sizes(groups), format!("{:.3} ms", self.time.as_secs_f64() * 1e3), rate, error]
    }
}

/// Spells one group's extents, or the range of each extent over several groups.
pub(super) fn sizes(groups: &[Extents]) -> String {
    if let [only] = groups {
        return only.to_string();
    }
    let range = |extent: fn(&Extents) -> usize| {
        let extents = groups.iter().map(extent);
        match (extents.clone().min().unwrap_or(0), extents.max().unwrap_or(0)) {
            (least, most) if least == most => most.to_string(),
            (least, most) => format!("({least}-{most})"),
        }
    };
    format!(
        "{} of {}x{}x{}",
        groups.len(),
        range(|group| group.m),
        range(|group| group.n),
        range(|group| group.k)
    )
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (backend, device) in &self.backends {
            match device.as_ref().map(Device::info) {
                Ok(info) => {
                    for (passed_over, reason) in &info.passed_over {
                        writeln!(f, " {passed_over:<4}  passed over: {reason}")?;
                    }
                    writeln!(f, " {backend:<4}  {}", info.name)?;
                }
                Err(reason) => writeln!(f, " {backend:<4}  skipped: {reason}")?,
            }
        }
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(HEADER).add_rows(self.rows.iter().map(Row::cells));
        for column in table.column_iter_mut().filter(|column| FIGURE_COLUMNS.contains(&column.index)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        write!(f, "\n{}", table.trim_fmt())?;
        for row in &self.rows {
            if let Some(remark) = row.remark() {
                write!(f, "\n\n {} on {}: {remark}", row.label, row.backend)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{DataType, Error};
    use crate::verify::Setup;

    /// Runs with an alpha that its reference does not know of.
    struct Skewed(Trial);

    impl Workload for Skewed {
        fn groups(&mut self) -> Vec<Gemm<'_>> {
            self.0.groups().into_iter().map(|gemm| gemm.alpha(2.0)).collect()
        }

        fn check(&mut self) -> Result<Report> {
            self.0.check()
        }
    }

    fn trial(device: &Device) -> Result<Trial> {
        Trial::new(device, &Problem::new(Operation::Gemm, DataType::F32, [[8, 8, 8]]), &Setup::new())
    }

    fn on_cpu() -> Comparison {
        Comparison::of(Device::open("cpu").unwrap())
    }

    #[test]
    fn one_wrong_result_fails_the_comparison() {
        let mut comparison = on_cpu();
        comparison.add("right", trial);
        assert!(comparison.passed(), "{comparison}");
        comparison.add("wrong", |device| trial(device).map(Skewed));
        let table = comparison.to_string();
        assert!(
            !comparison.passed() && table.contains("incorrect") && table.contains("wrong on cpu: "),
            "{table}"
        );
    }

    #[test]
    fn a_failed_run_fails_the_comparison_and_says_why() {
        let mut comparison = on_cpu();
        comparison.add("right", trial);
        comparison.add::<Trial>("lost", |_| Err(Error::new(ErrorKind::Device, "the device is lost")));
        assert!(!comparison.passed());
        assert!(comparison.to_string().contains("lost on cpu: the device is lost"), "{comparison}");
    }

    #[test]
    fn skipping_everything_is_not_passing() {
        let mut comparison = on_cpu();
        comparison.add::<Trial>("huge", |_| Err(Error::new(ErrorKind::Unsupported, "past a limit")));
        assert!(!comparison.passed() && comparison.to_string().contains("skipped"), "{comparison}");
    }
}
