//! Loads and stores of a chunk.

use super::scalar::{memory_type, to_bits};
use super::scope::Scope;
use super::{Writer, emit, word};
use crate::dtype::DType;
use crate::ir::{Access, Guard, Level, Route, Store, Stride, Value};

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

    /// What an index adds to an access's offset at lane `l`. One that is out of range adds nothing.
    pub(super) fn jumps(&self, access: usize, index: Value) -> String {
        let (jump, index) = (self.kernel.accesses[access].jump.expect("it has an index"), self.value(index, "l"));
        format!(" + ((u64){index} < args.word[{}] ? (count){index} : 0) * {}", jump + 1, word(jump))
    }

    pub(super) fn buffer(&self, access: usize) -> String {
        format!("buffer{}", self.kernel.accesses[access].buffer.expect("only offsets have no buffer"))
    }

    /// The offset of the chunk's vector, and the place of each lane in it.
    fn vector(&self, access: usize, scope: Scope) -> (String, Vec<usize>) {
        let mut places: Vec<usize> = (0..scope.lanes).collect();
        if self.kernel.strides_of(access)[self.kernel.lane_axis()] == Stride::Backward {
            places.reverse();
        }
        (self.lane_address(access, scope, &places[0].to_string()), places)
    }

    /// Declares `name` of a type, and loads it from an offset in an access's buffer if it is `wanted`.
    pub(super) fn fetch(&mut self, access: usize, (name, type_name): (&str, &str), offset: &str, wanted: &str) {
        let Access { buffer, guard, .. } = self.kernel.accesses[access];
        let is_written = buffer.is_some_and(|buffer| self.kernel.buffers[buffer].written);
        let pointer = format!("(GLOBAL const {type_name} *)({} + {name}_at)", self.buffer(access));
        if is_written || matches!(guard, Guard::Outside(_)) {
            emit!(self, "const count {name}_at = {offset};");
            emit!(self, "{type_name} {name} = ZERO({type_name});");
            emit!(self, "if ({wanted}) {name} = *{pointer};");
        } else {
            // Loading the buffer's start instead needs no branch, so the compiler issues all loads together.
            emit!(self, "const count {name}_any = {offset}, {name}_at = {wanted} ? {name}_any : 0;");
            emit!(self, "const {type_name} {name} = *{pointer};");
        }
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
        let element = ("element", &*memory_type(dtype));
        let is_written = kernel.accesses[access].buffer.is_some_and(|buffer| kernel.buffers[buffer].written);
        match kernel.accesses[access].route {
            // Where one row ends and the next starts within a vector, another work-item writes the other lanes.
            Route::Vector if is_written && kernel.tuning.anchor.is_some() => {
                emit!(self, "if ({mask} == {}) {{", scope.full_mask());
                self.load_vector(value, access, scope, &mask);
                self.line("} else {");
                self.load_lanes(value, access, scope, &mask);
                self.line("}");
            }
            Route::Vector => self.load_vector(value, access, scope, &mask),
            Route::Shifted => self.load_shifted(value, access, scope, &mask),
            Route::Tile => {
                self.unrolled("l", scope.lanes, |w| emit!(w, "v{value}[u][l] = {};", w.tile_element(access)))
            }
            Route::Scalar if kernel.strides_of(access)[kernel.lane_axis()] == Stride::Zero => {
                self.fetch(access, element, &self.lane_address(access, scope, "0"), &format!("{mask} != 0"));
                self.unrolled("l", scope.lanes, |w| emit!(w, "v{value}[u][l] = element;"));
            }
            Route::Scalar => self.load_lanes(value, access, scope, &mask),
        }
    }

    fn load_vector(&mut self, value: Value, access: usize, scope: Scope, mask: &str) {
        let (carrier, (offset, places)) =
            (Carrier::new(self.kernel.dtype_of(access), scope.lanes), self.vector(access, scope));
        self.fetch(access, ("bits", &carrier.name), &offset, &format!("{mask} != 0"));
        for (lane, place) in places.into_iter().enumerate() {
            let word = format!("bits{}", carrier.fields[place / carrier.lanes_per_word]);
            self.unpack(value, lane, &word, place % carrier.lanes_per_word);
        }
    }

    fn load_lanes(&mut self, value: Value, access: usize, scope: Scope, mask: &str) {
        let element = ("element", &*memory_type(self.kernel.dtype_of(access)));
        self.unrolled("l", scope.lanes, |w| {
            w.fetch(access, element, &w.lane_address(access, scope, "l"), &format!("({mask} >> l & 1)"));
            emit!(w, "v{value}[u][l] = element;");
        });
    }

    /// Sets a lane of chunk `u` to the element at a place in a word.
    fn unpack(&mut self, value: Value, lane: usize, word: &str, place: usize) {
        let dtype = self.kernel.insts[value].dtype;
        let bits = format!("({word} >> {})", place * dtype.bits() as usize);
        emit!(self, "v{value}[u][{lane}] = {};", self.dialect.value_of_bits(dtype, &|_| bits.clone()));
    }

    /// Loads the two vectors that a chunk straddles, and shifts it out of their 32-bit words.
    fn load_shifted(&mut self, value: Value, access: usize, scope: Scope, mask: &str) {
        let (dtype, lanes) = (self.kernel.dtype_of(access), scope.lanes);
        let Carrier { name, fields, lanes_per_word } = Carrier::new(dtype, lanes);
        emit!(self, "const count first = {}, lead = first & {};", self.lane_address(access, scope, "0"), lanes - 1);
        emit!(self, "const u32 held = {mask} << lead;");
        self.fetch(access, ("low", &name), "first - lead", &format!("(held & {}) != 0", scope.full_mask()));
        self.fetch(access, ("high", &name), &format!("first - lead + {lanes}"), &format!("held >> {lanes} != 0"));
        let words = ["low", "high"].map(|half| fields.iter().map(|field| format!("{half}{field}")).collect::<Vec<_>>());
        emit!(self, "u32 words[] = {{{}}};", words.concat().join(", "));
        for step in (0..fields.len().ilog2()).rev().map(|bit| 1 << bit) {
            self.unrolled("k", fields.len() + step, |w| {
                emit!(w, "words[k] = lead & {} ? words[k + {step}] : words[k];", step * lanes_per_word);
            });
        }
        if lanes_per_word > 1 {
            let bits = format!("(u32)lead % {lanes_per_word} * {}", dtype.bits());
            self.unrolled("k", fields.len(), |w| emit!(w, "words[k] = funnel(words[k], words[k + 1], {bits});"));
        }
        for lane in 0..lanes {
            self.unpack(value, lane, &format!("words[{}]", lane / lanes_per_word), lane % lanes_per_word);
        }
    }

    /// Makes all the stores of a level.
    pub(super) fn stores(&mut self, level: Level) {
        let (kernel, scope) = (self.kernel, self.scope(level));
        for store in kernel.stores.iter().filter(|store| kernel.store_level(store.access) == level) {
            self.unrolled("u", scope.chunks, |w| w.store(*store, scope));
        }
    }

    fn store(&mut self, Store { access, value, index }: Store, scope: Scope) {
        let (dtype, mask) = (self.kernel.dtype_of(access), format!("{}[u]", scope.masks()));
        if self.kernel.accesses[access].route == Route::Vector {
            let carrier = Carrier::new(dtype, scope.lanes);
            let (offset, lanes) = self.vector(access, scope);
            let vector = format!("*(GLOBAL {} *)({} + ({offset}))", carrier.name, self.buffer(access));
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
            let jumps = index.map_or(String::new(), |index| w.jumps(access, index));
            let target = format!("{}[{}{jumps}]", w.buffer(access), w.lane_address(access, scope, "l"));
            emit!(w, "if ({mask} >> l & 1) {target} = {};", w.value(value, "l"));
        });
    }
}
