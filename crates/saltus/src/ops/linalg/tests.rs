use super::equation::Equation;
use super::*;
use crate::graph::Graph;
use crate::shape::Fact;
use crate::testing::{assert_close, random, run};
use crate::{Cpu, DType, Tensor};

fn einsum(equation: &str, inputs: &[&Tensor]) -> crate::Result<Tensor> {
    Ok(run(&Einsum { equation: Equation::parse(equation)? }, inputs)?.remove(0))
}

/// Sums over every value of every letter of an explicit equation.
fn by_definition(equation: &str, inputs: &[&Tensor]) -> Tensor {
    let (left, output) = equation.split_once("->").unwrap();
    let mut sizes = std::collections::BTreeMap::new();
    for (letter, &size) in left.split(',').zip(inputs).flat_map(|(term, input)| term.chars().zip(input.shape())) {
        sizes.entry(letter).and_modify(|known| *known = if *known == 1 { size } else { *known }).or_insert(size);
    }
    let shape: Vec<usize> = output.chars().map(|letter| sizes[&letter]).collect();
    let mut sums = vec![0f32; shape.iter().product()];
    for mut flat in 0..sizes.values().product() {
        let mut at = sizes.clone();
        at.values_mut().for_each(|size| (*size, flat) = (flat % *size, flat / *size));
        let place = |term: &str, shape: &[usize]| {
            term.chars().zip(shape).fold(0, |sum, (it, size)| sum * size + at[&it] % size)
        };
        let factors =
            left.split(',').zip(inputs).map(|(term, it)| it.as_slice::<f32>().unwrap()[place(term, it.shape())]);
        sums[place(output, &shape)] += factors.product::<f32>();
    }
    Tensor::new(sums, &shape).unwrap()
}

#[test]
fn matmul_follows_numpy_in_every_element_type() {
    let cases: [(&str, &[usize], &[usize]); 7] = [
        ("ik,kj->ij", &[3, 4], &[4, 5]),
        ("k,k->", &[4], &[4]),
        ("k,bkj->bj", &[4], &[2, 4, 3]),
        ("bik,k->bi", &[2, 3, 4], &[4]),
        ("abik,bkj->abij", &[2, 1, 3, 4], &[3, 4, 2]),
        ("ik,kj->ij", &[2, 0], &[0, 3]),
        ("bik,kj->bij", &[0, 2, 3], &[3, 4]),
    ];
    for (equation, a, b) in cases {
        let whole = |shape: &[usize]| (0..shape.iter().product()).map(|i: usize| (i * 7 % 9) as f32 - 4.0).collect();
        let [a, b] = [a, b].map(|shape| Tensor::new(whole(shape), shape).unwrap());
        for dtype in [DType::F32, DType::F64, DType::F16, DType::I32, DType::I64] {
            let [a, b, expected] =
                [&a, &b, &by_definition(equation, &[&a, &b])].map(|it| it.cast(dtype, Cpu::serial()).unwrap());
            assert_close(&run(&MatMul::default(), &[&a, &b]).unwrap()[0], &expected, 0.0);
        }
    }
}

#[test]
fn matmul_refuses_what_does_not_multiply() {
    let cases: [[&[usize]; 2]; 3] = [[&[2, 3], &[4, 2]], [&[], &[1]], [&[2, 1, 1], &[3, 1, 1]]];
    for [a, b] in cases {
        let error = run(&MatMul::default(), &[&random(a, 1), &random(b, 2)]).unwrap_err();
        assert!(error.to_string().contains("cannot multiply"), "{error}");
    }
}

