//! Places a graph's nodes in rows, with a lane for each value that passes a row by.

use std::collections::HashMap;

/// Space between neighbours in a row.
const GAP: f32 = 16.0;

/// A node to place. Values go by number, and are made before they are read.
pub struct Node {
    pub width: f32,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// A stretch of a value's path, from the row above down to `row`.
pub struct Link {
    pub row: usize,
    pub from: f32,
    pub to: f32,
    /// Whether it ends at a node; otherwise it runs on through the row.
    pub arrives: bool,
}

/// Positions across are of centres, and may be negative.
#[derive(Default)]
pub struct Placement {
    /// Each node's row and position.
    pub nodes: Vec<(usize, f32)>,
    pub links: Vec<Link>,
    pub rows: usize,
    pub left: f32,
    pub right: f32,
}

#[derive(Clone, Copy)]
enum Occupant {
    Node(usize),
    Lane(usize),
}

pub fn place(nodes: &[Node]) -> Placement {
    let row_of = assign_rows(nodes);
    let rows = row_of.iter().max().map_or(0, |last| last + 1);
    let mut members = vec![Vec::new(); rows];
    let mut last_read = HashMap::new();
    for (index, (node, &row)) in nodes.iter().zip(&row_of).enumerate() {
        members[row].push(index);
        node.inputs
            .iter()
            .for_each(|&value| _ = last_read.entry(value).and_modify(|last| *last = row.max(*last)).or_insert(row));
    }
    let mut placement = Placement { nodes: vec![(0, 0.0); nodes.len()], rows, ..Placement::default() };
    // Where each value leaves the row above.
    let mut above: Vec<(usize, f32)> = Vec::new();
    for (row, members) in members.iter().enumerate() {
        let source: HashMap<_, _> = above.iter().copied().collect();
        let edge = above.iter().map(|(_, x)| *x).reduce(f32::max).unwrap_or(0.0);
        let below_its_inputs = |&index: &usize| {
            let inputs = &nodes[index].inputs;
            let wish = if inputs.is_empty() {
                edge + 1.0
            } else {
                inputs.iter().map(|value| source[value]).sum::<f32>() / inputs.len() as f32
            };
            (Occupant::Node(index), wish, nodes[index].width)
        };
        let passing = above.iter().filter(|(value, _)| last_read.get(value).is_some_and(|&last| last > row));
        let mut wishes: Vec<_> = members
            .iter()
            .map(below_its_inputs)
            .chain(passing.map(|&(value, x)| (Occupant::Lane(value), x, 0.0)))
            .collect();
        wishes.sort_by(|a, b| a.1.total_cmp(&b.1));
        let positions = spread(&Vec::from_iter(wishes.iter().map(|&(_, wish, width)| (wish, width))));
        above.clear();
        for (&(occupant, _, width), x) in wishes.iter().zip(positions) {
            (placement.left, placement.right) =
                (placement.left.min(x - width / 2.0), placement.right.max(x + width / 2.0));
            match occupant {
                Occupant::Node(index) => {
                    placement.nodes[index] = (row, x);
                    let arrivals =
                        nodes[index].inputs.iter().map(|value| Link { row, from: source[value], to: x, arrives: true });
                    placement.links.extend(arrivals);
                    above.extend(nodes[index].outputs.iter().map(|&value| (value, x)));
                }
                Occupant::Lane(value) => {
                    placement.links.push(Link { row, from: source[&value], to: x, arrives: false });
                    above.push((value, x));
                }
            }
        }
    }
    placement
}

/// Each node goes just below its lowest input, and one without inputs just above its first reader.
fn assign_rows(nodes: &[Node]) -> Vec<usize> {
    let (mut made_in, mut first_read, mut rows) = (HashMap::new(), HashMap::<usize, usize>::new(), Vec::new());
    for node in nodes {
        let row = node.inputs.iter().map(|value| made_in[value] + 1).max().unwrap_or(0);
        made_in.extend(node.outputs.iter().map(|&value| (value, row)));
        node.inputs
            .iter()
            .for_each(|&value| _ = first_read.entry(value).and_modify(|first| *first = row.min(*first)).or_insert(row));
        rows.push(row);
    }
    for (node, row) in nodes.iter().zip(&mut rows).filter(|(node, _)| node.inputs.is_empty()) {
        *row = node.outputs.iter().filter_map(|value| first_read.get(value)).min().map_or(0, |first| first - 1);
    }
    rows
}

/// The centres nearest to the wishes, given with widths from left to right, at which nothing overlaps.
///
/// Neighbours that collide become a block, which sits at the mean of its members' wishes.
fn spread(wishes: &[(f32, f32)]) -> Vec<f32> {
    let (mut packed, mut end) = (Vec::new(), 0.0);
    let mut blocks: Vec<(f32, usize)> = Vec::new();
    for &(wish, width) in wishes {
        packed.push(end + width / 2.0);
        let (mut shift, mut count) = (wish - end - width / 2.0, 1);
        while let Some((earlier, members)) = blocks.pop_if(|(earlier, _)| *earlier > shift) {
            shift = (shift * count as f32 + earlier * members as f32) / (count + members) as f32;
            count += members;
        }
        blocks.push((shift, count));
        end += width + GAP;
    }
    let shifts = blocks.into_iter().flat_map(|(shift, count)| std::iter::repeat_n(shift, count));
    packed.into_iter().zip(shifts).map(|(centre, shift)| centre + shift).collect()
}
