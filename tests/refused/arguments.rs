use offload_array::portable::{BufMut, Portable, Val};
use offload_array::prelude::*;

type Scale = Portable<(BufMut<f32>, Val<f32>)>;

fn wrong(stream: &Stream, scale: &Scale, launch: Launch, mut a: OffloadArray<f32>, mut wide: OffloadArray<f64>) {
    let _right = stream.run(scale, launch, (&mut a, 2.0));
    let _not_mutable = stream.run(scale, launch, (&a, 2.0_f32));
    let _other_element = stream.run(scale, launch, (&mut wide, 2.0_f32));
    let _other_scalar = stream.run(scale, launch, (&mut a, 2_i32));
    let _too_few = stream.run(scale, launch, (&mut a,));
}

fn main() {}

fn forge<P: offload_array::portable::Parameter>() -> P {
    P::declare(0)
}
