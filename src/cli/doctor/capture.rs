//! The two libraries that `inferometer run` needs to time kernels.

use std::path::{Path, PathBuf};
use std::{env, error::Error, fs};

use super::Finding;
use crate::cli::run::{NoLibrary, capture_library};

const CUPTI_NAMES: [&str; 3] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so"];

/// Where NVIDIA's wheels for CUDA 13 and 12 put it, in `site-packages`.
const IN_WHEELS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];

pub(super) fn library() -> Finding {
    const SUBJECT: &str = "capture library";
    match capture_library() {
        Ok(path) => Finding::ok(SUBJECT, path.display()),
        Err(error) => {
            let message = error.to_string();
            let (text, fix) = message.rsplit_once("; ").unwrap_or((&message, ""));
            match error {
                NoLibrary::NotInstalled(_) => Finding::missing(SUBJECT, text, fix),
                _ => Finding::broken(SUBJECT, text, fix),
            }
        }
    }
}

pub(super) fn cupti() -> Finding {
    const SUBJECT: &str = "libcupti";
    let install = "install the CUDA toolkit or the nvidia-cuda-cupti wheel, 12 or 13, and put \
                   its folder in LD_LIBRARY_PATH; a program that brings its own, as PyTorch does, \
                   needs neither";
    let in_folder = |folder: PathBuf| CUPTI_NAMES.map(|name| folder.join(name));
    let files = folders().flat_map(in_folder).filter(|path| path.is_file());
    let chosen = env::var_os("INFEROMETER_CUPTI_LIB").filter(|path| !path.is_empty());
    let paths = match chosen {
        Some(path) => vec![path.into()],
        None => Vec::from_iter(files.chain(CUPTI_NAMES.map(PathBuf::from))),
    };
    let mut fault = None;
    for path in paths {
        let shown = path.display();
        match cupti_version(&path) {
            Ok(Ok(version)) if inferometer_model::cuda::is_known_cupti(version) => {
                return Finding::ok(SUBJECT, format!("{shown}, API version {version}"));
            }
            // 13.5 answers nothing on a machine with no driver.
            Ok(Err(status)) => {
                let text = format!("{shown} loads, and gives error {status} for its version");
                return Finding::missing(SUBJECT, text, "it needs a working NVIDIA driver");
            }
            Ok(Ok(version)) => {
                let text = format!("{shown} has API version {version}, which capture cannot read");
                fault.get_or_insert(text);
            }
            Err(error) if !CUPTI_NAMES.map(Path::new).contains(&&*path) => {
                fault.get_or_insert(error.source().unwrap_or(&error).to_string());
            }
            Err(_) => {}
        }
    }
    match fault {
        Some(fault) => Finding::broken(SUBJECT, fault, install),
        None => {
            let text = "not in this Python environment, the CUDA toolkit or the loader's path";
            Finding::missing(SUBJECT, text, install)
        }
    }
}

/// The active Python environment's first, since capture uses the library that a program loads.
fn folders() -> impl Iterator<Item = PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let python = env::var_os("PATH").and_then(|path| {
        let bin = env::split_paths(&path).find(|bin| bin.join("python3").is_file())?;
        Some(bin.parent()?.to_owned())
    });
    let prefixes = [variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), python];
    let pythons = (prefixes.into_iter().flatten())
        .flat_map(|prefix| [prefix.join("lib"), prefix.join("local/lib")])
        .flat_map(|lib| fs::read_dir(lib).into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    let wheels = pythons
        .flat_map(|python| ["site-packages", "dist-packages"].map(|at| python.path().join(at)))
        .flat_map(|packages| IN_WHEELS.map(|folder| packages.join(folder)));
    let toolkit = variable("CUDA_HOME").unwrap_or("/usr/local/cuda".into());
    wheels.chain(["extras/CUPTI/lib64", "lib64"].map(|folder| toolkit.join(folder)))
}

/// The inner error is CUPTI's own status.
#[allow(unsafe_code, reason = "only the library knows its version")]
fn cupti_version(path: &Path) -> Result<Result<u32, u32>, libloading::Error> {
    let mut version = 0;
    // SAFETY: loading CUPTI starts nothing, and this is the signature in `cupti_version.h`.
    let status = unsafe {
        let library = libloading::Library::new(path)?;
        let get = *library.get::<unsafe extern "C" fn(*mut u32) -> u32>(b"cuptiGetVersion")?;
        // CUPTI is not made to be unloaded.
        std::mem::forget(library);
        get(&mut version)
    };
    Ok(if status == 0 {
        Ok(version)
    } else {
        Err(status)
    })
}
