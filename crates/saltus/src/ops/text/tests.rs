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

#[test]
fn short_classes_are_ascii_as_in_re2() {
    let matches = |pattern: &str| run(&RegexFullMatch::new(pattern).unwrap(), &[&texts(&["a1", "é1", r"\w"])]).unwrap();
    assert_eq!(matches(r"[\w-]\d\b"), [Tensor::vector([true, false, false])]);
    assert_eq!(matches(r"\W."), [Tensor::vector([false, true, true])]);
    assert_eq!(matches(r"\\w"), [Tensor::vector([false, false, true])]);
    if cfg!(feature = "regex") {
        assert_eq!(matches(r"\p{L}1"), [Tensor::vector([true, true, false])]);
    }
}
