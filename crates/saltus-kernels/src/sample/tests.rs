use proptest::prelude::*;

use super::*;
use crate::copy::tests::{config, scrambled, shapes};
use crate::{Cpu, Dims, Isa, View, ViewMut};

fn unravel(shape: &[usize], mut flat: usize) -> Dims {
    let mut index = Dims::from_slice(shape);
    for entry in index.iter_mut().rev() {
        (*entry, flat) = (flat % *entry, flat / *entry);
    }
    index
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn remap_follows_its_maps(shape in shapes(), seeds: [u64; 3], threads in 1..4usize) {
        let map = |axis: usize| {
            let (size, seed) = (shape[axis], (seeds[2] >> (8 + 8 * axis)) as usize % 256);
            let source = |step| Some((seed + step / 2) % (size + 1)).filter(|&s| s < size).unwrap_or(AxisMap::OUTSIDE);
            let listed = |len: usize| (0..len).map(source).collect();
            AxisMap { head: listed(seed % 5), run: (seed % 3).min(size)..size, tail: listed(seed / 64) }
        };
        let sampled = (0..shape.len()).filter(|axis| seeds[2] >> axis & 1 == 1);
        let maps: Vec<_> = sampled.map(|axis| (axis, map(axis))).collect();
        let mut sources: Vec<Vec<usize>> = shape.iter().map(|&size| (0..size).collect()).collect();
        for (axis, map) in &maps {
            sources[*axis] = map.head.iter().copied().chain(map.run.clone()).chain(map.tail.iter().copied()).collect();
        }
        let sizes: Dims = sources.iter().map(Vec::len).collect();
        let (from, to) = (scrambled(&shape, seeds[0], true), scrambled(&sizes, seeds[seeds[1] as usize % 2], false));
        let input: Vec<u32> = (2..from.span() as u32 + 2).collect();
        let (mut output, mut expected) = (vec![0; to.span()], vec![0; to.span()]);
        for flat in 0..to.len() {
            let index: Dims = unravel(&sizes, flat).iter().zip(&sources).map(|(&entry, all)| all[entry]).collect();
            let is_outside = index.contains(&AxisMap::OUTSIDE);
            expected[to.nth_position(flat)] = if is_outside { 1 } else { input[from.position(&index)] };
        }
        let maps: Vec<_> = maps.iter().map(|(axis, map)| (*axis, map)).collect();
        remap(Cpu { isa: Isa::best(), threads }, View::new(&input, from), &maps, &1, ViewMut::new(&mut output, to));
        prop_assert!(output == expected);
    }

    #[test]
    fn filter_sums_its_taps(shape in shapes(), seeds: [u64; 2], picks: [u8; 4], threads in 1..4usize) {
        prop_assume!(!shape.is_empty() && !shape.contains(&0));
        let mut sizes = shape.clone();
        let mut taps: Vec<Taps<f32>> =
            shape.iter().map(|&size| Taps { count: 1, taps: (0..size).map(|entry| (entry, 1.0)).collect() }).collect();
        let mut axes = picks[..2].iter().map(|&pick| usize::from(pick) % shape.len()).collect::<Vec<_>>();
        axes.dedup();
        for (&axis, &pick) in axes.iter().zip(&picks[2..]) {
            let (count, len) = (1 + usize::from(pick) % 3, 1 + usize::from(pick) % 7);
            let tap = |n: usize| ((n / count * 2 / 3 + n % count).min(shape[axis] - 1), (n % 4) as f32 - 1.0);
            (sizes[axis], taps[axis]) = (len, Taps { count, taps: (0..len * count).map(tap).collect() });
        }
        let (from, to) = (scrambled(&shape, seeds[0], true), scrambled(&sizes, seeds[seeds[1] as usize % 2], false));
        let input: Vec<f32> = (0..from.span()).map(|n| (n % 97) as f32).collect();
        let mut expected = vec![0.0; to.span()];
        for flat in 0..to.len() {
            let mut terms = vec![(from.offset(), 1.0)];
            for ((entry, Taps { count, taps }), stride) in unravel(&sizes, flat).iter().zip(&taps).zip(from.strides()) {
                let taps = &taps[entry * count..][..*count];
                terms = terms.iter().flat_map(|a| taps.iter().map(|b| (a.0 + b.0 * stride, a.1 * b.1))).collect();
            }
            expected[to.nth_position(flat)] = terms.iter().map(|&(position, weight)| input[position] * weight).sum();
        }
        let axes: Vec<_> = axes.iter().map(|&axis| (axis, &taps[axis])).collect();
        for isa in Isa::available() {
            let mut output = vec![0.0; to.span()];
            filter(Cpu { isa, threads }, View::new(&input, from.clone()), &axes, ViewMut::new(&mut output, to.clone()));
            prop_assert!(output == expected, "{isa:?}");
        }
    }
}
