//! `saltus run`.

use std::io::{Cursor, Write};

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, Rgb, RgbImage};
use saltus::Tensor;

use crate::Folder;
use crate::onnx::{FLOAT, INT32, Model, STRING, UINT8, tensor};

fn npy(code: &str, order: &str, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let header = format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    b"\x93NUMPY\x01\0"
        .iter()
        .copied()
        .chain((header.len() as u16).to_le_bytes())
        .chain(header.bytes())
        .chain(data)
        .collect()
}

fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", "False", shape, values.iter().flat_map(|value| value.to_le_bytes()))
}

fn with_identity(dtype: i64, shape: &str) -> Folder {
    let folder = Folder::new();
    folder.write("m.onnx", Model::identity(dtype, shape).bytes());
    folder
}

#[test]
fn the_example_reads_its_digit() {
    let printed = Folder::with_digits().saltus("run digits.onnx seven.png").prints(&[]).stdout;
    assert!(printed.lines().nth(3).unwrap().contains("seven"), "{printed}");
}

#[test]
fn arrays_are_read_as_people_have_them() {
    let folder = with_identity(FLOAT, "2 3");
    let values = [1f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    let files = [
        ("plain.npy", floats("2, 3", &values)),
        ("big.npy", npy(">f4", "False", "2, 3", values.map(f32::to_be_bytes).concat())),
        ("fortran.npy", npy("<f4", "True", "2, 3", [1f32, 4.0, 2.0, 5.0, 3.0, 6.0].map(f32::to_le_bytes).concat())),
        ("a=double.npy", npy("<f8", "False", "2, 3", values.map(f64::from).map(f64::to_le_bytes).concat())),
        ("tensor.pb", tensor("other", &[2, 3], &values)),
    ];
    for (name, contents) in files {
        folder.write(name, contents);
        for argument in [name, &format!("x={name}")] {
            folder.saltus(&format!("run m.onnx {argument} -o out")).prints(&["y: float32[2, 3]", "[1, 2, 3, 4, 5, 6]"]);
            assert_eq!(folder.array("out/y.npy"), Tensor::new(values.to_vec(), &[2, 3]).unwrap(), "{argument}");
        }
    }
}

#[test]
fn inputs_go_by_name_and_then_by_order() {
    let folder = Folder::new();
    folder.write(
        "m.onnx",
        Model::default().input("a", FLOAT, "").input("b", FLOAT, "").node("Sub", &["a", "b"], "y").output("y").bytes(),
    );
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, value) in [("b.npy", 2.0), ("a.npy", 7.0)] {
        folder.write(name, floats("", &[value]));
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&floats("", &[value])).unwrap();
    }
    folder.write("both.npz", archive.finish().unwrap().into_inner());
    for arguments in ["a.npy b.npy", "b.npy a=a.npy", "both.npz"] {
        folder.saltus(&format!("run m.onnx {arguments}")).prints(&["[5]"]);
    }
    folder.saltus("run m.onnx a.npy").fails(1, &["\"b\" is missing"]);
    folder.saltus("run m.onnx c=a.npy").fails(1, &["no input \"c\"", "[\"a\", \"b\"]"]);
    folder.saltus("run m.onnx a=a.npy a=b.npy").fails(1, &["twice"]);
    folder.saltus("run m.onnx a.npy a.npy b.npy").fails(1, &["b.npy", "no input is left"]);
}

#[test]
fn unfit_arrays_are_refused_with_the_cause() {
    let folder = with_identity(INT32, "1");
    let cases = [
        (floats("1,", &[1.5]), ".astype(\"int32\")"),
        (npy("<i8", "False", "1,", i64::MAX.to_le_bytes()), "do not fit"),
        (npy("<i4", "False", "2,", [0; 8]), "expected int32[1], got int32[2]"),
        (npy("<i4", "False", "1000000000000,", [0; 4]), "cut short"),
        (npy("<i4", "False", "4294967296, 4294967296, 4", [0; 4]), "x.npy"),
        (npy("|O", "False", "1,", [0; 8]), "pickled"),
        (npy("<i4", "False", &format!("{}1{}", "{0:".repeat(99), "}".repeat(99)), []), "damaged"),
        (b"1,2,3".into(), "not a .npy"),
    ];
    for (contents, message) in cases {
        folder.write("x.npy", contents);
        folder.saltus("run m.onnx x.npy").fails(1, &[message]);
    }
}

