//! The `saltus` command, run as a user runs it.

mod detect;
mod hub;
mod measure;
mod onnx;
mod run;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use saltus::Tensor;
use serde_json::Value as Json;

/// A scratch folder that the command runs in.
struct Folder(tempfile::TempDir);

/// How the command ended.
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder that holds the example's `digits.onnx` and `seven.png`.
    fn with_digits() -> Self {
        let folder = Self::new();
        folder.write("digits.onnx", include_bytes!("../../../../examples/digits/digits.onnx"));
        folder.write("seven.png", include_bytes!("../../../../examples/digits/seven.png"));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// A float32 `.npy` file.
    fn array(&self, name: &str) -> Tensor {
        let file = npyz::NpyFile::new(fs::File::open(self.path(name)).unwrap()).unwrap();
        let shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
        Tensor::new(file.into_vec::<f32>().unwrap(), &shape).unwrap()
    }

    /// The command with these arguments, which are separated by spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_saltus"));
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    fn saltus(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().expect("it exits by itself"), stdout, stderr }
    }

    /// Asserts success, and that each of `parts` was printed.
    #[track_caller]
    fn prints(self, parts: &[&str]) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        parts.iter().for_each(|part| assert!(self.stdout.contains(part), "no {part:?} in:\n{}", self.stdout));
        self
    }

    /// Asserts the status, and that each of `parts` is in the message.
    #[track_caller]
    fn fails(self, status: i32, parts: &[&str]) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        parts.iter().for_each(|part| assert!(self.stderr.contains(part), "no {part:?} in:\n{}", self.stderr));
        self
    }

    #[track_caller]
    fn json(self) -> Json {
        serde_json::from_str(&self.prints(&[]).stdout).unwrap()
    }
}

#[test]
fn wrong_command_lines_end_with_status_2() {
    for arguments in ["", "run", "bench m --seconds -1", "bench m --dim batch", "run m --threads 0", "run m --std 0"] {
        Folder::new().saltus(arguments).fails(2, &["--help"]);
    }
}

#[test]
fn bad_models_are_named() {
    let folder = Folder::new();
    folder.write("page.onnx", "<!DOCTYPE html><html></html>");
    folder.saltus("inspect absent.onnx").fails(1, &["absent.onnx"]);
    folder.saltus("run page.onnx").fails(1, &["page.onnx", "HTML"]);
    folder.saltus("bench .").fails(1, &["folder"]);
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        Folder::new().saltus(&format!("completions {shell}")).prints(&["inspect", "precision"]);
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = Folder::with_digits();
    for arguments in ["inspect digits.onnx", "inspect digits.onnx --json", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = Outcome::of(folder.command(arguments).stdout(Stdio::from(writer)));
        // Another test's child may hold the pipe open for a moment, between its fork and its exec.
        assert!(matches!(outcome.status, 0 | 141));
        assert_eq!(outcome.stderr, "");
    }
}
