//! The feature `gl`, in a context without a window, on each device that `OFFLOAD_TEST_DEVICES` names.
//! OpenGL's own calls are the reference. The devices that `OFFLOAD_TEST_SHARING` names must share, and no others.

#[path = "../examples/particles/headless.rs"]
mod headless;

#[path = "suite/refusals.rs"]
mod refusals;

use std::error::Error;
use std::sync::{Mutex, PoisonError};

use glow::HasContext;
use offload_array::gl::{Buffer, Gl};
use offload_array::portable::{Buf, BufMut, Portable};
use offload_array::prelude::*;
use offload_array::{Number, Real};
use refusals::assert_refused;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Counters are per device, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

struct Bench {
    raw: glow::Context,
    gl: Gl,
    stream: Stream,
    is_shared: bool,
}

fn each_device(test: impl Fn(&Bench) -> Outcome) -> Outcome {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (context, sharing) = (headless::context()?, std::env::var("OFFLOAD_TEST_SHARING").unwrap_or_default());
    let loader = headless::loader(&context);
    for name in std::env::var("OFFLOAD_TEST_DEVICES").unwrap_or_else(|_| "cpu".into()).split(',') {
        let (raw, gl) = unsafe { (glow::Context::from_loader_function(&loader), Gl::current(&loader)?) };
        let (stream, is_shared) = (gl.open(name)?.new_stream()?, sharing.split(',').any(|own| own == name));
        let bench = Bench { raw, gl, stream, is_shared };
        test(&bench).map_err(|error| format!("on {name}: {error}"))?;
        assert_eq!(unsafe { bench.raw.get_error() }, glow::NO_ERROR);
    }
    Ok(())
}

impl Bench {
    fn raw_buffer<T: bytemuck::Pod>(&self, elements: &[T]) -> glow::Buffer {
        unsafe {
            let buffer = self.raw.create_buffer().unwrap();
            self.raw.bind_buffer(glow::ARRAY_BUFFER, Some(buffer));
            self.raw.buffer_data_u8_slice(glow::ARRAY_BUFFER, bytemuck::cast_slice(elements), glow::DYNAMIC_DRAW);
            buffer
        }
    }

    fn buffer<T: Number + bytemuck::Pod>(&self, elements: &[T], shape: &[usize]) -> Outcome<(glow::Buffer, Buffer<T>)> {
        let raw = self.raw_buffer(elements);
        let buffer = unsafe { self.gl.buffer(&self.stream, raw.0.get(), shape)? };
        assert_eq!(buffer.is_shared(), self.is_shared);
        Ok((raw, buffer))
    }

    fn contents<T: bytemuck::Pod>(&self, buffer: glow::Buffer) -> Vec<T> {
        unsafe {
            self.raw.bind_buffer(glow::ARRAY_BUFFER, Some(buffer));
            let mut bytes = vec![0; self.raw.get_buffer_parameter_i32(glow::ARRAY_BUFFER, glow::BUFFER_SIZE) as usize];
            self.raw.get_buffer_sub_data(glow::ARRAY_BUFFER, 0, &mut bytes);
            bytemuck::pod_collect_to_vec(&bytes)
        }
    }

    /// A texture of 3 rows and 5 columns.
    fn raw_texture(&self, [internal, layout, gl_type]: [u32; 3], bytes: Option<&[u8]>) -> glow::Texture {
        unsafe {
            let texture = self.raw.create_texture().unwrap();
            self.raw.bind_texture(glow::TEXTURE_2D, Some(texture));
            self.raw.pixel_store_i32(glow::UNPACK_ALIGNMENT, 1);
            let pixels = glow::PixelUnpackData::Slice(bytes);
            self.raw.tex_image_2d(glow::TEXTURE_2D, 0, internal as i32, 5, 3, 0, layout, gl_type, pixels);
            texture
        }
    }
}

