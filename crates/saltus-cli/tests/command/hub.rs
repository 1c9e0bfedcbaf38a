//! Models named `hf:`, from a stand-in for the hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::onnx::{Model, external_tensor};
use crate::{Folder, Outcome};

const COMMIT: &str = "0123abcd";

fn answer(mut stream: TcpStream) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = request[0].split(' ').nth(1).unwrap();
    let name = path.rsplit('/').next().unwrap();
    let model = || Model::default().constant(external_tensor("w", &[1], "weights.bin")).output("w").bytes();
    let (status, body, missing) = match name {
        _ if path.starts_with("/old/") => {
            (format!("307 Moved\r\nlocation: {}", path.replacen("old", "new", 1)), vec![], 0)
        }
        "model.onnx" => ("200 OK".into(), model(), 0),
        "cut.onnx" => ("200 OK".into(), model(), 100),
        "weights.bin" => ("200 OK".into(), 42f32.to_le_bytes().into(), 0),
        _ => ("404 Not Found".into(), vec![], 0),
    };
    let length = body.len() + missing;
    let head = format!("HTTP/1.1 {status}\r\nx-repo-commit: {COMMIT}\r\netag: \"{name}\"\r\nconnection: close\r\n");
    write!(stream, "{head}content-length: {length}\r\n\r\n").unwrap();
    if request[0].starts_with("GET") {
        stream.write_all(&body).unwrap();
    }
}

fn run(folder: &Folder, name: &str, offline: &str) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().flatten().for_each(answer));
    let settings = [("HF_HOME", "hf"), ("HF_ENDPOINT", &endpoint), ("HF_HUB_OFFLINE", offline)];
    Outcome::of(folder.command(&format!("run hf:{name}")).env_clear().envs(settings))
}

#[test]
fn a_model_and_its_weights_go_into_the_standard_cache() {
    let (folder, name) = (Folder::new(), "old/repo/onnx/model.onnx");
    run(&folder, name, "1").fails(1, &["HF_HUB_OFFLINE"]);
    run(&folder, name, "0").prints(&["[42]"]);
    let cache = "hf/hub/models--old--repo";
    assert_eq!(std::fs::read_to_string(folder.path(&format!("{cache}/refs/main"))).unwrap(), COMMIT);
    assert_eq!(folder.names(&format!("{cache}/snapshots/{COMMIT}/onnx")), ["model.onnx", "weights.bin"]);
    run(&folder, name, "1").prints(&["[42]"]);
}

#[test]
fn a_broken_download_leaves_nothing_behind() {
    let folder = Folder::new();
    run(&folder, "new/repo/cut.onnx", "0").fails(1, &["downloading cut.onnx failed"]);
    assert!(folder.names("hf/hub/models--new--repo/blobs").is_empty());
}

#[test]
fn wrong_names_are_explained() {
    let folder = Folder::new();
    run(&folder, "new/repo/absent.onnx", "0").fails(1, &["hf:new/repo/absent.onnx", "404"]);
    run(&folder, "new/repo", "0").fails(1, &["hf:OWNER/REPO/FILE"]);
    run(&folder, "new/repo/../model.onnx", "0").fails(1, &["plain name"]);
}
