//! `src/` is folders, each of which imports only from those above it in `src/lib.rs`, and no
//! files in it import each other in a circle.

mod imports;

use std::path::{Path, PathBuf};

use self::imports::Imports;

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

#[test]
fn no_files_import_each_other_in_a_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let imports = Imports::read(|file| std::fs::read_to_string(source.join(file)).ok());
    assert!(
        imports.0.len() > 100 && imports.0.values().flatten().count() > 500,
        "the source was not read"
    );
    let circles = imports.circles();
    assert!(
        circles.is_empty(),
        "files of src/ import each other in a circle:\n{}",
        circles.join("\n")
    );
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    const A_AND_B: &[&str] = &["a.rs -> m/b.rs -> a.rs"];
    const B_AND_C: &[&str] = &["m/b.rs -> m/c.rs -> m/b.rs"];
    // In each row `m/b.rs` imports `a.rs` and `m/c.rs`. These are `a.rs`, `m/mod.rs` and `m/c.rs`.
    let table: &[(&str, &str, &str, &[&str])] = &[
        ("", "", "", &[]),
        ("use crate::m::b::B;", "", "", A_AND_B),
        ("use crate::{m::{b::{B as D}}};", "", "", A_AND_B),
        ("use super::m::b::*;", "", "", A_AND_B),
        ("fn f() { crate::m::b::B::new(); }", "", "", A_AND_B),
        ("fn f() { dbg!([crate::m::b::B]); }", "", "", A_AND_B),
        ("#[error(crate::m::b::B)] struct E;", "", "", A_AND_B),
        ("use crate::m::b::{self}; fn f(_: b::B) {}", "", "", A_AND_B),
        ("mod inner { use super::super::m::b::B; }", "", "", A_AND_B),
        ("use crate::m::B;", "pub use b::B;", "", A_AND_B),
        ("use crate::m::b;", "pub use b::b;", "", A_AND_B),
        ("use crate::m::C;", "pub use {b::B, c::C};", "", &[]),
        ("#[cfg(test)] mod t { use crate::m::b::B; }", "", "", &[]),
        ("#[cfg(test)] mod tests;", "", "", &[]),
        ("/// See `crate::m::b::B`.\nstruct A;", "", "", &[]),
        ("", "", "use super::b::B;", B_AND_C),
        ("", "pub use self::b::B;", "use super::B;", B_AND_C),
        ("", "struct M;", "use super::M;", &[]),
        (
            "",
            "struct M(b::B);",
            "use super::M;",
            &["m/b.rs -> m/c.rs -> m/mod.rs -> m/b.rs"],
        ),
    ];
    for (a, m, c, expected) in table {
        let imports = Imports::read(|file| match file {
            "lib.rs" => Some("mod a; mod m;".to_owned()),
            "a.rs" => Some(a.to_string()),
            "m/mod.rs" => Some(format!("mod b; mod c; {m}")),
            "m/b.rs" => Some("use crate::a::A; use super::c::C;".to_owned()),
            "m/c.rs" => Some(c.to_string()),
            _ => None,
        });
        assert_eq!(imports.circles(), *expected, "{a} | {m} | {c}");
    }
}
