//! Putting WGSL together from parts, each of which says what it binds and needs.
//!
//! `shaders/README.md` lists the functions at which the parts meet.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::iter::Sum;
use std::ops::Add;

use super::THREADS;
use super::abilities::Matrices;
use crate::base::DataType;
use crate::spec::Role;

/// The files of these names in `shaders/`.
macro_rules! files {
    ($($name:literal),+) => {
        $crate::backends::wgpu::runtime::shader::Shader::of_files(&[
            $(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name, ".wgsl")))),+
        ])
    };
}
pub(in crate::backends::wgpu) use files;

/// The bindings before this one are a shader's own. Each role has one of the others.
const FIRST_ROLE_BINDING: u32 = 8;

/// A place for a buffer, in a shader's one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Uniform(u32),
    Read(u32),
    Written(u32),
}

impl Binding {
    pub fn number(self) -> u32 {
        let (Self::Uniform(number) | Self::Read(number) | Self::Written(number)) = self;
        number
    }
}

impl From<Role> for Binding {
    fn from(role: Role) -> Self {
        let number = FIRST_ROLE_BINDING + role as u32;
        if role.is_written() { Self::Written(number) } else { Self::Read(number) }
    }
}

/// What a shader needs beyond plain WGSL. Each holds those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extension {
    #[default]
    None,
    Halves,
    Matrices,
}

/// A shader whose entry point is `main`, or some parts of one. `+` joins them.
#[derive(Clone, Debug, Default)]
pub struct Shader {
    /// Each text, with the name of its file unless the host wrote it.
    parts: Vec<(Option<&'static str>, String)>,
    /// By number.
    bindings: BTreeMap<u32, Binding>,
    pub extension: Extension,
}

impl Shader {
    pub fn of_files(files: &[(&'static str, &str)]) -> Self {
        Self {
            parts: files.iter().map(|&(name, text)| (Some(name), text.into())).collect(),
            ..Self::default()
        }
    }

    pub fn of_text(text: impl Into<String>) -> Self {
        Self { parts: vec![(None, text.into())], ..Self::default() }
    }

    /// Says that it uses these bindings. One that it only declares is left out.
    pub fn binds(mut self, bindings: impl IntoIterator<Item = impl Into<Binding>>) -> Self {
        self.bindings.extend(
            bindings.into_iter().map(Into::<Binding>::into).map(|binding| (binding.number(), binding)),
        );
        self
    }

    /// For a shader that calls nothing of it that uses a binding.
    pub fn unbound(self) -> Self {
        Self { bindings: BTreeMap::new(), ..self }
    }

    pub fn needs(self, extension: Extension) -> Self {
        Self { extension: self.extension.max(extension), ..self }
    }

    /// In the order of their numbers.
    pub fn bindings(&self) -> impl Iterator<Item = Binding> {
        self.bindings.values().copied()
    }

    pub fn source(&self) -> String {
        self.complete().map(|(_, text)| text).collect()
    }

    /// The lines of each part, after those of what every shader has.
    pub fn complete(&self) -> impl Iterator<Item = (Option<&'static str>, String)> {
        let (directives, member) = match self.extension {
            Extension::None => ("", files!("common/member/thread")),
            Extension::Halves => ("enable f16;\n", files!("common/member/thread")),
            Extension::Matrices => {
                ("enable f16;\nenable wgpu_cooperative_matrix;\n", files!("common/member/subgroup"))
            }
        };
        let types = DataType::ALL
            .into_iter()
            .map(|data_type| number(format_args!("{data_type:?}"), data_type as u32));
        let roles = Role::all()
            .map(|role| number(format_args!("ROLE_{}", shouted(role)), Binding::from(role).number()));
        let shared =
            Self::of_text(directives) + types.chain(roles).sum() + number("THREADS", THREADS) + member;
        let parts = shared.parts.into_iter().chain(self.parts.iter().cloned());
        parts.map(|(file, text)| (file, if file.is_some() { format!("\n{text}\n") } else { text }))
    }
}

impl Add for Shader {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self.binds(other.bindings.into_values()).needs(other.extension)
    }
}

impl Sum for Shader {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}

/// A role as the names of constants spell it, such as `ROW_SCALES`.
pub fn shouted(role: Role) -> String {
    let mut name = String::new();
    for letter in format!("{role:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    name
}

pub fn constant(name: impl Display, value: impl Display) -> Shader {
    Shader::of_text(format!("const {name} = {value};\n"))
}

pub fn number(name: impl Display, value: u32) -> Shader {
    constant(name, format_args!("{value}u"))
}

pub fn float(name: &str, value: f32) -> Shader {
    constant(name, format_args!("{value:e}f"))
}

pub fn alias(name: &str, meaning: impl Display) -> Shader {
    Shader::of_text(format!("alias {name} = {meaning};\n"))
}

/// `each_FUNCTION`, which hands its arguments to `function` with each index below `count`.
///
/// It stands for a loop that must be unrolled, which WGSL has no way to ask for.
pub fn each(function: &str, types: &[&str], count: u32) -> Shader {
    let parameters =
        Vec::from_iter((0..).zip(types).map(|(at, name)| format!("given_{at}: {name}"))).join(", ");
    let arguments = String::from_iter((0..types.len()).map(|at| format!("given_{at}, ")));
    let calls = String::from_iter((0..count).map(|index| format!("    {function}({arguments}{index}u);\n")));
    Shader::of_text(format!("fn each_{function}({parameters}) {{\n{calls}}}\n"))
}

pub fn native_halves() -> Shader {
    files!("common/native_halves").needs(Extension::Halves)
}

pub fn matrix_types(Matrices { side, subgroups: [fewest, most] }: Matrices) -> Shader {
    let types = [("Left", "f16, A"), ("Right", "f16, B"), ("Total", "f32, C")];
    let types =
        types.into_iter().map(|(name, role)| alias(name, format_args!("coop_mat{side}x{side}<{role}>")));
    types.sum::<Shader>().needs(Extension::Matrices)
        + number("MATRIX", side)
        + number("FEWEST_SUBGROUPS", fewest)
        + number("MOST_SUBGROUPS", most)
}

/// The workgroup memory that matrices are loaded from.
pub fn slots(open_vectors: bool) -> Shader {
    if open_vectors { files!("common/slots/vectors") } else { files!("common/slots/scalars") }
}
