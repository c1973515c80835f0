//! Text to tokens and back. Only rank 0 does this.

use std::io::{self, Write};

use kitoken::Kitoken;
use lockgate_guest::{Error, Result};

pub trait Tokenizer {
    fn encode(&self, text: &str) -> Result<Vec<u32>>;
    /// The bytes may start or end within a character.
    fn decode(&self, token: u32) -> Result<Vec<u8>>;
}

pub struct Text {
    tokenizer: Box<dyn Tokenizer>,
    /// The token that stands in for an empty prompt.
    pub start: u32,
    /// The tokens with which the model says that it has finished.
    pub ends: Vec<u32>,
    /// The start of a character that the next token will finish.
    unfinished: Vec<u8>,
}

impl Text {
    pub fn new(tokenizer: impl Tokenizer + 'static, start: u32, ends: Vec<u32>) -> Self {
        Self { tokenizer: Box::new(tokenizer), start, ends, unfinished: Vec::new() }
    }

    pub fn from_json(tokenizer_json: &[u8], end_of_text: u32) -> Result<Self> {
        let tokenizer = Kitoken::from_tokenizers_slice(tokenizer_json).map_err(failure)?;
        Ok(Self::new(tokenizer, end_of_text, vec![end_of_text]))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode(text)
    }

    /// The characters that this token completes.
    pub fn decode(&mut self, token: u32) -> Result<String> {
        self.unfinished.extend(self.tokenizer.decode(token)?);
        let tail = self.unfinished.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let rest = self.unfinished.split_off(self.unfinished.len() - tail);
        Ok(String::from_utf8_lossy(&std::mem::replace(&mut self.unfinished, rest)).into())
    }

    /// What ends the output.
    pub fn finish(self) -> String {
        format!("{}\n", String::from_utf8_lossy(&self.unfinished))
    }
}

/// Prints at once. False if nobody reads any more, as after `| head`.
pub fn show(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        shown => Ok(shown.map(|()| true)?),
    }
}

impl Tokenizer for Kitoken {
    fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Kitoken::encode(self, text, true).map_err(failure)
    }

    fn decode(&self, token: u32) -> Result<Vec<u8>> {
        Kitoken::decode(self, [token], true).map_err(failure)
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    crate::invalid(format!("tokenizer.json: {:?}", cause.to_string()))
}
