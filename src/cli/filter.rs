//! Choosing a part of the manifest from the command line.

use std::collections::HashSet;
use std::path::PathBuf;
use std::str::FromStr;

use regex_lite::Regex;

use super::{OperationName, read_lines};
use crate::backend::{Kernel, Level};
use crate::backends::{self, Architecture};
use crate::base::{Error, Result, ensure, error};

/// The flags that `kernels`, `emit` and `profile` share.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kernel filters")]
pub struct FilterArgs {
    /// Keep names that match any pattern. Its pieces, split at `*`, must appear in order
    #[arg(long, alias = "operation-names", value_name = "PATTERNS")]
    kernels: Vec<String>,

    /// More patterns for --kernels, one a line
    #[arg(long, value_name = "FILE")]
    kernels_file: Option<PathBuf>,

    /// Drop names that match any pattern
    #[arg(long, value_name = "PATTERNS")]
    ignore_kernels: Vec<String>,

    /// The same as --ignore-kernels
    #[arg(long, value_name = "PATTERNS")]
    exclude_kernels: Vec<String>,

    /// Also keep names that match a line of this file: one regular expression a line, `#` for comments
    #[arg(long, value_name = "FILE")]
    kernel_filter_file: Option<PathBuf>,

    /// Keep these operations: GroupedGemm, Gemm, GemmSoftmax, Int4Gemm, W4A16Gemm, or all
    #[arg(long, value_name = "NAMES")]
    operations: Vec<String>,

    /// Keep the CUDA kernels that run on any of these and fit its shared memory, as in '80;90a'
    #[arg(long, value_name = "LIST")]
    architectures: Vec<String>,

    /// How much of the manifest to take: 0, default, planned, max, or CUTLASS's digits
    #[arg(long, value_name = "LEVEL")]
    instantiation_level: Option<Instantiation>,
}

impl FilterArgs {
    /// Keeps the names that match this pattern, in place of those that the flags name.
    pub fn name_only(&mut self, pattern: &str) {
        (self.kernels, self.kernels_file, self.kernel_filter_file) = (vec![pattern.into()], None, None);
    }

    /// Reads the lists and the filter file. Unless a level was given, it takes all that the planner may use.
    pub fn build(&self) -> Result<Filter> {
        self.build_at(Level::Planned)
    }

    /// [`Self::build`], with another level for when none was given.
    pub fn build_at(&self, usual: Level) -> Result<Filter> {
        let expressions = self.kernel_filter_file.as_deref().map(|path| {
            let compile = |line: &str| {
                Regex::new(line).map_err(|cause| format!("'{line}' is not a regular expression: {cause}"))
            };
            let expressions = read_lines(path, compile)?;
            ensure!(!expressions.is_empty(), InvalidArgument, "{} holds no expression", path.display());
            Ok(expressions)
        });
        let mut wanted = self.kernels.clone();
        if let Some(path) = &self.kernels_file {
            let patterns: Vec<String> = read_lines(path, str::parse)?;
            ensure!(
                items(&patterns).next().is_some(),
                InvalidArgument,
                "{} holds no pattern",
                path.display()
            );
            wanted.extend(patterns);
        }
        let is_all = |item: &str| item.eq_ignore_ascii_case("all");
        let mut operations = Vec::new();
        for item in items(&self.operations) {
            operations.extend(if is_all(item) { OperationName::ALL.to_vec() } else { vec![item.parse()?] });
        }
        let mut architectures = items(&self.architectures).map(str::parse).collect::<Result<Vec<_>>>()?;
        architectures.sort();
        architectures.dedup();
        let (level, pruned) = match self.instantiation_level.unwrap_or(Instantiation::UpTo(usual)) {
            Instantiation::Pruned => (Level::Default, Some(pruned_names())),
            Instantiation::UpTo(level) => (level, None),
        };
        Ok(Filter {
            wanted: items(&wanted).map(|item| if is_all(item) { "*" } else { item }.into()).collect(),
            unwanted: items(&self.ignore_kernels)
                .chain(items(&self.exclude_kernels))
                .map(Into::into)
                .collect(),
            expressions: expressions.transpose()?.unwrap_or_default(),
            operations,
            architectures,
            level,
            pruned,
        })
    }
}

