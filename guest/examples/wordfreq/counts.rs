//! Counting words in a stream of bytes. It knows nothing of Lockgate.

use std::hash::{Hash, Hasher};
use std::io::{self, Read, Write};

use hashbrown::HashMap;

const BLOCK: usize = 128 << 10;

/// The white space of the C locale, which unlike Rust's includes the vertical tab.
pub fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// A word of under 16 bytes that are all above the space, padded with zeros. Nearly every word is one,
/// and needs no loop to find, hash or compare.
#[derive(PartialEq, Eq)]
struct Short([u8; 16]);

impl Short {
    /// What comes before the first space or control character, and its length.
    #[inline]
    fn leading(bytes: &[u8; 16]) -> (Self, usize) {
        const EACH_BYTE: u128 = u128::MAX / 0xff;
        let bytes = u128::from_le_bytes(*bytes);
        let stops = bytes.wrapping_sub(EACH_BYTE * 0x21) & !bytes & (EACH_BYTE * 0x80);
        let before_first = ((stops & stops.wrapping_neg()) >> 7).wrapping_sub(1);
        (Self((bytes & before_first).to_le_bytes()), stops.trailing_zeros() as usize / 8)
    }

    fn new(word: &[u8]) -> Option<Self> {
        let mut padded = [0; 16];
        padded[..15].get_mut(..word.len())?.copy_from_slice(word);
        Some(Self::leading(&padded)).filter(|&(_, length)| length == word.len()).map(|(it, _)| it)
    }
}

impl Hash for Short {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(u128::from_le_bytes(self.0));
    }
}

#[derive(Default)]
pub struct Counts {
    short: HashMap<Short, u64>,
    other: HashMap<Box<[u8]>, u64>,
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

    fn count(&mut self, mut text: &[u8]) {
        while let Some((first, rest)) = text.split_first() {
            let length = match text.first_chunk().map(Short::leading) {
                _ if is_space(first) => {
                    text = rest;
                    continue;
                }
                Some((word, length @ ..16)) if is_space(&text[length]) => {
                    *self.short.entry(word).or_default() += 1;
                    length
                }
                _ => {
                    let length = text.iter().position(is_space).unwrap_or(text.len());
                    self.add(&text[..length], 1);
                    length
                }
            };
            text = text.get(length + 1..).unwrap_or_default();
        }
    }

    pub fn add(&mut self, word: &[u8], count: u64) {
        *match Short::new(word) {
            Some(short) => self.short.entry(short).or_default(),
            None => self.other.entry_ref(word).or_default(),
        } += count;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let short =
            self.short.iter().map(|(word, &count)| (&word.0[..Short::leading(&word.0).1], count));
        short.chain(self.other.iter().map(|(word, &count)| (&**word, count)))
    }

    /// Writes the `top` commonest, or all for 0, by count and then by bytes.
    pub fn print(&self, top: usize, mut output: impl Write) -> io::Result<()> {
        let mut ranked: Vec<_> =
            self.iter().map(|(word, count)| (std::cmp::Reverse(count), word)).collect();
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
