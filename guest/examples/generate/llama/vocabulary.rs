//! The tokenizer in a GGUF file. Both kinds start from characters, and merge neighbours while they can.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use fancy_regex::Regex;
use hashbrown::HashMap;
use lockgate_guest::Result;
use serde_json::Value;

use super::gguf::{Gguf, unfit};
use crate::invalid;
use crate::text::{Text, Tokenizer};

/// How each family of models cuts text into words, within which tokens are then found.
const GPT2_WORDS: &str = r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";
const LLAMA3_WORDS: &str = r"'(?i:[stmd]|re|ve|ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// Special tokens that end a text or a turn, although a file's settings may name only one of them.
const ENDS: [&str; 5] =
    ["<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>"];
/// The types of token that are spelled as they are written: unknown, control and user-defined.
const SPECIAL: Range<u64> = 2..5;
/// SentencePiece's stand-in for a space.
const SPACE: &str = "\u{2581}";

struct Vocabulary {
    spellings: Vec<String>,
    tokens: HashMap<String, u32>,
    /// The longest come first.
    special: Vec<u32>,
    /// The token that every text starts with, if there is one.
    first: Option<u32>,
    kind: Kind,
}

enum Kind {
    /// GPT-2's kind. Its tokens spell each byte as a visible character.
    Bytes {
        cuts: Vec<Regex>,
        /// The rank of each pair that may merge, written with a space between.
        merges: HashMap<String, u32>,
        /// Whether a word that is a token is taken as one, even if no merges lead to it.
        takes_words: bool,
    },
    /// Llama 2's kind. Any two tokens merge that spell a third, the highest scoring first.
    SentencePiece { ranks: Vec<u32>, adds_space: bool },
}

/// Takes the tokenizer out of the file's settings.
pub fn text(file: &mut Gguf) -> Result<Text> {
    let spellings = take_texts(file, "tokenizer.ggml.tokens")?;
    let tokens: HashMap<_, _> = spellings.iter().cloned().zip(0..).collect();
    let one_each = |key: &str| {
        file.get(key, None, |it| it.as_array().filter(|it| it.len() == spellings.len()))
    };
    let types = one_each("tokenizer.ggml.token_type")?.iter().zip(0..);
    let is_special = |kind: &Value| kind.as_u64().is_some_and(|kind| SPECIAL.contains(&kind));
    let mut special =
        Vec::from_iter(types.filter_map(|(kind, token)| is_special(kind).then_some(token)));
    special.retain(|&token| !spellings[token as usize].is_empty());
    special.sort_by_key(|&token| Reverse(spellings[token as usize].len()));

    let kind = match file.get("tokenizer.ggml.model", None, Value::as_str)? {
        "gpt2" => bytes_kind(file)?,
        "llama" => {
            // A higher score is a lower rank. Scores are negative, and so sort backwards as bits.
            let rank = |score: &Value| {
                (score.as_f64().unwrap_or(f64::MIN).min(0.0).abs() as f32).to_bits()
            };
            let ranks = one_each("tokenizer.ggml.scores")?.iter().map(rank).collect();
            let adds_space =
                file.get("tokenizer.ggml.add_space_prefix", Some(true), Value::as_bool)?;
            Kind::SentencePiece { ranks, adds_space }
        }
        other => {
            return Err(unfit(format!(
                "its tokenizer is {other:?}, and not \"gpt2\" or \"llama\""
            ))
            .into());
        }
    };
    let token = |name: &str, default| {
        let is_known = |token: &u64| *token < spellings.len() as u64;
        file.get(&format!("tokenizer.ggml.{name}_token_id"), default, |it| {
            Some(it.as_u64().filter(is_known)? as u32)
        })
    };
    let end = token("eos", None)?;
    let (start, mut ends) = (token("bos", Some(end))?, vec![end, token("eot", Some(end))?]);
    ends.extend(special.iter().filter(|&&token| ENDS.contains(&&*spellings[token as usize])));
    let usually_starts = !matches!(kind, Kind::Bytes { takes_words: false, .. });
    let starts = file.get("tokenizer.ggml.add_bos_token", Some(usually_starts), Value::as_bool)?;
    let vocabulary =
        Vocabulary { spellings, tokens, special, first: starts.then_some(start), kind };
    Ok(Text::new(vocabulary, start, ends))
}

fn bytes_kind(file: &mut Gguf) -> Result<Kind> {
    let cuts: &[&str] = match file.get("tokenizer.ggml.pre", None, Value::as_str)? {
        "gpt-2" => &[GPT2_WORDS],
        "smollm" => &[r"\p{N}", GPT2_WORDS],
        "llama-bpe" | "llama-v3" | "llama3" => &[LLAMA3_WORDS],
        other => {
            let known = "\"gpt-2\", \"smollm\" and \"llama-bpe\"";
            return Err(unfit(format!(
                "its tokenizer cuts words as {other:?} does, and only {known} are implemented"
            ))
            .into());
        }
    };
    Ok(Kind::Bytes {
        takes_words: cuts == [LLAMA3_WORDS],
        cuts: cuts.iter().map(|cut| Regex::new(cut).expect("it is a constant")).collect(),
        merges: take_texts(file, "tokenizer.ggml.merges")?.into_iter().zip(0..).collect(),
    })
}

