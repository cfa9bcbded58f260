//! The feature `mpi`. Started plainly, it reruns itself under `mpirun` with 1, 2 and 6 ranks, on each device that
//! `OFFLOAD_TEST_DEVICES` names.

#[path = "suite/refusals.rs"]
mod refusals;

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use ndarray::{Array2, Array3, ArrayD, IxDyn};
use offload_array::mpi::{self, World};
use offload_array::prelude::*;
use offload_array::sparse::Krylov;
use offload_array::{Error, Result};
use refusals::assert_refused;

const SCENARIO: &str = "OFFLOAD_TEST_SCENARIO";
/// The back end and the name of the device that each rank must get.
const DEVICE: &str = "OFFLOAD_TEST_EXPECTED_DEVICE";
const DEADLINE: Duration = Duration::from_secs(300);

/// Elements that tell their rank and their place.
fn marked(rank: usize, shape: &[usize]) -> ArrayD<i32> {
    let elements = (0..shape.iter().product()).map(|at: usize| (1000 * rank + at) as i32).collect();
    ArrayD::from_shape_vec(IxDyn(shape), elements).unwrap()
}

fn ring(world: &World) -> (usize, usize) {
    ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size())
}

fn views_go_round_a_ring_in_order(world: &World, stream: &Stream) -> Result<()> {
    let ((next, previous), shape) = (ring(world), [300, 400]);
    let (own, expected) = (stream.array(&marked(world.rank(), &shape))?, marked(previous, &shape));
    for view in [own.t(), own.slice(s![..;-3, 7]), own.slice(s![..0, ..]), own.slice(s![2, 3])] {
        world.send(&view, next)?;
    }
    assert_eq!(world.receive::<i32>(stream, [400, 300], previous)?.to_ndarray()?, expected.t());
    assert_eq!(world.receive::<i32>(stream, 100, previous)?.to_vec()?, expected.slice(s![..;-3, 7]).to_vec());
    assert_eq!(world.receive::<i32>(stream, [0, 400], previous)?.shape(), [0, 400]);
    assert_eq!(world.receive::<i32>(stream, (), previous)?.item()?, expected[[2, 3]]);
    Ok(())
}

fn a_message_of_several_pieces_arrives_whole(world: &World, stream: &Stream) -> Result<()> {
    let (counts, last) = (stream.arange(0, 9_000_000_i64, 1)?, world.size() - 1);
    if world.rank() == last {
        world.send(&counts, 0)?;
    }
    if world.rank() == 0 {
        assert!(world.receive::<i64>(stream, counts.len(), last)?.equal(&counts).all().item()?);
    }
    Ok(())
}

fn a_message_that_waits_holds_up_no_later_one(world: &World, stream: &Stream) -> Result<()> {
    let (grid, (next, previous), cpu) = (world.grid([0, 0], [true; 2])?, ring(world), Device::cpu().new_stream()?);
    world.send(&stream.ones::<u8>(1 << 20)?, next)?;
    // These are more messages than a rank may have under way.
    let mut field = cpu.zeros::<u8>([3, 3])?;
    (0..if world.size() == 2 { 2100 } else { 0 }).try_for_each(|_| grid.exchange(&mut field, 1))?;
    assert!(world.receive::<u8>(stream, 1 << 20, previous)?.equal(1).all().item()?);
    Ok(())
}

fn a_wrong_message_is_refused_and_used_up(world: &World, stream: &Stream) -> Result<()> {
    let ((next, previous), own) = (ring(world), stream.array(&marked(world.rank(), &[200, 300]))?);
    (0..2).try_for_each(|_| world.send(&own, next))?;
    assert!(matches!(world.send(&own.select(Axis(0), &[200]), next), Err(Error::OutOfRange { .. })));
    assert!(stream.sync().is_err());
    world.send(&own, next)?;
    assert_refused(world.receive::<i32>(stream, [300, 200], previous), &["i32[200, 300]", "i32[300, 200]"]);
    assert_refused(world.receive::<f32>(stream, [200, 300], previous), &[&format!("rank {previous}"), "i32", "f32"]);
    assert_refused(world.receive::<i32>(stream, [1, 300], previous), &["failure", "out of range"]);
    assert_eq!(world.receive::<i32>(stream, [200, 300], previous)?.to_ndarray()?, marked(previous, &[200, 300]));
    assert_refused(world.send(&own, world.size()), &["no rank"]);
    Ok(())
}

