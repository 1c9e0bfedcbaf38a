use half::{bf16, f16};
use proptest::prelude::*;

use super::block::{Rows, Target, multiply_block};
use super::panels::Panels;
use super::*;
use crate::copy::tests::config;
use crate::math::Activation;
use crate::{Cpu, Isa, Layout, View, ViewMut};

/// Values between -1 and 1.
fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mix = |i: u64| (i ^ i >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (0..len as u64).map(|i| (mix(mix(i + 1) ^ seed) >> 40) as f32 / (1 << 23) as f32 - 1.0).collect()
}

/// A batch of matrices with gaps between its rows or, if `transposed`, its columns.
fn gapped([batches, rows, columns]: [usize; 3], transposed: bool) -> Layout {
    let order = if transposed { [0, 2, 1] } else { [0, 1, 2] };
    let padded = Layout::ordered(&[batches, rows + usize::from(transposed), columns + 3], &order);
    padded.narrow(1, 0, rows).narrow(2, 1, columns)
}

fn reference(a_row: &[f32], b_column: &[f32], epilogue: &Epilogue, [batch, row, column]: [usize; 3]) -> f64 {
    let terms = a_row.iter().zip(b_column).map(|(&a, &b)| f64::from(a) * f64::from(b));
    let x = terms.sum::<f64>() * f64::from(epilogue.alpha) + epilogue.bias.map_or(0.0, |bias| bias[column].into());
    let activate = |x| epilogue.activation.apply_f64(x);
    match epilogue.residual.as_ref().map(|(combine, it)| (combine, f64::from(*it.get(&[batch, row, column])))) {
        None => activate(x),
        Some((Combine::AddBefore, residual)) => activate(x + residual),
        Some((Combine::AddAfter, residual)) => activate(x) + residual,
        Some((Combine::MultiplyAfter, residual)) => activate(x) * residual,
    }
}

/// Runs `product` on every instruction set at two thread counts, into an output with gaps that must stay untouched.
fn check(a: &View<f32>, b: &View<f32>, epilogue: &Epilogue, tolerance: f64, product: impl Fn(Cpu, ViewMut<f32>)) {
    check_on(&Isa::available(), [a, b], epilogue, tolerance, product);
}

fn check_on(
    sets: &[Isa],
    [a, b]: [&View<f32>; 2],
    epilogue: &Epilogue,
    tolerance: f64,
    product: impl Fn(Cpu, ViewMut<f32>),
) {
    const GAP: f32 = 777.0;
    let shape = [a.shape()[0], a.shape()[1], b.shape()[2]];
    let layout = gapped(shape, false);
    let mut expected = vec![f64::from(GAP); layout.span() + 16];
    let (depth, a_rows): (_, Vec<_>) = (a.shape()[2], a.iter().copied().collect());
    let b_columns: Vec<_> = b.clone().swapped(1, 2).iter().copied().collect();
    for flat in 0..layout.len() {
        let index = [flat / shape[2] / shape[1], flat / shape[2] % shape[1], flat % shape[2]];
        let a_row = &a_rows[flat / shape[2] * depth..][..depth];
        let b_column = &b_columns[(index[0] * shape[2] + index[2]) * depth..][..depth];
        expected[layout.position(&index)] = reference(a_row, b_column, epilogue, index);
    }
    for &isa in sets {
        let [one, many] = [1, 3].map(|threads| {
            let mut out = vec![GAP; expected.len()];
            product(Cpu { isa, threads }, ViewMut::new(&mut out, layout.clone()));
            out
        });
        assert!(one.iter().zip(&many).all(|(one, many)| one.to_bits() == many.to_bits()), "{isa}: threads matter");
        for (at, (&got, &expected)) in one.iter().zip(&expected).enumerate() {
            let got = f64::from(got);
            let close = (got - expected).abs() <= tolerance || got == expected || got.is_nan() && expected.is_nan();
            assert!(close, "{isa} {shape:?} at {at}: {got} != {expected}");
        }
    }
}

fn sizes() -> impl Strategy<Value = [usize; 4]> {
    prop_oneof![
                8 => [0..3usize, 0..20usize, 0..12usize, 0..150usize],
                2 => [1..2usize, 40..90usize, 20..40usize, 30..90usize],
                1 => [1..2usize, 512..700usize, 1..4usize, 30..90usize],
        2 => [1..3usize, 1..3usize, 64..150usize, 1..90usize],
    1 => [1..2usize, 1..8usize, 760..1600usize, 1..20usize],
                1 => [1..3usize, 1..8usize, 1..20usize, 32..33usize],
            ]
}

