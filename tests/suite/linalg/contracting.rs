//! `einsum` against a loop over all indices, and the products that it can spell.

use ndarray::{ArrayD, Dimension, IxDyn, array};
use offload_array::einsum;
use offload_array::prelude::*;

use super::matrices::{Entry, Kind, Precision, chosen, down, each_type, norm, up};
use crate::samples::{Random, assert_same, noise};
use crate::support::{MIB, Outcome, assert_panics, assert_refused, cases, cost_of, each_device, each_device_alone};

/// Of subscripts with `->` and without `...`.
fn reference(subscripts: &str, arrays: &[ArrayD<i64>]) -> ArrayD<i64> {
    let (inputs, output) = subscripts.split_once("->").unwrap();
    let terms = || inputs.split(',').zip(arrays);
    let mut letters = Vec::from_iter(inputs.chars().filter(|&letter| letter != ','));
    letters.sort();
    letters.dedup();
    let len = |letter: char| {
        terms().filter_map(|(term, array)| Some(array.shape()[term.find(letter)?])).find(|&len| len != 1).unwrap_or(1)
    };
    let mut sums = ArrayD::<i64>::zeros(Vec::from_iter(output.chars().map(len)));
    for index in ndarray::indices(Vec::from_iter(letters.iter().copied().map(len))) {
        let place = |term: &str, shape: &[usize]| {
            IxDyn(&Vec::from_iter(
                term.chars()
                    .zip(shape)
                    .map(|(letter, len)| index.slice()[letters.binary_search(&letter).unwrap()] % len),
            ))
        };
        let own = place(output, sums.shape());
        sums[&own] = sums[&own].wrapping_add(
            terms().fold(1, |product, (term, array)| array[place(term, array.shape())].wrapping_mul(product)),
        );
    }
    sums
}

fn check(stream: &Stream, written: &str, explicit: &str, shapes: &[&[usize]]) -> Outcome {
    let hosts = Vec::from_iter((0..).zip(shapes).map(|(seed, shape)| noise(shape, seed) - 100));
    let arrays = hosts.iter().map(|host| stream.array(host)).collect::<Result<Vec<_>, _>>()?;
    println!("{written} of {shapes:?}");
    assert_same(&einsum(written, &arrays)?, &reference(explicit, &hosts));
    Ok(())
}

#[test]
fn subscripts_may_be_implicit_repeated_or_dotted() {
    each_device(|stream| {
        check(stream, " ij , jk ", "ij,jk->ik", &[&[2, 3], &[3, 4]])?;
        check(stream, "bZa", "bZa->Zab", &[&[2, 3, 4]])?;
        check(stream, "ii", "ii->", &[&[3, 3]])?;
        check(stream, "iji,->ji", "iji,->ji", &[&[3, 2, 3], &[]])?;
        check(stream, "...ij,...jk", "abij,bjk->abik", &[&[2, 1, 2, 3], &[4, 3, 2]])?;
        check(stream, "i...i,...->i...", "iabi,b->iab", &[&[2, 3, 4, 2], &[4]])?;
        check(stream, "ij,j->...i", "ij,j->i", &[&[2, 0], &[0]])
    });
}

#[test]
fn random_networks_agree_with_a_plain_loop() {
    each_device(|stream| {
        for seed in 0..cases(stream, [300, 30, 3]) {
            let mut random = Random(seed);
            let lens = [0; 5].map(|_| random.pick(&[1, 2, 2, 3, 3, 4]));
            let terms = Vec::from_iter(
                (0..random.pick(&[1, 2, 2, 3, 4, 11]))
                    .map(|_| Vec::from_iter((0..random.below(4)).map(|_| random.below(5)))),
            );
            let mut output =
                Vec::from_iter((0..5).filter(|label| terms.concat().contains(label) && random.below(2) == 0));
            output.sort_by_cached_key(|_| random.bits());
            let shapes = Vec::from_iter(terms.iter().map(|term| {
                let broadcast = random.below(12);
                Vec::from_iter(term.iter().map(|&label| if label == broadcast { 1 } else { lens[label] }))
            }));
            let spell = |term: &Vec<usize>| String::from_iter(term.iter().map(|&label| (b'a' + label as u8) as char));
            let subscripts = format!("{}->{}", Vec::from_iter(terms.iter().map(spell)).join(","), spell(&output));
            check(stream, &subscripts, &subscripts, &Vec::from_iter(shapes.iter().map(Vec::as_slice)))?;
        }
        Ok(())
    });
}

