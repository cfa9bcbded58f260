//! Loading users' kernels: files, options, macros, includes, templates, prebuilt code and globals.

use std::fs;

use offload_array::Error;
use offload_array::prelude::*;

use crate::invoke::both_dialects;
use crate::process::Scratch;
use crate::samples::assert_bits;
use crate::support::{
    Outcome, assert_mentions, assert_refused, each_compiler, each_device, each_of, foreign_stream, lacks,
};

/// Works in both dialects without a prelude, so that its line numbers are its own.
const PLAIN: &str = "#ifdef __OPENCL_VERSION__
kernel void answer(global int *out) {
#else
extern \"C\" __global__ void answer(int *out) {
#endif
    *out = ANSWER;
}
";

fn plain(text: &str) -> Source {
    Source::new().opencl(text).cuda(text)
}

/// What the kernel `answer` writes.
fn answer(stream: &Stream, source: &Source) -> offload_array::Result<i32> {
    let (kernel, mut out) = (stream.device().compile(source)?.kernel("answer")?, [0]);
    // SAFETY: the kernel writes one element.
    unsafe { stream.invoke(&kernel, Launch::grid([1]).block([1]), (&mut out,))? };
    Ok(out[0])
}

#[test]
fn macros_and_options_reach_the_compiler() {
    each_compiler(|stream| {
        assert_eq!(answer(stream, &plain(PLAIN).define("HALF", 21).define("ANSWER", "(HALF + HALF)"))?, 42);
        assert_eq!(answer(stream, &plain(PLAIN).option("-DANSWER=7"))?, 7);
        let either = plain(PLAIN).option_for(Backend::OpenCl, "-DANSWER=1").option_for(Backend::Cuda, "-DANSWER=2");
        assert_eq!(answer(stream, &either)?, if stream.device().backend() == Backend::Cuda { 2 } else { 1 });
        let unknown = answer(stream, &plain(PLAIN).define("ANSWER", 1).option("--no-such-option"));
        assert!(matches!(unknown, Err(Error::Build { .. })), "{unknown:?}");
        Ok(())
    });
}

#[test]
fn a_macro_that_would_spill_into_the_source_is_refused() {
    each_compiler(|stream| {
        for name in ["", "1A", "A B", "A\n#error"] {
            assert_refused(answer(stream, &plain(PLAIN).define(name, 1)), &["not an identifier"]);
        }
        for value in ["1\n2", "1 \\", "1 /*"] {
            assert_refused(answer(stream, &plain(PLAIN).define("ANSWER", value)), &["ANSWER", "its line"]);
        }
        assert_refused(answer(stream, &plain("\0")), &["zero byte"]);
        assert_refused(answer(stream, &plain(PLAIN).option("\0")), &["zero byte"]);
        Ok(())
    });
}

#[test]
fn a_file_finds_includes_beside_it_and_in_given_folders() {
    each_compiler(|stream| {
        let scratch = Scratch::new()?;
        let (path, folder) = (scratch.0.join("answer.txt"), scratch.0.join("more"));
        fs::create_dir(&folder)?;
        fs::write(scratch.0.join("beside.h"), b"// In Latin-1: \xe9\n#define TENS 40\n")?;
        fs::write(folder.join("far.h"), "#define ANSWER (TENS + 2)\n")?;
        fs::write(&path, format!("\u{feff}#include \"beside.h\"\r\n#include <far.h>\r\n{PLAIN}"))?;
        let source = Source::new().opencl_file(&path).cuda_file(&path);
        assert_eq!(answer(stream, &source.clone().include_dir(&folder))?, 42);
        assert_refused(answer(stream, &source), &["far.h"]);
        assert_refused(answer(stream, &source.clone().include_dir(scratch.0.join("absent"))), &["no include folder"]);
        fs::remove_file(&path)?;
        assert!(matches!(answer(stream, &source), Err(Error::File { path: missing, .. }) if missing == path));
        Ok(())
    });
}