fn activations() -> impl Strategy<Value = Activation> {
    let clip = Activation::Clip { low: -0.5, high: 1.0 };
    proptest::sample::select(vec![Activation::Identity, Activation::Relu, clip, Activation::Gelu])
}

proptest! {
    #![proptest_config(config(96))]

    #[test]
    fn products_match_the_reference(
        [batches, rows, depth, columns] in sizes(),
        [packed, a_transposed, b_transposed, biased, scaled] in any::<[bool; 5]>(),
        activation in activations(),
        combine in proptest::option::of(proptest::sample::select(
            vec![Combine::AddBefore, Combine::AddAfter, Combine::MultiplyAfter]
        )),
    ) {
        let a_layout = gapped([batches, rows, depth], a_transposed);
        let b_layout = gapped([if packed { 1 } else { batches }, depth, columns], b_transposed);
        let residual_layout = Layout::contiguous(&[batches, rows, columns]);
        let [a, b, bias, residual] =
            [a_layout.span(), b_layout.span(), columns, residual_layout.span()].map(|len| noise(len, len as u64));
        let (a, b) = (View::new(&a, a_layout), View::new(&b, b_layout));
        let epilogue = Epilogue {
            alpha: if scaled { 0.5 } else { 1.0 },
            bias: biased.then_some(&bias),
            activation,
            residual: combine.map(|combine| (combine, View::new(&residual, residual_layout))),
        };
        check(&a, &b.clone().broadcasted(&[batches, depth, columns]).unwrap(), &epilogue, 1e-4, |cpu, out| {
            if packed {
                multiply_packed(cpu, &a, &PackedMatrix::new(cpu, &b.clone().selected(0, 0)), &epilogue, out);
            } else {
                multiply(cpu, &a, &b, &epilogue, out);
            }
        });
    }
}

#[test]
fn weights_shrink_to_16_bits_only_when_that_loses_nothing() {
    let (depth, columns) = (130, 150);
    let wide = noise(depth * columns, 1);
    let as_bf16: Vec<_> = wide.iter().map(|&value| bf16::from_f32(value).to_f32()).collect();
    let mut as_f16: Vec<_> = wide.iter().map(|&value| f16::from_f32(value).to_f32()).collect();
    as_f16[5..8].copy_from_slice(&[-0.0, f16::MIN_POSITIVE_SUBNORMAL.to_f32(), -f16::MAX_SUBNORMAL.to_f32()]);
    let spoil = |weights: &[f32]| [&weights[..9001], &[0.1], &weights[9002..]].concat();
    let cases = [
        (spoil(&as_bf16), Format::F32, 1),
        (spoil(&as_f16), Format::F32, 2),
        (as_bf16, Format::Bf16, 11),
        (as_f16, Format::F16, 3),
    ];
    for (weights, format, rows) in cases {
        let a = noise(rows * depth, 2);
        let (a, b) = (View::contiguous(&a, &[1, rows, depth]), View::contiguous(&weights, &[1, depth, columns]));
        check(&a, &b, &Epilogue::default(), 1e-4, |cpu, out| {
            let part = |start, len| b.clone().selected(0, 0).narrowed(1, start, len);
            let packed = PackedMatrix::side_by_side(cpu, &[&part(0, 21), &part(21, 100), &part(121, 29)]);
            assert_eq!(packed.format(), format);
            for column in [0, 5, 22, 127, 149] {
                let mut read = vec![0.0; depth];
                packed.read_column(column, &mut read);
                assert!(read.iter().eq(part(column, 1).iter()));
            }
            multiply_packed(cpu, &a, &packed, &Epilogue::default(), out);
        });
    }
}

