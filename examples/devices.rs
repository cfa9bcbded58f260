//! Lists the machine's devices, and says why a back end has none.
//!
//! `cargo run --example devices`

use offload_array::{Backend, Device, Error};

fn main() {
    let (all, best) = (Device::all(), Device::best());
    for device in &all {
        let info = device.info();
        println!("{device}{}", if best.as_ref().is_ok_and(|best| best == device) { ", the default" } else { "" });
        println!("  versions:      {}; {}", info.version, info.driver_version);
        println!("  memory:        {:.1} GiB", info.memory_bytes as f64 / f64::from(1 << 30));
        println!("  compute units: {}", info.compute_units);
        println!("  f64:           {}", if info.has_f64 { "yes" } else { "no" });
        if let (Some(size), Some(extents), Some(bytes)) =
            (info.max_group_size, info.max_group_extents, info.max_local_bytes)
        {
            println!("  a group:       {size} work-items within {extents:?}, and {bytes} bytes of local memory");
        }
        if !info.extensions.is_empty() {
            println!("  extensions:    {}", info.extensions.join(" "));
        }
    }
    let mut missing =
        [Backend::Cuda, Backend::OpenCl].into_iter().filter(|&kind| all.iter().all(|device| device.backend() != kind));
    if let Some(Err(Error::NoDevice { absent, .. })) = missing.next().map(|kind| Device::open(&kind.to_string())) {
        absent.iter().for_each(|reason| println!("{reason}"));
    }
    if let Err(error) = best {
        println!("OFFLOAD_DEVICE: {error}");
    }
}