fn collectives_agree_with_ndarray(world: &World, stream: &Stream) -> Result<()> {
    let (rank, root) = (world.rank(), world.size() / 2);
    let mut shared = stream.array(&marked(rank, &[3, 4]))?.t();
    world.broadcast(&mut shared, root)?;
    assert_eq!(shared.to_ndarray()?, marked(root, &[3, 4]).t());

    let parts: Vec<_> = (0..world.size()).map(|rank| marked(rank, &[2, (rank + 1) % 3, 4])).collect();
    let whole = ndarray::concatenate(Axis(1), &parts.iter().map(|part| part.view()).collect::<Vec<_>>()).unwrap();
    let gathered = world.gather(&stream.array(&parts[rank])?, Axis(1), root)?;
    assert_eq!(gathered.map(|own| own.to_ndarray()).transpose()?, (rank == root).then_some(whole));

    for len in [3, 13] {
        let (whole, size) = (marked(0, &[2, len, 3]), world.size());
        let given = (rank == root).then(|| stream.array(&whole)).transpose()?;
        let start = |rank: usize| (0..rank).map(|own| len / size + usize::from(own < len % size)).sum::<usize>();
        let part = world.scatter(stream, given.as_ref(), [2, len, 3], Axis(1), root)?;
        assert_eq!(part.to_ndarray()?, whole.slice(s![.., start(rank)..start(rank + 1), ..]).into_dyn());
    }
    Ok(())
}

fn reductions_keep_the_arrays_rules(world: &World, stream: &Stream) -> Result<()> {
    let (rank, size) = (world.rank() as f64, world.size() as f64);
    let wrapped = world.all_reduce_sum(&stream.array(&[200_u8; 100])?)?;
    assert_eq!(wrapped.to_vec()?, [(200 * world.size()) as u8; 100]);
    let sum = world.all_reduce_sum(&stream.array(&[Complex64::new(rank, 1.0)])?)?;
    assert_eq!(sum.item()?, Complex64::new(size * (size - 1.0) / 2.0, size));
    let own = stream.array(&[rank, -rank - 1.0, if world.rank() == world.size() / 2 { f64::NAN } else { 0.0 }])?;
    let (least, greatest) = (world.all_reduce_min(&own)?.to_vec()?, world.all_reduce_max(&own)?.to_vec()?);
    assert_eq!((&least[..2], &greatest[..2]), (&[0.0, -size][..], &[size - 1.0, -1.0][..]));
    assert!(least[2].is_nan() && greatest[2].is_nan());
    assert_eq!(world.all_reduce_max(&stream.array(&[u64::MAX / (world.rank() as u64 + 1)])?)?.item()?, u64::MAX);
    Ok(())
}

fn ranks_that_disagree_all_get_an_error(world: &World, stream: &Stream) -> Result<()> {
    let (is_odd_one, mut own) = (world.rank() == world.size() - 1, stream.ones::<f32>([2, 3])?);
    let indices = [if is_odd_one { 9 } else { 0 }];
    assert_refused(world.all_reduce_sum(&own.select(Axis(0), &indices)), &["index 9 is out of range"]);
    assert_eq!(stream.sync().is_err(), is_odd_one);
    assert_refused(world.scatter::<f32>(stream, None, 4, Axis(0), 0), &["gives no array"]);
    assert_refused(world.gather(&own, Axis(2), 0), &["no axis 2"]);
    assert_refused(world.grid([7, 0], [false; 2]), &["do not fill"]);
    if world.size() > 1 {
        let mut turned = if is_odd_one { own.t() } else { own.clone() };
        assert_refused(world.all_reduce_sum(&turned), &["f32[2, 3]", "f32[3, 2]"]);
        assert_refused(world.broadcast(&mut turned, 0), &["f32[2, 3]", "f32[3, 2]"]);
        assert_refused(world.gather(&turned, Axis(0), 0), &["f32[2]", "f32[3]"]);
        assert_refused(world.broadcast(&mut own, usize::from(is_odd_one)), &["from rank 0", "from rank 1"]);
        let narrow = || world.all_reduce_max(&own.cast::<i32>()).map(drop);
        assert_refused(if is_odd_one { narrow() } else { world.all_reduce_max(&own).map(drop) }, &["i32", "f32"]);
        assert_refused(if is_odd_one { world.barrier() } else { narrow() }, &["barrier", "all_reduce_max"]);
    }
    assert_eq!(world.all_reduce_sum(&own)?.to_vec()?, [world.size() as f32; 6]);
    Ok(())
}

