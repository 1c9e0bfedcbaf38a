use proptest::prelude::*;

use super::*;
use crate::copy::tests::config;

fn noise(len: usize, seed: u64) -> impl Iterator<Item = u8> {
    (0..len as u64).map(move |index| ((index + seed % 1000).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
}

struct Matrix {
    codes: Vec<u8>,
    scales: Vec<f32>,
    zeros: Option<Vec<f32>>,
}

impl Matrix {
    /// The seed also picks the narrowest format that holds the scales, and whether zero points are absent or whole.
    fn new(format: BlockFormat, seed: u64) -> Self {
        let (blocks, unit) = (format.columns * format.blocks(), [0.125, 7.0 / 64.0, 0.1][seed as usize % 3]);
        let zero = |byte: u8| f32::from(byte >> (8 - format.bits)) * if seed.is_multiple_of(5) { 0.9 } else { 1.0 };
        Self {
            codes: noise(blocks * format.block * format.bits / 8, seed).collect(),
            scales: noise(blocks, seed / 3)
                .map(|byte| f32::from(byte as i8) * unit / (16 << format.bits) as f32)
                .collect(),
            zeros: seed.is_multiple_of(2).then(|| noise(blocks, seed / 5).map(zero).collect()),
        }
    }

    fn weights(&self) -> BlockWeights<'_> {
        BlockWeights { codes: &self.codes, scales: &self.scales, zeros: self.zeros.as_deref() }
    }

    fn column(&self, format: BlockFormat, column: usize) -> Vec<f32> {
        let weight = |index: usize| {
            let (block, bit) = (index / format.block, index * format.bits);
            let code = u32::from(self.codes[bit / 8] >> (bit % 8)) % (1 << format.bits);
            (code as f32 - self.zeros.as_ref().map_or(format.centre() as f32, |zeros| zeros[block]))
                * self.scales[block]
        };
        (column * format.blocks() * format.block..).take(format.depth).map(weight).collect()
    }
}

fn formats() -> impl Strategy<Value = BlockFormat> {
    (prop_oneof![0..150usize, Just(64), Just(192)], 1..50usize, 4..7usize, 1..4usize)
        .prop_map(|(depth, columns, block, bits)| BlockFormat { depth, columns, block: 1 << block, bits: 1 << bits })
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn products_match_widened_weights(format in formats(), rows in prop_oneof![Just(1), 2..18usize], gated: bool, seed: u64) {
        let [first, second] = [seed, seed / 7].map(|seed| Matrix::new(format, seed));
        // Each block reaches 127 steps, so rounding it to bytes loses nothing.
        let input = |(index, byte): (usize, u8)| if index % format.depth % 16 == 0 { 127 } else { (byte as i8).max(-127) };
        let a: Vec<f32> = noise(rows * format.depth, seed).enumerate().map(|it| f32::from(input(it)) / 64.0).collect();
        let bias: Vec<f32> = noise(format.columns, seed).map(|byte| f32::from(byte) / 256.0).collect();
        let epilogue = BlockEpilogue { bias: Some(&bias), activation: Activation::LeakyRelu(0.5) };
        let mut expected = vec![0.0; rows * format.columns];
        for column in 0..format.columns {
            let columns = [&first, &second].map(|matrix| matrix.column(format, column));
            for row in 0..rows {
                let dot = |weights: &Vec<f32>| weights.iter().zip(&a[row * format.depth..]).map(|(w, a)| f64::from(w * a)).sum();
                let [gate, value]: [f64; 2] = columns.each_ref().map(dot);
                let gate = epilogue.activation.apply_f64(gate + f64::from(bias[column]));
                expected[row * format.columns + column] = if gated { gate * value } else { gate };
            }
        }
        let tolerance = 1e-5 * expected.iter().fold(1.0, |largest, x| x.abs().max(largest));
        for isa in Isa::available() {
            let cpu = Cpu { isa, threads: 1 + seed as usize % 3 };
            let matrix = BlockMatrix::new(cpu, format, first.weights(), gated.then(|| second.weights()));
            for operands in [Operands::Floats, Operands::Bytes] {
                let mut got = vec![f32::NAN; expected.len()];
                matrix.multiply(cpu, &a, operands, &epilogue, &mut got);
                for (got, expected) in got.iter().zip(&expected) {
                    prop_assert!((f64::from(*got) - expected).abs() <= tolerance, "{isa} {operands:?}: {got} is not {expected}");
                }
            }
        }
    }

    #[test]
    fn columns_read_back(format in formats(), seed: u64) {
        let (source, column, mut got) = (Matrix::new(format, seed), seed as usize % format.columns, vec![0.0; format.depth]);
        for isa in Isa::available() {
            BlockMatrix::new(Cpu { isa, threads: 1 }, format, source.weights(), None).read_column(column, &mut got);
            prop_assert!(got.iter().zip(source.column(format, column)).all(|(a, b)| (a - b).abs() < 1e-6));
        }
    }
}

#[test]
fn a_nan_spoils_only_its_own_row() {
    let format = BlockFormat { depth: 64, columns: 3, block: 32, bits: 4 };
    let (source, mut a, mut got) = (Matrix::new(format, 1), [1.0; 128], [0.0; 6]);
    a[70] = f32::NAN;
    for cpu in Isa::available().into_iter().map(|isa| Cpu { isa, threads: 1 }) {
        let matrix = BlockMatrix::new(cpu, format, source.weights(), None);
        matrix.multiply(cpu, &a, Operands::Bytes, &BlockEpilogue::default(), &mut got);
        assert_eq!(got.map(f32::is_nan), [false, false, false, true, true, true]);
    }
}
