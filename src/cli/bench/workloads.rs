//! A workloads file, and the problem that each of its cases poses.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de};

use super::attention::{AttentionCase, PosedAttention};
use super::method::Work;
use super::mode::{Offer, Precision, RunMode};
use super::moe::{LayerCase, PosedLayer};
use super::rows::{PosedTask, TaskCase};
use crate::base::{DataType, Result, ensure, error};
use crate::checkpoint::Importer;
use crate::cli::read_text;
use crate::cli::work::{self, Extras};
use crate::spec::{Extents, Operation, Problem, Sizes, WeightFormat};
use crate::verify::{Distribution, Setup};

/// The lists of a workloads file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Suite {
    /// Mixtures of experts: groups that differ only in their rows, whose ends lie on the device
    Ragged,
    /// Groups of any M, N and K
    Grouped,
    /// Products with a row softmax
    Softmax,
    /// s4 by s4
    W4a4,
    /// 4-bit weights by 16-bit activations
    W4a16,
    /// The tasks that work on rows: RMSNorm, rotary embedding and quantising
    Rows,
    /// Whole mixture-of-experts layers
    Moe,
    /// Attention, for prompts and for generating
    Attention,
    /// Single dense products, at the row counts that a server meets
    Linear,
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with a list of cases for each suite")]
struct File {
    ragged: Vec<Named<Ragged>>,
    grouped: Vec<Named<Grouped>>,
    softmax: Vec<Named<Batched>>,
    w4a4: Vec<Named<Dense>>,
    w4a16: Vec<Named<Quantized>>,
    rows: Vec<Named<TaskCase>>,
    moe: Vec<Named<LayerCase>>,
    attention: Vec<Named<AttentionCase>>,
    linear: Vec<Named<Dense>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a case with a name and sizes")]
struct Named<T> {
    name: String,
    #[serde(flatten)]
    sizes: T,
}

#[derive(Deserialize)]
struct Ragged {
    rows: Vec<usize>,
    n: usize,
    k: usize,
}

#[derive(Deserialize)]
struct Grouped {
    problems: Vec<[usize; 3]>,
}

#[derive(Deserialize)]
struct Batched {
    batch: usize,
    m: usize,
    n: usize,
    k: usize,
}

#[derive(Deserialize)]
struct Dense {
    m: usize,
    n: usize,
    k: usize,
}

#[derive(Deserialize)]
struct Quantized {
    #[serde(flatten)]
    sizes: Dense,
    #[serde(deserialize_with = "group_size")]
    group_size: usize,
}

/// -1 is one group for the whole of K, as in a checkpoint's config.
fn group_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match i64::deserialize(deserializer)? {
        -1 => Ok(Importer::PER_CHANNEL),
        size => size
            .try_into()
            .map_err(|_| de::Error::custom(format!("group_size must be positive or -1, not {size}"))),
    }
}

/// A case in one mode, ready to be planned.
#[derive(Debug, PartialEq)]
pub(super) struct Posed {
    /// Without what the case ignores.
    pub mode: RunMode,
    pub subject: Subject,
    pub work: Work,
}

/// What is timed.
#[derive(Debug, PartialEq)]
pub(super) enum Subject {
    /// With how its operands are made up.
    Product(Box<Problem>, Setup),
    Task(PosedTask),
    Layer(PosedLayer),
    Attention(PosedAttention),
}

/// One entry of a suite.
#[derive(Debug)]
pub struct Case {
    /// The list that it is in.
    pub suite: Suite,
    /// Its name, which is unique in the suite.
    pub name: String,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Products(Products),
    Task(TaskCase),
    Layer(LayerCase),
    Attention(AttentionCase),
}

#[derive(Debug)]
struct Products {
    /// The batch, M, N and K of each group.
    groups: Vec<[usize; 4]>,
    /// The inputs that share a scale, in the w4a16 suite.
    group_size: usize,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.suite, self.name)
    }
}