#[test]
fn a_log_has_the_users_own_file_and_line() {
    each_compiler(|stream| {
        let scratch = Scratch::new()?;
        let path = scratch.0.join("broken.txt");
        fs::write(&path, format!("#include <offload/complex.h>\n{PLAIN}"))?;
        let source = Source::new().opencl_file(&path).cuda_file(&path).define("A", 1).define("B", 2);
        let place = if stream.device().backend() == Backend::Cuda { "broken.txt(7)" } else { "broken.txt:7:" };
        assert_refused(answer(stream, &source), &[place, "ANSWER"]);
        Ok(())
    });
}

fn check_complex_header<T: offload_array::Float>(stream: &Stream, name: &str) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let text = "#include <offload/complex.h>
        KERNEL apply(GLOBAL C *out, C a, C b) {
            out[0] = C_add(a, b); out[1] = C_sub(a, b); out[2] = C_mul(a, b); out[3] = C_div(a, b);
            out[4] = C_exp(a); out[5] = C_scale(C_conj(a), 2); out[6] = C_new(C_abs(b), C_arg(b));
        }";
    let text = text.replace("C_", &format!("{name}_")).replace("C ", &format!("{name} "));
    let apply = stream.device().compile(&both_dialects(&text))?.kernel("apply")?;
    let (a, b) = (Complex::new(T::of(0.5), T::of(-2.0)), Complex::new(T::of(3.0), T::of(4.0)));
    let mut out = [a; 7];
    // SAFETY: the kernel writes seven elements.
    unsafe { stream.invoke(&apply, Launch::grid([1]).block([1]), (&mut out, a, b))? };
    let expected = [a + b, a - b, a * b, a / b, a.exp(), a.conj().scale(T::of(2.0)), Complex::new(b.norm(), b.arg())];
    for (actual, expected) in out.into_iter().zip(expected) {
        assert!(
            (actual - expected).norm() <= T::of(8.0) * T::epsilon() * expected.norm(),
            "{actual} is not {expected}"
        );
    }
    Ok(())
}

#[test]
fn the_shipped_header_has_rusts_complex_numbers() {
    each_compiler(|stream| check_complex_header::<f32>(stream, "complex32"));
    each_compiler(|stream| check_complex_header::<f64>(stream, "complex64"));
}

const TEMPLATES: &str = "
    __device__ int calls;
    __constant__ short offsets[3];
    namespace tuning { __constant__ double gain = 1.5; }
    template <class T, int K> __global__ void scale(T *x) { *x = *x * tuning::gain + offsets[K]; calls++; }
";

#[test]
fn templates_are_named_by_their_expressions_and_see_globals() {
    each_of(Backend::Cuda, |stream| {
        let names = ["scale<double, 2>", "scale<int, 0>"];
        let source = Source::new().cuda(TEMPLATES).instantiate(names[0]).instantiate(names[1]);
        let library = stream.device().compile(&source.clone().instantiate("&tuning::gain"))?;
        assert_eq!(library.names(), names);
        assert_eq!(stream.read_global::<f64>(&library, "&tuning::gain")?, [1.5]);
        stream.write_global(&library, "offsets", &[10_i16, 20, 30])?;
        let (mut real, mut whole, one) = (stream.array(&[2.0])?, stream.array(&[2])?, Launch::grid([1]).block([1]));
        // SAFETY: each kernel touches one element of its own type.
        unsafe {
            stream.invoke(&library.kernel(names[0])?, one, (&mut real,))?;
            stream.write_global(&library, "&tuning::gain", &[4.0])?;
            stream.invoke(&library.kernel(names[1])?, one, (&mut whole,))?;
        }
        assert_eq!(stream.read_global::<i32>(&library, "calls")?, [2]);
        assert_eq!((real.item()?, whole.item()?), (33.0, 18));

        assert_refused(stream.write_global(&library, "offsets", &[0_i16; 4]), &["offsets", "6 bytes", "8"]);
        assert_refused(stream.read_global::<f32>(&library, "offsets"), &["offsets", "6 bytes"]);
        assert_refused(stream.read_global::<f32>(&library, "absent"), &["`absent`"]);
        assert_refused(stream.device().compile(&source.instantiate("scale<nothing>")), &["nothing"]);
        if let Some(foreign) = foreign_stream(stream)? {
            assert!(matches!(foreign.read_global::<i32>(&library, "calls"), Err(Error::DeviceMismatch { .. })));
        }
        Ok(())
    });
}

