//! Copies between host and device: staged, pinned, strided and mirrored.

use ndarray::{Array2, ArrayD, array};
use offload_array::prelude::*;

use crate::samples::{assert_bits, assert_same, noise};
use crate::support::{MIB, assert_refused, cost_of, each_device, each_device_alone, foreign_stream};

/// Bytes that repeat at no power of two, so that a misplaced chunk shows.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

#[test]
fn copies_of_any_size_and_alignment_arrive_whole() {
    each_device(|stream| {
        let host = pattern(70 * MIB + 16);
        for len in [1, 4095, 65_537, MIB - 1, MIB, MIB + 1, 5 * MIB + 3, 70 * MIB + 13] {
            let sent = &host[3..3 + len];
            let a = stream.array(sent)?;
            assert!(a.to_vec()? == sent, "{len} bytes");
            let mut back = vec![255; len + 1];
            a.slice(s![1..]).copy_to(&mut back[1..len])?;
            assert!(back[1..len] == sent[1..] && back[0] == 255 && back[len] == 255, "{len} bytes");
        }
        Ok(())
    });
}

#[test]
fn host_memory_is_free_again_when_an_upload_returns() {
    each_device(|stream| {
        let mut host = vec![1_u64; 8 * MIB];
        let a = stream.array(&host)?;
        host.fill(0);
        drop(std::hint::black_box(host));
        assert!(a.to_vec()?.iter().all(|&value| value == 1));
        Ok(())
    });
}

#[test]
fn large_copies_on_several_threads_do_not_mix() {
    each_device(|stream| {
        let (host, device) = (&pattern(12 * MIB), &stream.device());
        std::thread::scope(|scope| {
            for start in 0..4 {
                scope.spawn(move || {
                    let a = device.new_stream().unwrap().array(&host[start..]).unwrap();
                    assert!(a.to_vec().unwrap() == host[start..]);
                });
            }
        });
        Ok(())
    });
}

#[test]
fn host_views_of_any_strides_are_uploaded() {
    each_device(|stream| {
        let host = noise(&[4, 5, 6], 1);
        let views = [
            host.view().permuted_axes(vec![2, 0, 1]),
            host.slice(s![..;-1, .., ..;-1]).into_dyn(),
            host.slice(s![1.., ..;2, 1..;-2]).into_dyn(),
            host.slice(s![..;-1, 2..2, ..]).into_dyn(),
            host.broadcast(vec![2, 4, 5, 6]).unwrap(),
        ];
        views.iter().try_for_each(|view| stream.array(view).map(|a| assert_same(&a, view)))?;
        Ok(())
    });
}

#[test]
fn to_ndarray_keeps_fortran_order() {
    each_device(|stream| {
        let host = noise(&[3, 4], 1).reversed_axes();
        let a = stream.array(&host)?;
        let (back, doubled) = (a.to_ndarray()?, (&a * 2).to_ndarray()?);
        assert!(back.t().is_standard_layout() && a.reverse().to_ndarray()?.is_standard_layout());
        assert_eq!((back, doubled), (host.clone(), host * 2));
        Ok(())
    });
}

#[test]
fn copy_to_fills_host_memory_of_any_strides() {
    each_device(|stream| {
        let host = noise(&[3, 4], 1);
        let a = stream.array(&host)?;
        let (mut flat, mut fortran) = (vec![0; 12], ArrayD::zeros(vec![3, 4].f()));
        a.t().copy_to(&mut flat)?;
        a.copy_to(&mut fortran)?;
        assert_eq!((flat, &fortran), (host.t().iter().copied().collect(), &host));
        for cut in [s![1..4, ..;2], s![..3;-1, 4..;-1]] {
            let (mut target, mut expected) = (Array2::from_elem([5, 8], -1), Array2::from_elem([5, 8], -1));
            a.copy_to(&mut target.slice_mut(cut))?;
            expected.slice_mut(cut).assign(&host);
            assert_eq!(target, expected);
        }
        Ok(())
    });
}

#[test]
fn only_the_bytes_asked_for_cross_the_link() {
    each_device_alone(|stream| {
        let host = vec![1.0_f32; MIB];
        let cost = cost_of(stream, || {
            let a = stream.array(&host)? + 1.0;
            a.eval()?;
            assert_eq!((a.get([5])?, a.slice(s![..100]).to_vec()?.len()), (2.0, 100));
            assert_eq!(a.slice(s![..;1024]).to_vec()?.len(), 1024);
            Ok(())
        })?;
        assert_eq!((cost.bytes_up, cost.bytes_down), (4 * MIB, 4 * (1 + 100 + 1024)));
        Ok(())
    });
}

#[test]
fn a_pinned_buffer_starts_zeroed_and_copies_both_ways() {
    each_device(|stream| {
        assert!(stream.device().pinned::<f64>(0)?.is_empty());
        let host = pattern(9 * MIB + 1);
        let mut pinned = stream.device().pinned::<u8>(host.len())?;
        assert!(pinned.iter().all(|&byte| byte == 0));
        pinned.copy_from_slice(&host);
        let (whole, part) = (stream.array(&pinned)?, stream.array(&pinned[5..MIB])?);
        pinned.fill(255);
        part.copy_to(&mut pinned[7..MIB + 2])?;
        assert!(pinned[7..MIB + 2] == host[5..MIB] && pinned[6] == 255 && pinned[MIB + 2] == 255);
        whole.copy_to(&mut pinned)?;
        assert!(pinned[..] == host);
        Ok(())
    });
}

#[test]
fn a_mirror_copies_only_on_request() {
    each_device(|stream| {
        let mut host = array![[1, 2, 3], [4, 5, 6]];
        let mut corners = host.slice_mut(s![.., ..;2]);
        let mut mirror = stream.bind(&mut corners)?;
        let first = mirror.clone();
        *mirror *= 10;
        assert_eq!(mirror.host(), &array![[1, 3], [4, 6]]);
        mirror.update_host()?;
        mirror.host_mut()[[0, 0]] = 0;
        assert_eq!(mirror.get([0, 0])?, 10);
        mirror.update_device()?;
        *mirror += 1;
        assert_bits(&mirror.into_array(), &[1, 31, 41, 61]);
        assert_bits(&first, &[1, 3, 4, 6]);
        assert_eq!(host, array![[0, 2, 30], [40, 5, 60]]);
        Ok(())
    });
}

#[test]
fn dropping_a_mirror_copies_nothing() {
    each_device(|stream| {
        let mut host = [1, 2, 3];
        stream.bind(&mut host)?.fill(9);
        stream.sync()?;
        assert_eq!(host, [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_mirror_checks_a_replaced_side() {
    each_device(|stream| {
        let mut host = vec![1, 2, 3];
        let mut mirror = stream.bind(&mut host)?;
        mirror.host_mut().push(4);
        assert_refused(mirror.update_device(), &["[3]", "[4]"]);
        *mirror = stream.zeros([2, 2])?;
        assert_refused(mirror.update_host(), &["[2, 2]", "[4]"]);
        if let Some(foreign) = foreign_stream(stream)? {
            *mirror = foreign.zeros(4)?;
            assert_refused(mirror.update_host(), &[&foreign.device().to_string()]);
            assert_refused(mirror.update_device(), &[&foreign.device().to_string()]);
        }
        assert_eq!(host, [1, 2, 3, 4]);
        Ok(())
    });
}
