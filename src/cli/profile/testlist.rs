//! `--testlist-file`: a CSV with a kernel and its problem in each row.

use std::path::Path;

use clap::{Args, Command, FromArgMatches};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::args::{ProblemArgs, ProfileArgs, ScheduleArgs, TileArgs};
use super::cutlass;
use super::space::Space;
use super::sweep::expect_problems;
use crate::base::{Error, Result, ensure, error};
use crate::cli::flags::respell_flags;
use crate::cli::read_text;

/// The space of each row. A cell takes the place of its column's flag in `args`.
pub(super) fn read(path: &Path, args: &ProfileArgs) -> Result<Vec<Space>> {
    let text = read_text(path)?;
    let is_row =
        |line: &str| !line.trim_matches(|c: char| c.is_whitespace() || c == ',' || c == ';').is_empty();
    let mut lines =
        text.lines().zip(1..).filter(|(line, _)| is_row(line) && !line.trim_start().starts_with('#'));
    let (header, _) = lines.next().unwrap_or(("", 0));
    let delimiter = header.bytes().find(|byte| b",;\t".contains(byte)).ok_or_else(|| {
        error!(InvalidArgument, "{} must start with its columns' names, as in kernel,m,n,k", path.display())
    })?;
    let (header, mut columns, mut spaces, mut problems) =
        (cells(header, delimiter)?, columns(), Vec::new(), 0);
    for (line, number) in lines {
        let place = format!("{}: line {number}", path.display());
        let args = cells(line, delimiter).and_then(|row| row_args(&mut columns, &header, &row, args.clone()));
        let space = args.and_then(|args| Space::new(&args)).map_err(|error| error.within(&place))?;
        problems += space.points.len() as u128;
        expect_problems(problems)?;
        spaces.push(Space { row: Some(place), ..space });
    }
    ensure!(!spaces.is_empty(), InvalidArgument, "{} has no row under its header", path.display());
    Ok(spaces)
}

fn cells(line: &str, delimiter: u8) -> Result<StringRecord> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).trim(Trim::All).from_reader(line.as_bytes());
    reader.headers().cloned().map_err(|cause| error!(InvalidArgument, "{cause}"))
}

/// A cell as its column's flag.
fn flag((column, value): (&str, &str)) -> Result<String> {
    // A flag would take 1,024 or 0,5 for a list of two.
    ensure!(!value.contains(','), InvalidArgument, "{column} is '{value}'; write one value, with no comma");
    let name = column.trim_start_matches('-').to_ascii_lowercase();
    let is_operand = matches!(&*name, "a" | "b" | "c" | "d");
    Ok(format!("--{}={value}", if is_operand { name.to_ascii_uppercase() } else { name }))
}

/// The flags that a row may set. They have no defaults, so that the others keep the command line's values.
fn columns() -> Command {
    let groups = [ProblemArgs::augment_args, ScheduleArgs::augment_args, TileArgs::augment_args];
    let command = groups.iter().fold(Command::new("row"), |command, add| add(command));
    command.args(cutlass::fixed_flags()).mut_args(|flag| flag.default_value(None)).disable_help_flag(true)
}

fn row_args(
    columns: &mut Command,
    header: &StringRecord,
    row: &StringRecord,
    mut args: ProfileArgs,
) -> Result<ProfileArgs> {
    ensure!(
        row.len() == header.len(),
        InvalidArgument,
        "it has {} cells, and the header {}",
        row.len(),
        header.len()
    );
    ensure!(!row[0].is_empty(), InvalidArgument, "its first cell names no kernel");
    let cells = header.iter().zip(row).skip(1).filter(|(_, value)| !value.is_empty());
    let flags = cells.map(flag).collect::<Result<Vec<_>>>()?;
    let line = respell_flags(columns, ["row".into()].into_iter().chain(flags));
    let matches = columns.try_get_matches_from_mut(line).map_err(first_line)?;
    let is_shared = matches.contains_id("seed") || matches.contains_id("dist");
    ensure!(!is_shared, InvalidArgument, "--seed and --dist hold for every row, so they cannot be columns");
    args.problem.update_from_arg_matches(&matches).map_err(first_line)?;
    args.schedule.update_from_arg_matches(&matches).map_err(first_line)?;
    args.tile.update_from_arg_matches(&matches).map_err(first_line)?;
    args.filter.name_only(&row[0]);
    Ok(args)
}

/// The rest of clap's message is advice for a command line.
fn first_line(cause: clap::Error) -> Error {
    error!(
        InvalidArgument,
        "{}",
        cause.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
    )
}
