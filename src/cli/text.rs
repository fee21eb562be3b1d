//! The text files that flags name.

use std::fmt::Display;
use std::path::Path;

use crate::base::{Result, ensure, error, text};

/// The text of a file that a flag names, where an unreadable one is bad input.
pub fn read_text(path: &Path) -> Result<String> {
    text::read(path).map_err(|cause| error!(InvalidArgument, "cannot read {}: {cause}", path.display()))
}

/// Parses each line that holds more than spaces and a `#` comment. An error names the file and line.
pub fn read_lines<T, E: Display>(path: &Path, parse: impl FnMut(&str) -> Result<T, E>) -> Result<Vec<T>> {
    parse_lines(&read_text(path)?, parse).map_err(|error| error.within(path.display()))
}

fn parse_lines<T, E: Display>(text: &str, mut parse: impl FnMut(&str) -> Result<T, E>) -> Result<Vec<T>> {
    let contents = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let numbered = contents.zip(1..).filter(|(content, _)| !content.is_empty());
    let parsed = numbered.map(|(content, number): (_, usize)| {
        let is_text = !content.chars().any(|c| c == '\u{FFFD}' || c.is_control() && c != '\t');
        ensure!(is_text, InvalidArgument, "line {number}: this is not text in UTF-8 or UTF-16");
        parse(content).map_err(|cause| error!(InvalidArgument, "line {number}: {cause}"))
    });
    parsed.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn numbers(bytes: &[u8]) -> Result<Vec<u32>> {
        parse_lines(&text::decode(bytes), str::parse)
    }

    #[test]
    fn errors_count_every_line() {
        let message = |bytes| numbers(bytes).unwrap_err().to_string();
        assert!(message(b"# sizes\r\n\r\n1\r\nx\r\n").starts_with("line 4: "));
        assert_eq!(message(b"1 # caf\xE9\n\xE9"), "line 2: this is not text in UTF-8 or UTF-16");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_way_of_saving_reads_alike(
            values: Vec<u32>,
            mark in "\u{FEFF}?",
            after in "[ \t\u{A0}]{0,2}(#[a-zé ]{0,4})?(\n|\r\n|\r){1,2}",
        ) {
            let text = values.iter().fold(mark, |text, value| format!("{text}{value}{after}"));
            let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [little, big, text.into_bytes()] {
                prop_assert_eq!(&numbers(&bytes).unwrap(), &values);
            }
        }

        #[test]
        fn any_bytes_are_read_or_refused_by_line(bytes: Vec<u8>) {
            prop_assert!(numbers(&bytes).err().is_none_or(|error| error.to_string().starts_with("line ")));
        }
    }
}
