//! Printing, against ndarray's.

use ndarray::array;
use offload_array::prelude::*;

use crate::samples::noise;
use crate::support::{cost_of, each_device, each_device_alone};

#[test]
fn elements_are_printed_as_by_ndarray() {
    each_device(|stream| {
        let host = array![[1.5, -2250.0], [3e-9, f32::NAN]];
        let a = stream.array(&host)?;
        assert_eq!(format!("{a} {a:+7.1} {}", a.t()), format!("{host} {host:+7.1} {}", host.t()));
        assert_eq!(format!("{a:e} {a:.2E}"), format!("{host:e} {host:.2E}"));
        assert_eq!(format!("{:e}", stream.array(&[Complex32::new(100.0, -0.5)])?), "[1e2-5e-1i]");
        assert!(format!("{:e}", a.select(Axis(0), &[2])).starts_with("<index 2 is out of range"));
        Ok(())
    });
}

#[test]
fn long_axes_are_cut_as_by_ndarray() {
    let shapes: [&[usize]; 11] = [
        &[],
        &[0],
        &[600, 0, 2],
        &[499],
        &[500],
        &[11, 46],
        &[12, 42],
        &[500, 1],
        &[6, 7, 12],
        &[7, 1, 6, 11, 2],
        &[2; 10],
    ];
    each_device(|stream| {
        for shape in shapes {
            let host = noise(shape, 1);
            let a = stream.array(&host)?;
            assert_eq!(format!("{a} {a:#} {}", (&a + 0).t()), format!("{host} {host:#} {}", host.t()), "{shape:?}");
        }
        let host = noise(&[40, 90], 2);
        assert_eq!(stream.array(&host)?.slice(s![..;-3, ..;-2]).to_string(), host.slice(s![..;-3, ..;-2]).to_string());
        Ok(())
    });
}

#[test]
fn printing_downloads_what_it_shows() {
    each_device_alone(|stream| {
        let a = stream.array(&vec![1.5_f32; 1_000_000])?;
        for (array, shown) in [(a.clone(), 10), (a.reshape([100, 100, 100])?.t(), 600)] {
            let cost = cost_of(stream, || {
                assert_eq!(array.to_string().matches("1.5").count(), shown);
                Ok(())
            })?;
            assert_eq!([cost.bytes_down, cost.extra_bytes], [4 * shown; 2]);
        }
        let counts = stream.arange(0_i64, 1 << 25, 1)?;
        assert!(counts.outer(&counts).to_string().ends_with(&format!("{}]]", ((1_i64 << 25) - 1).pow(2))));
        Ok(())
    });
}
