//! A crate's modules, with the names that each one defines, imports and references.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// An index into a [`ModuleTree`].
pub(crate) type ModuleId = usize;

/// Every module of one crate.
pub(crate) type ModuleTree = Vec<Module>;

pub(crate) const CRATE_ROOT: ModuleId = 0;

#[derive(Default)]
pub(crate) struct Module {
    /// The full path, such as `crate::runtime::state`.
    pub path: String,
    /// An inline module has its parent's file.
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub children: BTreeMap<String, ModuleId>,
    /// The names of the items that it defines, other than modules.
    pub item_names: BTreeSet<String>,
    /// The name that each `use` binds, and its path.
    pub imports: Vec<(String, Vec<String>)>,
    /// The path before the `*` of each glob import.
    pub glob_imports: Vec<Vec<String>>,
    pub references: Vec<Reference>,
}

/// A path in a `use` declaration, in code, or in a macro's tokens.
pub(crate) struct Reference {
    pub segments: Vec<String>,
    pub line: usize,
    pub kind: ReferenceKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReferenceKind {
    Code,
    Import,
    /// A `use` with a visibility, such as `pub use` or `pub(crate) use`.
    Reexport,
}

/// Returns the modules from the crate root down to `id`. Inline modules are omitted: they count as part of their file.
pub(crate) fn get_ancestry(tree: &ModuleTree, id: ModuleId) -> Vec<ModuleId> {
    let mut ancestry: Vec<_> = std::iter::successors(Some(id), |&id| tree[id].parent).collect();
    ancestry.reverse();
    ancestry.dedup_by_key(|id| &tree[*id].file);
    ancestry
}
