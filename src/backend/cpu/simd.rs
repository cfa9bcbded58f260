//! Compiles a loop for each SIMD level, and picks one at run time.

/// A bare closure would be called through a shim that is not inlined, and so get none of the level's instructions.
struct Inlined<F>(F);

impl<F: FnMut()> pulp::WithSimd for Inlined<F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(mut self, _: S) {
        self.0();
    }
}

/// `work`, and all that it calls, must be `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorised(work: impl FnMut()) {
    pulp::Arch::new().dispatch(Inlined(work));
}

/// Stands between a loop on some stripes and their folding into one. The compiler would else cut the loop's vectors down to the
/// last steps of that fold, which are two elements wide.
#[inline(always)]
pub(super) fn settled<T>(stripes: T) -> T {
    std::hint::black_box(stripes)
}

/// Expands `$body` with `$len` shadowed by a constant if it is from 2 to 7. A loop of so few turns is then unrolled.
macro_rules! with_short {
    ($len:ident => $body:expr) => { with_short!(@ $len, $body, 2 3 4 5 6 7) };
    (@ $len:ident, $body:expr, $($short:literal)*) => {
        match $len {
            $($short => { let $len: usize = $short; $body })*
            _ => $body,
        }
    };
}
pub(crate) use with_short;
