//! Parses a crate's source files into a [`ModuleTree`].

use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, ImplItem, Item, ItemUse, Meta, Token, UseTree, Visibility};

use crate::module_tree::{Module, ModuleId, ModuleTree, Reference, ReferenceKind};

pub(crate) fn parse_crate(root_file: &Path) -> Result<ModuleTree> {
    let mut tree = ModuleTree::new();
    let root = Module { path: "crate".to_owned(), file: root_file.to_owned(), ..Module::default() };
    add_module(&mut tree, root, &parse_file(root_file)?, &root_file.with_file_name(""))?;
    Ok(tree)
}

fn parse_file(file: &Path) -> Result<Vec<Item>> {
    let source = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(syn::parse_file(&source).with_context(|| format!("cannot parse {}", file.display()))?.items)
}

/// Adds `module`, which consists of `items`, and its descendants, whose files are in `directory`.
fn add_module(tree: &mut ModuleTree, module: Module, items: &[Item], directory: &Path) -> Result<ModuleId> {
    let id = tree.len();
    tree.push(module);
    for item in items {
        let (attributes, name) = get_attributes_and_name(item);
        if is_test_only(attributes) {
            continue;
        }
        let Item::Mod(declaration) = item else {
            tree[id].item_names.extend(name.map(Ident::to_string));
            PathCollector(&mut tree[id]).visit_item(item);
            continue;
        };
        let name = declaration.ident.to_string();
        let child_directory = directory.join(&name);
        let (file, child_items) = match &declaration.content {
            Some((_, inline_items)) => (tree[id].file.clone(), inline_items),
            None => {
                let flat_file = child_directory.with_extension("rs");
                let file = if flat_file.exists() { flat_file } else { child_directory.join("mod.rs") };
                (file.clone(), &parse_file(&file)?)
            }
        };
        let child = Module { path: format!("{}::{name}", tree[id].path), file, parent: Some(id), ..Module::default() };
        let child_id = add_module(tree, child, child_items, &child_directory)?;
        tree[id].children.insert(name, child_id);
    }
    Ok(id)
}

fn get_attributes_and_name(item: &Item) -> (&[Attribute], Option<&Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Mod(item) => (&item.attrs, Some(&item.ident)),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

/// Whether `attributes` contain `#[cfg(test)]` or `#[cfg(all(test, ..))]`.
fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut cfg_attributes = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    cfg_attributes.any(|attribute| attribute.parse_args().is_ok_and(|predicate| requires_test(&predicate)))
}

fn requires_test(predicate: &Meta) -> bool {
    match predicate {
        Meta::List(list) if list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|operands| operands.iter().any(requires_test)),
        _ => predicate.path().is_ident("test"),
    }
}

/// Records the imports and references of the visited items. A `use` in a function counts for the whole module.
struct PathCollector<'a>(&'a mut Module);

impl PathCollector<'_> {
    fn add_reference(&mut self, path: &[&Ident], kind: ReferenceKind) {
        if let Some(last) = path.last() {
            self.0.references.push(Reference { segments: to_strings(path), line: last.span().start().line, kind });
        }
    }

    fn add_use_tree(&mut self, prefix: &[&Ident], tree: &UseTree, kind: ReferenceKind) {
        let (name, alias) = match tree {
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(&leaf.rename)),
            UseTree::Path(path) => {
                return self.add_use_tree(&[prefix, &[&path.ident]].concat(), &path.tree, kind);
            }
            UseTree::Glob(_) => {
                self.0.glob_imports.push(to_strings(prefix));
                return self.add_reference(prefix, kind);
            }
            UseTree::Group(group) => {
                for subtree in &group.items {
                    self.add_use_tree(prefix, subtree, kind);
                }
                return;
            }
        };
        let path = if name == "self" { prefix.to_vec() } else { [prefix, &[name]].concat() };
        if let Some(bound_name) = alias.or(path.last().copied()) {
            self.0.imports.push((bound_name.to_string(), to_strings(&path)));
        }
        self.add_reference(&path, kind);
    }

    /// Records each `a::b::c` in a macro's tokens, which have no syntax tree. An identifier after `.` is not a path.
    fn add_macro_paths(&mut self, stream: TokenStream) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut remaining = tokens.as_slice();
        while let [token, tail @ ..] = remaining {
            remaining = tail;
            match token {
                TokenTree::Group(group) => self.add_macro_paths(group.stream()),
                TokenTree::Punct(punctuation) if punctuation.as_char() == '.' => {
                    if let [TokenTree::Ident(_) | TokenTree::Punct(_), tail @ ..] = remaining {
                        remaining = tail;
                    }
                }
                TokenTree::Ident(first) => {
                    let mut path = vec![first];
                    while let [TokenTree::Punct(left), TokenTree::Punct(right), TokenTree::Ident(next), tail @ ..] =
                        remaining
                        && [left.as_char(), right.as_char()] == [':', ':']
                    {
                        path.push(next);
                        remaining = tail;
                    }
                    self.add_reference(&path, ReferenceKind::Code);
                }
                _ => {}
            }
        }
    }
}

impl<'ast> Visit<'ast> for PathCollector<'_> {
    fn visit_item_use(&mut self, item: &'ast ItemUse) {
        let kind = match item.vis {
            Visibility::Inherited => ReferenceKind::Import,
            _ => ReferenceKind::Reexport,
        };
        self.add_use_tree(&[], &item.tree, kind);
    }

    fn visit_impl_item(&mut self, item: &'ast ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_test_only(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_attribute(&mut self, attribute: &'ast Attribute) {
        // A single identifier, such as `doc` or `error`, must not resolve to an item with the same name.
        if attribute.path().get_ident().is_none() {
            self.visit_path(attribute.path());
        }
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.add_reference(
            &path.segments.iter().map(|segment| &segment.ident).collect::<Vec<_>>(),
            ReferenceKind::Code,
        );
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &'ast syn::Macro) {
        self.visit_path(&invocation.path);
        self.add_macro_paths(invocation.tokens.clone());
    }
}

fn to_strings(path: &[&Ident]) -> Vec<String> {
    path.iter().map(ToString::to_string).collect()
}
