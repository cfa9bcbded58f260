//! Matrix Market's text as it is written, mangled and cut, and an exchange of files and results with SciPy.

use std::fs;

use offload_array::prelude::*;
use offload_array::sparse::{Csr, Field};

use super::entries::{Entries, down};
use crate::process::Scratch;
use crate::support::{Outcome, assert_refused, cost_of, each_device, each_device_alone};

fn load(stream: &Stream, text: impl AsRef<[u8]>) -> Outcome<offload_array::Result<Csr<Complex32>>> {
    let scratch = Scratch::new()?;
    fs::write(scratch.0.join("m.mtx"), text)?;
    Ok(Csr::load(stream, scratch.0.join("m.mtx")))
}

fn file(kind: &str, lines: &str) -> String {
    format!("%%MatrixMarket matrix {kind}\n{}\n", lines.replace("; ", "\n"))
}

#[test]
fn each_kind_of_text_is_read_and_written() {
    let (o, i) = (Complex64::ONE, Complex64::I);
    let kinds = [
        ("coordinate real general", Field::Real, "2 2 2; 1 2 0.5; 2 2 -3.0", [0.0 * o, 0.5 * o, 0.0 * o, -3.0 * o]),
        ("coordinate real symmetric", Field::Real, "2 2 2; 1 1 4.0; 2 1 0.5", [4.0 * o, 0.5 * o, 0.5 * o, 0.0 * o]),
        ("coordinate integer skew-symmetric", Field::Integer, "2 2 1; 2 1 -7", [0.0 * o, 7.0 * o, -7.0 * o, 0.0 * o]),
        ("coordinate complex hermitian", Field::Complex, "2 2 2; 2 1 1.0 1.0; 2 2 1.0 0.0", [0.0 * o, o - i, o + i, o]),
        ("coordinate complex symmetric", Field::Complex, "2 2 2; 1 1 0.0 1.0; 2 1 0.0 1.0", [i, i, i, 0.0 * o]),
        ("coordinate pattern symmetric", Field::Pattern, "2 2 2; 1 1; 2 1", [o, o, o, 0.0 * o]),
        ("coordinate pattern general", Field::Pattern, "2 2 1; 1 2", [0.0 * o, o, 0.0 * o, 0.0 * o]),
    ];
    each_device(|stream| {
        let scratch = Scratch::new()?;
        for (kind, field, lines, expected) in kinds {
            let matrix = load(stream, file(kind, lines))??;
            assert_eq!(down(&matrix.to_dense())?, expected, "{kind}");
            matrix.save_matrix_market(scratch.0.join("saved"), field)?;
            assert_eq!(fs::read_to_string(scratch.0.join("saved"))?, file(kind, lines));
        }
        for (kind, lines, expected) in [
            ("array real general", "2 2; 1; 0; 3; 4", [1.0, 3.0, 0.0, 4.0]),
            ("array integer symmetric", "2 2; 1; 2; 0", [1.0, 2.0, 2.0, 0.0]),
            ("array real skew-symmetric", "2 2; 5", [0.0, -5.0, 5.0, 0.0]),
            ("coordinate real skew-symmetric", "2 2 1; 1 2 5", [0.0, 5.0, -5.0, 0.0]),
            ("coordinate complex hermitian", "2 2 1; 2 2 41 8.6E-19", [0.0, 0.0, 0.0, 41.0]),
            ("coordinate real general", "2 2 2; 2 1 5; 2 1 1", [0.0, 0.0, 6.0, 0.0]),
        ] {
            let matrix = load(stream, file(kind, lines))??;
            assert_eq!(matrix.to_dense().re().to_vec()?, expected, "{kind}");
            assert_eq!(matrix.nnz(), expected.iter().filter(|&&own| own != 0.0).count());
        }
        Ok(())
    });
}

