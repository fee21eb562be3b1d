//! Downloading a model's files from Hugging Face, once.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use warpweft::cli::{AtomicFile, note};

/// A connection that is silent for this long has failed, unless `HF_HUB_DOWNLOAD_TIMEOUT` allows more.
const PATIENCE_SECONDS: u64 = 60;

pub struct Hub {
    pub agent: Agent,
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
}

impl Hub {
    /// Follows Hugging Face's variables, the proxy variables and the system's certificates.
    pub fn from_environment() -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let user_cache =
            variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = variable("HF_HOME").map(PathBuf::from).or_else(|| Some(user_cache?.join("huggingface")));
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        let patience = Some(Duration::from_secs(seconds.map_or(PATIENCE_SECONDS, u64::from)));
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is far lighter to build than aws-lc"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(patience)
            .timeout_per_read(patience);
        Ok(Self {
            agent: config.build().into(),
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: home.context("there is no home folder to download to; set HF_HOME")?.join("warpweft"),
            token: variable("HF_TOKEN"),
        })
    }

    /// The path of one of a model's files, downloaded if need be, or `None` if the hub has no such file.
    pub fn fetch(&self, model: &str, file: &str) -> Result<Option<PathBuf>> {
        let is_name = model.split('/').count() <= 2 && model.split('/').all(is_plain);
        ensure!(is_name, "it is neither a path that exists nor a model name such as owner/model");
        ensure!(is_plain(file), "'{file}' is not the name of a file in a model");
        let folder = self.cache.join(model.replace('/', "--"));
        let path = folder.join(file);
        if path.exists() {
            return Ok(Some(path));
        }

        let url = format!("{}/{model}/resolve/main/{file}", self.endpoint.trim_end_matches('/'));
        let mut request = self.agent.get(&url);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let body = match request.call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            Err(ureq::Error::StatusCode(status @ (401 | 403))) => {
                bail!("{url} answered {status}: check the model's name, and set HF_TOKEN if it is gated")
            }
            response => response.with_context(|| format!("cannot download {url}"))?.into_body(),
        };

        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        note(format_args!("downloading {url} to {}", folder.display()));
        let style =
            ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")?;
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        AtomicFile::create(&path)?.finish(bar.wrap_read(body.into_reader()))?;
        Ok(Some(path))
    }
}

/// Whether `name` is safe as one step of a URL and of a path.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