#[test]
fn a_block_gathers_segments_and_may_overwrite_its_residual() {
    let (offsets, segments, len, columns) = ([7, 0, 300, 301, 2], [0, 1000, 50, 3, 2000], 200, 21);
    let depth = segments.len() * len;
    let (pixels, weights, residual) = (noise(2600, 1), noise((depth + 2) * columns, 2), noise(5 * columns, 3));
    let gathered: Vec<_> =
        offsets.iter().flat_map(|row| segments.map(|tap| &pixels[row + tap..][..len])).flatten().copied().collect();
    let b = View::contiguous(&weights, &[1, depth + 2, columns]);
    for combine in [Combine::AddBefore, Combine::AddAfter] {
        let residual = View::contiguous(&residual, &[1, 5, columns]);
        let epilogue = Epilogue {
            activation: Activation::Relu,
            residual: Some((combine, residual.clone())),
            ..Epilogue::default()
        };
        let a = View::contiguous(&gathered, &[1, 5, depth]);
        check(&a, &b.clone().narrowed(1, 0, depth), &epilogue, 1e-4, |cpu, mut out| {
            crate::copy::copy(cpu, residual.clone(), out.reborrow());
            let mut packed = vec![0.0; Panels::packed_len(cpu.isa, depth + 2, columns)];
            let panels = pack_into(cpu.isa, &b.clone().selected(0, 0), &mut packed);
            let target = Target {
                activation: Activation::Relu,
                combine,
                ..Target::accumulate(out.as_mut_ptr(), out.strides()[1])
            };
            let rows = Rows::indirect(pixels.as_ptr(), &offsets, &segments, len);
            // SAFETY: the rows lie in `pixels`, and the output has their number and all the columns.
            unsafe { multiply_block(&rows, &panels, 0..columns, &target) };
        });
    }
}

