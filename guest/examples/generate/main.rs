//! `generate [--tokens N] MODEL_FOLDER PROMPT`: the prompt, and a GPT-2's likeliest continuation of it.
//!
//! Any number of workers and nodes share every matrix product. Each maps only its own rows.

#[path = "../tensors/header.rs"]
mod header;
mod kernels;
mod lanes;
mod model;
mod text;
mod weights;

use std::io;
use std::ops::Range;

use lockgate_guest::collective::{Group, Operation};
use lockgate_guest::{Buffer, Error, ErrorKind, Loader, Result, Unaligned, cpu};

use kernels::Blocks;
use model::{Model, Team};
use text::{Text, show};
use weights::{Config, Source, Weights};

/// Published files put their weights at any offset, and only there can the pages be shared.
type Weight = Unaligned<f32>;

const USAGE: &str = "usage: generate [--tokens N] MODEL_FOLDER PROMPT";

fn main() -> Result<()> {
    let (limit, folder, prompt) = parse().ok_or_else(|| invalid(USAGE))?;
    let group = Group::open("generate")?;
    let config = Config::parse(&read(&folder, "config.json")?)?;
    let weights = map_weights(&folder, &config, &group)?;
    let mut model = Model::new(&config, &weights, &group, blocks());

    let mut text = None;
    let mut tokens = Vec::new();
    if group.rank() == 0 {
        tokens = text.insert(Text::new(&read(&folder, "tokenizer.json")?)?).encode(&prompt)?;
        if tokens.is_empty() {
            tokens.push(config.end_of_text);
        }
        check_fit(&tokens, limit, &config)?;
    }
    let mut tokens = group.all_gather(&tokens)?.into_items();

    // All stop together if rank 0 finds that nobody reads its output.
    let mut is_read = [u8::from(text.is_none() || show(&prompt)?)];
    for _ in 0..limit {
        group.broadcast(0, &mut is_read)?;
        if is_read == [0] {
            return Ok(());
        }
        let token = model.next(&tokens)?;
        if token == config.end_of_text {
            break;
        }
        if let Some(text) = &mut text {
            is_read = [show(&text.decode(token)?)?.into()];
        }
        tokens = vec![token];
    }
    text.map_or(Ok(()), |text| show(&text.finish()).map(drop))
}

fn parse() -> Option<(usize, String, String)> {
    let (mut args, mut limit, mut operands) = (std::env::args().skip(1), 40, Vec::new());
    while let Some(arg) = args.next() {
        match &*arg {
            "--tokens" => limit = args.next()?.parse().ok()?,
            "--" => operands.extend(&mut args),
            _ => operands.push(arg),
        }
    }
    let [folder, prompt] = operands.try_into().ok()?;
    Some((limit, folder, prompt))
}

fn read(folder: &str, name: &str) -> Result<Buffer> {
    let file = Loader::open(&format!("{folder}/{name}"), 1)?;
    file.load(0, file.size().try_into().unwrap_or(usize::MAX))
}

fn map_weights(folder: &str, config: &Config, group: &Group) -> Result<Weights<'static>> {
    let mut cursor = Loader::open(&format!("{folder}/model.safetensors"), 1)?.into_cursor();
    let tensors = header::read(&mut cursor)?;
    let fetch = |bytes: Range<u64>| {
        let size = (bytes.end - bytes.start).try_into().unwrap_or(usize::MAX);
        // The weights are needed until the worker ends.
        let buffer = Box::leak(Box::new(cursor.loader().map(bytes.start, size)?));
        Ok(buffer.view_unaligned()?)
    };
    let (rank, workers) = (group.rank() as usize, group.size() as usize);
    Ok(Source { tensors: &tensors, fetch, rank, workers }.load(config)?)
}

/// Without the grant for CPU info, the blocks suit small caches.
fn blocks() -> Blocks {
    let here = cpu::Machine::open().ok().map(|machine| machine.summary());
    Blocks::for_caches(here.and_then(|it| it.l1d_bytes), here.and_then(|it| it.l2_bytes))
}

fn check_fit(tokens: &[u32], limit: usize, config: &Config) -> Result<()> {
    if tokens.iter().any(|&token| token as usize >= config.vocabulary) {
        return Err(invalid("tokenizer.json has more tokens than the model"));
    }
    if tokens.len().saturating_add(limit) > config.positions {
        let (given, most) = (tokens.len(), config.positions);
        return Err(invalid(format!(
            "the model has room for {most} tokens, but the prompt has {given} and --tokens asks for {limit} more"
        )));
    }
    Ok(())
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

impl Team for &Group {
    fn sum(&self, numbers: &mut [f32]) -> io::Result<()> {
        Ok(self.all_reduce(Operation::Sum, numbers)?)
    }

    fn max(&self, number: i64) -> io::Result<i64> {
        let mut numbers = [number];
        self.all_reduce(Operation::Max, &mut numbers)?;
        Ok(numbers[0])
    }
}
