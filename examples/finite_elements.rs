//! Solves for the ideal flow around a pillar with linear finite elements on an irregular mesh, and draws the mesh and the flow.
//!
//! `cargo run --release --example finite_elements -- [finite_elements.png]`

use std::error::Error;
use std::f32::consts::TAU;
use std::fs::File;
use std::io::BufWriter;

use offload_array::prelude::*;
use offload_array::sparse::{Csr, Krylov};
use offload_array::{concatenate, stack};

/// The nodes lie near rings, from the pillar of radius 1 out to a wavy shore of about `SHORE`.
const RINGS: usize = 26;
const SPOKES: usize = 96;
const SHORE: f32 = 5.0;
const PIXELS: usize = 900;

type Array = OffloadArray<f32>;

struct Mesh {
    x: Array,
    y: Array,
    /// 0 for a node on the pillar or the shore, and else 1.
    free: Array,
    /// The three nodes of each triangle.
    triangles: OffloadArray<i64>,
}

fn mesh(stream: &Stream) -> offload_array::Result<Mesh> {
    let (mut random, shape) = (stream.random(7), [RINGS, SPOKES]);
    let ring = stream.arange(0.0, RINGS as f32, 1.0)?.insert_axis(Axis(1)).broadcast(shape)?;
    let free = (ring.greater(0.0) & ring.less((RINGS - 1) as f32)).cast::<f32>();
    let angle = (stream.arange(0.0, SPOKES as f32, 1.0)? + random.uniform(shape, -0.24..0.24)?) * (TAU / SPOKES as f32);
    let share = (ring + &free * random.uniform(shape, -0.24..0.24)?) / (RINGS - 1) as f32;
    let radius = (SHORE + 0.5 * (5.0 * &angle).sin()).pow(share);

    // Each cell between two rings and two spokes is cut along one of its diagonals, at random.
    let nodes = stream.arange(0, (RINGS * SPOKES) as i64, 1)?.reshape(shape)?;
    let (a, b) = (nodes.slice(s![..-1, ..]), nodes.slice(s![1.., ..]));
    let (c, d, flips) = (b.roll(Axis(1), -1), a.roll(Axis(1), -1), random.uniform(a.shape(), 0.0_f32..1.0)?.less(0.5));
    let halves =
        [stack(Axis(2), &[&a, &b, &flips.if_else(&c, &d)])?, stack(Axis(2), &[&c, &d, &flips.if_else(&a, &b)])?];
    let triangles = concatenate(Axis(0), &halves)?.reshape([2 * a.len(), 3])?;
    Ok(Mesh {
        x: (&radius * angle.cos()).flatten(),
        y: (radius * angle.sin()).flatten(),
        free: free.flatten(),
        triangles,
    })
}

/// The integrals of the products of the basis functions' gradients. Each triangle adds a 3 × 3 block.
fn stiffness(Mesh { x, y, triangles, .. }: &Mesh) -> offload_array::Result<Csr<f32>> {
    // The side that faces each corner.
    let [dx, dy] =
        [x, y].map(|own| own.select(Axis(0), triangles)).map(|own| own.roll(Axis(1), 1) - own.roll(Axis(1), -1));
    let area = 0.5 * (dx.column(0) * dy.column(1) - dy.column(0) * dx.column(1)).abs();
    let outer = |own: &Array| own.insert_axis(Axis(2)) * own.insert_axis(Axis(1));
    let blocks = (outer(&dx) + outer(&dy)) / (4.0 * area.reshape([area.len(), 1, 1])?);
    Csr::from_triplets([x.len(); 2], triangles.insert_axis(Axis(2)), triangles.insert_axis(Axis(1)), &blocks)
}

/// Bands of the stream function, which the water follows, under the mesh's lines.
fn paint(mesh: &Mesh, field: &Array) -> offload_array::Result<Vec<[u8; 3]>> {
    let in_pixels = |own: &Array| ((own / (2.3 * SHORE) + 0.5) * PIXELS as f32).to_vec();
    let (x, y, field) = (in_pixels(&mesh.x)?, in_pixels(&-&mesh.y)?, field.to_vec()?);
    let mut picture = vec![[255; 3]; PIXELS * PIXELS];
    for nodes in mesh.triangles.to_vec()?.chunks(3) {
        let [x, y, field] = [&x, &y, &field].map(|own| [0, 1, 2].map(|corner| own[nodes[corner] as usize]));
        let span = |[a, b, c]: [f32; 3]| a.min(b).min(c) as usize..=a.max(b).max(c) as usize;
        for (row, column) in span(y).flat_map(|row| span(x).map(move |column| (row, column))) {
            // Twice the area between the pixel and each side, and that side's length.
            let sides = [(1, 2), (2, 0), (0, 1)].map(|(a, b)| {
                let (dx, dy) = (x[b] - x[a], y[b] - y[a]);
                (dy * (column as f32 - x[a]) - dx * (row as f32 - y[a]), dx.hypot(dy))
            });
            let distance = sides.iter().map(|(area, length)| area / length).fold(f32::MAX, f32::min);
            if distance >= -1e-3 {
                let value =
                    (0..3).map(|k| sides[k].0 * field[k]).sum::<f32>() / sides.iter().map(|own| own.0).sum::<f32>();
                let colour =
                    if (3.0 * value).rem_euclid(2.0) < 1.0 { [90.0, 165.0, 225.0] } else { [205.0, 235.0, 250.0] };
                picture[row * PIXELS + column] = colour.map(|own: f32| (own * (0.55 + 0.6 * distance).min(1.0)) as u8);
            }
        }
    }
    Ok(picture)
}

fn write_picture(path: &str, picture: &[[u8; 3]]) -> Result<(), Box<dyn Error>> {
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), PIXELS as u32, PIXELS as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(picture.as_flattened())?;
    Ok(writer.finish()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).unwrap_or_else(|| "finite_elements.png".into());
    let mesh @ Mesh { x, y, free, .. } = &mesh(&Device::best()?.new_stream()?)?;
    let matrix = stiffness(mesh)?;

    // The boundary takes its values from the exact flow, and the solver finds the rest.
    let exact = y * (1.0 - 1.0 / (x * x + y * y));
    let boundary = (1.0 - free) * &exact;
    let solver = Krylov::new(1e-5, 1000).preconditioner(matrix.jacobi());
    let solved = solver.cg(|u| free * matrix.dot(u), &-(free * matrix.dot(&boundary)))?;
    let field = boundary + solved.x;

    write_picture(&path, &paint(mesh, &field)?).map_err(|error| format!("cannot write {path}: {error}"))?;
    let error = (field - exact).abs().max().item()?;
    println!("{} nodes and {} entries on {}; wrote {path}", x.len(), matrix.nnz(), x.device());
    println!("{} steps to a residual of {:.1e}; the largest error is {error:.1e}", solved.steps, solved.residual);
    if error < 0.01 { Ok(()) } else { Err("that is more than this mesh explains".into()) }
}
