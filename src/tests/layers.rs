//! Holds the imports to the table in `docs/architecture.md`, and keeps circles out of the pipeline.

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

/// The files of one folder that a file imports from. A folder inside it counts as one file.
fn siblings(text: &str, folder: &str, depth: usize, names: &[String]) -> Vec<String> {
    let prefixes = [format!("crate::{folder}::"), format!("use {}", "super::".repeat(depth))];
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    let paths = prefixes.iter().flat_map(|prefix| code.split(prefix.as_str()).skip(1));
    let firsts = paths.map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().to_owned());
    firsts.inspect(|name| assert!(names.contains(name), "`{name}` is imported through {folder}/mod.rs")).collect()
}

#[test]
fn the_files_of_the_pipeline_import_each_other_in_no_circle() {
    for folder in ["failure", "graph", "plan", "exec", "handle"] {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder);
        let parts = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path());
        let parts = Vec::from_iter(parts.filter(|part| !part.ends_with("mod.rs")));
        let names = Vec::from_iter(parts.iter().map(|part| part.file_stem().unwrap().to_str().unwrap().to_owned()));
        let imports = |part: &PathBuf| {
            let texts = files(part.clone()).into_iter().map(|file| (fs::read_to_string(&file).unwrap(), file));
            let depth = |file: &Path| 1 + usize::from(part.is_dir() && !file.ends_with("mod.rs"));
            Vec::from_iter(texts.flat_map(|(text, file)| siblings(&text, folder, depth(&file), &names)))
        };
        // Files that import none of those left are taken away, until only circles are left.
        let mut left = Vec::from_iter(names.iter().zip(parts.iter().map(imports)));
        assert!(left.iter().any(|(_, imported)| !imported.is_empty()));
        while let Some(place) = left.iter().position(|(_, own)| left.iter().all(|(name, _)| !own.contains(name))) {
            left.remove(place);
        }
        assert!(left.is_empty(), "{folder}: {left:?}");
    }
}
