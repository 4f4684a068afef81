//! Where a graph's nodes go. The library orders each connected part; this sets the parts out on a page.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rust_sugiyama::configure::{Config, RankingType};

pub const NODE_HEIGHT: f64 = 18.0;
const LEAST_COLUMN_GAP: f64 = 26.0;
const MOST_COLUMN_GAP: f64 = 160.0;
/// A graph of so few nodes fits a screen with its gaps widened.
const FEW_NODES: usize = 40;
const SPREAD: f64 = 1.7;
const ROW_GAP: f64 = 2.0;
const PART_GAP: f64 = 9.0;
/// Parts lie under each other in stacks, and the stacks side by side.
const STACK_GAP: f64 = 40.0;
const MOST_STACKS: u32 = 24;
/// A stack that is no taller than this is not worth splitting.
const SHORT_STACK: f64 = 400.0;
/// The library puts a node of its own on each level that an edge crosses, so longer edges are only drawn.
const LONGEST_EDGE: usize = 3;
/// Each further parent adds little to the order and much to its cost.
const MOST_PARENTS: usize = 8;
/// Of a page's width to its height.
const PAGE_SHAPE: f64 = 1.75;
const KEPT_LAYOUTS: usize = 8;

/// For each node, the places of its parents.
pub type Shape = Vec<Vec<usize>>;

/// A node's top left corner, and its width, which is that of the widest node of its level.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub x: f64,
    pub y: f64,
    pub width: f64,
}

#[derive(Default)]
pub struct Layout {
    pub frames: Vec<Frame>,
    pub width: f64,
    pub height: f64,
}

struct Kept {
    shape: Shape,
    widths: Vec<f64>,
    layout: Arc<Layout>,
}

/// A page that refreshes asks for the same shape every second.
#[derive(Default)]
pub struct Layouts(Mutex<VecDeque<Kept>>);

impl Layouts {
    /// `widths` are the least that each node needs.
    pub async fn of(&self, shape: Shape, widths: Vec<f64>) -> Arc<Layout> {
        if let Some(known) = self.0.lock().iter().find(|known| known.shape == shape && known.widths == widths) {
            return known.layout.clone();
        }
        let own = (shape.clone(), widths.clone());
        let layout = Arc::new(tokio::task::spawn_blocking(move || lay_out(&own.0, &own.1)).await.unwrap_or_default());
        let mut kept = self.0.lock();
        kept.push_front(Kept { shape, widths, layout: layout.clone() });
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

fn lay_out(shape: &Shape, widths: &[f64]) -> Layout {
    let levels = levels(shape);
    let mut edges = Vec::new();
    for (child, parents) in shape.iter().enumerate() {
        let mut near: Vec<usize> =
            parents.iter().copied().filter(|parent| levels[child] - levels[*parent] <= LONGEST_EDGE).collect();
        near.sort_by_key(|parent| std::cmp::Reverse(levels[*parent]));
        edges.extend(near.into_iter().take(MOST_PARENTS).map(|parent| (parent as u32, child as u32)));
    }
    // The library's levels run down the page, and ours across it.
    let vertices: Vec<_> = (0..shape.len() as u32).map(|node| (node, (NODE_HEIGHT, NODE_HEIGHT))).collect();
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
        nodes.into_iter().filter(|(node, _)| *node < shape.len()).map(|(node, (across, _))| (node, -across)).collect()
    })
    .collect();
    parts.sort_by_key(|part| part.iter().map(|(node, _)| *node).min());
    parts.iter_mut().for_each(|part| separate(part, &levels));

    let spread = if shape.len() <= FEW_NODES { SPREAD } else { 1.0 };
    parts.iter_mut().flatten().for_each(|(_, top)| *top *= spread);
    // Edges that climb far need room to be told apart.
    let tallest = parts.iter().flatten().map(|(_, top)| *top).fold(0.0, f64::max);
    let column_gap = (tallest / 24.0).clamp(LEAST_COLUMN_GAP, MOST_COLUMN_GAP) * spread;