#[test]
fn strings_pass_through_files() {
    let folder = with_identity(STRING, "2");
    folder.write("x.npy", npy("<U2", "False", "2,", "é\0日\x1b".chars().flat_map(|c| u32::from(c).to_le_bytes())));
    folder.saltus("run m.onnx x.npy -o out").prints(&[]);
    folder.saltus("run m.onnx out/y.npy").prints(&[r#"["é", "日\u{1b}"]"#]);
}

#[test]
fn output_names_neither_leave_the_folder_nor_collide() {
    let (folder, names) = (Folder::new(), ["../up", "a/b", "a:b", "A_B"]);
    let model = names
        .iter()
        .fold(Model::default().input("x", FLOAT, ""), |model, name| model.node("Neg", &["x"], name).output(name));
    folder.write("m.onnx", model.bytes());
    folder.write("x.npy", floats("", &[1.0]));
    folder.saltus("run m.onnx x.npy -o out").prints(&[]);
    assert_eq!(folder.names("out"), ["A_B-3.npy", "_up.npy", "a_b-2.npy", "a_b.npy"]);
}

#[track_caller]
fn assert_near(got: &Tensor, expected: &[f32], tolerance: f32) {
    let values = got.as_slice::<f32>().unwrap();
    assert!(
        values.len() == expected.len() && values.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance),
        "{got:?}"
    );
}

#[test]
fn pictures_are_read_as_people_have_them() {
    let folder = with_identity(FLOAT, "1 3 1 1");
    let colour = DynamicImage::from(RgbImage::from_pixel(5, 4, Rgb([255, 102, 0])));
    let grey = DynamicImage::from(RgbImage::from_pixel(5, 4, Rgb([51; 3])));
    let cases: [(_, DynamicImage, _); 5] = [
        ("plain.bmp", colour.clone(), [1.0, 0.4, 0.0]),
        ("alpha.webp", colour.to_rgba8().into(), [1.0, 0.4, 0.0]),
        ("deep.png", colour.to_rgb16().into(), [1.0, 0.4, 0.0]),
        ("grey.png", grey.to_luma8().into(), [0.2; 3]),
        ("all.png", grey.to_luma_alpha16().into(), [0.2; 3]),
    ];
    for (name, picture, expected) in cases {
        picture.save(folder.path(name)).unwrap();
        std::fs::rename(folder.path(name), folder.path("misnamed.jpg")).unwrap();
        folder.saltus("run m.onnx misnamed.jpg -o out").prints(&[]);
        assert_near(&folder.array("out/y.npy"), &expected, 1e-5);
    }
}

#[test]
fn pixels_are_normalised_and_laid_out_for_the_input() {
    let folder = with_identity(FLOAT, "n 3 h w");
    RgbImage::from_raw(2, 1, vec![255, 102, 0, 0, 0, 51]).unwrap().save(folder.path("p.png")).unwrap();
    folder.saltus("run m.onnx p.png -o out --mean 0.5,0.4,0 --std 0.5").prints(&["float32[1, 3, 1, 2]"]);
    assert_near(&folder.array("out/y.npy"), &[1.0, -1.0, 0.0, -0.8, 0.0, 0.4], 1e-5);
    folder.saltus("run m.onnx p.png --mean 1,2").fails(1, &["--mean has 2 values", "3 channels"]);
    folder.write("m.onnx", Model::identity(UINT8, "1 h w 3").bytes());
    folder.saltus("run m.onnx p.png --bgr").prints(&["uint8[1, 1, 2, 3]", "[0, 102, 255, 51, 0, 0]"]);
    folder.write("m.onnx", Model::identity(FLOAT, "1 10").bytes());
    folder.saltus("run m.onnx p.png").fails(1, &["not the shape of a picture"]);
}

#[test]
fn a_jpeg_is_turned_by_its_exif_and_must_be_whole() {
    let folder = with_identity(FLOAT, "1 1 2 1");
    let left_is_white = RgbImage::from_fn(64, 16, |x, _| Rgb([if x < 32 { 255 } else { 0 }; 3]));
    let quarter_turn_clockwise = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new(&mut jpeg);
    encoder.set_exif_metadata(quarter_turn_clockwise.into()).unwrap();
    left_is_white.write_with_encoder(encoder).unwrap();
    folder.write("cut.jpg", &jpeg[..jpeg.len() - 10]);
    folder.saltus("run m.onnx cut.jpg").fails(1, &["cut short"]);
    folder.write("p.jpg", jpeg);
    folder.saltus("run m.onnx p.jpg -o out").prints(&[]);
    assert_near(&folder.array("out/y.npy"), &[1.0, 0.0], 0.2);
}

#[test]
fn labels_are_read_as_people_have_them() {
    let folder = with_identity(FLOAT, "1 3");
    folder.write("x.npy", floats("1, 3", &[0.0, 3f32.ln() + 2.0, 2.0]));
    let files = [
        "cat\ncafé, au lait\ndog".into(),
        "\u{feff}cat\r\ncafé, au lait \r\ndog\r\n\r\n".into(),
        "cat\rcafé, au lait\rdog\r".into(),
        "\u{feff}cat\ncafé, au lait\ndog\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
        r#"["cat", "café, au lait", "dog"]"#.into(),
        r#"{"id2label": {"2": "dog", "0": "cat", "1": "café, au lait"}}"#.into(),
        "{0: 'cat',\n 1: \"café, au lait\",\n 2: 'dog'}".into(),
    ];
    for contents in files {
        folder.write("names.txt", contents);
        let lines = ["after softmax", "72.5%  café, au lait  (class 1)\n    24.2%  dog"];
        assert!(!folder.saltus("run m.onnx x.npy --labels names.txt --top 2").prints(&lines).stdout.contains("cat"));
    }
    folder.write("names.txt", "");
    folder.saltus("run m.onnx x.npy --labels names.txt").fails(1, &["no class names"]);
    folder.write("names.txt", "background\ncat\nmouse\ndog");
    folder.saltus("run m.onnx x.npy --labels names.txt").fails(1, &["4 labels", "3 classes"]);
}