fn a_halo_holds_the_neighbours_elements_and_moves_no_others(world: &World, stream: &Stream) -> Result<()> {
    const WHOLE: [usize; 2] = [19, 14];
    for (is_periodic, width) in [([true, true], 1), ([false, true], 2), ([false, false], 1)] {
        let grid = world.grid([0, 0], is_periodic)?;
        let block = grid.block(WHOLE, world.rank());
        let shape = (block[0].len() + 2 * width, block[1].len() + 2 * width, 2);
        let global = |axis: usize, at: usize| {
            let (at, len) = ((block[axis].start + at) as i32 - width as i32, WHOLE[axis] as i32);
            (is_periodic[axis] || (0..len).contains(&at)).then_some(at.rem_euclid(len))
        };
        let value = |(row, column, part)| Some(1000 * global(0, row)? + 10 * global(1, column)? + part as i32);
        let expected = Array3::from_shape_fn(shape, |index| value(index).unwrap_or(-1));
        let (mut start, inside) =
            (Array3::from_elem(shape, -1), s![width..shape.0 - width, width..shape.1 - width, ..]);
        start.slice_mut(inside).assign(&expected.slice(inside));
        let (mut field, mut other) = (stream.array(&start)?, stream.array(&(&start * 3))?.t().contiguous().t());

        let before = stream.device().stats();
        let exchanges = (grid.start_exchange(&field, width)?, grid.start_exchange(&other, width)?);
        exchanges.1.finish(&mut other)?;
        exchanges.0.finish(&mut field)?;
        stream.sync()?;
        let after = stream.device().stats();
        let bytes = 2 * size_of::<i32>() as u64 * start.iter().zip(&expected).filter(|(a, b)| a != b).count() as u64;
        assert_eq!((after.bytes_up - before.bytes_up, after.bytes_down - before.bytes_down), (bytes, bytes));
        assert_eq!(other.to_ndarray()?, (&expected * 3).into_dyn());
        assert_eq!(field.to_ndarray()?, expected.into_dyn());
    }
    Ok(())
}

fn a_wrong_halo_is_an_error_and_the_next_one_arrives(world: &World, stream: &Stream) -> Result<()> {
    let (grid, (next, previous)) = (world.grid([0], [true])?, ring(world));
    let filled = |columns| stream.array(&Array2::from_elem((4, columns), world.rank() as u8));
    assert_refused(grid.exchange(&mut filled(3)?, 2), &["[4, 3]", "three times"]);
    drop(grid.start_exchange(&(filled(3)? + 50), 1)?);
    if world.size() > 1 {
        let mut field = filled(3 + world.rank())?;
        assert_refused(grid.exchange(&mut field, 1), &[&format!("expects u8[1, {}]", 3 + world.rank())]);
        assert!(field.equal(world.rank() as u8).all().item()?);
    }
    let mut field = filled(1)?;
    let exchange = grid.start_exchange(&field, 1)?;
    // A later exchange that fails on one rank takes nothing of this one's.
    let later = grid.start_exchange(&(&field + 50), if world.rank() == 0 { 2 } else { 1 });
    assert_eq!(later.map(drop).is_err(), world.rank() == 0);
    exchange.finish(&mut field)?;
    assert_eq!(field.to_vec()?, [previous, world.rank(), world.rank(), next].map(|rank| rank as u8));
    Ok(())
}

fn a_solver_works_on_parts_of_its_vectors_or_on_copies(world: &World, stream: &Stream) -> Result<()> {
    let (grid, whole) = (world.grid([0], [false])?, stream.linspace(1.0_f32, 2.0, 40)?);
    let [part] = grid.block([40], world.rank());
    let stencil = |u: OffloadArray<f32>| 3.0 * u.slice(s![1..u.len() - 1]) - u.slice(s![..-2]) - u.slice(s![2..]);
    let padded = |x: &OffloadArray<f32>| x.pad(&[(1, 1)], Pad::Constant(0.0));
    let on_parts = |x: &OffloadArray<f32>| {
        let mut u = padded(x);
        grid.exchange(&mut u, 1).map(|()| stencil(u))
    };
    let (b, expected) = (stencil(padded(&whole)), whole.slice(s![part.clone()]));
    let (own, solver) = (b.slice(s![part]), Krylov::new(1e-6, 99).all_reduce(|sums| world.all_reduce_sum(sums)));
    for solved in [solver.cg(on_parts, &own)?, solver.bicgstab(on_parts, &own)?, solver.gmres(on_parts, &own)?] {
        assert!(solved.x.all_close(&expected, 1e-4, 0.0)?);
    }
    // Only one rank reads an array here.
    let on_the_first = |x: &OffloadArray<f32>| {
        let mut product = stencil(padded(x));
        world.broadcast(&mut product, 0).map(|()| product)
    };
    assert!(Krylov::new(1e-6, 99).cg(on_the_first, &b)?.x.all_close(&whole, 1e-4, 0.0)?);
    Ok(())
}

