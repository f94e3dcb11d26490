//! Where the model comes from: Hugging Face, a folder, or a random number generator.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tokenizers::Tokenizer;

use crate::engine::Engine;
use crate::llama::{Config, Llama, Weights};
use crate::ops::Ops;
use crate::{chat, download};

const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";

pub enum Checkpoint<'a> {
    Download,
    Folder(&'a Path),
    /// Random weights, in the shape of the model in the folder or else of the default model.
    Random(Option<&'a Path>),
}

impl<'a> Checkpoint<'a> {
    pub fn choose(folder: Option<&'a Path>, random_weights: bool) -> Self {
        match folder {
            _ if random_weights => Self::Random(folder),
            Some(folder) => Self::Folder(folder),
            None => Self::Download,
        }
    }

    /// The value of the `gen_ai_request_model` label.
    pub fn name(&self) -> String {
        match self {
            Self::Download => REPOSITORY.into(),
            Self::Folder(folder) => {
                let name = folder.file_name().unwrap_or(folder.as_os_str());
                name.to_string_lossy().into()
            }
            Self::Random(_) => "random-weights".into(),
        }
    }

    pub fn load(&self, ops: Ops) -> Result<Engine> {
        match self {
            Self::Download => {
                let folder = download::fetch(REPOSITORY, &[CONFIG, TOKENIZER, WEIGHTS]).context(
                    "cannot download the model (--model FOLDER and --random-weights need no network)",
                )?;
                load_folder(&folder, ops)
            }
            Self::Folder(folder) => load_folder(folder, ops),
            Self::Random(folder) => {
                let config = folder.map_or(Ok(Config::SMOLLM2_135M), read_config)?;
                let tokenizer = chat::word_tokenizer(config.vocab_size)?;
                let model = Llama::new(config, &mut Weights::random(&ops.processor), ops)?;
                Ok(Engine::new(model, tokenizer))
            }
        }
    }
}

fn load_folder(folder: &Path, ops: Ops) -> Result<Engine> {
    let config = read_config(folder)?;
    let tokenizer = read(folder, TOKENIZER, |bytes| {
        Tokenizer::from_bytes(bytes).map_err(|error| anyhow!(error))
    })?;
    let model = read(folder, WEIGHTS, |bytes| {
        Llama::new(
            config,
            &mut Weights::safetensors(bytes, &ops.processor)?,
            ops,
        )
    })?;
    Ok(Engine::new(model, tokenizer))
}

fn read_config(folder: &Path) -> Result<Config> {
    read(folder, CONFIG, |bytes| Config::parse(&bytes))
}

fn read<T>(folder: &Path, file: &str, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    let path = folder.join(file);
    let contents = fs::read(&path).map_err(anyhow::Error::from);
    contents.and_then(parse).map_err(|error| {
        anyhow!(
            "{}: {error:#}; the folder should hold {CONFIG}, {TOKENIZER} and {WEIGHTS} \
             of a model like {REPOSITORY}",
            path.display()
        )
    })
}
