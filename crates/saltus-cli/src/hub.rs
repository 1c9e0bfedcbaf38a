//! Models from the Hugging Face Hub, kept in the cache that `huggingface_hub` uses.
//!
//! The `hf-hub` crate either ignores the system's certificates, which breaks behind a company's proxy, or brings an
//! asynchronous runtime and some two hundred crates.

use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use saltus::{Error, SessionOptions};
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use crate::text::{inert, named};

const MOST_REDIRECTS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// The local file for `OWNER/REPO[@REVISION]/FILE`, with any files of weights that it refers to.
///
/// What is in the cache is used as it is, with no request.
pub fn fetch(name: &str) -> Result<PathBuf> {
    fetch_with_weights(name).with_context(|| format!("hf:{name}"))
}

fn fetch_with_weights(name: &str) -> Result<PathBuf> {
    let [owner, repository, file] = name.splitn(3, '/').collect::<Vec<_>>()[..] else {
        bail!("expected hf:OWNER/REPO/FILE, such as hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx");
    };
    let (repository, revision) = repository.split_once('@').unwrap_or((repository, "main"));
    let mut parts = [owner, repository, revision].into_iter().chain(file.split('/'));
    ensure!(parts.all(is_plain), "a part of the name is empty, or is not a plain name");
    let folder = cache()?.join(format!("models--{owner}--{repository}"));
    let repository = Repository { name: format!("{owner}/{repository}"), folder };
    let (commit, model) = repository.file(revision, file)?;
    while let Err(error) = SessionOptions::new().read(&model)
        && let Error::MissingWeights { location, .. } = error.root()
        && !model.with_file_name(location).exists()
    {
        let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
        let weights = format!("{folder}{}", location.trim_start_matches("./"));
        ensure!(weights.split('/').all(is_plain), "the model refers to {location:?}, which is not a plain name");
        let (fetched, _) = repository.file(&commit, &weights)?;
        ensure!(fetched == commit, "the hub gave {weights} from another commit");
    }
    Ok(model)
}

/// Whether it names one entry of a folder.
fn is_plain(part: &str) -> bool {
    !matches!(part, "" | "." | "..") && !part.contains(['/', '\\', ':'])
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> Option<PathBuf> {
    let caches = || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches()?.join("huggingface")))
}

fn cache() -> Result<PathBuf> {
    let cache = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")));
    cache.context("there is no home folder for the cache: set HF_HOME")
}

/// One repository's part of the cache: contents in `blobs`, linked from `snapshots/COMMIT`, which `refs` name.
struct Repository {
    name: String,
    folder: PathBuf,
}

impl Repository {
    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The revision's commit, and the file's place in its snapshot.
    fn file(&self, revision: &str, file: &str) -> Result<(String, PathBuf)> {
        let reference = self.folder.join("refs").join(revision);
        let commit = fs::read_to_string(&reference).map_or_else(|_| revision.into(), |commit| commit.trim().to_owned());
        let cached = self.snapshot(&commit).join(file);
        if cached.is_file() {
            return Ok((commit, cached));
        }
        let is_offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| !matches!(&*value.to_lowercase(), "0" | "false" | "no" | "off"));
        ensure!(!is_offline, "{file} is not in the cache, and HF_HUB_OFFLINE is set");
        let client = Client::new();
        let (commit, digest) = client.identify(&self.name, revision, file)?;
        let blob = self.folder.join("blobs").join(&digest);
        if !blob.exists() {
            client.download(&self.name, &commit, file, &blob)?;
        }
        let path = self.snapshot(&commit).join(file);
        let target = PathBuf::from("../".repeat(file.split('/').count() + 1)).join("blobs").join(digest);
        link(&path, &target, &blob).with_context(named(&path))?;
        if commit != revision {
            create_parent(&reference).and_then(|()| fs::write(&reference, &commit)).with_context(named(&reference))?;
        }
        Ok((commit, path))
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Links `path` to `target`, or copies `blob` where the file system has no links.
fn link(path: &Path, target: &Path, blob: &Path) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;
    create_parent(path)?;
    symlink(target, path).or_else(|_| if path.exists() { Ok(()) } else { fs::copy(blob, path).map(drop) })
}

struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

impl Client {
    fn new() -> Self {
        #[allow(deprecated, reason = "the alternative adds post-quantum key exchange, and minutes to the build")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("saltus/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(PATIENCE));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(home()?.join("token")).ok());
        Self { agent: config.build().into(), endpoint: endpoint.trim_end_matches('/').into(), token }
    }

    fn url(&self, repository: &str, revision: &str, file: &str) -> String {
        let path = format!("{repository}/resolve/{revision}/{file}");
        format!("{}/{}", self.endpoint, utf8_percent_encode(&path, ESCAPED))
    }

    fn call(&self, mut request: RequestBuilder<WithoutBody>, file: &str) -> Result<Response<Body>> {
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        let response = request.call().with_context(|| format!("cannot reach {}", self.endpoint))?;
        match response.status().as_u16() {
            ..=399 => Ok(response),
            404 => bail!("the hub has no such repository, revision or file {file} (HTTP 404)"),
            status @ (401 | 403) => {
                bail!(
                    "the hub refused (HTTP {status}): check the name, or set HF_TOKEN if the model is private or gated"
                )
            }
            _ => bail!("the hub answered {}", response.status()),
        }
    }

    /// The commit and the file's digest, which the hub tells before it redirects to another host.
    fn identify(&self, repository: &str, revision: &str, file: &str) -> Result<(String, String)> {
        let mut url = self.url(repository, revision, file);
        for _ in 0..MOST_REDIRECTS {
            let request = self.agent.head(&url).config().max_redirects(0).timeout_global(Some(PATIENCE)).build();
            let response = self.call(request, file)?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            if let Some(path) =
                header("location").filter(|path| response.status().is_redirection() && path.starts_with('/'))
            {
                url = format!("{}{path}", self.endpoint);
                continue;
            }
            let digest =
                header("x-linked-etag").or(header("etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
            let identity =
                header("x-repo-commit").zip(digest).filter(|(commit, digest)| is_plain(commit) && is_plain(digest));
            let (commit, digest) = identity.context("the answer names no commit and digest: is HF_ENDPOINT a hub?")?;
            return Ok((commit.into(), digest.into()));
        }
        bail!("the hub redirects without end")
    }

    /// The file gets its name only when it is whole.
    fn download(&self, repository: &str, commit: &str, file: &str, blob: &Path) -> Result<()> {
        let body = self.call(self.agent.get(self.url(repository, commit, file)), file)?.into_body();
        let style = ProgressStyle::with_template("{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left")?;
        let progress = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let progress = progress.with_style(style).with_message(inert(file));
        let partial = blob.with_extension(format!("{}.incomplete", std::process::id()));
        let written = create_parent(blob)
            .and_then(|()| io::copy(&mut progress.wrap_read(body.into_reader()), &mut File::create(&partial)?))
            .and_then(|_| fs::rename(&partial, blob));
        progress.finish_and_clear();
        written.inspect_err(|_| _ = fs::remove_file(&partial)).with_context(|| format!("downloading {file} failed"))
    }
}
