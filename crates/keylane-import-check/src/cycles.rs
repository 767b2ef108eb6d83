//! Finds import cycles among each module and its children.
//!
//! A dependency between two files counts as an edge between their ancestors just below the lowest common one. Two
//! directories that use each other are therefore a cycle, even if no pair of their files is.

use std::collections::BTreeMap;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::module_tree::{ModuleId, ModuleTree, ReferenceKind, get_ancestry};
use crate::resolver::{Definition, Dependency};

const MAX_LOCATIONS_PER_EDGE: usize = 4;

/// A module that uses another, and that other module.
type Edge = (ModuleId, ModuleId);

/// Returns a message for each strongly connected component, with the paths that cause its edges.
pub(crate) fn find_cycles(tree: &ModuleTree, dependencies: &[Dependency<'_>]) -> Vec<String> {
    let mut edges = BTreeMap::<Edge, Vec<&Dependency<'_>>>::new();
    for dependency in dependencies {
        if let Some(edge) = get_edge(tree, dependency) {
            edges.entry(edge).or_default().push(dependency);
        }
    }
    let graph = DiGraphMap::<ModuleId, ()>::from_edges(edges.keys());
    let mut messages = Vec::new();
    for component in tarjan_scc(&graph).into_iter().filter(|component| component.len() > 1) {
        let mut lines = vec!["import cycle:".to_owned()];
        for ((from, to), causes) in &edges {
            if component.contains(from) && component.contains(to) {
                lines.push(format!("  {} -> {} ({} references)", tree[*from].path, tree[*to].path, causes.len()));
                let examples = causes.iter().take(MAX_LOCATIONS_PER_EDGE);
                lines.extend(examples.map(|cause| format!("      {}", cause.format_location(tree))));
            }
        }
        messages.push(lines.join("\n"));
    }
    messages
}

/// Returns `None` for a dependency within one file, on another crate, or in a parent's re-export of a descendant's item.
fn get_edge(tree: &ModuleTree, dependency: &Dependency<'_>) -> Option<Edge> {
    let Definition::ItemIn(target) = dependency.definition else { return None };
    let (source_ancestry, target_ancestry) = (get_ancestry(tree, dependency.source), get_ancestry(tree, target));
    let common_depth = source_ancestry.iter().zip(&target_ancestry).take_while(|(left, right)| left == right).count();
    let common_ancestor = source_ancestry[common_depth - 1];
    let from = source_ancestry.get(common_depth).copied().unwrap_or(common_ancestor);
    let to = target_ancestry.get(common_depth).copied().unwrap_or(common_ancestor);
    let is_parent_reexport = from == common_ancestor && dependency.reference.kind == ReferenceKind::Reexport;
    (from != to && !is_parent_reexport).then_some((from, to))
}
