//! Finds the sentences that are closest in meaning to a query. The first run fetches a 90 MB model with `curl`.
//!
//! `cargo run --release -p saltus --example semantic_search -- "What should I cook tonight?"`

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use saltus::typed::{Const, Session, Tensor};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

saltus::dims!(Batch, Sequence);
type Tokens = Tensor<(Batch, Sequence), i64>;
type Encoder = Session<(Tokens, Tokens, Tokens), Tensor<(Batch, Sequence, Const<384>)>>;

const SENTENCES: [&str; 6] = [
    "The train to Oslo leaves at noon.",
    "Simmer the tomatoes with garlic and basil.",
    "Our puppy chewed through another slipper.",
    "The compiler rejects this borrow.",
    "A good curry starts with fried onions.",
    "Interest rates rose again this quarter.",
];

fn fetch(file: &str) -> Result<PathBuf> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../target/all-MiniLM-L6-v2").join(file);
    if !path.exists() {
        let url = format!("https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/{file}");
        let partial = path.with_extension("part");
        let status = Command::new("curl").args(["-#fL", "--create-dirs", &url, "-o"]).arg(&partial).status()?;
        status.success().then_some(()).ok_or(format!("cannot fetch {url}"))?;
        fs::rename(partial, &path)?;
    }
    Ok(path)
}

/// BERT's WordPiece, enough for English: each word becomes the longest pieces that the vocabulary has.
/// The `tokenizers` crate also handles accents and other scripts.
fn tokenize(vocabulary: &HashMap<&str, i64>, text: &str) -> Vec<i64> {
    let spaced = |letter: char| if letter.is_ascii_punctuation() { format!(" {letter} ") } else { letter.into() };
    let mut ids = vec![vocabulary["[CLS]"]];
    for mut rest in text.to_lowercase().chars().map(spaced).collect::<String>().split_whitespace() {
        let mut mark = "";
        while !rest.is_empty() {
            let piece = |end| Some((*vocabulary.get(&*format!("{mark}{}", rest.get(..end)?))?, end));
            let (id, end) = (1..=rest.len()).rev().find_map(piece).unwrap_or((vocabulary["[UNK]"], rest.len()));
            ids.push(id);
            (mark, rest) = ("##", &rest[end..]);
        }
    }
    ids.into_iter().chain([vocabulary["[SEP]"]]).collect()
}

/// A vector of length one for each text: the mean of its tokens' states, padding aside.
fn embed(vocabulary: &HashMap<&str, i64>, encoder: &Encoder, texts: &[&str]) -> Result<Tensor<(Batch, Const<384>)>> {
    let rows: Vec<_> = texts.iter().map(|text| tokenize(vocabulary, text)).collect();
    let shape = (Batch(rows.len()), Sequence(rows.iter().map(Vec::len).max().unwrap_or(0)));
    let ids = Tokens::from_fn(shape, |[row, token]| rows[row].get(token).copied().unwrap_or(0));
    let mask = ids.not_equal(0).cast::<i64>();
    let weights = mask.cast::<f32>().unsqueeze::<2>();
    let states = encoder.call((ids, mask, Tokens::zeros(shape)))?;
    Ok(((states * &weights).sum::<1>() / weights.sum::<1>()).normalize::<1>())
}

fn main() -> Result<()> {
    let query = env::args().nth(1).unwrap_or("What should I cook tonight?".into());
    let words = fs::read_to_string(fetch("vocab.txt")?)?;
    let vocabulary = words.lines().zip(0..).collect();
    let inputs = ["input_ids", "attention_mask", "token_type_ids"];
    let encoder = Encoder::load(fetch("onnx/model.onnx")?, inputs, ["last_hidden_state"])?;

    let sentences = embed(&vocabulary, &encoder, &SENTENCES)?;
    let wanted = embed(&vocabulary, &encoder, &[&query])?.at::<0>(0)?;
    let (scores, best) = sentences.matmul(&wanted).top_k::<0, _>(Const::<3>)?;
    for (score, index) in scores.to_vec().into_iter().zip(best.to_vec()) {
        println!("{score:5.2}  {}", SENTENCES[index as usize]);
    }
    Ok(())
}
