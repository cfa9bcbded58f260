//! Holds the source to the table in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

/// The top-level modules that the table's first column names, from the highest on.
fn layers(root: &Path) -> Vec<String> {
    let manual = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let cells = manual.lines().filter(|line| line.starts_with("| `src/")).filter_map(|line| line.split('|').nth(1));
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    names.map(|name| name.trim_start_matches("src/").trim_end_matches('/').trim_end_matches(".rs").into()).collect()
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files(entry.unwrap().path())).collect()
}

#[test]
fn imports_point_down_the_table() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let layers = layers(root);
    for entry in fs::read_dir(root.join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if ["lib", "tests"].contains(&&*name) {
            continue;
        }
        let place =
            layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("the table lacks `{name}`"));
        for file in files(path) {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path in code.flat_map(|line| line.split("crate::").skip(1)) {
                let module = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(!layers[..place].iter().any(|above| above == module), "{} uses `{module}`", file.display());
            }
        }
    }
}