const CHECKS: [fn(&World, &Stream) -> Result<()>; 10] = [
    views_go_round_a_ring_in_order,
    a_message_of_several_pieces_arrives_whole,
    a_message_that_waits_holds_up_no_later_one,
    a_wrong_message_is_refused_and_used_up,
    collectives_agree_with_ndarray,
    reductions_keep_the_arrays_rules,
    ranks_that_disagree_all_get_an_error,
    a_halo_holds_the_neighbours_elements_and_moves_no_others,
    a_wrong_halo_is_an_error_and_the_next_one_arrives,
    a_solver_works_on_parts_of_its_vectors_or_on_copies,
];

fn play(scenario: &str, world: &World) -> Result<()> {
    let stream = world.device()?.new_stream()?;
    match (scenario, world.rank()) {
        ("checks", _) => {
            // A rank may see other drivers than the process that starts the job.
            let (own, wanted) = (stream.device(), std::env::var(DEVICE).expect("the job names its device"));
            assert_eq!(format!("{} {}", own.backend(), own.name()), wanted);
            CHECKS.iter().try_for_each(|check| check(world, &stream))
        }
        ("devices", rank) => {
            println!("rank {rank} has {}", stream.device());
            Ok(())
        }
        ("failure", 0) => stream.zeros::<f32>(3)?.reshape(4).map(drop),
        ("failure", _) => world.receive::<f32>(&stream, 4, 0).map(drop),
        ("early end", 1) => world.barrier(),
        ("lost message", 0) => world.send(&stream.zeros::<f32>(1 << 20)?, 1),
        _ => Ok(()),
    }
}

/// Whether the job succeeded, and what it printed.
fn job(scenario: &str, ranks: usize, variables: &[(&str, &str)]) -> (bool, String) {
    let (mut command, start) = (Command::new("mpirun"), Instant::now());
    command.args(["-n", &ranks.to_string()]).arg(std::env::current_exe().unwrap()).env(SCENARIO, scenario);
    // There may be more ranks than cores.
    command.envs(["OMPI_MCA_rmaps_base_oversubscribe", "OMPI_MCA_mpi_yield_when_idle"].map(|name| (name, "1")));
    command.env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    command.env("MPIEXEC_TIMEOUT", DEADLINE.as_secs().to_string()).envs(variables.iter().copied());
    let Output { status, stdout, stderr } = command.output().expect("`mpirun` is on the path");
    assert!(start.elapsed() < DEADLINE, "`{scenario}` hung");
    (status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into())
}

fn main() {
    if let Ok(scenario) = std::env::var(SCENARIO) {
        mpi::run(|world| play(&scenario, world)).unwrap_or_else(|error| panic!("{error}"));
        return assert_refused(mpi::run(|_| Ok(())), &["has been ended"]);
    }
    if std::env::args().any(|argument| argument == "--list") {
        return;
    }
    for device in std::env::var("OFFLOAD_TEST_DEVICES").unwrap_or_else(|_| "cpu".into()).split(',') {
        let opened = Device::open(device).unwrap_or_else(|error| panic!("OFFLOAD_TEST_DEVICES: {error}"));
        let (wanted, threads) = (format!("{} {}", opened.backend(), opened.name()), Device::cpu().info().compute_units);
        for ranks in [1, 2, 6] {
            // The CPU device is named for its threads, and `mpirun` may bind a rank to one core.
            let variables = [("OFFLOAD_DEVICE", device), (DEVICE, &wanted), ("OFFLOAD_THREADS", &threads.to_string())];
            let (has_passed, log) = job("checks", ranks, &variables);
            assert!(has_passed, "{ranks} ranks on {device}:\n{log}");
            println!("{} checks passed with {ranks} ranks on {opened}", CHECKS.len());
        }
    }
    // PoCL can pose as several devices.
    if Device::open("opencl").is_ok_and(|device| device.name().starts_with("pthread")) {
        let (_, log) = job("devices", 3, &[("OFFLOAD_DEVICE", "opencl"), ("POCL_DEVICES", "pthread pthread")]);
        assert!(["0 has opencl:0", "1 has opencl:1", "2 has opencl:0"].iter().all(|fact| log.contains(fact)), "{log}");
    }

    for (scenario, fact) in
        [("failure", "cannot reshape"), ("early end", "the end of `run`"), ("lost message", "never received")]
    {
        let (has_passed, log) = job(scenario, 2, &[("OFFLOAD_DEVICE", "cpu")]);
        assert!(!has_passed && log.contains(fact), "{scenario}:\n{log}");
        println!("a job ends after: {scenario}");
    }
}
