//! Fetches a model's files from Hugging Face, once, into the user's cache folder.

use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::blocking::Client;

/// The longest wait for data, not for the whole download. A mirror may fetch the whole file before it answers.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Downloads those of `files` that are not yet cached, and returns their folder.
pub fn fetch(repository: &str, files: &[&str]) -> Result<PathBuf> {
    let folder = cache_folder()?.join(repository);
    let _lock = lock(&folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let endpoint = endpoint.trim_end_matches('/');

    for file in files {
        let path = folder.join(file);
        if !path.exists() {
            let url = format!("{endpoint}/{repository}/resolve/main/{file}");
            eprintln!("downloading {}", path.display());
            download(&url, &path).context(url)?;
        }
    }
    Ok(folder)
}

fn cache_folder() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to keep it in; set XDG_CACHE_HOME")?;
    Ok(cache.join("inferometer"))
}

/// Keeps two demos that start together from writing the same file.
fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join(".lock"))?;
    file.lock()?;
    Ok(file)
}

fn download(url: &str, path: &Path) -> Result<()> {
    // Fails only when a provider is already installed, and any will do.
    #[expect(deprecated, reason = "the post-quantum provider is a long C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(READ_TIMEOUT)
        .build()?;
    let response = client
        .get(url)
        .send()
        .and_then(|response| response.error_for_status())
        .map_err(reqwest::Error::without_url)?;

    let style = ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let progress = response
        .content_length()
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style);

    // The file gets its name only when whole, so an interrupted download is never loaded.
    let partial = path.with_added_extension("partial");
    let mut file = File::create(&partial)?;
    io::copy(&mut progress.wrap_read(response), &mut file)?;
    file.sync_all()?;
    Ok(fs::rename(partial, path)?)
}