#[test]
fn a_buffer_is_read_and_written_in_turn_with_opengl() -> Outcome {
    each_device(|bench| {
        let (raw, mut points) = bench.buffer(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2])?;
        let old = points.read()?;
        let moved = points.read()? + &[0.0, -0.5];
        points.write(&moved)?;
        assert_eq!(bench.contents::<f32>(raw), [1.0, 1.5, 3.0, 3.5, 5.0, 5.5]);
        unsafe { bench.raw.buffer_sub_data_u8_slice(glow::ARRAY_BUFFER, 4, &9.0_f32.to_ne_bytes()) };
        assert_eq!(points.read()?.to_vec()?, [1.0, 9.0, 3.0, 3.5, 5.0, 5.5]);
        points.write(old.reshape([2, 3])?.t())?;
        assert_eq!(bench.contents::<f32>(raw), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        points.write(old.sum_axis(Axis(0)))?;
        assert_eq!(bench.contents::<f32>(raw), [9.0, 12.0, 9.0, 12.0, 9.0, 12.0]);
        points.write(7.0)?;
        assert_eq!(bench.contents::<f32>(raw), [7.0; 6]);
        assert_eq!((old.get([0, 1])?, moved.get([0, 1])?), (2.0, 1.5));

        let (raw, mut only) = bench.buffer(&[3_u8], &[])?;
        only.write(only.read()? * 2)?;
        assert_eq!(bench.contents::<u8>(raw), [6]);
        Ok(())
    })
}

#[test]
fn a_shared_write_is_one_kernel_and_moves_no_bytes_through_the_host() -> Outcome {
    each_device(|bench| {
        let (len, device) = (100_003, bench.stream.device());
        let (raw, mut points) = bench.buffer(&vec![0_i32; len], &[len])?;
        let counts = bench.stream.array(&(0..len as i32).collect::<Vec<_>>())?;
        for frame in 0..3 {
            device.reset_peak_bytes();
            let before = device.stats();
            points.write(&counts * 3 + frame)?;
            let after = device.stats();
            assert_eq!((after.launches - before.launches, after.bytes_up), (1, before.bytes_up));
            let copied = if bench.is_shared { 0 } else { 4 * len as u64 };
            assert_eq!(
                (after.bytes_down - before.bytes_down, after.peak_bytes - before.bytes_in_use),
                (copied, copied)
            );
            assert!(bench.contents::<i32>(raw).into_iter().eq((0..len as i32).map(|count| count * 3 + frame)));
            // An input that dies would lend its memory to an ordinary result.
            points.write(points.read()? - frame)?;
            assert!(bench.contents::<i32>(raw).into_iter().eq((0..len as i32).map(|count| count * 3)));
        }
        Ok(())
    })
}

