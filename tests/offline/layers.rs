//! `src/` is folders, each of which imports only from those above it in `src/lib.rs`.

use std::path::{Path, PathBuf};

fn files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn imports_go_one_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lines = include_str!("../../src/lib.rs").lines();
    let folders: Vec<&str> = lines
        .filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    let mut imports = 0;
    for (position, folder) in folders.iter().enumerate() {
        assert!(source.join(folder).is_dir(), "{folder} is a loose module");
        for file in files(&source.join(folder)) {
            for path in std::fs::read_to_string(&file)
                .unwrap()
                .split("crate::")
                .skip(1)
            {
                let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                imports += 1;
                assert!(
                    folders[..=position].contains(&used),
                    "{} imports {used:?}",
                    file.display()
                );
            }
        }
    }
    assert!(
        folders.len() > 10 && imports > 100,
        "the source was not read"
    );
}
