//! `saltus detect`.

use image::{Rgb, RgbImage};
use serde_json::{Value as Json, json};

use crate::Folder;
use crate::onnx::{FLOAT, Model, tensor};

const PAPER: Rgb<u8> = Rgb([250; 3]);

/// A detector that sees the same four candidates in any picture.
fn with_detector() -> Folder {
    let fields = [
        [32.0, 33.0, 32.0, 8.0],  // centre, across
        [32.0, 32.0, 32.0, 20.0], // centre, down
        [20.0, 20.0, 20.0, 4.0],  // width
        [10.0, 10.0, 40.0, 4.0],  // height
        [0.9, 0.8, 0.1, 0.2],     // cat
        [0.0, 0.0, 0.5, 0.1],     // dog
    ];
    let model = Model::default()
        .input("images", FLOAT, "1 3 64 64")
        .constant(tensor("output0", &[1, 6, 4], fields.as_flattened()))
        .output("output0")
        .property("names", "{0: 'cat', 1: \"l'été\"}");
    let folder = Folder::new();
    folder.write("m.onnx", model.bytes());
    folder.write("in/notes.txt", "not a picture");
    RgbImage::from_pixel(640, 320, PAPER).save(folder.path("in/a.png")).unwrap();
    folder
}

#[test]
fn boxes_are_suppressed_named_and_put_back_in_the_picture() {
    let folder = with_detector();
    let expected = json!([
        {"name": "cat", "class": 0, "confidence": 0.9, "box": [220.0, 110.0, 420.0, 210.0]},
        {"name": "l'été", "class": 1, "confidence": 0.5, "box": [220.0, 0.0, 420.0, 320.0]},
    ]);
    assert_eq!(folder.saltus("detect m.onnx in/a.png -o out").json()["detections"], expected);
    let drawn = image::open(folder.path("out/a.png")).unwrap().into_rgb8();
    assert!(drawn[(300, 110)] != PAPER && drawn[(300, 160)] == PAPER);
    let looser = folder.saltus("detect m.onnx in --iou 0.95 --conf 0.15").json();
    assert_eq!(looser["detections"].as_array().unwrap().len(), 4);
}

#[test]
fn an_unreadable_picture_loses_no_other() {
    let folder = with_detector();
    folder.write("in/0 broken.jpg", b"\xff\xd8\xff\xe0");
    let printed = folder.saltus("detect m.onnx in -o out").fails(1, &["0 broken.jpg", "1 of 2 pictures"]).stdout;
    let lines: Vec<Json> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines[0]["error"].is_string() && lines[1]["detections"].is_array());
    assert_eq!(folder.names("out"), ["a.png", "detections.jsonl"]);
    assert_eq!(std::fs::read_to_string(folder.path("out/detections.jsonl")).unwrap(), printed);
}

#[test]
fn a_picture_is_never_overwritten() {
    let folder = with_detector();
    folder.saltus("detect m.onnx in -o in/.").prints(&["a-2.png"]);
    assert!(image::open(folder.path("in/a.png")).unwrap().into_rgb8().pixels().all(|&pixel| pixel == PAPER));
}

#[test]
fn other_models_are_sent_to_run() {
    Folder::with_digits().saltus("detect digits.onnx seven.png").fails(1, &["float32[batch, 10]", "saltus run"]);
}