#[test]
fn text_as_people_save_it_gives_the_same_matrix() {
    let clean = file("coordinate real general", "% sizes; 3 2 3; 1 2 150.0; 3 1 -0.25; 2 2 0");
    let variants = [
        clean.replace('\n', "\r\n"),
        clean.replace(' ', "\t"),
        clean.replace(' ', "   ").replace('\n', " \n\n  "),
        clean.to_uppercase(),
        clean.to_lowercase(),
        clean.trim_end().into(),
        format!("\u{feff}\n{clean}% the end\n"),
        clean.replace("%%", "%").replace("real", "double"),
        clean.replace("150.0", "+1.5D+02 % a note").replace("-0.25", "-.25d0").replace("2 2 0", "+2 02 0.1-300"),
        clean.replace("150.0", "15.E1").replace("\n3 1", "\n% between\n3 1"),
    ];
    let latin = clean.bytes().map(|byte| if byte == b'z' { 0xe9 } else { byte }).collect();
    let expected = Entries::new([3, 2], [(0, 1, 150.0.into()), (2, 0, (-0.25).into()), (1, 1, 0.0.into())]);
    each_device(|stream| {
        for text in variants.iter().map(|own| own.as_bytes()).chain([Vec::as_slice(&latin)]) {
            assert_eq!(Entries::of(&load(stream, text)??)?, expected, "{}", text.escape_ascii());
        }
        Ok(())
    });
}

#[test]
fn wrong_text_is_refused_by_its_line_before_the_device_is_used() {
    let general = |lines| file("coordinate real general", lines);
    let refusals: [(String, &[&str]); 22] = [
        (String::new(), &["empty"]),
        ("2 2 1\n1 1 1\n".into(), &["line 1", "banner"]),
        (file("coordinate real", "1 1 0"), &["line 1", "nothing", "skew-symmetric"]),
        (file("coordinate rael general", "1 1 0"), &["line 1", "rael"]),
        (general("% only this"), &["line 2", "before its sizes"]),
        (general("2 2"), &["line 2", "rows, columns, entries"]),
        (general("2 -2 1"), &["line 2", "\"-2\"", "columns"]),
        (general("5000000000 2 0"), &["line 2", "limit"]),
        (general("9 9 99999999999999; 1 1 1"), &["line 2", "99999999999999 entries", "bytes"]),
        (file("array real general", "4000000000 4000000000; 1"), &["line 2", "bytes"]),
        (general("2 2 3; 1 1 1; ; 2 2 1"), &["line 5", "2 of the 3", "line 2"]),
        (general("2 2 1; 1 1 1; 2 2 1"), &["line 4", "only 1"]),
        (general("2 2 1; 0 1 1"), &["line 3", "row is \"0\"", "1 to 2"]),
        (general("3 2 1; 1 3 1"), &["line 3", "column is \"3\"", "1 to 2"]),
        (general("2 2 1; 1 1 1,5"), &["line 3", "\"1,5\" is not a number"]),
        (general("2 2 1; 1 1 1 2"), &["line 3", "row, column, value"]),
        (general("2 2 1; 1 1 1e39"), &["line 3", "too large"]),
        (file("coordinate integer general", "2 2 1; 1 1 1.5"), &["line 3", "integer"]),
        (file("coordinate real symmetric", "2 3 0"), &["line 2", "square"]),
        (file("coordinate real symmetric", "2 2 2; 1 2 1; 2 1 1"), &["line 4", "mirrors line 3"]),
        (file("coordinate real skew-symmetric", "2 2 1; 2 2 1"), &["line 3", "diagonal"]),
        (file("coordinate complex hermitian", "2 2 1; 2 2 1 1"), &["line 3", "real diagonal"]),
    ];
    each_device_alone(|stream| {
        for (text, facts) in &refusals {
            let cost = cost_of(stream, || load(stream, text).map(|outcome| assert_refused(outcome, facts)))?;
            assert_eq!(cost.extra_bytes, 0);
        }
        assert_refused(load(stream, "%".repeat(2 << 20))?, &["m.mtx", "line 1", "1048576 bytes"]);
        Ok(())
    });
}