#[test]
fn only_cuda_has_globals_and_prebuilt_code() {
    each_device(|stream| {
        if stream.device().backend() != Backend::Cuda {
            let library = stream.device().compile(&plain(PLAIN).define("ANSWER", 1).rust("answer", |_| Ok(())))?;
            assert_refused(stream.read_global::<f32>(&library, "gain"), &["CUDA", "gain"]);
            assert_refused(stream.device().compile(&Source::new().ptx(PTX)), &["no part"]);
        }
        Ok(())
    });
}

const PTX: &str = ".version 7.0
.target sm_50
.address_size 64
.visible .entry answer(.param .u64 out) {
    .reg .u64 address;
    ld.param.u64 address, [out];
    st.global.u32 [address], 42;
    ret;
}";

#[test]
fn prebuilt_ptx_is_loaded() {
    each_of(Backend::Cuda, |stream| {
        assert_eq!(stream.device().compile(&Source::new().ptx(PTX))?.names(), ["answer"]);
        assert_eq!(answer(stream, &Source::new().ptx(PTX))?, 42);
        let broken = answer(stream, &Source::new().ptx(PTX.replace("st.global", "stow.global")));
        assert_refused(broken, &["line 7"]);
        assert_refused(answer(stream, &Source::new().ptx("\x7fELF")), &["not PTX"]);
        assert_refused(answer(stream, &Source::new().ptx("")), &["cannot build"]);
        Ok(())
    });
}

#[cfg(feature = "cuda")]
#[test]
fn a_prebuilt_cubin_is_loaded() {
    use cudarc::nvrtc::{result, sys};

    each_of(Backend::Cuda, |stream| {
        let text = std::ffi::CString::new(PLAIN)?;
        let (program, mut size) = (result::create_program(&text, None)?, 0);
        // SAFETY: the program is live, and the buffer has the size that NVRTC asks for.
        let cubin = unsafe {
            result::compile_program(
                program,
                &["-DANSWER=42".into(), format!("-arch={}", stream.device().info().version)],
            )?;
            sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            let mut cubin = vec![0_u8; size];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
            result::destroy_program(program).map(|()| cubin)?
        };
        // SAFETY: NVRTC has made the first, and the second never reaches the driver.
        let (source, text) = unsafe { (Source::new().cubin(cubin), Source::new().cubin(PTX)) };
        assert_eq!(answer(stream, &source)?, 42);
        assert_refused(answer(stream, &text), &["not a cubin"]);
        let library = stream.device().compile(&source)?;
        if !library.names().is_empty() {
            assert_mentions(&library.kernel("other").unwrap_err().to_string(), &["answer"]);
            let mut out = stream.array(&[7])?;
            // SAFETY: the call is refused; if it ran, it would write one element.
            let refused = unsafe { stream.invoke(&library.kernel("answer")?, Launch::global([1]), (&mut out, 1)) };
            assert_refused(refused, &["takes 1 argument"]);
            assert_bits(&out, &[7]);
        }
        Ok(())
    });
}

#[test]
fn a_source_without_kernels_lists_none() {
    each_compiler(|stream| {
        assert_eq!(stream.device().compile(&plain("typedef int nothing;"))?.names(), [""; 0]);
        Ok(())
    });
}

#[test]
fn the_shipped_header_does_not_clash_with_the_users_own_names() {
    each_compiler(|stream| {
        let text = format!("#include <offload/complex.h>\n{PLAIN}");
        assert_eq!(answer(stream, &plain(&text).define("size", 4).define("ANSWER", "size"))?, 4);

        // As in NumPy, this one has 64 bits in all.
        let own = both_dialects("typedef float2 complex64; KERNEL swap(GLOBAL complex64 *z) { z[0].x = z[0].y; }");
        let (swap, mut z) = (stream.device().compile(&own)?.kernel("swap")?, [Complex32::new(1.0, 2.0)]);
        // SAFETY: the kernel touches one element.
        unsafe { stream.invoke(&swap, Launch::grid([1]).block([1]), (&mut z,))? };
        assert_eq!(z, [Complex32::new(2.0, 2.0)]);
        Ok(())
    });
}
