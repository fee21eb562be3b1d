//! The flags, which are cutlass_profiler's wherever it has one for the job.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, ValueEnum, value_parser};

use super::allowed::OpClass;
use super::cutlass;
use super::shapes::{Groups, parse_groups};
use super::sweep::Integers;
use super::values::{self, Dist, FormatWish, Tag};
use crate::backend::Raster;
use crate::base::DataType;
use crate::cli::filter::FilterArgs;
use crate::cli::flags::group_size;
use crate::cli::{InputScalings, OperationName, ScalingFlag, SoftmaxMode, finite};
use crate::spec::{Codes, Zeros};

/// The ways of giving a flag that clap's attributes would otherwise repeat.
trait FlagStyle {
    /// `--flag`, `--flag=true` or `--flag=false`.
    fn switch(self, default: bool) -> Self;
    /// `--flag=a,b`.
    fn list(self, name: &'static str) -> Self;
}

impl FlagStyle for Arg {
    fn switch(self, default: bool) -> Self {
        let arg = self.action(ArgAction::Set).required(false).num_args(0..=1).require_equals(true);
        let arg = arg.value_name("BOOL").value_parser(BoolishValueParser::new()).hide_possible_values(true);
        arg.default_missing_value("true").default_value(if default { "true" } else { "false" })
    }