#[test]
fn several_buffers_are_arguments_of_one_launch() -> Outcome {
    let source = Source::new()
        .opencl("kernel void add(global int *a, global const int *b) { a[get_global_id(0)] += b[get_global_id(0)]; }")
        .cuda(r#"extern "C" __global__ void add(int *a, const int *b) { a[threadIdx.x] += b[threadIdx.x]; }"#)
        .rust("add", |args| {
            let (a, b): (&mut [i32], &[i32]) = args.unpack()?;
            a.iter_mut().zip(b).for_each(|(a, b)| *a += b);
            Ok(())
        });
    let multiply = Portable::new("multiply", |k, (a, b, c): (BufMut<i32>, Buf<i32>, Buf<i32>)| {
        let i = k.global_id(0);
        a.set(i, a.get(i) + b.get(i) * c.get(i));
    })?;
    each_device(|bench| {
        let ((raw, mut a), (_, b)) = (bench.buffer(&[1, 2, 3], &[3])?, bench.buffer(&[10, 20, 30], &[3])?);
        let (add, launch) = (bench.stream.device().compile(&source)?.kernel("add")?, Launch::covering(3, 3));
        unsafe { bench.stream.invoke(&add, launch, (&mut a, &b))? };
        bench.stream.device().new_stream()?.run(&multiply, launch, (&mut a, &b, &b))?;
        assert_eq!(bench.contents::<i32>(raw), [111, 422, 933]);

        // A launch that is refused gives the buffers back, unchanged.
        assert_refused(bench.stream.run(&multiply, Launch::covering(3, 1 << 20), (&mut a, &b, &b)), &["multiply"]);
        a.write(a.read()? - b.read()?)?;
        assert_eq!(bench.contents::<i32>(raw), [101, 402, 903]);

        let outcome = bench.stream.run(&multiply, Launch::global([4]), (&mut a, &b, &b));
        assert_refused(outcome.and_then(|()| a.read()?.to_vec()), &["index 3"]);
        assert!(bench.stream.sync().is_err());
        a.write(5)?;
        assert_eq!(a.read()?.to_vec()?, [5; 3]);
        Ok(())
    })
}

#[test]
fn a_write_that_fails_leaves_the_buffer_as_it_was() -> Outcome {
    each_device(|bench| {
        let (raw, mut points) = bench.buffer(&[1.0_f32, 2.0], &[2])?;
        assert_refused(points.write(&[1.0, 2.0, 3.0]), &["[2]", "[3]"]);
        let sums = bench.stream.ones::<f32>(1 << 20)?.cumsum(Axis(0)).reshape([2, 1 << 19])?;
        bench.stream.device().set_memory_limit(Some(0));
        let outcome = points.write(sums.sum_axis(Axis(1)));
        bench.stream.device().set_memory_limit(None);
        assert_refused(outcome, &["out of memory"]);
        assert_eq!(bench.contents::<f32>(raw), [1.0, 2.0]);
        points.write(4.0)?;
        assert_eq!(bench.contents::<f32>(raw), [4.0; 2]);
        Ok(())
    })
}

#[test]
fn native_work_writes_a_buffer_while_it_is_lent() -> Outcome {
    type Fill = unsafe extern "C" fn(*mut std::ffi::c_void, u32, usize, *mut std::ffi::c_void) -> u32;
    each_device(|bench| {
        let ((raw, mut a), backend) = (bench.buffer(&[1, 2, 3], &[3])?, bench.stream.device().backend());
        let fill = |native: offload_array::NativeHandles<'_>| -> Outcome<[i32; 3]> {
            match backend {
                Backend::Cpu => unsafe { native.buffers[0].cast::<[i32; 3]>().write([7; 3]) },
                Backend::Cuda => unsafe {
                    let driver = libloading::Library::new("libcuda.so.1")?;
                    assert_eq!(driver.get::<Fill>("cuMemsetD32Async")?(native.buffers[0], 7, 3, native.queue), 0);
                },
                _ => return Ok([1, 2, 3]),
            }
            Ok([7; 3])
        };
        let expected = unsafe { bench.stream.with_native((&mut a,), fill)? }?;
        assert_eq!(bench.contents::<i32>(raw), expected);
        Ok(())
    })
}

#[test]
fn immutable_storage_is_written() -> Outcome {
    each_device(|bench| unsafe {
        let raw = bench.raw.create_buffer()?;
        bench.raw.bind_buffer(glow::ARRAY_BUFFER, Some(raw));
        bench.raw.buffer_storage(glow::ARRAY_BUFFER, 8, None, 0);
        bench.gl.buffer::<i32>(&bench.stream, raw.0.get(), 2)?.write(&[4, 5])?;
        assert_eq!(bench.contents::<i32>(raw), [4, 5]);
        Ok(())
    })
}

fn check_texture<T: Real + bytemuck::Pod>(bench: &Bench, format: [u32; 3], shape: &[usize]) -> Outcome {
    let old: Vec<T> = (0..shape.iter().product()).filter_map(num_traits::cast::<usize, T>).collect();
    let (raw, name) = (&bench.raw, bench.raw_texture(format, Some(bytemuck::cast_slice(&old))));
    let (other, mut found) = (bench.raw_texture(format, None), old.clone());
    let settings = [(glow::UNPACK_ALIGNMENT, 8), (glow::PACK_ROW_LENGTH, 9), (glow::UNPACK_SKIP_ROWS, 1)];
    unsafe {
        settings.iter().for_each(|&(setting, value)| raw.pixel_store_i32(setting, value));
        let mut texture = bench.gl.texture::<T>(&bench.stream, name.0.get(), shape)?;
        assert_eq!((texture.read()?.to_vec()?, texture.is_shared()), (old.clone(), bench.is_shared));
        texture.write(texture.read()?.reverse())?;
        assert!(settings.iter().all(|&(setting, value)| raw.get_parameter_i32(setting) == value));
        let bindings = [glow::TEXTURE_BINDING_2D, glow::PIXEL_UNPACK_BUFFER_BINDING, glow::COPY_WRITE_BUFFER_BINDING];
        assert_eq!(bindings.map(|binding| raw.get_parameter_i32(binding) as u32), [other.0.get(), 0, 0]);

        let dense = [(glow::PACK_ALIGNMENT, 1), (glow::PACK_ROW_LENGTH, 0), (glow::UNPACK_SKIP_ROWS, 0)];
        dense.iter().for_each(|&(setting, value)| raw.pixel_store_i32(setting, value));
        raw.bind_texture(glow::TEXTURE_2D, Some(name));
        let pixels = glow::PixelPackData::Slice(Some(bytemuck::cast_slice_mut(&mut found)));
        raw.get_tex_image(glow::TEXTURE_2D, 0, format[1], format[2], pixels);
    }
    assert!(found.iter().eq(old.iter().rev()), "{found:?}");
    Ok(())
}

