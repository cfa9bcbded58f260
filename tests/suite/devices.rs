//! Finding and opening devices.

use offload_array::prelude::*;
use offload_array::{DType, Error};

use crate::process::{Scratch, assert_passes, is_child, rerun};
use crate::support::{Outcome, assert_mentions, assert_refused, device_names, each_device};

#[test]
fn the_cpu_is_always_there() -> Outcome {
    let cpu = Device::cpu();
    assert_eq!((cpu.backend(), cpu.is_gpu()), (Backend::Cpu, false));
    assert!(cpu.supports(DType::F64) && cpu.supports(DType::Complex64));
    assert_eq!([Device::open("cpu")?, Device::open("cpu:0")?], [cpu.clone(), cpu.clone()]);
    assert!(Device::all().contains(&cpu));
    Ok(())
}

#[test]
fn a_name_opens_a_listed_device_of_its_back_end() -> Outcome {
    for name in device_names() {
        let device = Device::open(&name)?;
        assert!(name.starts_with(&format!("{:?}", device.backend()).to_lowercase()));
        assert_eq!(Device::open(&name)?, device);
        assert_eq!(Device::all().iter().filter(|listed| **listed == device).count(), 1);
        assert!(!device.name().is_empty());
    }
    Ok(())
}

#[test]
fn streams_and_arrays_know_their_device() {
    each_device(|stream| {
        let a = stream.zeros::<u8>(1)?;
        assert_eq!([a.device(), a.stream().device()], [stream.device(), stream.device()]);
        Ok(())
    });
}

#[test]
fn a_wrong_name_is_an_error_that_lists_the_devices() {
    for name in ["tpu", "", "cpu:1", "cuda:99", "opencl:99", "opencl:-1", "cpu:x", "cpu:0:0"] {
        let error = Device::open(name).unwrap_err();
        assert!(matches!(error, Error::NoDevice { .. }), "{error}");
        assert_mentions(&error.to_string(), &[&format!("`{name}`"), "cpu"]);
    }
}

#[test]
fn the_environment_overrides_the_best_device() -> Outcome {
    if is_child() {
        match std::env::var("OFFLOAD_DEVICE")?.as_str() {
            "abacus" => assert_refused(Device::best(), &["abacus", "cpu"]),
            name => assert_eq!(Device::best()?, Device::open(name)?),
        }
        return Ok(());
    }
    for name in device_names().iter().map(String::as_str).chain(["abacus"]) {
        let mut child = rerun("devices::the_environment_overrides_the_best_device")?;
        assert_passes(child.env("OFFLOAD_DEVICE", name).spawn()?);
    }
    Ok(())
}

#[test]
fn without_a_gpu_the_best_device_is_the_cpu() -> Outcome {
    if is_child() {
        assert_refused(Device::open("cuda"), &["no such device"]);
        let gpu = Device::all().into_iter().find(Device::is_gpu);
        assert_eq!(Device::best()?, gpu.unwrap_or_else(Device::cpu));
        return Ok(());
    }
    // Not every OpenCL loader heeds the variable, so the child allows for an OpenCL GPU.
    let no_vendors = Scratch::new()?;
    let mut child = rerun("devices::without_a_gpu_the_best_device_is_the_cpu")?;
    child.env_remove("OFFLOAD_DEVICE").env("CUDA_VISIBLE_DEVICES", "-1").env("OCL_ICD_VENDORS", &no_vendors.0);
    assert_passes(child.spawn()?);
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_missing_loader_or_platform_is_no_such_device() -> Outcome {
    const TEST: &str = "devices::a_missing_loader_or_platform_is_no_such_device";
    if is_child() {
        assert_refused(Device::open("opencl"), &["no such device", "OpenCL loader", &std::env::var("REASON")?]);
        assert!(Device::all().iter().all(|device| device.backend() != Backend::OpenCl));
        assert_eq!(Device::cpu().new_stream()?.ones::<u8>(3)?.sum().item()?, 3);
        return Ok(());
    }
    // The system's search stops at a file of the library's name that it cannot load.
    let folder = Scratch::new()?;
    std::fs::write(folder.0.join("libOpenCL.so.1"), "")?;
    let mut child = rerun(TEST)?;
    child.env_remove("OPENCL_DYLIB_PATH").env("LD_LIBRARY_PATH", &folder.0).env("REASON", "is installed");
    assert_passes(child.spawn()?);
    if device_names().iter().any(|name| name.starts_with("opencl")) {
        let mut child = rerun(TEST)?;
        child.env_remove("OCL_ICD_FILENAMES").env("OCL_ICD_VENDORS", &folder.0).env("REASON", "no platform");
        assert_passes(child.spawn()?);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn without_nvrtc_cuda_is_no_such_device() -> Outcome {
    if is_child() {
        assert_refused(Device::open("cuda"), &["no such device", "cuda: "]);
        assert!(
            device_names().iter().all(|name| !name.starts_with("cuda")) || {
                Device::open("cuda").is_err_and(|error| error.to_string().contains("NVRTC is not on the library path"))
            }
        );
        assert_ne!(Device::best()?.backend(), Backend::Cuda);
        return Ok(());
    }
    let folder = Scratch::new()?;
    for version in ["", ".11.2", ".12", ".13"] {
        std::fs::write(folder.0.join(format!("libnvrtc.so{version}")), "")?;
    }
    let usual = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let path = std::env::join_paths([folder.0.clone()].into_iter().chain(std::env::split_paths(&usual)))?;
    let mut child = rerun("devices::without_nvrtc_cuda_is_no_such_device")?;
    assert_passes(child.env("LD_LIBRARY_PATH", path).env_remove("OFFLOAD_DEVICE").spawn()?);
    Ok(())
}

#[test]
fn names_and_numbers_may_have_any_case_and_outer_spaces() -> Outcome {
    if is_child() {
        assert_eq!((Device::best()?, Device::cpu().info().compute_units), (Device::cpu(), 3));
        return Ok(());
    }
    for name in device_names() {
        assert_eq!(Device::open(&format!(" {}\r\n", name.to_uppercase()))?, Device::open(&name)?);
    }
    let mut child = rerun("devices::names_and_numbers_may_have_any_case_and_outer_spaces")?;
    assert_passes(child.env("OFFLOAD_DEVICE", "CPU: 0 ").env("OFFLOAD_THREADS", "3 ").spawn()?);
    Ok(())
}

#[test]
fn the_best_device_for_a_type_supports_it() -> Outcome {
    const TEST: &str = "devices::the_best_device_for_a_type_supports_it";
    if !is_child() {
        assert_passes(rerun(TEST)?.env_remove("OFFLOAD_DEVICE").spawn()?);
        for name in device_names() {
            assert_passes(rerun(TEST)?.env("OFFLOAD_DEVICE", name).spawn()?);
        }
        return Ok(());
    }
    let best = Device::best()?;
    assert_eq!(Device::best_for::<Complex32>()?, best);
    if best.supports(DType::F64) {
        assert_eq!(Device::best_for::<f64>()?, best);
        return Ok(());
    }
    assert_refused(best.new_stream()?.zeros::<f64>(1), &["does not support f64", "Device::best_for::<f64>()"]);
    if std::env::var_os("OFFLOAD_DEVICE").is_some() {
        assert_refused(Device::best_for::<f64>(), &["OFFLOAD_DEVICE names", "does not support f64"]);
    } else {
        let able = Device::all().into_iter().find(|device| device.is_gpu() && device.supports(DType::F64));
        assert_eq!(Device::best_for::<Complex64>()?, able.unwrap_or_else(Device::cpu));
    }
    Ok(())
}
