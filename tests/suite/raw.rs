//! Device memory without a type.

use offload_array::Error;
use offload_array::prelude::*;

use crate::invoke::kernel;
use crate::samples::{Random, assert_bits};
use crate::support::{assert_refused, cost_of, cpu_alone, each_device, each_device_alone, foreign_stream};

#[test]
fn copies_at_any_offsets_agree_with_a_vector() {
    each_device(|stream| {
        const LEN: usize = 1000;
        let (mut random, other) = (Random(3), stream.device().new_stream()?);
        let mut blocks = [stream.allocate(LEN)?, other.allocate(LEN)?];
        let mut models = [[1_u8; LEN], [2; LEN]];
        blocks.iter_mut().zip(&models).try_for_each(|(block, model)| block.write(0, model))?;
        for step in 0..60 {
            let len = [0, 1, 37, 900, LEN][random.below(5)];
            let (from, to) = (random.below(LEN - len + 1), random.below(LEN - len + 1));
            let ([block, source], [model, source_model]) = (&mut blocks, &mut models);
            match step % 3 {
                0 => {
                    model[to..to + len].fill_with(|| random.below(256) as u8);
                    block.write(to, &model[to..to + len])?;
                }
                1 => {
                    model[to..to + len].copy_from_slice(&source_model[from..from + len]);
                    block.copy_from(to, source, from..from + len)?;
                }
                _ => {
                    model.copy_within(from..from + len, to);
                    block.copy_within(from..from + len, to)?;
                }
            }
            let mut read = vec![0_u8; LEN - from];
            block.read(from, &mut read)?;
            assert_eq!(read, model[from..], "at step {step}");
            blocks.reverse();
            models.reverse();
        }
        Ok(())
    });
}

#[test]
fn a_range_that_does_not_fit_is_refused_and_changes_nothing() {
    each_device(|stream| {
        let (mut block, other) = (stream.allocate(8)?, stream.allocate(4)?);
        block.write(0, &[1_i32, 2])?;
        assert_refused(block.write(5, &[0_i32]), &["4 bytes", "offset 5", "8"]);
        assert_refused(block.write(usize::MAX, &[0_u8]), &["do not fit"]);
        assert_refused(block.read(9, &mut [0_u8; 0]), &["offset 9"]);
        assert_refused(block.copy_from(0, &other, 2..6), &["from", "block of 4"]);
        assert_refused(block.copy_from(6, &other, 0..4), &["to", "block of 8"]);
        assert_refused(block.copy_within(4..2, 0), &["ends before"]);
        if let Some(foreign) = foreign_stream(stream)? {
            assert!(matches!(block.copy_from(0, &foreign.allocate(4)?, 0..4), Err(Error::DeviceMismatch { .. })));
        }
        assert_bits(&block.into_array::<i32>(2)?, &[1, 2]);
        assert_refused(other.into_array::<f64>(1), &["8 bytes", "has 4"]);
        assert!(stream.allocate(usize::MAX).is_err());
        Ok(())
    });
}

#[test]
fn a_block_is_a_kernels_argument_and_then_an_array_without_a_copy() {
    each_device_alone(|stream| {
        let add = kernel(stream, "add_reversed")?;
        let (mut out, mut input) = (stream.allocate(16)?, stream.allocate(16)?);
        out.write(0, &[1, 2, 3, 4])?;
        input.write(0, &[40, 30, 20, 10])?;
        // SAFETY: the kernel touches four elements of each.
        unsafe { stream.invoke(&add, Launch::global([4]), (&mut out, &input, 4))? };
        let (mut block, mut array) = (Some(out), None);
        let cost = cost_of(stream, || {
            array = Some(block.take().unwrap().into_array::<i32>([2, 2].f())?);
            Ok(())
        })?;
        assert_eq!((cost.kernels, cost.extra_bytes), (0, 0));
        assert_bits(&(array.unwrap() + 1), &[12, 34, 23, 45]);
        Ok(())
    });
}

#[test]
fn any_bytes_become_valid_bools_and_no_bytes_an_empty_array() {
    each_device(|stream| {
        let mut block = stream.allocate(3)?;
        block.write(0, &[0_u8, 2, 255])?;
        assert_eq!(bytemuck::cast_slice::<bool, u8>(&block.into_array::<bool>(3)?.to_vec()?), [0, 1, 1]);
        let mut nothing = stream.allocate(0)?;
        nothing.write::<f32>(0, &[])?;
        assert_eq!(nothing.into_array::<f32>([0, 5])?.shape(), [0, 5]);
        Ok(())
    });
}

#[test]
fn writing_a_whole_block_clears_its_failure() {
    cpu_alone(|stream| {
        let (add, mut block, mut read) = (kernel(stream, "add_reversed")?, stream.allocate(8)?, [0; 2]);
        for wait in [false, true] {
            // SAFETY: the kernel is safe Rust, and panics at the third element.
            unsafe { stream.invoke(&add, Launch::global([1]), (&mut block, Null, 3))? };
            if wait {
                assert_refused(block.read(0, &mut read), &["out of bounds"]);
            }
            block.write(0, &[5, 6])?;
            block.read(0, &mut read)?;
            assert_eq!(read, [5, 6]);
        }
        Ok(())
    });
}