fn take_texts(file: &mut Gguf, key: &str) -> Result<Vec<String>> {
    let texts = serde_json::from_value(file.settings.remove(key).unwrap_or_default());
    Ok(texts.map_err(|_| unfit(format!("it has no usable {key}")))?)
}

impl Tokenizer for Vocabulary {
    fn encode(&self, mut text: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::from_iter(self.first);
        while !text.is_empty() {
            let special_at = |(at, _): (usize, char)| {
                let is_here =
                    |&&token: &&u32| text[at..].starts_with(&self.spellings[token as usize]);
                Some((at, *self.special.iter().find(is_here)?))
            };
            let (end, special) = text.char_indices().find_map(special_at).unzip();
            let (plain, rest) = text.split_at(end.unwrap_or(text.len()));
            if !plain.is_empty() {
                self.encode_plain(plain, &mut tokens)?;
            }
            tokens.extend(special);
            text = &rest[special.map_or(0, |token| self.spellings[token as usize].len())..];
        }
        Ok(tokens)
    }

    fn decode(&self, token: u32) -> Result<Vec<u8>> {
        let spelling = &self.spellings[token as usize];
        Ok(match self.kind {
            _ if self.special.contains(&token) => spelling.clone().into(),
            Kind::Bytes { .. } => {
                let byte = |letter: char| (0..=u8::MAX).find(|&byte| visible(byte) == letter);
                spelling
                    .chars()
                    .map(byte)
                    .collect::<Option<_>>()
                    .unwrap_or_else(|| spelling.clone().into())
            }
            Kind::SentencePiece { .. } => {
                let digits = spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
                let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
                byte.map_or_else(|| spelling.replace(SPACE, " ").into(), |byte| vec![byte])
            }
        })
    }
}

impl Vocabulary {
    fn encode_plain(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let find = |spelling: &str| self.tokens.get(spelling).copied();
        let missing = |text: &str| invalid(format!("the model has no tokens that spell {text:?}"));
        match &self.kind {
            Kind::Bytes { cuts, merges, takes_words } => {
                for word in cuts.iter().try_fold(vec![text], |parts, cut| split(&parts, cut))? {
                    let spelling: String = word.bytes().map(visible).collect();
                    if let Some(token) = find(&spelling).filter(|_| *takes_words) {
                        tokens.push(token);
                        continue;
                    }
                    for part in merge(&spelling, |a, b| merges.get(&format!("{a} {b}")).copied()) {
                        tokens.push(find(part).ok_or_else(|| missing(word))?);
                    }
                }
            }
            Kind::SentencePiece { ranks, adds_space } => {
                let spelling =
                    [if *adds_space { " " } else { "" }, text].concat().replace(' ', SPACE);
                for part in merge(&spelling, |a, b| Some(ranks[find(&[a, b].concat())? as usize])) {
                    let as_bytes =
                        || part.bytes().map(|byte| find(&format!("<0x{byte:02X}>"))).collect();
                    let found: Option<Vec<_>> =
                        find(part).map(|token| vec![token]).or_else(as_bytes);
                    tokens.extend(found.ok_or_else(|| missing(part))?);
                }
            }
        }
        Ok(())
    }
}

/// The character that spells a byte. Those that have no visible one of their own follow on from 256.
fn visible(byte: u8) -> char {
    let code = match byte {
        0..=32 => 256 + u32::from(byte),
        127..=160 => 256 + 33 + u32::from(byte - 127),
        173 => 256 + 33 + 34,
        _ => byte.into(),
    };
    char::from_u32(code).expect("it is a letter")
}

/// Cuts before and after each match.
fn split<'a>(parts: &[&'a str], cut: &Regex) -> Result<Vec<&'a str>> {
    let mut pieces = Vec::new();
    for part in parts {
        let mut done = 0;
        for found in cut.find_iter(part) {
            let found = found
                .map_err(|cause| invalid(format!("the text cannot be cut into words: {cause}")))?;
            pieces.extend([&part[done..found.start()], found.as_str()]);
            done = found.end();
        }
        pieces.push(&part[done..]);
    }
    pieces.retain(|piece| !piece.is_empty());
    Ok(pieces)
}

/// Starts from characters, and always merges the neighbours of the lowest rank, the leftmost first.
fn merge(text: &str, rank: impl Fn(&str, &str) -> Option<u32>) -> Vec<&str> {
    let mut edges: BTreeSet<usize> =
        text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
    let pair_around = |edges: &BTreeSet<usize>, edge: usize| {
        let (start, end) = (*edges.range(..edge).next_back()?, *edges.range(edge + 1..).next()?);
        Some((rank(&text[start..edge], &text[edge..end])?, start, edge, end))
    };
    let mut pairs: BTreeSet<_> =
        edges.iter().filter_map(|&edge| pair_around(&edges, edge)).collect();
    while let Some((_, start, edge, end)) = pairs.pop_first() {
        // One of the two may have merged with another since.
        if [start, edge, end].iter().all(|edge| edges.contains(edge)) {
            edges.remove(&edge);
            pairs.extend([start, end].into_iter().filter_map(|edge| pair_around(&edges, edge)));
        }
    }
    edges.iter().zip(edges.iter().skip(1)).map(|(&start, &end)| &text[start..end]).collect()
}
