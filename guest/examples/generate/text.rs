//! Text to tokens and back. Only rank 0 does this.

use std::io::{self, Write};

use kitoken::Kitoken;
use lockgate_guest::{Error, ErrorKind, Result};

pub struct Text {
    tokenizer: Kitoken,
    /// The start of a character that the next token will finish.
    unfinished: Vec<u8>,
}

impl Text {
    pub fn new(tokenizer_json: &[u8]) -> Result<Self> {
        let tokenizer = Kitoken::from_tokenizers_slice(tokenizer_json).map_err(failure)?;
        Ok(Self { tokenizer, unfinished: Vec::new() })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.encode(text, true).map_err(failure)
    }

    /// The characters that this token completes.
    pub fn decode(&mut self, token: u32) -> Result<String> {
        self.unfinished.extend(self.tokenizer.decode([token], true).map_err(failure)?);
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

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("tokenizer.json: {:?}", cause.to_string()))
}