#[test]
fn bad_subscripts_are_refused_with_the_reason() {
    each_device(|stream| {
        let a = stream.ones::<f32>([2, 3])?;
        for (subscripts, reason) in [
            ("ij", "for 1 operands, but 2 are given"),
            ("ij,ijk", "operand 2 has 3 subscripts, but shape [2, 3]"),
            ("i,ij", "operand 1 has 1 subscripts"),
            ("ij,ji", "`j` has length 2 in operand 2, but 3"),
            ("ii,jk", "`i` repeats on axes of different lengths"),
            ("ij,ij->k", "the result has `k`, but no operand"),
            ("ij,ij->ii", "`i` twice"),
            ("i1,ij", "`1` is not a letter"),
            ("ij,iα", "`α` is not a letter"),
            ("ij,ij->i->j", "`-` is not a letter"),
            ("i..,ij", "a dot outside"),
            ("......,ij", "a dot outside"),
            ("...,...i", "an axis of `...` has length 2"),
            ("...j,ij->i", "so the result needs it too"),
        ] {
            assert_refused(einsum(subscripts, &[&a, &a]), &[subscripts, reason]);
        }
        assert_refused(einsum("", &[&a; 0]), &["0 are given"]);
        assert_refused(einsum("", &[&a; 65]), &["up to 64 operands"]);
        Ok(())
    });
}

#[test]
fn a_chain_is_multiplied_from_its_thin_end() {
    each_device_alone(|stream| {
        let (square, thin) =
            (stream.array(&ArrayD::from_elem(vec![512, 512], 1.0_f32 / 512.0))?, stream.array(&[2.0; 512])?);
        for count in [3, 12] {
            let pairs = (b'a'..).take(count).map(|letter| format!("{}{},", letter as char, (letter + 1) as char));
            let subscripts = format!("{}{}", String::from_iter(pairs), (b'a' + count as u8) as char);
            let operands = [vec![&square; count], vec![&thin]].concat();
            let cost = cost_of(stream, || {
                assert_eq!(einsum(&subscripts, &operands)?.to_vec()?, [2.0; 512]);
                Ok(())
            })?;
            assert!(cost.extra_bytes < MIB / 2, "{cost:?}");
        }
        Ok(())
    });
}

#[test]
fn products_over_axes_are_numpys() {
    each_device(|stream| {
        let hosts = [noise(&[2, 3, 3], 1), noise(&[3, 2], 2)];
        let (a, b) = (stream.array(&hosts[0])?, stream.array(&hosts[1])?);
        assert_same(&a.trace(), &reference("bii->b", &hosts[..1]));
        assert_same(&a.matrix_transpose(), &reference("bij->bji", &hosts[..1]));
        assert_same(&a.tensordot(&b, &[0, 2], &[1, 0]), &reference("bij,jb->i", &hosts));
        assert_same(&a.tensordot(&b, &[], &[]), &reference("bij,kl->bijkl", &hosts));
        assert_same(&a.kron(&b), &reference("bij,kl->bikjl", &hosts).into_shape_with_order([2, 9, 6])?);
        assert_same(&stream.array(&array![[1, 2, 3], [0, 1, 0]])?.cross(&[4, 5, 6]), &array![[-3, 6, -3], [6, 0, -4]]);
        let z = stream.array(&[Complex32::new(1.0, 2.0), Complex32::I])?;
        assert_eq!(z.vecdot(&[Complex32::ONE, Complex32::I]).item()?, Complex32::new(2.0, -2.0));

        assert_panics(|| z.trace(), &["[2]", "two axes"]);
        assert_panics(|| a.vecdot(&[1]), &["[2, 3, 3]", "[1]", "one length"]);
        assert_panics(|| a.cross(&b), &["length 3"]);
        assert_panics(|| a.tensordot(&b, &[0], &[0]), &["lengths [2] and [3]"]);
        assert_panics(|| a.tensordot(&b, &[1, 1], &[0, 0]), &["twice"]);
        assert_panics(|| a.tensordot(&b, &[3], &[0]), &["axis 3"]);
        Ok(())
    });
}

fn small_products<T: Entry>(stream: &Stream, [rows, depth, columns]: [usize; 3]) -> Outcome {
    let precision = Precision(T::DTYPE);
    let [a, b] = [[rows, depth], [depth, columns]].map(|shape| precision.stack(&[Kind::Random, Kind::Graded], shape));
    // So many are no fused sum on any GPU.
    let count = (1 << 20) / (rows * depth * columns);
    let found = up::<T>(stream, &a)?.broadcast([count, 2, rows, depth])?.matmul(up::<T>(stream, &b)?);
    for own in [0, count - 1] {
        for ((found, a), b) in
            down(&found.index_axis(Axis(0), own)).outer_iter().zip(a.outer_iter()).zip(b.outer_iter())
        {
            precision.assert_close("a product", &found, &a.dot(&b), (norm(&a) * norm(&b), 0));
        }
    }
    Ok(())
}

#[test]
fn long_stacks_of_small_matrices_are_multiplied() {
    each_device(|stream| {
        chosen(stream, &[[3, 3, 3], [16, 16, 16], [7, 2, 5], [2, 60, 30], [33, 6, 6]], 1)
            .into_iter()
            .try_for_each(|lens| each_type!(stream, small_products(lens)))
    });
}