#[test]
fn saving_keeps_every_value_or_changes_nothing() {
    each_device(|stream| {
        let scratch = Scratch::new()?;
        let values = [0.1, -0.0, f32::MAX, f32::MIN_POSITIVE, f32::NEG_INFINITY, 7.038531e-26];
        let matrix = Csr::from_parts([3, 9], &[0, 0, 6, 6], &[0, 1, 2, 3, 4, 7], &stream.array(&values)?)?;
        let empty = Csr::from_dense(&stream.zeros::<f32>([0, 2])?)?;
        for name in ["m.MTX", "m.npz"].into_iter().take(if cfg!(feature = "npy") { 2 } else { 1 }) {
            let path = scratch.0.join(name);
            for own in [&empty, &matrix] {
                own.save(&path)?;
                assert_eq!(Entries::of(&Csr::<f32>::load(stream, &path)?)?, Entries::of(own)?);
            }
            assert_refused(matrix.save_matrix_market(&path, Field::Integer), &["Integer", "0.1", "[1, 0]"]);
            assert_eq!(Csr::<f32>::load(stream, &path)?.nnz(), 6);
            matrix.with_values(&matrix.values().cast::<Complex32>()).save(&path)?;
            assert_refused(Csr::<f32>::load(stream, &path), &[name, "complex numbers, not f32"]);
        }
        assert_refused(matrix.save(scratch.0.join("m.txt")), &["m.txt", ".mtx or .npz"]);
        assert_refused(Csr::<f32>::load(stream, scratch.0.join("m.txt")), &["m.txt"]);
        Ok(())
    });
}

#[cfg(feature = "npy")]
#[test]
#[ignore = "needs python3 with NumPy and SciPy"]
fn scipy_reads_our_files_and_agrees_with_our_results() {
    use offload_array::sparse::Krylov;

    each_device(crate::support::in_f64(|stream| {
        let scratch = Scratch::new()?;
        let scipy = |step: &str| -> Outcome<String> {
            let mut python = std::process::Command::new("python3");
            let output = python.args(["-c", include_str!("exchange.py"), step]).current_dir(&scratch.0).output()?;
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(String::from_utf8(output.stdout)?)
        };
        for name in scipy("write")?.lines() {
            let (matrix, beside) =
                (Csr::<Complex64>::load(stream, scratch.0.join(name))?, |end| scratch.0.join(format!("{name}.{end}")));
            matrix.save(beside("mtx"))?;
            (&matrix * 2.0 - matrix.t()).save(beside("npz"))?;
            matrix.dot(stream.load_npy(scratch.0.join("x.npy"))?).save_npy(beside("npy"))?;
        }
        let load = |name| Csr::<f64>::load(stream, scratch.0.join(name));
        assert_refused(Csr::<f32>::load(stream, scratch.0.join("huge.npz")), &["too large for f32"]);
        assert_refused(load("dia.npz"), &["\"dia\"", "tocsr"]);
        assert_refused(load("stray.npz"), &["stray.npz", "index 7", "rows"]);
        assert_refused(load("short.npz"), &["short.npz", "2 columns need 3 starts"]);
        assert_refused(load("uneven.npz"), &["uneven.npz", "1 rows and 2 columns"]);
        let (matrix, b) = (load("system.npz")?, stream.ones(400)?);
        let (solver, operator) = (Krylov::new(1e-8, 999), |x: &OffloadArray<f64>| matrix.dot(x));
        let solved = [solver.cg(operator, &b)?, solver.bicgstab(operator, &b)?, solver.gmres(operator, &b)?];
        for (name, own) in ["cg", "bicgstab", "gmres"].iter().zip(solved) {
            let archive = offload_array::NpzWriter::create(scratch.0.join(format!("{name}.npz")))?;
            archive.with_array("x", &own.x)?.with_array("steps", &stream.full((), own.steps as i64)?)?.finish()?;
        }
        scipy("check").map(drop)
    }));
}
