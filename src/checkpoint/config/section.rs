//! Reading the settings of one JSON object, with errors that name the key.

use serde_json::{Map, Value};

use crate::base::{Result, ensure, error};
use crate::checkpoint::Importer;

/// A JSON object, in which a null counts as absent.
#[derive(Clone, Copy)]
pub(super) struct Section<'a>(pub &'a Map<String, Value>);

/// Whether a value switches nothing on.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}

/// A positive whole number, or -1 for all.
fn size(value: &Value) -> Option<usize> {
    match value.as_f64().filter(|number| number.fract() == 0.0)? {
        -1.0 => Some(Importer::PER_CHANNEL),
        size @ 1.0.. => Some(size as usize),
        _ => None,
    }
}

impl<'a> Section<'a> {
    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn has(self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    pub fn is_set(self, key: &str) -> bool {
        self.get(key).is_some_and(|value| !is_blank(value))
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    pub fn section(self, key: &str) -> Result<Option<Self>> {
        let object = |value: &'a Value| {
            value
                .as_object()
                .map(Self)
                .ok_or_else(|| error!(InvalidArgument, "{key} is {value}, not an object"))
        };
        self.get(key).filter(|value| value.is_object() || !is_blank(value)).map(object).transpose()
    }

    /// The objects within the one at `key`, with their names.
    pub fn sections(self, key: &str) -> Result<Vec<(&'a str, Self)>> {
        let Some(outer) = self.section(key)? else { return Ok(Vec::new()) };
        let inner =
            |name: &'a String| outer.section(name).map(|found| Some((name.as_str(), found?))).transpose();
        outer.0.keys().filter_map(inner).collect::<Result<_>>().map_err(|error| error.within(key))
    }

    /// A setting that has several spellings, which must agree.
    fn setting<T: PartialEq>(
        self,
        keys: &[&str],
        parse: impl Fn(&str, &Value) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut chosen = None;
        for (key, value) in keys.iter().filter_map(|key| Some((key, self.get(key)?))) {
            let found = Some(parse(key, value)?);
            ensure!(chosen.is_none() || chosen == found, InvalidArgument, "{} disagree", keys.join(" and "));
            chosen = found;
        }
        Ok(chosen)
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>> {
        self.setting(&[key], |key, value| {
            value.as_bool().ok_or_else(|| error!(InvalidArgument, "{key} is {value}, not true or false"))
        })
    }

    /// Which of the `supported` words a setting is, if it is present. Any other is refused by name.
    pub fn choice(self, keys: &[&str], supported: &[&'static str]) -> Result<Option<&'static str>> {
        self.setting(keys, |key, value| {
            let word = value.as_str().map_or_else(|| value.to_string(), Into::into);
            let found = supported.iter().copied().find(|known| known.eq_ignore_ascii_case(word.trim()));
            let supported = supported.join(" or ");
            found.ok_or_else(|| error!(Unsupported, "{key} is {value}, and only {supported} is supported"))
        })
    }

    pub fn bits(self, keys: &[&str], supported: &[usize]) -> Result<Option<usize>> {
        self.setting(keys, |key, value| {
            ensure!(value.is_number(), InvalidArgument, "{key} is {value}, which is not a number");
            let widths = Vec::from_iter(supported.iter().map(usize::to_string)).join(" or ");
            let found = size(value).filter(|bits| supported.contains(bits));
            found.ok_or_else(|| error!(Unsupported, "{key} is {value}, and only {widths} bits are supported"))
        })
    }

    pub fn group_size(self) -> Result<Option<usize>> {
        self.setting(&["group_size", "q_group_size"], |key, value| {
            size(value)
                .ok_or_else(|| error!(InvalidArgument, "{key} is {value}, not a positive whole number or -1"))
        })
    }

    /// The outputs and inputs of a block, as `[128, 128]` or `"128x128"`.
    pub fn block(self, key: &str) -> Result<Option<[usize; 2]>> {
        self.setting(&[key], |key, value| {
            let sides: Option<Vec<_>> = match value {
                Value::String(text) => text.split('x').map(|side| size(&side.parse().ok()?)).collect(),
                _ => value.as_array().and_then(|sides| sides.iter().map(size).collect()),
            };
            let pair = sides.and_then(|sides| sides.try_into().ok());
            pair.ok_or_else(|| error!(InvalidArgument, "{key} is {value}, not two positive whole numbers"))
        })
    }

    /// Refuses any key that is set and is in none of the `known` lists of words, since it might change results.
    pub fn expect_known(self, known: &[&str]) -> Result<()> {
        let is_known =
            |key: &str| known.iter().flat_map(|list| list.split_whitespace()).any(|word| word == key);
        match self.0.iter().find(|(key, value)| !is_blank(value) && !is_known(key)) {
            Some((key, _)) => Err(error!(
                Unsupported,
                "{key} is set, which may change a layer's result and is not supported"
            )),
            None => Ok(()),
        }
    }
}