    fn list(self, name: &'static str) -> Self {
        self.value_name(name).value_delimiter(',').allow_negative_numbers(true).ignore_case(true)
    }
}

/// The flags of `warpweft profile`.
#[derive(Clone, Debug, Args)]
#[command(args_override_self = true, args = cutlass::fixed_flags())]
#[command(after_help = "Comma lists form a Cartesian product. INTS also takes start:end[:step], \
    rand:min:max:count[:multiple] and randlg2:min:max:count[:multiple]. In flag names - and _ are the same.")]
pub struct ProfileArgs {
    /// profile runs, trace runs once untimed, dry_run only plans, and enumerate lists the kernels that could serve
    #[arg(long, default_value = "profile", ignore_case = true)]
    pub(super) mode: Mode,
    /// Whose kernels to run; cutlass means ours
    #[arg(long, list = "NAMES", value_parser = cutlass::providers())]
    pub(super) providers: Vec<String>,
    /// A CSV of problems: a kernel's name or pattern, and then columns named as the flags are
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kernels", "kernels_file", "kernel_filter_file"])]
    pub(super) testlist_file: Option<PathBuf>,
    /// Run on the backend's device of this number
    #[arg(long, alias = "device", value_name = "N", value_parser = cutlass::one_device)]
    pub devices: Option<u32>,
    /// Do as `warpweft devices` does
    #[arg(long)]
    pub device_info: bool,
    /// Print the version
    #[arg(long)]
    pub version: bool,
    #[arg(long, hide = true, switch = true, alias = "error-if-nothing-is-profiled")]
    error_on_no_match: bool,
    #[command(flatten)]
    pub(super) problem: ProblemArgs,
    #[command(flatten)]
    pub(super) schedule: ScheduleArgs,
    #[command(flatten)]
    pub(super) timing: TimingArgs,
    #[command(flatten)]
    pub(super) tuning: TuningArgs,
    #[command(flatten)]
    pub(super) verification: VerificationArgs,
    #[command(flatten)]
    pub(super) report: ReportArgs,
    #[command(flatten)]
    pub(super) filter: FilterArgs,
    #[command(flatten)]
    pub(super) tile: TileArgs,
}

impl ProfileArgs {
    /// Turns a trace into the flags that it stands for.
    pub(super) fn settled(mut self) -> Self {
        if self.mode == Mode::Trace {
            (self.mode, self.timing.profiling_enabled) = (Mode::Profile, false);
            self.verification.verification_providers = vec![Provider::Host];
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Mode {
    Profile,
    #[value(name = "dry_run", aliases = ["dry-run", "dry"])]
    DryRun,
    Enumerate,
    Trace,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Problems")]
pub(super) struct ProblemArgs {
    /// GroupedGemm, Gemm, GemmSoftmax, Int4Gemm, W4A16Gemm, BlockwiseGemm or BlockScaledGemm [default: each that the other flags allow]
    #[arg(long, alias = "function", list = "NAMES")]
    pub operation: Vec<OperationName>,
    /// The groups of a problem, as '[MxNxK][MxNxK]'; a comma starts another problem
    #[arg(long, list = "SIZES", value_parser = parse_groups)]
    #[arg(conflicts_with_all = ["problem_sizes_file", "m", "n", "k", "num_groups", "batch_count"])]
    pub problem_sizes: Vec<Groups>,
    /// A file with one group's MxNxK on each line
    #[arg(long, list = "FILES", conflicts_with_all = ["m", "n", "k", "num_groups", "batch_count"])]
    pub problem_sizes_file: Vec<PathBuf>,
    /// The rows of A and D [default: 1024]
    #[arg(long, alias = "problem-size::m", list = "INTS")]
    pub m: Vec<Integers>,
    /// The columns of B and D [default: 1024]
    #[arg(long, alias = "problem-size::n", list = "INTS")]
    pub n: Vec<Integers>,
    /// The columns of A and the rows of B [default: 1024]
    #[arg(long, alias = "problem-size::k", list = "INTS")]
    pub k: Vec<Integers>,
    /// The number of groups of that size [default: 1]
    #[arg(long, list = "INTS")]
    pub num_groups: Vec<Integers>,
    /// The number of products in each group [default: 1]
    #[arg(long, list = "INTS")]
    pub batch_count: Vec<Integers>,
    /// A's type and layout, with * for every one [default: f16:row]
    #[arg(long = "A", list = "TYPE[:LAYOUT]")]
    pub a: Vec<FormatWish>,
    /// B's type and layout [default: A's type, column]
    #[arg(long = "B", list = "TYPE[:LAYOUT]")]
    pub b: Vec<FormatWish>,
    /// C's type and layout [default: D's]
    #[arg(long = "C", list = "TYPE[:LAYOUT]")]
    pub c: Vec<FormatWish>,
    /// D's type and layout [default: C's, or else A's type, row]
    #[arg(long = "D", list = "TYPE[:LAYOUT]")]
    pub d: Vec<FormatWish>,
    /// Scales the product
    #[arg(long, alias = "epilogue::alpha", list = "X", default_value = "1", value_parser = finite)]
    pub alpha: Vec<f32>,
    /// Scales C
    #[arg(long, alias = "epilogue::beta", list = "X", default_value = "0", value_parser = finite)]
    pub beta: Vec<f32>,
    /// What GemmSoftmax makes of each row [default: softmax]
    #[arg(long, list = "MODES")]
    pub softmax_mode: Vec<SoftmaxMode>,
    /// Whether GemmSoftmax has a causal mask
    #[arg(long, switch = false, action = ArgAction::Append, value_delimiter = ',')]
    pub causal: Vec<bool>,
    /// The inputs that share a scale in W4A16Gemm, or -1 for all [default: 128]
    #[arg(long, list = "SIZES", allow_hyphen_values = true, value_parser = group_size)]
    pub group_size: Vec<usize>,
    /// W4A16Gemm's zeros: symmetric, points or offsets [default: symmetric]
    #[arg(long, list = "KINDS", value_parser = values::zeros)]
    pub zeros: Vec<Zeros>,
    /// W4A16Gemm's codes: int4, e2m1 as in MXFP4, int2, int3, int5, int6, int8, nonlinear, e4m3, f16 or bf16 [default: int4]
    #[arg(long, list = "KINDS", value_parser = values::codes)]
    pub codes: Vec<Codes>,
    /// The block scales of narrow A and B: none, blockwise, tensor, row, mx, nvfp4, LINESxLENGTH[:TYPE], or A's/B's
    #[arg(long, list = "SCALINGS")]
    pub scaling: Vec<InputScalings>,
    /// The rows of A that share a scale [default: 1]
    #[arg(long, list = "INTS", conflicts_with = "scaling")]
    pub scale_vec_size_m: Vec<Integers>,
    /// The columns of B that share a scale [default: 128, or 1 in BlockScaledGemm]
    #[arg(long, list = "INTS", conflicts_with = "scaling")]
    pub scale_vec_size_n: Vec<Integers>,
    /// The stretch of K that shares a scale [default: 128, or 32 in BlockScaledGemm]
    #[arg(long, list = "INTS", conflicts_with = "scaling")]
    pub scale_vec_size_k: Vec<Integers>,
    /// The scales generated for a narrow D: none, mx, nvfp4, 1x16:TYPE or 1x32:TYPE
    #[arg(long, list = "SCALINGS")]
    pub scaling_d: Vec<ScalingFlag>,
    /// The type of the sums, which is f32 for floats and s32 for integers
    #[arg(long, alias = "accum", list = "TYPES", value_parser = values::data_type)]
    pub accumulator_type: Vec<DataType>,
    /// A's type, where --A leaves it open
    #[arg(long, alias = "runtime-input-datatype::a", list = "TYPES", value_parser = values::data_type)]
    pub runtime_input_datatype_a: Vec<DataType>,
    /// B's type, where --B leaves it open
    #[arg(long, alias = "runtime-input-datatype::b", list = "TYPES", value_parser = values::data_type)]
    pub runtime_input_datatype_b: Vec<DataType>,
    /// uniform,min:0,max:3 or gaussian,mean:0,stddev:3 or sequential,start:0,delta:1
    #[arg(long)]
    pub dist: Option<Dist>,
    /// Seeds the operands and the random sweeps
    #[arg(long, default_value_t = 2019)]
    pub seed: u64,
}

impl ProblemArgs {
    pub fn has_scalings(&self) -> bool {
        self.scaling.iter().any(|flag| flag.0 != [None; 2])
            || self.scaling_d.iter().any(|flag| flag.0.is_some())
            || self.has_scale_sizes()
    }

    pub fn has_scale_sizes(&self) -> bool {
        [&self.scale_vec_size_m, &self.scale_vec_size_n, &self.scale_vec_size_k]
            .iter()
            .any(|list| !list.is_empty())
    }
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Schedule")]
pub(super) struct ScheduleArgs {
    /// heuristic, along_m or along_n
    #[arg(long, list = "ORDERS", value_parser = values::raster)]
    pub raster_order: Vec<Raster>,
    /// The width of the bands that the raster walks along
    #[arg(long, list = "INTS")]
    pub swizzle_size: Vec<Integers>,
    /// The parts that K is cut into, from 1 to 16
    #[arg(long, list = "INTS")]
    pub split_k_slices: Vec<Integers>,
    /// The preferred cluster's tiles along M
    #[arg(long, alias = "cluster-shape::m", list = "INTS")]
    pub cluster_m: Vec<Integers>,
    /// Along N
    #[arg(long, alias = "cluster-shape::n", list = "INTS")]
    pub cluster_n: Vec<Integers>,
    /// Along K, which only 1 serves
    #[arg(long, alias = "cluster-shape::k", list = "INTS")]
    pub cluster_k: Vec<Integers>,
    /// The tiles along M of the cluster to take when the preferred one cannot launch
    #[arg(long, alias = "cluster-shape-fallback::m", list = "INTS")]
    pub cluster_m_fallback: Vec<Integers>,
    /// Along N
    #[arg(long, alias = "cluster-shape-fallback::n", list = "INTS")]
    pub cluster_n_fallback: Vec<Integers>,
    /// Along K, which only 1 serves
    #[arg(long, alias = "cluster-shape-fallback::k", list = "INTS")]
    pub cluster_k_fallback: Vec<Integers>,
    /// Let a kernel start while the one before it ends, from sm_90 on
    #[arg(long, switch = true, action = ArgAction::Append, value_delimiter = ',')]
    pub use_pdl: Vec<bool>,
}

#[derive(Clone, Debug, Args)]
pub(super) struct TileArgs {
    /// Run every kernel whose tile has this M
    #[arg(long, alias = "threadblock-shape::m", list = "INTS")]
    pub cta_m: Vec<Integers>,
    /// This N
    #[arg(long, alias = "threadblock-shape::n", list = "INTS")]
    pub cta_n: Vec<Integers>,
    /// This K
    #[arg(long, alias = "threadblock-shape::k", list = "INTS")]
    pub cta_k: Vec<Integers>,
    /// Run every kernel with this many stages
    #[arg(long, alias = "threadblock-stages", list = "INTS")]
    pub stages: Vec<Integers>,
    /// Keep the kernels that multiply on ordinary cores (simt) or on tensor cores (tensorop)
    #[arg(long, alias = "opcode-class", list = "CLASSES", value_parser = OpClass::parse)]
    pub op_class: Vec<OpClass>,
    /// Keep the CUDA kernels that run on this compute capability, such as 80, or on a later one
    #[arg(long, alias = "minimum-compute-capability", value_name = "CC")]
    pub min_cc: Option<u32>,
    /// On this one, or on an earlier one
    #[arg(long, alias = "maximum-compute-capability", value_name = "CC")]
    pub max_cc: Option<u32>,
    /// On this one
    #[arg(long, value_name = "CC")]
    pub compute_capability: Option<u32>,
}

/// Bounds a graph's size, and the wait for a mistyped count.
pub(super) const MAX_ITERATIONS: u32 = 1_000_000;
/// Bounds the allocations for a tiny problem.
pub(super) const MAX_COPIES: u32 = 4096;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Timing")]
pub(super) struct TimingArgs {
    /// Whether to time at all
    #[arg(long, switch = true)]
    pub profiling_enabled: bool,
    /// The runs before the timed ones
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = up_to(MAX_ITERATIONS))]
    pub warmup_iterations: u32,
    /// The timed runs, or 0 to fill --profiling-duration [default: 100]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_ITERATIONS))]
    pub profiling_iterations: Option<u32>,
    /// Time as many runs as fill this long, unless --profiling-iterations says how many
    #[arg(long, value_name = "MS")]
    pub profiling_duration: Option<u32>,
    /// The fewest runs that --profiling-duration may take
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = up_to(MAX_ITERATIONS))]
    pub min_iterations: u32,
    /// Copies of the operands that runs take in turn [default: enough to exceed three times the L2]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_COPIES))]
    pub workspace_count: Option<u32>,
    /// The size of the L2 that those copies are counted for [default: the device's]
    #[arg(long, value_name = "KIB")]
    pub llc_capacity: Option<u32>,
    /// Replay the timed runs from a CUDA graph, which leaves out the host's time to launch
    #[arg(long, switch = false)]
    pub use_cuda_graphs: bool,
    /// Let the device cool this long before each measurement
    #[arg(long, value_name = "MS", default_value_t = 0)]
    pub sleep_duration: u32,
}

fn up_to(most: u32) -> impl clap::builder::TypedValueParser<Value = u32> {
    value_parser!(u32).range(0..=i64::from(most))
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Tuning")]
pub(super) struct TuningArgs {
    /// Try every kernel with both raster orders and swizzles 1, 2, 4 and 8; report the best verified one
    #[arg(long, alias = "enable-kernel-performance-search", switch = false)]
    pub enable_best_kernel_for_fixed_shape: bool,
    /// Merge the search's winners into this tuning file
    #[arg(long, value_name = "FILE")]
    pub save_tuning: Option<PathBuf>,
    /// Plan with this tuning file [default: WARPWEFT_TUNING_FILE]
    #[arg(long, value_name = "FILE")]
    pub tuning_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Verification")]
pub(super) struct VerificationArgs {
    /// Whether to check results at all
    #[arg(long, switch = true)]
    pub verification_enabled: bool,
    /// Fail a run that no provider could check
    #[arg(long, switch = false)]
    pub verification_required: bool,
    /// host is an f64 reference; device is another kernel of the same device
    #[arg(long, list = "NAMES", default_value = "host")]
    pub verification_providers: Vec<Provider>,
    /// Judge by CUTLASS's looser rule, with this relative error [then 0.05]
    #[arg(long, value_name = "X", value_parser = values::not_negative)]
    pub epsilon: Option<f64>,
    /// Judge by CUTLASS's looser rule, with smaller values counted as this large [then 1/256]
    #[arg(long, value_name = "X", value_parser = values::not_negative)]
    pub nonzero_floor: Option<f64>,
    /// When to save the inputs, for `warpweft run`
    #[arg(long, value_name = "WHEN", default_value = "never", ignore_case = true)]
    pub save_workspace: SaveWorkspace,
    /// Where to save them
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    pub workspace_folder: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Provider {
    #[value(alias = "reference_host")]
    Host,
    #[value(alias = "reference_device")]
    Device,
    /// Known so that CUTLASS's command lines run, but never available.
    #[value(hide = true, alias = "cudnn")]
    Cublas,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum SaveWorkspace {
    Never,
    Incorrect,
    Always,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Reports")]
pub(super) struct ReportArgs {
    /// Write NAME.grouped_gemm.csv, and so on for each operation
    #[arg(long, value_name = "NAME[.csv]")]
    pub output: Option<PathBuf>,
    /// Add to the CSV files instead of replacing them
    #[arg(long, switch = false)]
    pub append: bool,
    /// Leading columns for the CSV files
    #[arg(long, list = "KEY:VALUE")]
    pub tags: Vec<Tag>,
    /// Write NAME.grouped_gemm.junit.xml, and so on for each operation
    #[arg(long, value_name = "NAME[.junit.xml]")]
    pub junit_output: Option<PathBuf>,
    /// Put the fastest first
    #[arg(long, switch = false)]
    pub sort_results_flops_per_sec: bool,
    /// Put the fewest flops for a byte first
    #[arg(long, alias = "sort-results", switch = false)]
    pub sort_results_flops_per_byte: bool,
    /// Also report the kernels that the filters drop, as not_run
    #[arg(long, switch = false)]
    pub report_not_run: bool,
    /// Print each kernel's name before it runs, to find one that hangs
    #[arg(long, switch = false)]
    pub print_kernel_before_running: bool,
    /// Print the table, and not only what went wrong
    #[arg(long, switch = true)]
    pub verbose: bool,
}
