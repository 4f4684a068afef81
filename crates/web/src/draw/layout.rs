//! Where a graph's nodes go. The library orders each connected part; this sets the parts out on a page.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rust_sugiyama::configure::{Config, RankingType};

pub const NODE_WIDTH: f64 = 196.0;
pub const NODE_HEIGHT: f64 = 40.0;
const COLUMN_GAP: f64 = 56.0;
const ROW_GAP: f64 = 10.0;
const PART_GAP: f64 = 28.0;
/// The library puts a node of its own on each level that an edge crosses, so longer edges are only drawn.
const LONGEST_EDGE: usize = 3;
/// Each further parent adds little to the order and much to its cost.
const MOST_PARENTS: usize = 8;
/// Of a page's width to its height.
const PAGE_SHAPE: f64 = 1.9;
const KEPT_LAYOUTS: usize = 8;

/// For each node, the places of its parents.
pub type Shape = Vec<Vec<usize>>;

#[derive(Default)]
pub struct Layout {
    /// The top left corner of each node.
    pub corners: Vec<(f64, f64)>,
    pub width: f64,
    pub height: f64,
}

/// A page that refreshes asks for the same shape every second.
#[derive(Default)]
pub struct Layouts(Mutex<VecDeque<(Shape, Arc<Layout>)>>);

impl Layouts {
    pub async fn of(&self, shape: &Shape) -> Arc<Layout> {
        if let Some((_, layout)) = self.0.lock().iter().find(|(known, _)| known == shape) {
            return layout.clone();
        }
        let own = shape.clone();
        let layout = Arc::new(tokio::task::spawn_blocking(move || lay_out(&own)).await.unwrap_or_default());
        let mut kept = self.0.lock();
        kept.push_front((shape.clone(), layout.clone()));
        kept.truncate(KEPT_LAYOUTS);
        layout
    }
}

/// The length of the longest path to each node.
fn levels(shape: &Shape) -> Vec<usize> {
    let mut children = vec![Vec::new(); shape.len()];
    shape
        .iter()
        .enumerate()
        .for_each(|(child, parents)| parents.iter().for_each(|parent| children[*parent].push(child)));
    let (mut levels, mut unseen) = (vec![0; shape.len()], shape.iter().map(Vec::len).collect::<Vec<_>>());
    let mut ready: Vec<usize> = (0..shape.len()).filter(|node| unseen[*node] == 0).collect();
    while let Some(node) = ready.pop() {
        for child in children[node].iter().copied() {
            levels[child] = levels[child].max(levels[node] + 1);
            unseen[child] -= 1;
            ready.extend((unseen[child] == 0).then_some(child));
        }
    }
    levels
}

fn lay_out(shape: &Shape) -> Layout {
    let levels = levels(shape);
    let mut edges = Vec::new();
    for (child, parents) in shape.iter().enumerate() {
        let mut near: Vec<usize> =
            parents.iter().copied().filter(|parent| levels[child] - levels[*parent] <= LONGEST_EDGE).collect();
        near.sort_by_key(|parent| std::cmp::Reverse(levels[*parent]));
        edges.extend(near.into_iter().take(MOST_PARENTS).map(|parent| (parent as u32, child as u32)));
    }
    // The library's levels run down the page, and ours across it.
    let vertices: Vec<_> = (0..shape.len() as u32).map(|node| (node, (NODE_HEIGHT, NODE_WIDTH))).collect();
    let config = Config {
        vertex_spacing: ROW_GAP,
        dummy_vertices: false,
        transpose: false,
        ranking_type: RankingType::Up,
        ..Config::default()
    };
    let mut parts: Vec<Vec<(usize, f64)>> = (rust_sugiyama::from_vertices_and_edges(&vertices, &edges, &config)
        .into_iter())
    .map(|(nodes, ..)| {
        nodes.into_iter().filter(|(node, _)| *node < shape.len()).map(|(node, (across, _))| (node, across)).collect()
    })
    .collect();
    parts.sort_by_key(|part| part.iter().map(|(node, _)| *node).min());
    parts.iter_mut().for_each(|part| separate(part, &levels));

    let left = |node: usize| levels[node] as f64 * (NODE_WIDTH + COLUMN_GAP);
    let size = |part: &[(usize, f64)]| {
        part.iter().fold((0.0, 0.0), |(width, height): (f64, f64), (node, top)| {
            (width.max(left(*node) + NODE_WIDTH), height.max(top + NODE_HEIGHT))
        })
    };
    let area: f64 =
        parts.iter().map(|part| size(part)).map(|(width, height)| (width + 2.0 * PART_GAP) * (height + PART_GAP)).sum();
    let page_height = (area / PAGE_SHAPE).sqrt().max(12.0 * NODE_HEIGHT);
    let mut layout = Layout { corners: vec![(0.0, 0.0); shape.len()], ..Layout::default() };
    let (mut x, mut y) = (0.0, 0.0);
    for part in &parts {
        let (width, height) = size(part);
        if y > 0.0 && y + height / 2.0 > page_height {
            (x, y) = (layout.width + 3.0 * PART_GAP, 0.0);
        }
        part.iter().for_each(|(node, top)| layout.corners[*node] = (x + left(*node), y + top));
        (layout.width, layout.height) = (layout.width.max(x + width), layout.height.max(y + height));
        y += height + PART_GAP;
    }
    layout
}

/// Moves a part's top to zero, and makes sure that no two nodes of a level overlap.
fn separate(part: &mut [(usize, f64)], levels: &[usize]) {
    let top = part.iter().map(|(_, top)| *top).fold(f64::INFINITY, f64::min);
    part.sort_by(|a, b| levels[a.0].cmp(&levels[b.0]).then(a.1.total_cmp(&b.1)));
    for level in part.chunk_by_mut(|a, b| levels[a.0] == levels[b.0]) {
        let mut free = 0.0;
        for (_, own) in level {
            *own = (*own - top).max(free);
            free = *own + NODE_HEIGHT + ROW_GAP;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn assert_sound(shape: &Shape) {
        let corners = lay_out(shape).corners;
        for (node, (x, y)) in corners.iter().enumerate() {
            assert!(
                shape[node].iter().all(|parent| corners[*parent].0 < *x) || shape[node].len() > 1,
                "node {node} is left of its parent"
            );
            let overlaps = |other: &(f64, f64)| (other.0 - x).abs() < NODE_WIDTH && (other.1 - y).abs() < NODE_HEIGHT;
            assert!(!corners[..node].iter().any(overlaps), "node {node} lies on another");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        /// A panic in the library would take the server with it.
        #[test]
        fn any_graph_is_laid_out_without_overlaps(picks in prop::collection::vec(prop::collection::btree_set(0..40_usize, 0..5), 0..40)) {
            assert_sound(&picks.into_iter().enumerate().map(|(node, picks)| picks.into_iter().filter(|parent| *parent < node).collect()).collect());
        }
    }

    #[test]
    fn the_longest_chain_and_the_widest_fan_are_laid_out() {
        assert_sound(&(0..1000_usize).map(|node| Vec::from_iter(node.checked_sub(1))).collect());
        assert_sound(&[vec![]].into_iter().chain((1..999).map(|_| vec![0])).chain([(1..999).collect()]).collect());
    }
}