impl Case {
    /// Reads the cases of a file that are in any of `suites` and have any of `names`. An empty list allows all.
    pub fn read(path: &Path, suites: &[Suite], names: &[String]) -> Result<Vec<Self>> {
        let cases = parse(&read_text(path)?).and_then(|cases| choose(cases, suites, names));
        cases.map_err(|error| error.within(path.display()))
    }

    pub(super) fn pose(&self, mode: RunMode) -> Result<Posed> {
        // Only a product's check can allow for rounded activations.
        let (asked, mode) = (mode, mode.unrounded());
        let of_floats =
            RunMode { precision: mode.precision.of_rows(), softmax_as: Operation::Softmax, ..mode };
        match &self.content {
            Content::Products(products) => products.pose(self.suite, asked),
            Content::Task(case) => {
                let task = case.on(of_floats.precision.input());
                Ok(Posed { mode: of_floats, subject: Subject::Task(task), work: task.work() })
            }
            Content::Attention(case) => {
                let task = PosedAttention(*case, of_floats.precision.input());
                Ok(Posed { mode: of_floats, subject: Subject::Attention(task), work: task.work() })
            }
            Content::Layer(case) => {
                mode.precision.expect_suite(self.suite)?;
                let (mode, layer) =
                    (RunMode { softmax_as: Operation::Softmax, ..mode }, PosedLayer(*case, mode.precision));
                Ok(Posed { mode, subject: Subject::Layer(layer), work: layer.work() })
            }
        }
    }

    fn validate(&self) -> Result<()> {
        match &self.content {
            Content::Products(Products { groups, .. }) => {
                let has_work = groups.iter().any(|group| !group.contains(&0));
                ensure!(has_work, InvalidArgument, "{self} has nothing to multiply");
                Ok(())
            }
            Content::Task(case) => case.validate().map_err(|error| error.within(self)),
            Content::Layer(case) => case.validate().map_err(|error| error.within(self)),
            Content::Attention(case) => case.validate().map_err(|error| error.within(self)),
        }
    }
}

impl Products {
    fn pose(&self, suite: Suite, mode @ RunMode { precision, softmax_as, .. }: RunMode) -> Result<Posed> {
        let problem = |operation, input| Problem::new(operation, input, self.groups.iter().copied());
        let normal = Setup::new().distribution(Distribution::NORMAL);
        precision.expect_suite(suite)?;
        let mode = RunMode { softmax_as: Operation::Softmax, ..mode };
        let (mode, (problem, setup)) = match suite {
            Suite::Ragged => (mode, self.pose_ragged(precision, normal)),
            Suite::Softmax => {
                let [.., k] = self.groups[0];
                let setup = normal.alpha((k as f32).powf(-0.5));
                (RunMode { softmax_as, ..mode }, (problem(softmax_as, precision.input()), setup))
            }
            Suite::W4a4 => {
                let setup = normal.distribution(Distribution::SmallIntegers);
                (
                    RunMode { precision: Precision::Bf16, ..mode },
                    (problem(Operation::Int4, DataType::S4), setup),
                )
            }
            Suite::W4a16 if precision == Precision::W4a16 || precision.weights().is_none() => {
                let format = WeightFormat::grouped(self.group_size);
                let precision = if precision == Precision::W4a16 { Precision::Bf16 } else { precision };
                (
                    RunMode { precision, ..mode },
                    (problem(Operation::W4A16, precision.input()).weights(format), normal),
                )
            }
            _ => (mode, (precision.product(&self.groups), normal)),
        };
        let mode = if problem.spec.b.weights.is_some() { mode } else { mode.unrounded() };
        let setup = if mode.offer == Offer::Int8 { setup.int8_activations() } else { setup };
        // Only the live groups count, whatever capacity the problem has.
        let live = Vec::from_iter(self.groups.iter().copied().map(Extents::from));
        let bytes = work::bytes_moved(&problem.spec, Extras::default(), &live);
        let work = Work { operations: work::operations(&live), bytes };
        Ok(Posed { mode, subject: Subject::Product(problem.into(), setup), work })
    }

