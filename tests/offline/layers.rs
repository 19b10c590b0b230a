//! Each layer of `src/lib.rs` imports only from itself and the layers above it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path()))
            .collect(),
        Err(_) => Vec::from_iter(path.exists().then(|| path.to_owned())),
    }
}

#[test]
fn imports_go_one_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paragraphs = include_str!("../../src/lib.rs").split("\n\n").enumerate();
    let modules = |paragraph: &'static str| {
        paragraph
            .lines()
            .filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'))
    };
    let layers: HashMap<&str, usize> = paragraphs
        .flat_map(|(layer, paragraph)| modules(paragraph).map(move |module| (module, layer)))
        .collect();
    let mut imports = 0;
    for (module, layer) in &layers {
        for file in [
            files(&source.join(module)),
            files(&source.join(format!("{module}.rs"))),
        ]
        .concat()
        {
            for rest in std::fs::read_to_string(&file)
                .unwrap()
                .split("crate::")
                .skip(1)
            {
                let paths = rest.strip_prefix('{').map_or(vec![rest], |group| {
                    group.split('}').next().unwrap().split(',').collect()
                });
                for used in paths.iter().filter_map(|path| {
                    path.trim()
                        .split(|c: char| !c.is_alphanumeric() && c != '_')
                        .next()
                }) {
                    imports += 1;
                    assert!(
                        layers.get(used).is_none_or(|theirs| theirs <= layer),
                        "{} imports {used}",
                        file.display()
                    );
                }
            }
        }
    }
    assert!(
        layers.len() > 20 && imports > 100,
        "the source was not read"
    );
}
