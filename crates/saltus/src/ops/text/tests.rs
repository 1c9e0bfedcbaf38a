use super::*;
use crate::testing::run;

fn texts(texts: &[&str]) -> Tensor {
    Tensor::vector(texts.iter().map(|&text| String::from(text)).collect::<Vec<_>>())
}

#[test]
fn the_last_piece_keeps_what_is_left() {
    let op = StringSplit { delimiter: String::new(), most_pieces: 2 };
    let pieces = texts(&["a", "b c ", "", ""]).reshape(&[2, 2]).unwrap();
    assert_eq!(run(&op, &[&texts(&[" a  b c ", " "])]).unwrap(), [pieces, Tensor::vector([2i64, 0])]);
}

#[test]
fn every_alternative_must_match_in_full() {
    let matches = run(&RegexFullMatch::new("a|ab").unwrap(), &[&texts(&["ab", "abc", "a\n"])]).unwrap();
    assert_eq!(matches, [Tensor::vector([true, false, false])]);
    assert!(RegexFullMatch::new("a)|(b").is_err());
}
