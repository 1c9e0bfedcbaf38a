//! Prints `docs/operators.md` from the registry.

use std::collections::BTreeMap;

use saltus::onnx::OPSETS;

fn page() -> String {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    saltus::ops::builtin().for_each(|operator| domains.entry(operator.domain).or_default().push(operator.name));
    let mut page = format!(
        "# Operators

This page is made by `cargo run -p saltus --example operators_page > docs/operators.md`.

Standard operators have each version's own meaning at opsets 7 to {}. An older model loads unless it uses an
attribute that opset 7 dropped. An attribute that Saltus does not know fails the load, and is never ignored.

Every element type of ONNX works except the complex ones. float16 and bfloat16 are computed in float32, and rounded
where the model casts them or returns them. Sequences and optionals work; maps do not.

`ai.onnx.ml`, the training domain and ImageDecoder are not supported. To add an operator of your own, see
[the example](../crates/saltus/examples/custom_operator.rs).

## Where the specification leaves a choice

| case | result |
| --- | --- |
| Integer division by zero | 0 |
| An index out of range | An error, unless the output is empty |
| A float cast to an integer type that cannot hold it | The nearest limit; 0 for the 4- and 2-bit types |
| `Pow` by the constant 0.5 | As `Sqrt`, so NaN at minus infinity |
| Random operators with a `seed` | The same series in every session, with new draws in each run; Dropout repeats its mask |
| Resize of integers | Rounded, as in ONNX's reference code; ONNX Runtime may differ by 1 |
| QuantizeLinear with a 16-bit scale | Divides in float32, as ONNX Runtime does |
| RegexFullMatch | Unicode classes need the cargo feature `regex`, which the command and the Python module have |
| StringNormalizer | The locale has no effect |
| Scan at opset 8 | Outputs past a sequence's length are zero |

## Modes that are refused

| operator | mode |
| --- | --- |
| DequantizePacked | The `iq1`, `iq2` and `iq3` formats, which need GGML's codebooks |
| `com.microsoft` Attention | `do_rotary`, `past_present_share_buffer` |
| `com.microsoft` GroupQueryAttention | Quantised caches, `sliding_window_cache`, `query_seqlens`, `output_qk` |
| `com.microsoft` MultiHeadAttention | `past_sequence_length`, `cache_indirection`, a bias on packed keys and values |
| `com.microsoft` RotaryEmbedding | `is_packed_batching` |
",
        OPSETS.end()
    );
    for (domain, mut names) in domains {
        names.sort_unstable();
        let title = if domain.is_empty() { "The default domain" } else { domain };
        page += &format!("\n## {title} ({})\n\n", names.len());
        names.chunks(6).for_each(|line| page += &format!("`{}`\n", line.join("` `")));
    }
    page
}

fn main() {
    print!("{}", page());
}

#[test]
fn the_page_is_current() {
    let committed = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md")).unwrap();
    assert_eq!(committed, page());
}

#[test]
fn no_operator_is_registered_twice() {
    let mut seen = std::collections::HashSet::new();
    saltus::ops::builtin().for_each(|op| assert!(seen.insert((op.domain, op.name)), "{}", op.name));
}