#[test]
fn textures_are_read_and_written_whatever_the_contexts_settings() -> Outcome {
    each_device(|bench| {
        check_texture::<u8>(bench, [glow::RGB8, glow::RGB, glow::UNSIGNED_BYTE], &[3, 5, 3])?;
        check_texture::<u8>(bench, [glow::RGBA, glow::RGBA, glow::UNSIGNED_BYTE], &[3, 5, 4])?;
        check_texture::<u8>(bench, [glow::SRGB8_ALPHA8, glow::RGBA, glow::UNSIGNED_BYTE], &[3, 5, 4])?;
        check_texture::<f32>(bench, [glow::R32F, glow::RED, glow::FLOAT], &[3, 5])?;
        check_texture::<f32>(bench, [glow::RGBA16F, glow::RGBA, glow::FLOAT], &[3, 5, 4])?;
        check_texture::<i16>(bench, [glow::RG16I, glow::RG_INTEGER, glow::SHORT], &[3, 5, 2])
    })
}

#[test]
fn a_wrong_name_size_or_format_is_refused() -> Outcome {
    each_device(|bench @ Bench { raw, gl, stream, .. }| unsafe {
        let buffer = bench.raw_buffer(&[0_u8; 24]).0.get();
        assert_refused(gl.buffer::<f32>(stream, 0, 6), &["0 is not the name of a buffer"]);
        assert_refused(gl.buffer::<f32>(stream, 777, 6), &["777 is not the name of a buffer"]);
        assert_refused(gl.buffer::<f32>(stream, buffer, [4, 2]), &["[4, 2]", "32 bytes", "has 24"]);
        assert_refused(gl.buffer::<f32>(stream, buffer, (3, 2).f()), &["C order"]);
        assert_refused(gl.buffer::<f32>(stream, buffer, 0), &["0 bytes"]);
        raw.map_buffer_range(glow::ARRAY_BUFFER, 0, 24, glow::MAP_READ_BIT);
        assert_refused(gl.buffer::<f32>(stream, buffer, 6), &["is mapped"]);

        let texture = bench.raw_texture([glow::RGBA8, glow::RGBA, glow::UNSIGNED_BYTE], None).0.get();
        assert_refused(gl.texture::<u8>(stream, 777, [3, 5, 4]), &["777 is not the name of a texture"]);
        assert_refused(gl.texture::<u8>(stream, texture, [5, 3, 4]), &["[5, 3, 4]", "u8[3, 5, 4]"]);
        assert_refused(gl.texture::<f32>(stream, texture, [3, 5, 4]), &["f32", "u8[3, 5, 4]"]);
        let depth = bench.raw_texture([glow::DEPTH_COMPONENT24, glow::DEPTH_COMPONENT, glow::FLOAT], None).0.get();
        assert_refused(gl.texture::<f32>(stream, depth, [3, 5]), &["format 0x81a6"]);
        let volume = raw.create_texture()?;
        raw.bind_texture(glow::TEXTURE_3D, Some(volume));
        assert_refused(gl.texture::<u8>(stream, volume.0.get(), [3, 5, 4]), &["not a 2-D one"]);
        Ok(())
    })
}

#[test]
fn a_context_that_is_not_current_is_refused() -> Outcome {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    assert_refused(unsafe { Gl::current(|_| std::ptr::null()) }, &["no current one"]);
    let first = headless::context()?;
    let gl = unsafe { Gl::current(headless::loader(&first))? };
    let best = gl.best_device()?;
    assert_eq!(best, gl.best_device()?);
    let _second = headless::context()?;
    assert_refused(unsafe { gl.buffer::<f32>(&best.new_stream()?, 1, 6) }, &["not the current one"]);
    Ok(())
}