    fn pose_ragged(&self, precision: Precision, setup: Setup) -> (Problem, Setup) {
        // One group is a dense product, whose size its peer knows on the host too.
        if self.groups.len() == 1 {
            return (precision.product(&self.groups), setup);
        }
        let ([_, _, n, k], mut rows) = (self.groups[0], 0usize);
        // A total past i32 makes the problem invalid, so an end that wraps is never used.
        let setup = setup.sizes(self.groups.iter().map(|&[_, m, ..]| {
            rows = rows.saturating_add(m);
            rows as i32
        }));
        let problem = precision.product(&[[self.groups.len(), rows, n, k]]);
        (problem.sizes(Sizes::RaggedRows), setup)
    }
}

fn parse(text: &str) -> Result<Vec<Case>> {
    fn listed<T>(suite: Suite, list: Vec<Named<T>>, content: impl Fn(T) -> Content) -> Vec<Case> {
        list.into_iter().map(|Named { name, sizes }| Case { suite, name, content: content(sizes) }).collect()
    }
    let file: File = serde_json::from_str(text).map_err(|cause| error!(InvalidArgument, "{cause}"))?;
    let products = |groups| Content::Products(Products { groups, group_size: 0 });
    let suites = [
        listed(Suite::Ragged, file.ragged, |Ragged { rows, n, k }| {
            products(rows.iter().map(|&m| [1, m, n, k]).collect())
        }),
        listed(Suite::Grouped, file.grouped, |case| {
            products(case.problems.iter().map(|&[m, n, k]| [1, m, n, k]).collect())
        }),
        listed(Suite::Softmax, file.softmax, |Batched { batch, m, n, k }| products(vec![[batch, m, n, k]])),
        listed(Suite::W4a4, file.w4a4, |Dense { m, n, k }| products(vec![[1, m, n, k]])),
        listed(Suite::W4a16, file.w4a16, |Quantized { sizes: Dense { m, n, k }, group_size }| {
            Content::Products(Products { groups: vec![[1, m, n, k]], group_size })
        }),
        listed(Suite::Rows, file.rows, Content::Task),
        listed(Suite::Moe, file.moe, Content::Layer),
        listed(Suite::Attention, file.attention, Content::Attention),
        listed(Suite::Linear, file.linear, |Dense { m, n, k }| products(vec![[1, m, n, k]])),
    ];
    let cases: Vec<_> = suites.into_iter().flatten().collect();
    let mut seen = HashSet::new();
    for case in &cases {
        ensure!(seen.insert((case.suite, &case.name)), InvalidArgument, "{case} is listed twice");
        case.validate()?;
    }
    Ok(cases)
}

fn choose(mut cases: Vec<Case>, suites: &[Suite], names: &[String]) -> Result<Vec<Case>> {
    cases.retain(|case| suites.is_empty() || suites.contains(&case.suite));
    for suite in suites {
        ensure!(
            cases.iter().any(|case| case.suite == *suite),
            InvalidArgument,
            "the {suite} suite has no cases"
        );
    }
    ensure!(!cases.is_empty(), InvalidArgument, "there are no cases");
    let known: Vec<_> = cases.iter().map(|case| case.name.as_str()).collect();
    let names: Vec<_> = names.iter().map(|name| name.trim()).collect();
    for name in &names {
        ensure!(
            known.contains(name),
            InvalidArgument,
            "no case is named '{name}'; there are {}",
            known.join(", ")
        );
    }
    cases.retain(|case| names.is_empty() || names.contains(&case.name.as_str()));
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_workloads_pose_valid_problems() {
        let cases = parse(include_str!("../../../benches/workloads.json")).unwrap();
        assert_eq!(cases.len(), 199);
        for case in &cases {
            let posed = case
                .pose(RunMode {
                    precision: Precision::Bf16,
                    softmax_as: Operation::Softmax,
                    offer: Offer::Usual,
                })
                .unwrap();
            let Subject::Product(problem, _) = posed.subject else { continue };
            problem.validate().unwrap();
            let is_on_device = problem.spec.sizes != Sizes::Host;
            assert_eq!(is_on_device, case.suite == Suite::Ragged && !case.name.starts_with("dense"));
        }
    }
}
