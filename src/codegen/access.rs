//! Loads and stores of a chunk.

use super::scalar::{memory_type, to_bits};
use super::scope::Scope;
use super::{Writer, emit, word};
use crate::dtype::{DType, Scalar};
use crate::ir::{Guard, Level, Route, Store, Stride, Value};

/// The unsigned type that moves a chunk in one access.
struct Carrier {
    name: String,
    /// How to reach each of its words.
    fields: &'static [&'static str],
    lanes_per_word: usize,
}

impl Carrier {
    fn new(dtype: DType, lanes: usize) -> Self {
        let bytes = dtype.size() * lanes;
        let word_bytes = dtype.size().max(4).min(bytes);
        let (suffix, fields): (_, &[&str]) = match bytes / word_bytes {
            1 => ("", &[""]),
            2 => ("x2", &[".x", ".y"]),
            _ => ("x4", &[".x", ".y", ".z", ".w"]),
        };
        Self { name: format!("u{}{suffix}", word_bytes * 8), fields, lanes_per_word: word_bytes / dtype.size() }
    }
}

impl Writer<'_> {
    /// An access's offset at the given coordinates. Axes without one count as 0.
    pub(super) fn address(&self, access: usize, coordinate: impl Fn(usize) -> Option<String>) -> String {
        let terms = self.kernel.strides_of(access).iter().enumerate().filter_map(|(axis, stride)| match stride {
            Stride::Zero => None,
            Stride::Forward => Some(format!(" + {}", coordinate(axis)?)),
            Stride::Backward => Some(format!(" - {}", coordinate(axis)?)),
            Stride::Any(stride) => Some(format!(" + {} * {}", coordinate(axis)?, word(*stride))),
        });
        word(self.kernel.accesses[access].offset) + &terms.collect::<String>()
    }

    /// An access's offset at a lane of chunk `u`.
    pub(super) fn lane_address(&self, access: usize, scope: Scope, lane: &str) -> String {
        self.address(access, |axis| match axis == self.kernel.lane_axis() && scope.lanes > 1 && lane != "0" {
            true => Some(format!("({} + {lane})", self.coordinate(axis))),
            false => Some(self.coordinate(axis)),
        })
    }

    pub(super) fn buffer(&self, access: usize) -> String {
        format!("buffer{}", self.kernel.accesses[access].buffer.expect("only offsets have no buffer"))
    }

    /// The chunk's vector in memory, and the place of each lane in it.
    fn vector(&self, access: usize, scope: Scope, pointer_type: &str) -> (String, Vec<usize>) {
        let mut places: Vec<usize> = (0..scope.lanes).collect();
        if self.kernel.strides_of(access)[self.kernel.lane_axis()] == Stride::Backward {
            places.reverse();
        }
        let start = self.lane_address(access, scope, &places[0].to_string());
        (format!("*(GLOBAL {pointer_type} *)({} + ({start}))", self.buffer(access)), places)
    }

    fn pack(&self, carrier: &Carrier, words: &[String]) -> String {
        match words {
            [word] => format!("({})({word})", carrier.name),
            _ => (self.dialect.vector)(&carrier.name, &words.join(", ")),
        }
    }

    /// Loads chunk `u` of a value. Lanes outside the mask or the guard get an unspecified value.
    pub(super) fn load(&mut self, value: Value, access: usize, scope: Scope) {
        let (kernel, dtype) = (self.kernel, self.kernel.dtype_of(access));
        let mask = match kernel.accesses[access].guard {
            _ if scope.level == Level::Launch => "1u".into(),
            Guard::Always => format!("{}[u]", scope.masks()),
            Guard::Inside(window) => format!("inside{window}[u]"),
            Guard::Outside(window) => format!("({}[u] & ~inside{window}[u])", scope.masks()),
        };
        let (buffer, zero) = (self.buffer(access), self.dialect.literal(Scalar::integer(dtype, 0)));
        match kernel.accesses[access].route {
            Route::Vector => {
                let carrier = Carrier::new(dtype, scope.lanes);
                let (vector, places) = self.vector(access, scope, &format!("const {}", carrier.name));
                let zeros = self.pack(&carrier, &vec!["0".into(); carrier.fields.len()]);
                emit!(self, "{} bits = {zeros};", carrier.name);
                emit!(self, "if ({mask} != 0) bits = {vector};");
                for (lane, place) in places.into_iter().enumerate() {
                    let shift = place % carrier.lanes_per_word * dtype.bits() as usize;
                    let bits = format!("(bits{} >> {shift})", carrier.fields[place / carrier.lanes_per_word]);
                    emit!(self, "v{value}[u][{lane}] = {};", self.dialect.value_of_bits(dtype, &|_| bits.clone()));
                }
            }
            Route::Tile => {
                self.unrolled("l", scope.lanes, |w| emit!(w, "v{value}[u][l] = {};", w.tile_element(access)))
            }
            Route::Scalar if kernel.strides_of(access)[kernel.lane_axis()] == Stride::Zero => {
                emit!(self, "{} shared = {zero};", memory_type(dtype));
                emit!(self, "if ({mask} != 0) shared = {buffer}[{}];", self.lane_address(access, scope, "0"));
                self.unrolled("l", scope.lanes, |w| emit!(w, "v{value}[u][l] = shared;"));
            }
            Route::Scalar => self.unrolled("l", scope.lanes, |w| {
                emit!(w, "v{value}[u][l] = {zero};");
                emit!(w, "if ({mask} >> l & 1) v{value}[u][l] = {buffer}[{}];", w.lane_address(access, scope, "l"));
            }),
        }
    }

    /// Makes all the stores of a level.
    pub(super) fn stores(&mut self, level: Level) {
        let (kernel, scope) = (self.kernel, self.scope(level));
        for store in kernel.stores.iter().filter(|store| kernel.store_level(store.access) == level) {
            self.unrolled("u", scope.chunks, |w| w.store(*store, scope));
        }
    }

    fn store(&mut self, Store { access, value }: Store, scope: Scope) {
        let (dtype, mask) = (self.kernel.dtype_of(access), format!("{}[u]", scope.masks()));
        if self.kernel.accesses[access].route == Route::Vector {
            let carrier = Carrier::new(dtype, scope.lanes);
            let (vector, lanes) = self.vector(access, scope, &carrier.name);
            let shifted = |(k, lane): (usize, &usize)| {
                format!("{} << {}", to_bits(dtype, &self.value(value, &lane.to_string())), k * dtype.bits() as usize)
            };
            let word = |lanes: &[usize]| lanes.iter().enumerate().map(shifted).collect::<Vec<_>>().join(" | ");
            let words: Vec<_> = lanes.chunks(carrier.lanes_per_word).map(word).collect();
            emit!(self, "if ({mask} == {}) {{", scope.full_mask());
            emit!(self, "{vector} = {};", self.pack(&carrier, &words));
            self.line("continue;");
            self.line("}");
        }
        self.unrolled("l", scope.lanes, |w| {
            let target = format!("{}[{}]", w.buffer(access), w.lane_address(access, scope, "l"));
            emit!(w, "if ({mask} >> l & 1) {target} = {};", w.value(value, "l"));
        });
    }
}
