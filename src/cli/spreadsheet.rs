//! CSV that is safe to open in a spreadsheet.

use crate::base::{Result, error};

/// The lines of some rows, which must be equally long.
pub fn csv_lines(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>,
) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let written = rows
        .into_iter()
        .try_for_each(|row| writer.write_record(row.into_iter().map(|cell| defuse(cell.as_ref()))));
    let lines = written.and_then(|()| writer.into_inner().map_err(|cause| cause.into_error().into()));
    lines.map_err(|cause| error!(Io, "cannot encode the CSV: {cause}"))
}

/// Puts an apostrophe before what a spreadsheet would run as a formula.
fn defuse(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && !text.parse().is_ok_and(f64::is_finite);
    if is_formula { format!("'{text}") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn negative_numbers_stay_numbers() {
        assert_eq!(csv_lines([["-1.5", "-1+2", "-inf"]]).unwrap(), b"-1.5,'-1+2,'-inf\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cell_reads_back_and_is_no_formula(text in "[ \t]?[-=+@\"a]?[\",;a-z(\n]{1,6}") {
            let line = csv_lines([[&text]]).unwrap();
            let row = csv::Reader::from_reader(&line[..]).headers().unwrap().clone();
            prop_assert_eq!((row.len(), row[0].trim_start_matches('\'')), (1, text.as_str()));
            prop_assert!(!row[0].trim_start().starts_with(['=', '+', '-', '@']));
        }
    }
}