#[test]
fn plain_products_wrap_and_follow_strides() {
    let (batches, rows, depth, columns) = (2, 11, 5, 260);
    let (a_layout, b_layout) = (gapped([batches, rows, depth], true), gapped([batches, depth, columns], false));
    let values: Vec<_> = (0..b_layout.span() as u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    let (a, b) = (View::new(&values, a_layout), View::new(&values, b_layout));
    for isa in Isa::available() {
        let mut out = vec![0; batches * rows * columns];
        multiply_plain(Cpu { isa, threads: 2 }, &a, &b, ViewMut::contiguous(&mut out, &[batches, rows, columns]));
        for (flat, &got) in out.iter().enumerate() {
            let (batch, row, column) = (flat / columns / rows, flat / columns % rows, flat % columns);
            let terms = (0..depth).map(|k| a.get(&[batch, row, k]).wrapping_mul(*b.get(&[batch, k, column])));
            assert_eq!(got, terms.fold(0, u64::wrapping_add));
        }
    }
}

/// Multiplies rows of every awkward kind by `weights`, packed and then passed through `prepare`.
fn check_awkward_rows(
    sets: &[Isa],
    rows: usize,
    weights: &View<f32>,
    tolerance: f64,
    prepare: impl Fn(Cpu, PackedMatrix) -> PackedMatrix,
) {
    let (depth, columns) = (weights.shape()[1], weights.shape()[2]);
    let mut a = noise(rows * depth, 1);
    a[depth + 9] = f32::NAN;
    a[3 * depth + 1] = f32::INFINITY;
    a[4 * depth..5 * depth].fill(0.0);
    a[6 * depth..7 * depth].iter_mut().for_each(|value| *value *= 1e-25);
    // A row that is parallel to a column has the largest sum there can be.
    (0..depth).for_each(|k| a[5 * depth + k] = weights.get(&[0, k, 0]) / 16.0);
    // An outlier that meets zero weights: the result rests wholly on the elements that it would starve.
    if weights.clone().selected(1, 3).iter().all(|&weight| weight == 0.0) {
        a[3] = 1e6;
    }
    let (bias, residual) = (noise(columns, 3), noise(rows * columns, 4));
    let a = View::contiguous(&a, &[1, rows, depth]);
    let residual = Some((Combine::AddAfter, View::contiguous(&residual, &[1, rows, columns])));
    let epilogue = Epilogue { alpha: 0.5, bias: Some(&bias), activation: Activation::Relu, residual };
    check_on(sets, [&a, weights], &epilogue, tolerance, |cpu, out| {
        let packed = prepare(cpu, PackedMatrix::new(cpu, &weights.clone().selected(0, 0)));
        multiply_packed(cpu, &a, &packed, &epilogue, out);
    });
}

#[test]
fn int16_products_are_close_and_leave_unscalable_rows_to_floats() {
    let (all, best) = (Isa::available(), vec![Isa::best()]);
    for (sets, rows, depth, columns, paired) in [(all, 19, 65, 150, false), (best, 9, 1603, 128, true)] {
        let mut weights = noise(depth * columns, 2);
        weights[3 * columns..4 * columns].fill(0.0);
        check_awkward_rows(
            &sets,
            rows,
            &View::contiguous(&weights, &[1, depth, columns]),
            1e-5 * depth as f64,
            |cpu, packed| {
                let packed = packed.with_int16(cpu).paired_if(cpu, paired && cpu.isa == Isa::Avx512Vnni);
                assert_eq!(packed.has_int16(), matches!(cpu.isa, Isa::Avx2 | Isa::Avx2Vnni | Isa::Avx512Vnni));
                assert_eq!(packed.is_paired(), paired && cpu.isa == Isa::Avx512Vnni);
                packed
            },
        );
    }
}

#[test]
fn paired_floats_are_as_close_as_plain_ones() {
    let roundings: [fn(f32) -> f32; 3] = [|x| x, |x| f16::from_f32(x).to_f32(), |x| bf16::from_f32(x).to_f32()];
    for ([rows, depth, columns], round) in [[49, 779, 128], [97, 120, 150], [49, 161, 128]].into_iter().zip(roundings) {
        let weights: Vec<_> = noise(depth * columns, 2).into_iter().map(round).collect();
        check_awkward_rows(
            &[Isa::best()],
            rows,
            &View::contiguous(&weights, &[1, depth, columns]),
            2e-5,
            |cpu, packed| {
                let packed = packed.paired_if(cpu, cpu.isa == Isa::Avx512Vnni);
                assert_eq!(packed.is_paired(), cpu.isa == Isa::Avx512Vnni);
                packed
            },
        );
    }
}

#[test]
fn outliers_that_meet_small_weights_cost_no_accuracy() {
    let (rows, depth, columns) = (48, 192, 128);
    let (mut a, mut weights) = (noise(rows * depth, 1), noise(depth * columns, 2));
    weights[..2 * columns].iter_mut().for_each(|weight| *weight /= 400.0);
    a.chunks_mut(depth).step_by(2).for_each(|row| row[..2].fill(3000.0));
    let (a, b) = (View::contiguous(&a, &[1, rows, depth]), View::contiguous(&weights, &[1, depth, columns]));
    check_on(&[Isa::best()], [&a, &b], &Epilogue::default(), 5e-5, |cpu, out| {
        let packed = PackedMatrix::new(cpu, &b.clone().selected(0, 0)).paired_if(cpu, cpu.isa == Isa::Avx512Vnni);
        assert_eq!(packed.is_paired(), cpu.isa == Isa::Avx512Vnni);
        multiply_packed(cpu, &a, &packed, &Epilogue::default(), out);
    });
}

#[test]
fn weights_that_would_lose_accuracy_are_not_paired() {
    type Factor = fn(usize, usize) -> f32;
    let spoilers: [(&str, Factor); 4] = [
        ("nothing", |_, _| 1.0),
        ("a narrow band", |row, column| f32::from(row.abs_diff(column) < 3)),
        ("a tiny column", |_, column| if column == 70 { 1e-4 } else { 1.0 }),
        ("a NaN", |row, column| if (row, column) == (5, 100) { f32::NAN } else { 1.0 }),
    ];
    let cpu = Cpu { isa: Isa::best(), threads: 1 };
    for (name, factor) in spoilers {
        let weights: Vec<_> =
            noise(128 * 128, 1).iter().enumerate().map(|(i, w)| w * factor(i / 128, i % 128)).collect();
        let packed = PackedMatrix::new(cpu, &View::contiguous(&weights, &[128, 128])).paired_if(cpu, true);
        assert_eq!(packed.is_paired(), name == "nothing", "{name}");
    }
}

#[test]
fn weights_that_are_not_finite_stay_in_floats() {
    let cpu = Cpu { isa: Isa::best(), threads: 1 };
    for spoiler in [f32::NAN, f32::INFINITY, 1e30] {
        let mut weights = noise(64 * 128, 1);
        weights[777] = spoiler;
        assert!(!PackedMatrix::new(cpu, &View::contiguous(&weights, &[64, 128])).with_int16(cpu).has_int16());
    }
}

#[test]
fn long_rows_and_long_columns_are_packed_in_blocks() {
    let (cpu, weights) = (Cpu { isa: Isa::best(), threads: 2 }, noise(4300 * 70, 1));
    let wide = View::contiguous(&weights, &[70, 4300]);
    for matrix in [wide.clone(), wide.swapped(0, 1)] {
        let packed = PackedMatrix::new(cpu, &matrix);
        for column in (0..packed.columns()).rev().step_by(23) {
            let mut read = vec![0.0; packed.depth()];
            packed.read_column(column, &mut read);
            assert!(read.iter().eq(matrix.clone().selected(1, column).iter()));
        }
    }
}
