//! What the compiler says about each mistake with typed tensors. `SALTUS_BLESS=1` renews the `.stderr` files.
//!
//! The cases are built against the library that this test was. `trybuild` would build it and its dependencies again.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn files(folder: &Path, prefix: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let named = |name: &str| name.starts_with(prefix) && name.ends_with(extension);
    paths.filter(|path| named(&path.file_name().unwrap().to_string_lossy())).collect()
}

/// Builds a case, and not only checks it, so that `const` assertions fire.
fn compiler_messages(case: &Path) -> String {
    let built = env::current_exe().unwrap().with_file_name("");
    let libraries = files(&built, "libsaltus-", ".rlib").into_iter();
    let newest = libraries.max_by_key(|library| library.metadata().unwrap().modified().unwrap()).unwrap();
    let output = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .current_dir(case.parent().unwrap())
        .arg(case.file_name().unwrap())
        .args(["--edition=2024", "--emit=obj", "--allow=warnings", "--color=never", "--verbose"])
        .args(["--diagnostic-width=200", "--out-dir", env!("CARGO_TARGET_TMPDIR")])
        .arg(format!("-Ldependency={}", built.display()))
        .arg(format!("--extern=saltus={}", newest.display()))
        .output()
        .unwrap();
    assert!(!output.status.success(), "{} compiles", case.display());
    String::from_utf8(output.stderr).unwrap()
}

/// Leaves out the closing lines, and quotations from libraries, whose paths and line numbers change.
fn about_the_case(messages: &str, case: &str) -> String {
    let mut parts: Vec<Vec<&str>> = Vec::new();
    for line in messages.lines().take_while(|line| !line.starts_with("error: aborting")) {
        match parts.last_mut() {
            Some(part) if !line.starts_with(char::is_alphabetic) => part.push(line),
            _ => parts.push(vec![line]),
        }
    }
    let mut kept = String::new();
    for part in parts {
        let is_in_case = part.get(1).is_some_and(|place| place.contains(&format!("--> {case}:")));
        // Quotations with long line numbers widen the margin.
        let margin = part.get(1).map_or(0, |place| place.len() - place.trim_start().len()).saturating_sub(1);
        if is_in_case || part[0].starts_with("error") {
            kept += &format!("{}\n", part[0]);
        }
        for line in part[1..].iter().filter(|line| is_in_case && !line.is_empty()) {
            kept += &format!("{}\n", line.strip_prefix(&" ".repeat(margin)).unwrap_or(line));
        }
    }
    // Whether a path is shortened depends on the names in whichever crates the features bring in.
    kept.replace("saltus::typed::", "")
}

#[test]
fn mistakes_do_not_compile() {
    let cases = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compile_fail"), "", ".rs");
    assert!(!cases.is_empty());
    for case in cases {
        let said = about_the_case(&compiler_messages(&case), &case.file_name().unwrap().to_string_lossy());
        let pinned = case.with_extension("stderr");
        if env::var_os("SALTUS_BLESS").is_some() {
            fs::write(&pinned, &said).unwrap();
        }
        assert!(fs::read_to_string(&pinned).unwrap().lines().eq(said.lines()), "{} differs:\n{said}", pinned.display());
    }
}
