//! A graph as an SVG picture.

mod layout;

use std::collections::HashSet;

use unicode_width::UnicodeWidthStr;

use crate::listing::{Edge, Listing};
use crate::text::{inert, joined, shortened};
use layout::{Link, Node, place};

const BOX_HEIGHT: f32 = 38.0;
const ROW_HEIGHT: f32 = 66.0;
const MARGIN: f32 = 20.0;
const CHARACTER_WIDTH: f32 = 6.8;
const LONGEST_LINE: usize = 44;
const STYLE: &str = "text{font:11px monospace;text-anchor:middle;fill:#445}.title{font-weight:bold;fill:#112}\
    g rect{fill:#e8effa;stroke:#56709a}.port rect{fill:#fdf1d3;stroke:#a88420}path{fill:none;stroke:#778}\
    .arrives{marker-end:url(#arrow)}";

/// What one box says.
struct Label {
    class: &'static str,
    title: String,
    detail: String,
    /// Shown when the pointer rests on the box.
    hint: String,
}

/// Draws the nodes from top to bottom. Constants are left out, and named in each node's hint.
pub fn draw(listing: &Listing) -> String {
    let (labels, nodes) = boxes(listing);
    let placement = place(&nodes);
    let (left, width) = (placement.left - MARGIN, placement.right - placement.left + 2.0 * MARGIN);
    let height = top(placement.rows);
    let mut parts = vec![format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" \
         viewBox=\"{left:.0} 0 {width:.0} {height:.0}\">\n<style>{STYLE}</style>\n\
         <marker id=\"arrow\" markerWidth=\"6\" markerHeight=\"6\" refX=\"6\" refY=\"3\" orient=\"auto\">\
         <polygon points=\"0,0 6,3 0,6\" fill=\"#778\"/></marker>\n\
         <rect x=\"{left:.0}\" width=\"{width:.0}\" height=\"{height:.0}\" fill=\"white\"/>"
    )];
    parts.extend(placement.links.iter().map(curve));
    for ((label, node), &(row, x)) in labels.iter().zip(&nodes).zip(&placement.nodes) {
        let [title, detail, hint] = [&label.title, &label.detail, &label.hint].map(|text| escaped(text));
        parts.push(format!(
            "<g class=\"{}\" transform=\"translate({x:.0} {:.0})\"><title>{hint}</title>\
             <rect x=\"{:.0}\" width=\"{:.0}\" height=\"{BOX_HEIGHT}\" rx=\"5\"/>\
             <text class=\"title\" y=\"16\">{title}</text><text y=\"30\">{detail}</text></g>",
            label.class,
            top(row),
            -node.width / 2.0,
            node.width,
        ));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn boxes(listing: &Listing) -> (Vec<Label>, Vec<Node>) {
    let types = |edges: &[Edge]| joined(edges.iter().map(|edge| &edge.fact));
    let port = |edge: &Edge| Label {
        class: "port",
        title: edge.name.clone(),
        detail: edge.fact.to_string(),
        hint: edge.name.clone(),
    };
    let none: &[Edge] = &[];
    let inputs = listing.inputs.iter().map(|edge| (port(edge), none, std::slice::from_ref(edge)));
    let outputs = listing.outputs.iter().map(|edge| (port(edge), std::slice::from_ref(edge), none));
    let entries = listing.entries.iter().map(|entry| {
        let title = format!("{} {}", entry.operator, entry.kernel).trim_end().to_owned();
        let hint = format!("{}: {title} of {}", entry.name, types(&entry.inputs));
        (Label { class: "node", title, detail: types(&entry.outputs), hint }, &entry.inputs[..], &entry.outputs[..])
    });
    let mut made = HashSet::new();
    let measure = |(label, inputs, outputs): (Label, &[Edge], &[Edge])| {
        let [title, detail] = [&label.title, &label.detail].map(|line| shortened(&inert(line), LONGEST_LINE));
        let width = (title.width().max(detail.width()) + 3) as f32 * CHARACTER_WIDTH;
        let inputs = inputs.iter().map(|edge| edge.id).filter(|id| made.contains(id)).collect();
        let outputs = outputs.iter().map(|edge| edge.id).filter(|&id| made.insert(id)).collect();
        (Label { title, detail, ..label }, Node { width, inputs, outputs })
    };
    inputs.chain(entries).chain(outputs).map(measure).unzip()
}

fn top(row: usize) -> f32 {
    MARGIN + row as f32 * ROW_HEIGHT
}

fn curve(&Link { row, from, to, arrives }: &Link) -> String {
    let (start, end) = (top(row - 1) + BOX_HEIGHT, top(row));
    let middle = (start + end) / 2.0;
    let path = format!("M{from:.0} {start}C{from:.0} {middle} {to:.0} {middle} {to:.0} {end}");
    if arrives {
        format!("<path class=\"arrives\" d=\"{path}\"/>")
    } else {
        format!("<path d=\"{path}v{BOX_HEIGHT}\"/>")
    }
}

/// Text that stays text in XML.
fn escaped(text: &str) -> String {
    let text = inert(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
