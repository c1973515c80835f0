//! Counting words in a stream of bytes. It knows nothing of Lockgate.

use std::io::{self, Read, Write};

use hashbrown::HashMap;

const BLOCK: usize = 128 << 10;

/// The white space of the C locale, which unlike Rust's includes the vertical tab.
pub fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

#[derive(Default)]
pub struct Counts {
    pub words: HashMap<Box<[u8]>, u64>,
    buffer: Vec<u8>,
}

impl Counts {
    /// Counts every word, up to the end of `input`.
    pub fn read(&mut self, mut input: impl Read) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        // The start of a word that the last block cut short.
        let mut kept = 0;
        loop {
            buffer.resize(buffer.len().max(kept + BLOCK), 0);
            let end = kept + input.read(&mut buffer[kept..kept + BLOCK])?;
            if end == kept {
                self.count(&buffer[..end]);
                self.buffer = buffer;
                return Ok(());
            }
            kept = match buffer[kept..end].iter().rposition(is_space) {
                Some(space) => {
                    let whole = kept + space + 1;
                    self.count(&buffer[..whole]);
                    buffer.copy_within(whole..end, 0);
                    end - whole
                }
                None => end,
            };
        }
    }

    fn count(&mut self, text: &[u8]) {
        text.split(is_space).filter(|word| !word.is_empty()).for_each(|word| self.add(word, 1));
    }

    #[inline]
    pub fn add(&mut self, word: &[u8], count: u64) {
        match self.words.get_mut(word) {
            Some(total) => *total += count,
            None => drop(self.words.insert(word.into(), count)),
        }
    }

    /// Writes the `top` commonest, or all for 0, by count and then by bytes.
    pub fn print(&self, top: usize, mut output: impl Write) -> io::Result<()> {
        let mut ranked: Vec<_> =
            self.words.iter().map(|(word, &count)| (std::cmp::Reverse(count), &**word)).collect();
        if (1..ranked.len()).contains(&top) {
            ranked.select_nth_unstable(top);
            ranked.truncate(top);
        }
        ranked.sort_unstable();
        for (count, word) in ranked {
            write!(output, "{} ", count.0)?;
            output.write_all(word)?;
            output.write_all(b"\n")?;
        }
        output.flush()
    }
}