#[test]
fn einsum_matches_its_definition() {
    let cases: [(&str, &str, &[&[usize]]); 10] = [
        ("ij,jk", "ij,jk->ik", &[&[2, 3], &[3, 4]]),
        ("ii", "ii->", &[&[3, 3]]),
        ("...ii ->...i", "bii->bi", &[&[2, 3, 3]]),
        ("bA", "bA->Ab", &[&[2, 3]]),
        ("i,j->ji", "i,j->ji", &[&[2], &[3]]),
        ("bsd,dhk->bhsk", "bsd,dhk->bhsk", &[&[2, 3, 4], &[4, 2, 3]]),
        ("abc,cbd,dx->a", "abc,cbd,dx->a", &[&[2, 3, 4], &[4, 3, 2], &[2, 3]]),
        ("...ik,...kj->...ij", "abik,bkj->abij", &[&[2, 1, 3, 4], &[3, 4, 2]]),
        ("ik,kj->ij", "ik,kj->ij", &[&[2, 1], &[3, 4]]),
        ("abk,k->ab", "abk,k->ab", &[&[2, 0, 3], &[3]]),
    ];
    for (equation, explicit, shapes) in cases {
        let inputs: Vec<_> = (1..).zip(shapes).map(|(seed, shape)| random(shape, seed)).collect();
        let inputs: Vec<_> = inputs.iter().collect();
        assert_close(&einsum(equation, &inputs).unwrap(), &by_definition(explicit, &inputs), 1e-5);
    }
}

#[test]
fn einsum_refuses_equations_that_do_not_fit() {
    let matrix = random(&[2, 3], 1);
    for equation in ["i", "ijk", "ii", "ij->k", "ij->ii", "i.j", "ij,jk", "i1"] {
        assert!(einsum(equation, &[&matrix]).is_err(), "{equation}");
    }
}

#[test]
fn determinants_pivot_and_may_be_zero() {
    let matrices = [[0., 2., 0., 1., 0., 0., 0., 0., 3.], [1., 2., 3., 2., 4., 6., 1., 0., 1f32]];
    let got = run(&Det, &[&Tensor::new(matrices.concat(), &[2, 3, 3]).unwrap()]).unwrap();
    assert_close(&got[0], &Tensor::vector([-6f32, 0.0]), 1e-6);
    assert_close(&run(&Det, &[&random(&[0, 0], 1)]).unwrap()[0], &Tensor::scalar(1f32), 0.0);
    assert!(run(&Det, &[&random(&[2, 3], 1)]).is_err());
}

#[test]
fn grouped_products_use_the_weights_that_each_row_chose() {
    let (rows, stack, bias) = (random(&[3, 4], 1), random(&[2, 4, 5], 2), random(&[2, 5], 3));
    let chosen = vec![1i64, 0, 0, 0, 1, 1];
    let all = by_definition("mk,gkn->mgn", &[&rows, &stack]).to_vec::<f32>().unwrap();
    let biases = bias.to_vec::<f32>().unwrap();
    let element =
        |i: usize| all[i / 10 * 10 + chosen[i / 5] as usize * 5 + i % 5] + biases[chosen[i / 5] as usize * 5 + i % 5];
    let expected = Tensor::new((0..30).map(element).collect(), &[3, 2, 5]).unwrap();
    let groups = Tensor::new(chosen, &[3, 2]).unwrap();
    assert_close(&run(&GroupedMatMul, &[&rows, &stack, &groups, &bias]).unwrap()[0], &expected, 1e-5);
    assert!(run(&GroupedMatMul, &[&rows, &stack, &Tensor::new(vec![0i64, -1, 1], &[3, 1]).unwrap()]).is_err());

    let mut graph = Graph::default();
    let input = graph.add_input("rows", Fact::from(rows.clone()).outline());
    let [stack, groups, bias] = [stack, groups, bias].map(|constant| graph.add_constant(constant));
    let output = graph.add(GroupedMatMul, [input, stack, groups, bias]).unwrap();
    graph.add_output(output);
    let session = crate::SessionOptions::new().compile(graph).unwrap();
    assert_close(session.run([("rows", &rows)]).unwrap().into_values()[0].tensor().unwrap(), &expected, 1e-5);
}
