//! `saltus inspect`, `bench` and `test`.

use serde_json::{Value as Json, json};

use crate::Folder;
use crate::onnx::{FLOAT, Model, tensor};

#[test]
fn inspect_shows_ports_metadata_and_inferred_shapes() {
    let folder = Folder::with_digits();
    let parts = ["image  float32[batch, 1, 28, 28]", "7: 'seven'", "float32[batch, 24, 7, 7]", "3 Conv"];
    folder.saltus("inspect digits.onnx").prints(&parts);
    folder.saltus("inspect digits.onnx --plan --dim batch=8").prints(&["arena", "float32[8, 24, 7, 7]"]);
    folder.saltus("inspect digits.onnx --plan --dim rows=8").fails(1, &["\"rows\"", "[\"batch\"]"]);
    let described = folder.saltus("inspect digits.onnx --json").json();
    assert_eq!(described["inputs"][0]["shape"], json!(["batch", 1, 28, 28]));
    assert_eq!(described["nodes"][0]["operator"], "Conv");
}

#[test]
fn a_models_text_stays_text() {
    let (folder, name) = (Folder::new(), "</text><script>&\"\x1b[2J\n");
    let model = Model::default().input(name, FLOAT, "2").node("Neg", &[name], "<y>").output("<y>").property(name, name);
    folder.write("m.onnx", model.bytes());
    for arguments in ["inspect m.onnx", "inspect m.onnx --plan", "bench m.onnx --seconds 0 --profile"] {
        assert!(!folder.saltus(arguments).prints(&[r"\u{1b}[2J\n"]).stdout.contains('\x1b'));
    }
    let svg = folder.saltus("inspect m.onnx --svg -").prints(&["&lt;/text&gt;&lt;script&gt;&amp;", ">Neg<"]).stdout;
    assert!(!svg.contains("<script") && !svg.contains('\x1b'));
    assert_eq!((svg.matches("<g ").count(), svg.matches("<path ").count()), (3, 2));
    assert_eq!(folder.saltus("inspect m.onnx --json").json()["metadata"]["properties"][name], name);
}

#[test]
fn bench_makes_up_inputs_and_profiles() {
    let folder = Folder::with_digits();
    let shown = folder.saltus("bench digits.onnx --seconds 0 --profile").prints(&["median", "GFLOP/s", "Conv"]);
    assert!(shown.stderr.contains("--dim batch=N"));
    let result = folder.saltus("bench digits.onnx -s 0 --dim batch=2 --profile --json --trace trace.json").json();
    assert_eq!(result["inputs"][0]["type"], "float32[2, 1, 28, 28]");
    assert!(result["latency"]["median_ms"].as_f64().unwrap() > 0.0);
    let steps = result["profile"]["steps"].as_array().unwrap();
    assert!((steps.iter().map(|step| step["share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs() < 1e-9);
    let trace: Json = serde_json::from_slice(&std::fs::read(folder.path("trace.json")).unwrap()).unwrap();
    assert_eq!(trace["traceEvents"].as_array().unwrap().len(), steps.len());
}

#[test]
fn bench_sets_fast_precision_beside_full() {
    let result = Folder::with_digits().saltus("bench digits.onnx seven.png -s 0 --precision fast --json").json();
    assert!(result["full_precision"]["speed_up"].as_f64().unwrap() > 0.0);
    assert!(result["full_precision"]["differences"][0]["relative"].as_f64().unwrap() < 0.01);
}

#[test]
fn test_finds_every_kind_of_mismatch() {
    let folder = Folder::new();
    let mut given = vec![1.0; 90_000];
    given[1] = f32::NAN;
    folder.write("case/model.onnx", Model::identity(FLOAT, "n").bytes());
    folder.write("case/test_data_set_0/input_0.pb", tensor("x", &[90_000], &given));
    folder.saltus("test case").fails(1, &[]);
    let check = |first: [f32; 2], shape: &[i64], options: &str| {
        folder.write("case/test_data_set_0/output_0.pb", tensor("y", shape, &[&first, &given[2..]].concat()));
        folder.saltus(&format!("test . {options}"))
    };
    check([1.0001, f32::NAN], &[90_000], "").prints(&["1 passed, 0 failed"]);
    check([1.01, f32::NAN], &[90_000], "--tolerance 0.2").prints(&["1 passed"]);
    let mismatches = [
        ([1.01, f32::NAN], &[90_000][..], "over the tolerance"),
        ([1.0, 1.0], &[90_000], "element 1 is NaN, not 1"),
        ([1.0, f32::NAN], &[300, 300], "expected float32[300, 300]"),
    ];
    for (first, shape, message) in mismatches {
        let printed = check(first, shape, "").fails(1, &[]).stdout;
        assert!(printed.contains(message) && printed.ends_with("0 passed, 1 failed\n"), "{printed}");
    }
    folder.saltus("test case/test_data_set_0").fails(1, &["model.onnx"]);
}
