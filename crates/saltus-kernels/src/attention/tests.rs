use proptest::prelude::*;

use super::*;
use crate::copy::tests::config;
use crate::{Isa, Layout};

/// Seeded values between -2 and 2.
fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mix = |index: u64| {
        (index ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    (0..len as u64).map(|index| (mix(index) >> 40) as f32 / (1 << 22) as f32 - 2.0).collect()
}

/// `[batch, heads, rows, depth]` with the heads of a row side by side, as a projection leaves them.
fn projected(shape: [usize; 4]) -> Layout {
    Layout::ordered(&shape, &[0, 2, 1, 3])
}

fn reference(attention: &Attention, [key, value]: &[View<f32>; 2], [batch, head, query]: [usize; 3]) -> Vec<f64> {
    let Scoring { scale, cap, window, undefined } = attention.scoring;
    let group = head / (attention.query.shape()[1] / key.shape()[1]);
    let visible = window.keys(attention.extents[batch % attention.extents.len()], query);
    let score = |index: usize| {
        let product = |d| *attention.query.get(&[batch, head, query, d]) * *key.get(&[batch, group, index, d]);
        let score = (0..key.shape()[3]).map(product).sum::<f32>() * scale;
        let bias = attention.mask.as_ref().map_or(0.0, |mask| *mask.get(&[batch, head, query, index]));
        f64::from(cap.map_or(score, |cap| (score / cap).tanh() * cap) + bias)
    };
    let scores: Vec<f64> = visible.clone().map(score).chain(attention.sinks.map(|sinks| sinks[head].into())).collect();
    let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if peak == f64::NEG_INFINITY {
        return vec![if undefined == Undefined::Nan && key.shape()[2] > 0 { f64::NAN } else { 0.0 }; value.shape()[3]];
    }
    let weights: Vec<f64> = scores.iter().map(|score| (score - peak).exp()).collect();
    let sum: f64 = weights.iter().sum();
    let total =
        |d| visible.clone().zip(&weights).map(move |(index, w)| w * f64::from(*value.get(&[batch, group, index, d])));
    (0..value.shape()[3]).map(|d| total(d).sum::<f64>() / sum).collect()
}

/// Rows that are padded, causal, biased, full of holes or removed entirely, in turn.
fn mask_rows(rows: usize, keys: usize, removed: f32, kinds: usize, seed: u64) -> Vec<f32> {
    let element = |(index, random): (usize, f32)| {
        let (row, key) = (index / keys, index % keys);
        let (is_kept, bias) = match (row + seed as usize % 5) % kinds {
            0 => (key >= row % 23 && key < keys * 2 / 3, 0.0),
            1 => (key <= row, 0.0),
            2 => (true, random),
            3 => (random > 0.0, 0.0),
            _ => (false, 0.0),
        };
        if is_kept { bias } else { removed }
    };
    noise(rows * keys, seed).into_iter().enumerate().map(element).collect()
}

fn scorings() -> impl Strategy<Value = Scoring> {
    let reach = || prop::option::weighted(0.3, 0..40usize);
    let undefined = prop::sample::select(&[Undefined::Nan, Undefined::ZeroIfMasked, Undefined::Zero][..]);
    (0.1..1f32, prop::option::weighted(0.2, 1.0..4f32), reach(), reach(), undefined).prop_map(
        |(scale, cap, before, after, undefined)| Scoring { scale, cap, window: Window { before, after }, undefined },
    )
}

/// The rounded and the exact result of one head that is large enough to round, once `change` has had its operands.
fn rounded_and_exact(isa: Isa, window: Window, change: impl Fn(&mut [Vec<f32>; 3])) -> [Vec<f32>; 2] {
    const SHAPE: [usize; 4] = [1, 1, 101, 33];
    let mut data = [1, 2, 3].map(|seed| noise(SHAPE.iter().product(), seed << 20));
    change(&mut data);
    let [query, key, value] = data.each_ref().map(|operand| View::contiguous(operand, &SHAPE));
    let scoring = Scoring { scale: 0.2, cap: None, window, undefined: Undefined::Nan };
    let extents = &[Extent { keys: SHAPE[2], first_query: 0 }];
    [true, false].map(|rounds| {
        let attention = Attention { scoring, query: query.clone(), mask: None, extents, sinks: None, rounds };
        let mut output = vec![0.0; query.len()];
        attention.run(Cpu { isa, threads: 2 }, [key.clone(), value.clone()], ViewMut::contiguous(&mut output, &SHAPE));
        output
    })
}

#[test]
fn rounded_products_are_close_and_cannot_overflow() {
    for isa in Isa::available() {
        let windowed = rounded_and_exact(isa, Window { before: Some(21), after: Some(4) }, |_| {});
        let level = rounded_and_exact(isa, Window::default(), |data| data.iter_mut().for_each(|all| all.fill(1.5)));
        assert_eq!(windowed[0] != windowed[1], matches!(isa, Isa::Avx512Vnni | Isa::Avx2Vnni | Isa::Avx2));
        for [rounded, exact] in [windowed, level] {
            assert!(rounded.iter().zip(&exact).all(|(a, b)| (a - b).abs() < 2e-3), "{isa}");
        }
    }
}

#[test]
fn operands_that_would_round_badly_stay_in_floats() {
    for (operand, outlier) in [(0, 1e4), (0, f32::NAN), (1, 1e4), (1, f32::INFINITY), (2, 1e7), (2, f32::NAN)] {
        let [rounded, exact] = rounded_and_exact(Isa::best(), Window::default(), |data| {
            data[operand].iter_mut().step_by(if operand == 2 { 33 * 72 } else { 33 }).for_each(|x| *x = outlier);
        });
        assert!(rounded.iter().zip(&exact).all(|(a, b)| a.to_bits() == b.to_bits()), "{operand}: {outlier}");
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn attention_matches_its_definition_at_any_thread_count(
        (batch, groups, group_size) in (1..3usize, 1..3usize, 1..4usize),
        (queries, keys) in prop_oneof![(1..3usize, 0..200usize), (3..45usize, 0..40usize), (9..12usize, 97..210usize)],
        (depth, value_depth) in prop_oneof![4 => (0..8usize, 1..8usize), 1 => (16..35usize, 16..70usize)],
        scoring in scorings(),
        masking in prop::option::weighted(0.7, (any::<[bool; 3]>(), 1..6usize, any::<bool>())),
        (is_ragged, has_sinks, seed) in (any::<bool>(), prop::bool::weighted(0.2), any::<u64>()),
    ) {
        let heads = groups * group_size;
        let layouts = [[heads, queries, depth], [groups, keys, depth], [groups, keys, value_depth]]
            .map(|[heads, rows, depth]| projected([batch, heads, rows, depth]));
        let data = [0, 1, 2].map(|operand| noise(layouts[operand].len(), seed.rotate_left(operand as u32 * 9)));
        let [query, key, value] = [0, 1, 2].map(|operand| View::new(&data[operand], layouts[operand].clone()));
        let mask = masking.map(|(varies, kinds, is_finite)| {
            let [b, h, q] = [0, 1, 2].map(|axis| if varies[axis] { query.shape()[axis] } else { 1 });
            let removed = if is_finite { f32::MIN } else { f32::NEG_INFINITY };
            (mask_rows(b * h * q, keys, removed, kinds, seed), [b, h, q, keys])
        });
        let mask = mask.as_ref().and_then(|(data, shape)| View::contiguous(data, shape).broadcasted(&[batch, heads, queries, keys]));
        let extent = |keys: usize| Extent { keys, first_query: keys as i64 - queries as i64 };
        let extents: Vec<_> = (1..=if is_ragged { batch } else { 1 }).map(|entry| extent(keys / entry)).collect();
        let sinks = noise(heads, !seed);
        let attention = Attention { scoring, query, mask, extents: &extents, sinks: has_sinks.then_some(&sinks), rounds: false };
        let (memory, layout) = ([key, value], projected([batch, heads, queries, value_depth]));
        let rows = (0..batch * heads * queries).map(|row| [row / (heads * queries), row / queries % heads, row % queries]);
        let expected: Vec<f64> = rows.flat_map(|row| reference(&attention, &memory, row)).collect();

        for isa in Isa::available().into_iter().filter(|&isa| isa == isa.without_dot()) {
            let [mut alone, mut copying] = [0; 2].map(|_| vec![7.0; layout.len()]);
            attention.run(Cpu { isa, threads: 1 }, memory.clone(), ViewMut::new(&mut alone, layout.clone()));
            for (&got, &expected) in View::new(&alone, layout.clone()).iter().zip(&expected) {
                let agrees = (f64::from(got) - expected).abs() < 1e-4 || got.is_nan() && expected.is_nan();
                prop_assert!(agrees, "{isa}: {got} is not {expected}");
            }

            let (cpu, past_len) = (Cpu { isa, threads: 3 }, keys.saturating_sub(queries));
            let mut stores = memory.each_ref().map(|part| vec![f32::NAN; part.len()]);
            let [keys_store, values_store] = &mut stores;
            let mut present = [(keys_store, &memory[0]), (values_store, &memory[1])]
                .map(|(store, part)| ViewMut::contiguous(store, part.shape()));
            for (part, present) in memory.iter().zip(&mut present) {
                let len = keys - past_len;
                copy(cpu, part.clone().narrowed(2, past_len, len), present.reborrow().narrowed(2, past_len, len));
            }
            let past = memory.clone().map(|part| part.narrowed(2, 0, past_len));
            attention.run_copying(cpu, past, present, ViewMut::new(&mut copying, layout.clone()));
            prop_assert!(alone.iter().zip(&copying).all(|(a, b)| a.to_bits() == b.to_bits()));
            prop_assert!(stores.iter().zip(&memory).all(|(store, part)| store.iter().eq(part.iter())));
        }
    }

    #[test]
    fn rotation_matches_its_definition(
        (heads, positions, pairs, rest) in (1..4usize, 0..5usize, 1..40usize, 0..3usize),
        (is_interleaved, per_channel, seed) in any::<(bool, bool, u64)>(),
    ) {
        let (shape, entries) = ([2, heads, positions, 2 * pairs + rest], pairs << usize::from(per_channel));
        let data = noise(projected(shape).len(), seed);
        let input = View::new(&data, projected(shape));
        let tables = [1, 2].map(|table| noise(positions * entries, seed.rotate_left(table * 9)));
        let [cos, sin] = tables.each_ref().map(|table| {
            View::contiguous(table, &[positions, entries]).broadcasted(&[2, heads, positions, entries]).unwrap()
        });
        let mut expected: Vec<f32> = input.iter().copied().collect();
        for (index, row) in expected.chunks_mut(shape[3]).enumerate() {
            for pair in 0..pairs {
                let [a, b] = if is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pairs + pair] };
                let entry = |table: usize, channel| tables[table][index % positions * entries + if per_channel { channel } else { pair }];
                (row[a], row[b]) = (row[a] * entry(0, a) - row[b] * entry(1, a), row[b] * entry(0, b) + row[a] * entry(1, b));
            }
        }
        let pairing = if is_interleaved { Pairing::Neighbours } else { Pairing::Halves };
        for isa in Isa::available() {
            let mut got = vec![f32::NAN; expected.len()];
            rotate(Cpu { isa, threads: 2 }, pairing, 2 * pairs, &input, [&cos, &sin], ViewMut::contiguous(&mut got, &shape));
            prop_assert_eq!(&got, &expected);
        }
    }
}
