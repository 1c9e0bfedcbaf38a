use super::*;
use crate::graph::{Context, evaluate};
use crate::testing::{assert_close, random, run};
use crate::{Cpu, Input, Tensor, TensorView};

const CAUSAL: Window = Window { before: None, after: Some(0) };

/// The result, the keys and the values of one step of decoding. Without `hands_over`, the past is only lent.
fn step(tokens: &Tensor, past: &[Tensor], hands_over: bool) -> Vec<Tensor> {
    let op = Attention { window: CAUSAL, cache: Cache::Appended, ..Attention::default() };
    let rows: Vec<Vec<f32>> = past.iter().map(|part| part.to_vec().unwrap()).collect();
    let past = past.iter().zip(&rows).map(|(part, rows)| match hands_over {
        true => Input::from(part),
        false => TensorView::new(rows, part.shape()).unwrap().into(),
    });
    let inputs =
        [Some(tokens.into()), Some(tokens.into()), Some(tokens.into()), None].into_iter().chain(past.map(Some));
    let outputs = evaluate(&op, inputs, &Context::new(Cpu::serial())).unwrap();
    outputs.into_iter().map(|output| output.into_tensor().unwrap()).collect()
}

#[test]
fn a_cache_that_is_handed_over_grows_in_place_and_gives_the_same_bits() {
    let (mut past, mut moves) = (vec![random(&[2, 2, 0, 4], 0); 2], 0);
    for (index, len) in [250].into_iter().chain([1; 12]).chain([20]).enumerate() {
        let tokens = random(&[2, 2, len, 4], index as u64);
        let (lent, owned) = (step(&tokens, &past, false), step(&tokens, &past, true));
        assert_eq!(lent, owned);
        assert!(lent[1].layout().is_contiguous());
        moves += usize::from(!owned[1].shares_storage(&past[0]));
        past = owned[1..].to_vec();
    }
    assert_eq!(moves, 2);
}

#[test]
fn two_continuations_of_one_cache_leave_each_other_alone() {
    let prompt = step(&random(&[1, 2, 5, 4], 0), &vec![random(&[1, 2, 0, 4], 0); 2], true);
    let tokens = [1, 2].map(|seed| random(&[1, 2, 1, 4], seed));
    let expected = tokens.each_ref().map(|token| step(token, &prompt[1..], false));
    assert_eq!(tokens.each_ref().map(|token| step(token, &prompt[1..], true)), expected);
}

#[test]
fn a_mask_of_one_column_covers_every_key_and_a_short_one_removes_the_rest() {
    let (query, memory) = (random(&[1, 2, 3, 4], 0), random(&[1, 1, 6, 4], 1));
    let attend = |memory: &Tensor, mask: &[usize]| {
        let mask = Tensor::new(vec![0.5f32; mask.iter().product()], mask).unwrap();
        run(&Attention::default(), &[&query, memory, memory, &mask]).unwrap().remove(0)
    };
    assert_close(&attend(&memory, &[3, 1]), &attend(&memory, &[6]), 1e-6);
    assert_close(&attend(&memory, &[4]), &attend(&memory.relaid(memory.layout().narrow(2, 0, 4)), &[]), 1e-6);
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let query = random(&[2, 4, 3, 8], 0);
    for (key, value, mask) in [
        ([2, 3, 5, 8], [2, 3, 5, 8], [3, 5]),
        ([2, 4, 5, 7], [2, 4, 5, 8], [3, 5]),
        ([2, 4, 5, 8], [2, 4, 6, 8], [3, 5]),
        ([3, 4, 5, 8], [3, 4, 5, 8], [3, 5]),
        ([2, 0, 5, 8], [2, 0, 5, 8], [3, 5]),
        ([2, 4, 5, 8], [2, 4, 5, 8], [2, 5]),
        ([2, 4, 5, 8], [2, 4, 5, 8], [3, 6]),
    ] {
        let result = run(&Attention::default(), &[&query, &random(&key, 1), &random(&value, 2), &random(&mask, 3)]);
        assert!(matches!(result, Err(crate::Error::Shape(_))), "{key:?} {value:?} {mask:?}");
    }
    let (op, table) = (Rotary { pairing: Pairing::Halves, per_channel: false }, random(&[3, 5], 1));
    assert!(matches!(run(&op, &[&query, &table, &table]), Err(crate::Error::Shape(_))));
}
