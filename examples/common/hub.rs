//! Finding a model's files in a folder, or downloading them from Hugging Face, once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// A connection that is silent for this long has failed, unless `HF_HUB_DOWNLOAD_TIMEOUT` allows more.
const PATIENCE_SECONDS: u64 = 60;

const WHOLE_MODEL: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// Where a model's files are.
pub enum Source {
    Folder(PathBuf),
    Hub(Hub, String),
}

impl Source {
    /// The folder of this name if there is one, or else the model on Hugging Face.
    pub fn new(model: &str) -> Result<Self> {
        if Path::new(model).exists() {
            ensure!(Path::new(model).is_dir(), "it is a file, not a model's folder");
            return Ok(Self::Folder(model.into()));
        }
        Ok(Self::Hub(Hub::from_environment()?, model.into()))
    }

    /// The path of a file that the model must have.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.find(name)?.with_context(|| match self {
            Self::Folder(_) => format!("the folder has no {name}"),
            Self::Hub(hub, _) => {
                format!("there is no such folder, and {} has no {name} for it", hub.endpoint)
            }
        })
    }

    /// The model's one file of weights, or those of its shards that hold a tensor that is needed.
    pub fn weight_files(&self, is_needed: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        if let Some(whole) = self.find(WHOLE_MODEL)? {
            return Ok(vec![whole]);
        }
        let Some(index) = self.find(SHARD_INDEX)? else {
            bail!("found neither {WHOLE_MODEL} nor {SHARD_INDEX}")
        };
        let index: serde_json::Value = serde_json::from_slice(&fs::read(index)?).context(SHARD_INDEX)?;
        let homes =
            index["weight_map"].as_object().with_context(|| format!("{SHARD_INDEX} has no weight_map"))?;
        let shards: BTreeSet<_> = homes
            .iter()
            .filter(|(name, _)| is_needed(name))
            .filter_map(|(_, shard)| shard.as_str())
            .collect();
        shards.into_iter().map(|shard| self.file(shard)).collect()
    }

    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|file| file.exists())),
            Self::Hub(hub, model) => hub.fetch(model, name),
        }
    }
}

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
        eprintln!("downloading {url} to {}", folder.display());
        let style =
            ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left")?;
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        save(bar.wrap_read(body.into_reader()), &folder, &path)
            .with_context(|| format!("cannot download {url} to {}", path.display()))?;
        Ok(Some(path))
    }
}

/// Gives the file its name only once it is whole.
fn save(mut content: impl io::Read, folder: &Path, path: &Path) -> io::Result<()> {
    // `create_new` gives the permissions of any new file, where a temporary one would be private.
    let mut draft = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?;
    io::copy(&mut content, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

/// Whether `name` is safe as one step of a URL and of a path.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
