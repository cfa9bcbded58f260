//! Hand-written device text, with the macros that make one kernel of it.

use std::fmt::{Display, Write};

use crate::codegen::Dialect;
use crate::dtype::DType;

/// The text sees the kernel's `NAME`, its `ITEMS`, its `Args`, and an unsigned `count` that holds its offsets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Template {
    pub name: String,
    pub items: usize,
    /// The 64-bit fields of `Args`.
    pub fields: Vec<&'static str>,
    pub(super) types: Vec<DType>,
    is_narrow: bool,
    macros: String,
    texts: Vec<Text>,
}

/// Told apart by its address, which spares reading it at each launch.
#[derive(Clone, Copy, Eq)]
struct Text(&'static str);

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl std::hash::Hash for Text {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl Template {
    pub(super) fn text_bytes(&self) -> usize {
        self.macros.len() + self.texts.iter().map(|text| text.0.len()).sum::<usize>()
    }

    /// For groups of `items`, and buffers of up to so many elements.
    pub fn new(name: String, items: usize, elements: usize) -> Self {
        let is_narrow = Self::is_narrow(elements);
        Self {
            name,
            items,
            fields: Vec::new(),
            types: Vec::new(),
            is_narrow,
            macros: String::with_capacity(256),
            texts: Vec::new(),
        }
    }

    /// Whether `count` has 32 bits, and not 64.
    pub fn is_narrow(elements: usize) -> bool {
        elements < 1 << 31
    }

    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        let _ = writeln!(self.macros, "#define {name} {value}");
        self
    }

    pub fn flag(self, name: &str, is_set: bool) -> Self {
        self.define(name, u8::from(is_set))
    }

    /// Notes a type that the device must support.
    pub fn using(mut self, dtype: DType) -> Self {
        self.types.push(dtype);
        self
    }

    pub fn include(mut self, text: &'static str) -> Self {
        self.texts.push(Text(text));
        self
    }

    pub(super) fn source(&self, dialect: &Dialect) -> String {
        let Self { name, items, macros, .. } = self;
        let mut source = dialect.prelude(if self.is_narrow { 32 } else { 64 });
        let fields = self.fields.join(", ");
        let _ = write!(
            source,
            "#define NAME {name}\n#define ITEMS {items}\n{macros}typedef struct {{ u64 {fields}; }} Args;\n"
        );
        self.texts.iter().for_each(|text| source.extend(["\n", text.0]));
        source
    }
}
