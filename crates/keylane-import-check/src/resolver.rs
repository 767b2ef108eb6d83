//! Resolves each path, through imports and re-exports, to the module or external crate that defines its item.

use crate::module_tree::{CRATE_ROOT, ModuleId, ModuleTree, Reference, ReferenceKind};

/// What a path refers to.
pub(crate) enum Definition {
    Module(ModuleId),
    /// An item that this module defines.
    ItemIn(ModuleId),
    /// An item of the crate with this name.
    ExternalCrate(String),
}

/// A reference in the module `source`, and what it resolves to.
pub(crate) struct Dependency<'a> {
    pub source: ModuleId,
    pub reference: &'a Reference,
    pub definition: Definition,
}

impl Dependency<'_> {
    /// Returns `file:line: path`.
    pub(crate) fn format_location(&self, tree: &ModuleTree) -> String {
        let Reference { segments, line, .. } = self.reference;
        format!("{}:{line}: {}", tree[self.source].file.display(), segments.join("::"))
    }
}

pub(crate) fn resolve_dependencies(tree: &ModuleTree) -> Vec<Dependency<'_>> {
    let mut resolver = Resolver { tree, active_lookups: Vec::new() };
    let mut dependencies = Vec::new();
    for (source, module) in tree.iter().enumerate() {
        for reference in &module.references {
            let mut definitions = resolver.resolve_path(source, &reference.segments);
            // A single unknown identifier is a local variable or a prelude item in code, but a crate in a `use`.
            if definitions.is_empty() && reference.kind != ReferenceKind::Code {
                definitions.push(Definition::ExternalCrate(reference.segments[0].clone()));
            }
            for definition in definitions {
                dependencies.push(Dependency { source, reference, definition });
            }
        }
    }
    dependencies
}

struct Resolver<'a> {
    tree: &'a ModuleTree,
    /// The lookups in progress. Repeating one would recurse forever, as with two modules that glob-import each other.
    active_lookups: Vec<(ModuleId, &'a str)>,
}

impl<'a> Resolver<'a> {
    /// Returns several definitions if the path names, for example, both a module and a function.
    fn resolve_path(&mut self, scope: ModuleId, segments: &'a [String]) -> Vec<Definition> {
        let Some((first, tail)) = segments.split_first() else { return Vec::new() };
        let mut definitions = self.look_up_name(scope, first);
        if definitions.is_empty() && !tail.is_empty() {
            return vec![Definition::ExternalCrate(first.clone())];
        }
        for segment in tail {
            let module = definitions.iter().find_map(|definition| match definition {
                Definition::Module(id) => Some(*id),
                _ => None,
            });
            // After a type or an external crate, the remaining segments do not change the defining module.
            let Some(module) = module else { break };
            definitions = self.look_up_name(module, segment);
            if definitions.is_empty() {
                // The crate compiles, so a macro invocation in `module` defines the item.
                definitions.push(Definition::ItemIn(module));
            }
        }
        definitions
    }

    fn look_up_name(&mut self, scope: ModuleId, name: &'a str) -> Vec<Definition> {
        let module = &self.tree[scope];
        let named_module = match name {
            "crate" => Some(CRATE_ROOT),
            "self" => Some(scope),
            "super" => module.parent,
            _ => module.children.get(name).copied(),
        };
        let mut definitions = Vec::from_iter(named_module.map(Definition::Module));
        if module.item_names.contains(name) {
            definitions.push(Definition::ItemIn(scope));
        }
        if self.active_lookups.contains(&(scope, name)) {
            return definitions;
        }
        self.active_lookups.push((scope, name));
        for (_, path) in module.imports.iter().filter(|(bound_name, _)| bound_name == name) {
            definitions.extend(self.resolve_path(scope, path));
        }
        if definitions.is_empty() {
            definitions = self.look_up_in_glob_imports(scope, name);
        }
        self.active_lookups.pop();
        definitions
    }

    fn look_up_in_glob_imports(&mut self, scope: ModuleId, name: &'a str) -> Vec<Definition> {
        let mut definitions = Vec::new();
        for path in &self.tree[scope].glob_imports {
            for glob_source in self.resolve_path(scope, path) {
                if let Definition::Module(id) = glob_source {
                    definitions.extend(self.look_up_name(id, name));
                }
            }
        }
        definitions
    }
}
