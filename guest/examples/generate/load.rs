//! Opens a model of either kind, and maps this worker's share of its weights.

use std::fs;
use std::io::BufReader;
use std::ops::Range;

use lockgate_guest::collective::Group;
use lockgate_guest::{Buffer, Loader, Result, cpu};

use crate::kernels::Blocks;
use crate::model::{Model, Share};
use crate::text::Text;
use crate::{gpt2, header, llama};

pub struct Loaded<'a> {
    pub model: Box<dyn Model + 'a>,
    /// Only rank 0 deals in text.
    pub text: Option<Text>,
    pub positions: usize,
    pub vocabulary: usize,
}

pub fn load<'a>(path: &str, group: &'a Group) -> Result<Loaded<'a>> {
    let share = Share { rank: group.rank() as usize, workers: group.size() as usize };
    if path.ends_with(".gguf") || fs::metadata(path).is_ok_and(|found| found.is_file()) {
        load_llama(path, group, share)
    } else {
        load_gpt2(path, group, share)
    }
}

fn load_llama<'a>(path: &str, group: &'a Group, share: Share) -> Result<Loaded<'a>> {
    let mut cursor = Loader::open(path, 1)?.into_cursor();
    let size = cursor.loader().size();
    let mut file = llama::Gguf::read(BufReader::with_capacity(1 << 16, &mut cursor), size)?;
    let config = llama::Config::of(&file)?;
    let fetch = |bytes| Ok(&map(cursor.loader(), bytes)?[..]);
    let weights = llama::Weights::load(&file, &config, share, &fetch)?;
    let text = (share.rank == 0).then(|| llama::vocabulary::text(&mut file)).transpose()?;
    let (positions, vocabulary) = (config.positions, config.vocabulary);
    let model = Box::new(llama::Llama::new(config, weights, group, blocks()));
    Ok(Loaded { model, text, positions, vocabulary })
}

fn load_gpt2<'a>(folder: &str, group: &'a Group, share: Share) -> Result<Loaded<'a>> {
    let open = |name: &str| Loader::open(&format!("{folder}/{name}"), 1);
    let read = |name: &str| open(name).and_then(|file| file.load(0, length(0..file.size())));
    let config = gpt2::Config::parse(&read("config.json")?)?;
    let mut cursor = open("model.safetensors")?.into_cursor();
    let tensors = header::read(&mut cursor)?;
    let fetch = |bytes| Ok(map(cursor.loader(), bytes)?.view_unaligned()?);
    let weights = gpt2::Source { tensors: &tensors, fetch, share }.load(&config)?;
    let text = || Text::from_json(&read("tokenizer.json")?, config.end_of_text);
    let text = (share.rank == 0).then(text).transpose()?;
    let (positions, vocabulary) = (config.positions, config.vocabulary);
    let model = Box::new(gpt2::Gpt2::new(config, weights, group, blocks()));
    Ok(Loaded { model, text, positions, vocabulary })
}

/// The weights are needed until the worker ends, so they are never freed.
fn map(file: &Loader, bytes: Range<u64>) -> Result<&'static Buffer> {
    if bytes.end - bytes.start > isize::MAX as u64 {
        return Err(crate::invalid("a worker's share of a matrix is over 2 GiB: use more workers"));
    }
    Ok(Box::leak(Box::new(file.map(bytes.start, length(bytes))?)))
}

fn length(bytes: Range<u64>) -> usize {
    (bytes.end - bytes.start).try_into().unwrap_or(usize::MAX)
}

/// Without the grant for CPU info, the blocks suit small caches.
fn blocks() -> Blocks {
    let here = cpu::Machine::open().ok().map(|machine| machine.summary());
    Blocks::for_caches(here.and_then(|it| it.l1d_bytes), here.and_then(|it| it.l2_bytes))
}
