//! The few vector instructions that a quicksort needs, in AVX2 and AVX-512.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast, cast_slice_mut};

use crate::dtype::DType;
use crate::ops::sort::host::quicksort::Key;

/// A SIMD level's vectors of one type of key. Each unsafe method needs a processor with that level.
pub(super) trait Vectors {
    type Key: Key;
    type Vector: Pod;
    const LANES: usize = size_of::<Self::Vector>() / size_of::<Self::Key>();

    #[inline(always)]
    fn splat(key: Self::Key) -> Self::Vector {
        let mut vector = Self::Vector::zeroed();
        cast_slice_mut(std::slice::from_mut(&mut vector)).fill(key);
        vector
    }

    /// The lesser and the greater of each lane.
    unsafe fn in_order(a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// Each lane takes the one that `from` names, among those of `a` and then `b`. It is quick if that folds to constants.
    unsafe fn pick(a: Self::Vector, b: Self::Vector, from: impl Fn(usize) -> usize) -> Self::Vector;
    /// Writes the keys below the pivots from `low` on, and the others so that they end at `high`. Tells how many are below.
    /// It may overwrite a whole vector at each place. Those two must be apart, or the same.
    unsafe fn part(keys: Self::Vector, pivots: Self::Vector, low: *mut Self::Key, high: *mut Self::Key) -> usize;
}

pub(super) struct Avx2<K>(PhantomData<K>);
pub(super) struct Avx512<K>(PhantomData<K>);

/// For each mask of `lanes` bits: an order of eight words that has those lanes first. Each number takes a byte.
const fn partings<const MASKS: usize>(lanes: usize) -> [[u8; 8]; MASKS] {
    let (mut table, words, mut mask) = ([[0; 8]; MASKS], 8 / lanes, 0);
    while mask < MASKS {
        let (mut next, mut word) = ([mask.count_ones() as usize * words, 0], 0);
        while word < 8 {
            let side = mask >> (word / words) & 1;
            table[mask][next[side]] = word as u8;
            (next[side], word) = (next[side] + 1, word + 1);
        }
        mask += 1;
    }
    table
}

static OF_EIGHT: [[u8; 8]; 256] = partings(8);
static OF_FOUR: [[u8; 8]; 16] = partings(4);

/// What `from` says of lanes of `K`, for their 32-bit words.
#[inline(always)]
fn words<K, const N: usize>(from: impl Fn(usize) -> usize) -> [u32; N] {
    let (mut words, size) = ([0; N], size_of::<K>() / 4);
    for (word, own) in words.iter_mut().enumerate() {
        *own = (from(word / size) * size + word % size) as u32;
    }
    words
}

/// # Safety
/// As for [`Vectors::part`], whose keys have those below the pivots first.
#[inline(always)]
unsafe fn write_at_both<K, V: Copy>(keys: V, low: *mut K, high: *mut K) {
    // SAFETY: the caller vouches for both places.
    unsafe {
        low.cast::<V>().write_unaligned(keys);
        high.cast::<V>().sub(1).write_unaligned(keys);
    }
}

impl<K: Key> Vectors for Avx2<K> {
    type Key = K;
    type Vector = __m256i;

    #[inline(always)]
    unsafe fn in_order(a: __m256i, b: __m256i) -> [__m256i; 2] {
        let (x, y) = (cast(a), cast(b));
        // SAFETY: the caller vouches for the level, here and below.
        unsafe {
            match K::DTYPE {
                DType::I32 => [_mm256_min_epi32(a, b), _mm256_max_epi32(a, b)],
                DType::F64 => [cast(_mm256_min_pd(x, y)), cast(_mm256_max_pd(x, y))],
                _ => {
                    let swaps = cast(_mm256_cmpgt_epi64(a, b));
                    [cast(_mm256_blendv_pd(x, y, swaps)), cast(_mm256_blendv_pd(y, x, swaps))]
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn pick(a: __m256i, b: __m256i, from: impl Fn(usize) -> usize) -> __m256i {
        let from = cast(words::<K, 8>(from));
        // SAFETY: as above.
        unsafe {
            let is_second = _mm256_cmpgt_epi32(from, _mm256_set1_epi32(7));
            _mm256_blendv_epi8(_mm256_permutevar8x32_epi32(a, from), _mm256_permutevar8x32_epi32(b, from), is_second)
        }
    }

    #[inline(always)]
    unsafe fn part(keys: __m256i, pivots: __m256i, low: *mut K, high: *mut K) -> usize {
        // SAFETY: as above, and the caller vouches for the places.
        unsafe {
            let (table, below) = match K::DTYPE {
                DType::I32 => (&OF_EIGHT[..], _mm256_movemask_ps(cast(_mm256_cmpgt_epi32(pivots, keys)))),
                DType::F64 => (&OF_FOUR[..], _mm256_movemask_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(cast(keys), cast(pivots)))),
                _ => (&OF_FOUR[..], _mm256_movemask_pd(cast(_mm256_cmpgt_epi64(pivots, keys)))),
            };
            let order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast(table[below as usize])));
            write_at_both(_mm256_permutevar8x32_epi32(keys, order), low, high);
            below.count_ones() as usize
        }
    }
}

impl<K: Key> Vectors for Avx512<K> {
    type Key = K;
    type Vector = __m512i;

    #[inline(always)]
    unsafe fn in_order(a: __m512i, b: __m512i) -> [__m512i; 2] {
        // SAFETY: the caller vouches for the level, here and below.
        unsafe {
            let lesser = match K::DTYPE {
                DType::I32 => _mm512_min_epi32(a, b),
                DType::F64 => cast(_mm512_min_pd(cast(a), cast(b))),
                _ => _mm512_min_epi64(a, b),
            };
            // The exclusive or of all three. Intel's cores have more units for that than for a maximum.
            [lesser, _mm512_ternarylogic_epi32::<0x96>(a, b, lesser)]
        }
    }

    #[inline(always)]
    unsafe fn pick(a: __m512i, b: __m512i, from: impl Fn(usize) -> usize) -> __m512i {
        // SAFETY: as above.
        unsafe { _mm512_permutex2var_epi32(a, cast(words::<K, 16>(from)), b) }
    }

    #[inline(always)]
    unsafe fn part(keys: __m512i, pivots: __m512i, low: *mut K, high: *mut K) -> usize {
        // SAFETY: as above, and the caller vouches for the places.
        unsafe {
            if K::DTYPE != DType::I32 {
                let below = match K::DTYPE {
                    DType::F64 => _mm512_cmp_pd_mask::<_CMP_LT_OQ>(cast(keys), cast(pivots)),
                    _ => _mm512_cmplt_epi64_mask(keys, pivots),
                };
                let order = _mm512_cvtepu8_epi64(_mm_cvtsi64_si128(cast(OF_EIGHT[usize::from(below)])));
                write_at_both(_mm512_permutexvar_epi64(order, keys), low, high);
                return below.count_ones() as usize;
            }
            // Compressing straight to memory is very slow on AMD's Zen 4.
            let below = _mm512_cmplt_epi32_mask(keys, pivots);
            let (count, others) = (below.count_ones() as usize, _mm512_maskz_compress_epi32(!below, keys));
            low.cast::<__m512i>().write_unaligned(_mm512_maskz_compress_epi32(below, keys));
            _mm512_mask_storeu_epi32(high.sub(16 - count).cast(), (0xffff_u32 >> count) as u16, others);
            count
        }
    }
}
