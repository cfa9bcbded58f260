//! Random arrays, against a plain Philox that gives the published blocks.

use crate::samples::assert_bits;
use crate::support::{assert_refused, cost_of, each_device, each_device_alone, in_f64, lacks};

fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let products = [u64::from(counter[0]) * 0xD251_1F53, u64::from(counter[2]) * 0xCD9E_8D57];
        let (high, low) = (products.map(|product| (product >> 32) as u32), products.map(|product| product as u32));
        counter = [high[1] ^ counter[1] ^ key[0], low[1], high[0] ^ counter[3] ^ key[1], low[0]];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter
}

const SEED: u64 = 0xfedc_ba98_7654_3210;

fn block(element: u64, draw: u32) -> u128 {
    let words = philox([element as u32, (element >> 32) as u32, draw, 0], [SEED as u32, (SEED >> 32) as u32]);
    words.iter().rfold(0, |block, &word| block << 32 | u128::from(word))
}

/// From `kat_vectors` of Random123, by D. E. Shaw Research.
#[test]
fn the_reference_gives_the_published_blocks() {
    assert_eq!(philox([0; 4], [0; 2]), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    assert_eq!(philox([u32::MAX; 4], [u32::MAX; 2]), [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]);
    let digits_of_pi = philox([0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344], [0xa4093822, 0x299f31d0]);
    assert_eq!(digits_of_pi, [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]);
}

#[test]
fn a_seed_gives_the_same_values_on_every_device() {
    each_device(|stream| {
        assert_eq!(stream.random(0).integers::<u64>((), ..)?.item()?, 0x9b00dbd8_bc57ac4c);
        let (mut random, all) = (stream.random(SEED), || 0..1001);
        let expected: Vec<f64> = all().map(|i| (block(i, 0) as u64 >> 11) as f64 / 2.0_f64.powi(53)).collect();
        if lacks::<f64>(stream) {
            drop(random.uniform([7, 143], 0.0_f32..1.0)?);
        } else {
            assert_bits(&random.uniform([7, 143], 0.0..1.0)?, &expected);
        }
        let expected: Vec<f32> = all().map(|i| (block(i, 1) as u64 >> 40) as f32 / 2.0_f32.powi(24)).collect();
        assert_bits(&random.uniform(1001, 0.0..1.0)?, &expected);
        let scaled = |block: u128, count: u128| ((block >> 64) * count + ((block as u64 as u128 * count) >> 64)) >> 64;
        let expected: Vec<i8> = all().map(|i| (scaled(block(i, 2), 200) as i32 - 100) as i8).collect();
        assert_bits(&random.integers(1001, -100..100)?, &expected);
        let expected: Vec<i64> =
            all().map(|i| (scaled(block(i, 3), 3 << 62) as i128 + i128::from(i64::MIN)) as i64).collect();
        assert_bits(&random.integers(1001, ..1 << 62)?, &expected);
        let far = (1 << 33) + 5;
        assert_eq!(random.integers::<u8>(1 << 34, ..)?.get([far as usize])?, (block(far, 4) >> 120) as u8);
        assert_eq!(random.integers(2, 7..=7)?.to_vec()?, [7_u32, 7]);
        assert_refused(random.integers(2, 7..7), &["none from 7 to 6"]);
        Ok(())
    });
}

#[test]
fn normal_draws_have_the_normal_distribution() {
    each_device(in_f64(|stream| {
        let (count, mut random) = (400_000, stream.random(7));
        let single = random.clone().normal::<f32>(count, 0.0, 1.0)?.to_vec()?;
        let (first, second) =
            (random.normal::<f64>(count, 0.0, 1.0)?.to_vec()?, random.normal::<f64>(count, 0.0, 1.0)?.to_vec()?);
        for (bound, share) in
            [(-3.0, 0.001_349_9), (-1.0, 0.158_655), (0.0, 0.5), (0.5, 0.691_462), (2.0, 0.977_25_f64)]
        {
            let found = first.iter().filter(|&&value| value < bound).count() as f64 / count as f64;
            assert!(
                (found - share).abs() < 4.0 * (share * (1.0 - share) / count as f64).sqrt(),
                "{found} lie below {bound}"
            );
        }
        let correlation = first.iter().zip(&second).map(|(a, b)| a * b).sum::<f64>() / count as f64;
        assert!(correlation.abs() < 4.0 / (count as f64).sqrt());
        assert!(first.iter().zip(single).all(|(double, single)| (double - f64::from(single)).abs() < 1e-3));
        Ok(())
    }));
}

#[test]
fn a_monte_carlo_estimate_stores_nothing() {
    each_device_alone(|stream| {
        let (mut random, mut pi) = (stream.random(1), 0.0);
        let cost = cost_of(stream, || {
            let (x, y) = (random.uniform::<f32>(4_000_000, 0.0..1.0)?, random.uniform::<f32>(4_000_000, 0.0..1.0)?);
            pi = 4.0 * (&x * &x + &y * &y).less(1.0).cast::<f32>().mean().item()?;
            Ok(())
        })?;
        assert!((pi - std::f32::consts::PI).abs() < 0.004 && cost.extra_bytes < 1 << 16, "{pi}: {cost:?}");
        Ok(())
    });
}

#[test]
fn a_draw_is_moved_to_its_range_or_mean_and_never_reaches_the_end() {
    each_device(in_f64(|stream| {
        let draw = || stream.random(5);
        let (unit, standard) = (draw().uniform(999, 0.0..1.0)?.to_vec()?, draw().normal(999, 0.0, 1.0)?.to_vec()?);
        assert_bits(&draw().uniform(999, -3.0..5.0)?, &unit.iter().map(|x: &f64| x * 8.0 - 3.0).collect::<Vec<_>>());
        assert_bits(&draw().normal(999, 7.0, 0.5)?, &standard.iter().map(|x: &f64| x * 0.5 + 7.0).collect::<Vec<_>>());
        assert_bits(&draw().uniform(999, 1.0..1.0_f64.next_up())?, &[1.0; 999]);
        for range in [1.0..1.0, 0.0..f64::NAN, f64::MIN..f64::MAX] {
            crate::support::assert_refused(draw().uniform(3, range), &["range"]);
        }
        crate::support::assert_refused(draw().normal(3, 0.0, -2.0), &["-2"]);
        Ok(())
    }));
}

/// Pearson's statistic must lie within five deviations of its mean. Rare outcomes are pooled.
#[track_caller]
fn assert_fits(counts: &[i64], chances: impl IntoIterator<Item = f64>) {
    let total = counts.iter().sum::<i64>() as f64;
    let pairs = counts.iter().zip(chances).map(|(&count, chance)| (count as f64, chance * total));
    let common = Vec::from_iter(pairs.filter(|pair| pair.1 >= 10.0));
    let rest = common.iter().fold((total, total), |rest, pair| (rest.0 - pair.0, rest.1 - pair.1));
    let statistic: f64 =
        common.iter().chain([&rest]).map(|(found, expected)| (found - expected).powi(2) / expected.max(1.0)).sum();
    let freedom = common.len() as f64;
    assert!(statistic < freedom + 5.0 * (2.0 * freedom).sqrt(), "{statistic} for {freedom} degrees of freedom");
}

#[test]
fn a_choice_follows_its_weights_and_never_takes_one_of_0() {
    each_device(|stream| {
        let (mut random, weights) = (stream.random(1), [0.0_f32, 3e37, 0.0, 3e38, 1.5e38, 0.0]);
        let counts = random.choice([200, 500], &weights)?.bincount(6).to_vec()?;
        assert_eq!([counts[0], counts[2], counts[5]], [0; 3]);
        assert_fits(&counts, weights.map(|own| f64::from(own) / 4.8e38));
        assert_eq!(random.choice(50, &[0_u8, 1, 0])?.to_vec()?, [1; 50]);
        for bad in [[1.0, -1.0], [0.0, 0.0], [1.0, f32::NAN], [1.0, f32::INFINITY]] {
            assert_refused(random.choice(3, &bad), &["weights must be finite, 0 or more, and not all 0"]);
        }
        assert_refused(random.choice::<f32>(3, &[]), &["[0]", "not empty"]);
        Ok(())
    });
}

#[test]
fn a_permutation_has_each_number_once_and_anywhere() {
    each_device(|stream| {
        let order = stream.random(2).permutation(40_000)?;
        assert_eq!(order.sort(offload_array::Axis(0)).to_vec()?, Vec::from_iter(0..40_000));
        let cells = order / 4000 * 10 + stream.arange(0_i64, 40_000, 1)? / 4000;
        assert_fits(&cells.bincount(100).to_vec()?, [0.01; 100]);
        Ok(())
    });
}

#[test]
fn exponential_and_poisson_draws_follow_their_laws() {
    each_device(|stream| {
        let mut random = stream.random(3);
        let waits = random.exponential(200_000, 4.0_f32)?.cast::<i32>().bincount(200).to_vec()?;
        assert_fits(&waits, (0..).map(|k| (-f64::from(k) / 4.0).exp() * (1.0 - (-0.25_f64).exp())));
        let means = [0.0_f32, 0.3, 9.9, 10.0, 37.5, 400.0];
        let counts = random.poisson([200_000, 6], &means)?;
        for (column, mean) in means.into_iter().map(f64::from).enumerate() {
            let chances =
                (1..).scan((-mean).exp(), |chance, k| Some(std::mem::replace(chance, *chance * mean / f64::from(k))));
            assert_fits(&counts.column(column).bincount(700).to_vec()?, chances);
        }
        // Far beyond the integers of `f32`, it is normal, and its last digits are as random as the others.
        let excess = random.poisson(200_000, 1e10_f32)? - 10_000_000_000;
        let scaled = excess.cast::<f32>() / 1e5;
        assert!(scaled.mean().item()?.abs() < 0.01 && (scaled.std(0.0).item()? - 1.0).abs() < 0.01);
        assert_fits(&excess.rem_floor(8).bincount(8).to_vec()?, [0.125; 8]);
        assert_refused(random.poisson(2, &[1.0_f32, -1.0]), &["each mean", "from 0"]);
        assert_refused(random.poisson(2, 1e14_f32), &["in `f32` to 10¹¹"]);
        assert_refused(random.exponential(2, -1.0_f32), &["0 or more", "-1"]);
        Ok(())
    });
}