    let mut columns = vec![Frame::default(); levels.iter().max().map_or(0, |last| last + 1)];
    levels.iter().zip(widths).for_each(|(level, width)| columns[*level].width = columns[*level].width.max(*width));
    for level in 1..columns.len() {
        columns[level].x = columns[level - 1].x + columns[level - 1].width + column_gap;
    }
    let frames: Vec<Frame> = levels.iter().map(|level| columns[*level]).collect();
    let gap = PART_GAP * spread * spread;
    let whole = stack(&parts, &frames, gap, f64::INFINITY).height + gap;
    let extent = |layout: &Layout| layout.height.max(layout.width / PAGE_SHAPE);
    let mut layout = (1..=MOST_STACKS)
        .map(|stacks| stack(&parts, &frames, gap, (whole / f64::from(stacks)).max(SHORT_STACK)))
        .min_by(|a, b| extent(a).total_cmp(&extent(b)))
        .unwrap_or_default();
    move_behind_parents(&mut layout, shape, &levels, &columns);
    layout
}

/// A node that gathers parents from later stacks goes to the right of all stacks, with its descendants.
fn move_behind_parents(layout: &mut Layout, shape: &Shape, levels: &[usize], columns: &[Frame]) {
    let mut nodes: Vec<usize> = (0..shape.len()).collect();
    nodes.sort_by(|a, b| levels[*a].cmp(&levels[*b]).then(layout.frames[*a].y.total_cmp(&layout.frames[*b].y)));
    let (edge, mut shift) = (layout.width + STACK_GAP, None);
    for level in nodes.chunk_by(|a, b| levels[*a] == levels[*b]) {
        let mut free = 0.0;
        for node in level.iter().copied() {
            let Frame { x, y, width } = layout.frames[node];
            if shape[node].iter().any(|parent| layout.frames[*parent].x >= x) {
                let left = columns[levels[node]].x;
                let (x, y) = (left + *shift.get_or_insert(edge - left), y.max(free));
                layout.frames[node] = Frame { x, y, width };
                (layout.width, layout.height) = (layout.width.max(x + width), layout.height.max(y + NODE_HEIGHT));
                free = y + NODE_HEIGHT + ROW_GAP;
            }
        }
    }
}

/// Starts a new stack whenever one has reached `page_height`.
fn stack(parts: &[Vec<(usize, f64)>], frames: &[Frame], gap: f64, page_height: f64) -> Layout {
    let mut layout = Layout { frames: frames.to_vec(), ..Layout::default() };
    let (mut x, mut y) = (0.0, 0.0);
    for part in parts {
        if y >= page_height {
            (x, y) = (layout.width + STACK_GAP, 0.0);
        }
        let mut bottom: f64 = y;
        for (node, top) in part {
            let frame = &mut layout.frames[*node];
            (frame.x, frame.y) = (frame.x + x, y + top);
            layout.width = layout.width.max(frame.x + frame.width);
            bottom = bottom.max(frame.y + NODE_HEIGHT);
        }
        layout.height = layout.height.max(bottom);
        y = bottom + gap;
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
        let widths: Vec<f64> = (0..shape.len()).map(|node| 40.0 + (node * 37 % 150) as f64).collect();
        let frames = lay_out(shape, &widths).frames;
        for (node, Frame { x, y, width }) in frames.iter().enumerate() {
            assert!(*width >= widths[node], "node {node} is too narrow for its name");
            assert!(shape[node].iter().all(|parent| frames[*parent].x < *x), "node {node} is left of its parent");
            let overlaps =
                |other: &Frame| other.x < x + width && *x < other.x + other.width && (other.y - y).abs() < NODE_HEIGHT;
            assert!(!frames[..node].iter().any(overlaps), "node {node} lies on another");
        }
    }

    #[test]
    fn fifty_sources_fit_a_screen_at_a_readable_size() {
        let parents = |node: usize| match node % 6 {
            0 => vec![],
            5 => (node - 4..node).collect(),
            place => vec![node - place],
        };
        let layout = lay_out(&(0..300).map(parents).collect(), &[110.0; 300]);
        assert!(layout.width < 2000.0 && layout.height < 1150.0, "{} by {}", layout.width, layout.height);
        assert_sound(&(0..300).map(parents).chain([(5..300).step_by(6).collect(), vec![300]]).collect());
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
