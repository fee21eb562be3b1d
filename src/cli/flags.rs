//! Lets `-` and `_` stand for each other in the names of flags.

use std::ffi::OsString;

use clap::{Command, Parser};

use crate::checkpoint::Importer;

/// Parses a command line, whichever of `-` and `_` its flags are written with. It exits on bad usage.
pub fn parse_arguments<P: Parser>(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> P {
    P::parse_from(respell_flags(&P::command(), arguments))
}

/// Rewrites each flag's name as `command`, or the subcommand named before it, declares it.
pub fn respell_flags(
    mut command: &Command,
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    for argument in arguments.iter_mut().skip(1).take_while(|argument| *argument != "--") {
        let bytes = argument.as_encoded_bytes();
        let Some(flag) = bytes.strip_prefix(b"--") else {
            command = command.find_subcommand(&*argument).unwrap_or(command);
            continue;
        };
        let (name, value) = flag.split_at(flag.iter().position(|&byte| byte == b'=').unwrap_or(flag.len()));
        let typed = String::from_utf8_lossy(name).replace('_', "-");
        let mut declared = command
            .get_arguments()
            .flat_map(|flag| flag.get_long().into_iter().chain(flag.get_all_aliases().into_iter().flatten()));
        if let Some(name) = declared.find(|name| name.replace('_', "-") == typed) {
            let mut respelt = OsString::from(format!("--{name}"));
            // SAFETY: `value` is the end of an `OsStr`, from an ASCII character on.
            respelt.push(unsafe { std::ffi::OsStr::from_encoded_bytes_unchecked(value) });
            *argument = respelt;
        }
    }
    arguments
}

/// Reads a flag's value that scales an operand.
pub fn finite(text: &str) -> Result<f32, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|value: &f32| value.is_finite())
        .ok_or("it must be a finite number that fits an f32")
}

/// Reads a flag's group size, which is -1 for a whole row, as in a config.
pub(super) fn group_size(text: &str) -> Result<usize, &'static str> {
    match text.trim() {
        "-1" => Ok(Importer::PER_CHANNEL),
        size => size.parse().ok().filter(|&size| size > 0).ok_or("it must be a positive whole number or -1"),
    }
}

#[cfg(test)]
mod tests {
    use clap::Arg;

    use super::*;

    #[test]
    fn only_the_names_of_declared_flags_change() {
        let flags = ["cluster_m_fallback", "use-pdl"].map(|name| Arg::new(name).long(name));
        let command = Command::new("x").subcommand(Command::new("profile").args(flags));
        let typed = "x profile --cluster-m_fallback=a-b_c --use_pdl a_b --no_such -- --use_pdl";
        let meant = "x profile --cluster_m_fallback=a-b_c --use-pdl a_b --no_such -- --use_pdl";
        assert_eq!(respell_flags(&command, typed.split(' ')), Vec::from_iter(meant.split(' ')));
    }
}
