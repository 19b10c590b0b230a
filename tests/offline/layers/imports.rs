//! The graph of imports between the files of a crate, without its tests.
//!
//! A file imports the file that defines a name which it uses, whatever re-exports lie between.
//! Declaring or naming a module imports nothing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// For each file, the other files that it imports.
pub struct Imports(pub BTreeMap<String, BTreeSet<String>>);

impl Imports {
    /// Follows the `mod` lines from `lib.rs`. `text` gives a file's content, if there is such a file.
    pub fn read(text: impl Fn(&str) -> Option<String>) -> Self {
        let mut reader = Reader {
            text: &text,
            modules: Modules::default(),
            at: Vec::new(),
        };
        reader.read_file(&["lib.rs".to_owned()]);
        let modules = reader.modules;
        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for (at, module) in &modules.0 {
            let imported = imports.entry(module.file.clone()).or_default();
            for path in &module.paths {
                if let Some(Target::DefinedIn(file)) = modules.resolve(at, path)
                    && file != module.file
                {
                    imported.insert(file.to_owned());
                }
            }
        }
        Self(imports)
    }

    /// A shortest circle through each file that is in one, as `a.rs -> b.rs -> a.rs`.
    pub fn circles(&self) -> Vec<String> {
        let mut shown = BTreeSet::new();
        let mut circles = Vec::new();
        for file in self.0.keys() {
            if !shown.contains(file.as_str())
                && let Some(circle) = self.shortest_circle(file)
            {
                circles.push(circle.join(" -> "));
                shown.extend(circle);
            }
        }
        circles
    }

    fn shortest_circle<'a>(&'a self, start: &'a str) -> Option<Vec<&'a str>> {
        let mut seen = BTreeSet::new();
        let mut routes = VecDeque::from([vec![start]]);
        while let Some(route) = routes.pop_front() {
            for next in self.0.get(*route.last()?).into_iter().flatten() {
                let longer = [&route[..], &[next.as_str()]].concat();
                if next == start {
                    return Some(longer);
                }
                if seen.insert(next) {
                    routes.push_back(longer);
                }
            }
        }
        None
    }
}

/// The segments of a path, such as `["crate", "yaml", "Node"]`.
type Path = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    /// The names that its `use` lines bring in.
    uses: BTreeMap<String, Path>,
    /// Every path that is written in it.
    paths: Vec<Path>,
}

/// Each module by its path from the crate's root.
#[derive(Default)]
struct Modules(BTreeMap<Path, Module>);

enum Target<'a> {
    Module(Path),
    DefinedIn(&'a str),
}

impl Modules {
    /// What a path that is written in the module `from` names; `None` for another crate's.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Target<'_>> {
        let mut at = from.to_vec();
        for (position, name) in path.iter().enumerate() {
            let module = &self.0[&at];
            let child = [&at[..], std::slice::from_ref(name)].concat();
            let is_child = self.0.contains_key(&child);
            // After `mod add; pub use add::add;`, only the last segment can be the function.
            let is_last = position + 1 == path.len();
            let used = module.uses.get(name).filter(|used| match is_child {
                true => is_last,
                false => used[0] != *name,
            });
            match (name.as_str(), used) {
                ("crate", _) => at.clear(),
                ("self", _) => {}
                ("super", _) => at.truncate(at.len() - 1),
                (_, Some(used)) => match self.resolve(&at, used)? {
                    Target::Module(module) => at = module,
                    defined => return Some(defined),
                },
                _ if is_child => at = child,
                _ if position == 0 => return None,
                _ => return Some(Target::DefinedIn(&module.file)),
            }
        }
        Some(Target::Module(at))
    }
}

struct Reader<'a> {
    text: &'a dyn Fn(&str) -> Option<String>,
    modules: Modules,
    at: Path,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.0.entry(self.at.clone()).or_default()
    }

    fn read_file(&mut self, candidates: &[String]) {
        let (file, text) = candidates
            .iter()
            .find_map(|file| Some((file, (self.text)(file)?)))
            .unwrap_or_else(|| panic!("cannot read any of {candidates:?}"));
        self.module().file = file.clone();
        self.visit_file(&syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}")));
    }

    fn read_use(&mut self, mut path: Path, tree: &syn::UseTree) {
        let (name, rename) = match tree {
            syn::UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.read_use(path, &it.tree);
            }
            syn::UseTree::Group(it) => {
                for tree in &it.items {
                    self.read_use(path.clone(), tree);
                }
                return;
            }
            syn::UseTree::Glob(_) => ("*".to_owned(), None),
            syn::UseTree::Name(it) => (it.ident.to_string(), None),
            syn::UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
        };
        let known_as = match name.as_str() {
            "self" => path.last().unwrap().clone(),
            _ => name.clone(),
        };
        path.push(name);
        let module = self.module();
        module.uses.insert(rename.unwrap_or(known_as), path.clone());
        module.paths.push(path);
    }

    /// The arguments of a macro or an attribute have no syntax tree, so paths are picked from tokens.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let mut path = Path::new();
        let mut continues = false;
        for token in tokens {
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => {
                    continues |= it.spacing() == Spacing::Joint;
                    continue;
                }
                TokenTree::Ident(name) if continues => path.push(name.to_string()),
                TokenTree::Ident(name) => {
                    let ended = std::mem::replace(&mut path, vec![name.to_string()]);
                    self.note(ended);
                }
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                _ => {}
            }
            continues = false;
        }
        self.note(path);
    }

    /// A name on its own is a local one, or is counted at its `use` line.
    fn note(&mut self, path: Path) {
        if path.len() > 1 {
            self.module().paths.push(path);
        }
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|it| {
        it.path().is_ident("cfg") && it.parse_args::<syn::Ident>().is_ok_and(|it| it == "test")
    })
}

impl<'ast> Visit<'ast> for Reader<'_> {
    fn visit_item_mod(&mut self, item: &'ast syn::ItemMod) {
        if is_for_tests(&item.attrs) {
            return;
        }
        let file = self.module().file.clone();
        self.at.push(item.ident.to_string());
        if item.content.is_some() {
            self.module().file = file;
            visit::visit_item_mod(self, item);
        } else {
            let stem = self.at.join("/");
            self.read_file(&[format!("{stem}.rs"), format!("{stem}/mod.rs")]);
        }
        self.at.pop();
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.read_use(Path::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.note(
            path.segments
                .iter()
                .map(|it| it.ident.to_string())
                .collect(),
        );
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &'ast TokenStream) {
        self.read_tokens(tokens.clone());
    }
}