/// The entries of lists that are split by commas, or by semicolons as in CMake.
fn items(lists: &[String]) -> impl Iterator<Item = &str> {
    lists.iter().flat_map(|list| list.split([',', ';'])).map(str::trim).filter(|item| !item.is_empty())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Instantiation {
    Pruned,
    UpTo(Level),
}

impl FromStr for Instantiation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let is_number = name.len() <= 4 && name.bytes().all(|byte| byte.is_ascii_digit());
        // Each of CUTLASS's digits widens one axis of its search, so the largest says how far to go.
        match (name.as_str(), name.bytes().max().filter(|_| is_number)) {
            (_, Some(b'0')) => Ok(Self::Pruned),
            ("default", _) | (_, Some(b'1'..=b'3')) => Ok(Self::UpTo(Level::Default)),
            ("planned", _) | (_, Some(b'4'..=b'8')) => Ok(Self::UpTo(Level::Planned)),
            ("max", _) | (_, Some(b'9')) => Ok(Self::UpTo(Level::Max)),
            _ => {
                Err(error!(InvalidArgument, "the levels are 0, default, planned, max, or up to four digits"))
            }
        }
    }
}

/// The first default kernel of each family, for each signature.
fn pruned_names() -> HashSet<String> {
    let mut seen = HashSet::new();
    let defaults = backends::all().into_iter().filter(|kernel| kernel.level == Level::Default);
    let firsts = defaults.filter(|kernel| seen.insert((kernel.backend, kernel.family, kernel.signature)));
    firsts.map(|kernel| kernel.to_string()).collect()
}

/// A test of kernels, from [`FilterArgs::build`].
#[derive(Clone, Debug)]
pub struct Filter {
    wanted: Vec<String>,
    unwanted: Vec<String>,
    expressions: Vec<Regex>,
    operations: Vec<OperationName>,
    architectures: Vec<Architecture>,
    level: Level,
    pruned: Option<HashSet<String>>,
}

impl Filter {
    /// Whether a kernel passes every flag. One that `--kernels` names in full may be of any level.
    pub fn keeps(&self, kernel: &Kernel) -> bool {
        self.objection(kernel).is_none()
    }

    /// Whether `--kernels` or `--kernel-filter-file` asks for kernels by name.
    pub fn names_kernels(&self) -> bool {
        !self.wanted.is_empty() || !self.expressions.is_empty()
    }

    /// The architectures that were asked for, in order.
    pub fn architectures(&self) -> &[Architecture] {
        &self.architectures
    }

    /// Says which flag drops the last of `kernels`, for when none is kept.
    pub fn why_none<'a>(&self, kernels: impl IntoIterator<Item = &'a Kernel>) -> &'static str {
        match kernels.into_iter().filter_map(|kernel| self.objection(kernel)).max() {
            None => "there are no kernels to choose from",
            Some(Objection::Name) => "no kernel's name matches --kernels or --kernel-filter-file",
            Some(Objection::Operation) => "none of the kernels asked for serves --operations",
            Some(Objection::Architecture) => "none of the kernels asked for runs on --architectures",
            Some(Objection::Dropped) => "--ignore-kernels or --exclude-kernels drops every kernel asked for",
            Some(Objection::Level) => {
                "the kernels asked for need a higher --instantiation-level, such as max"
            }
        }
    }

    fn objection(&self, kernel: &Kernel) -> Option<Objection> {
        let name = kernel.to_string();
        let matches = |patterns: &[String]| patterns.iter().any(|pattern| kernel.matches(pattern));
        let is_named = matches(&self.wanted) || self.expressions.iter().any(|regex| regex.is_match(&name));
        let serves = |name: &OperationName| name.operations().contains(&kernel.signature.operation);
        let runs = |architecture: &Architecture| architecture.runs(kernel);
        let in_level =
            kernel.level <= self.level && self.pruned.as_ref().is_none_or(|names| names.contains(&name));
        let tests = [
            (Objection::Name, is_named || !self.names_kernels()),
            (Objection::Operation, self.operations.is_empty() || self.operations.iter().any(serves)),
            (Objection::Architecture, self.architectures.is_empty() || self.architectures.iter().any(runs)),
            (Objection::Dropped, !matches(&self.unwanted)),
            (Objection::Level, in_level || self.wanted.contains(&name)),
        ];
        tests.into_iter().find(|(_, passes)| !passes).map(|(objection, _)| objection)
    }
}

/// Why a kernel is not kept, in the order of the tests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Objection {
    Name,
    Operation,
    Architecture,
    Dropped,
    Level,
}
