//! The header of a GGUF file: its settings, and where its tensors lie.

use std::collections::BTreeMap;
use std::io::{self, Read, Result};

use serde_json::Value;

/// How much memory a header may fill. Those of published models take under a tenth of this.
const MAX_HEADER: u64 = 256 << 20;
const MAX_DIMENSIONS: u32 = 4;

pub struct Gguf {
    pub settings: BTreeMap<String, Value>,
    pub tensors: BTreeMap<String, Tensor>,
    pub size: u64,
}

pub struct Tensor {
    /// The length of a row comes first.
    pub shape: Vec<u64>,
    /// The number that GGUF gives the type of its weights.
    pub format: u32,
    /// Where it starts in the file.
    pub start: u64,
}

impl Gguf {
    pub fn read(file: impl Read, size: u64) -> Result<Self> {
        let mut header = Header { file, position: 0, room: MAX_HEADER };
        if size < 4 || header.bytes()? != *b"GGUF" {
            return Err(unfit("it does not start with \"GGUF\""));
        }
        match header.u32()? {
            2 | 3 => {}
            version if version.swap_bytes() <= 3 && version != 0 => {
                return Err(unfit("it is big-endian"));
            }
            version => return Err(unfit(format!("it is of version {version}, and not 2 or 3"))),
        }
        let (tensor_count, setting_count) = (header.u64()?, header.u64()?);
        let mut gguf = Self { settings: BTreeMap::new(), tensors: BTreeMap::new(), size };
        for _ in 0..setting_count {
            let (key, kind) = (header.text()?, header.u32()?);
            gguf.settings.insert(key, header.value(kind)?);
        }
        for _ in 0..tensor_count {
            let (name, dimensions) = (header.text()?, header.u32()?);
            if dimensions > MAX_DIMENSIONS {
                return Err(unfit(format!("its tensor {name:?} has {dimensions} dimensions")));
            }
            let shape = (0..dimensions).map(|_| header.u64()).collect::<Result<_>>()?;
            let tensor = Tensor { shape, format: header.u32()?, start: header.u64()? };
            gguf.tensors.insert(name, tensor);
        }
        let alignment = gguf.count("general.alignment", Some(32))?;
        let data = header.position.next_multiple_of(alignment as u64);
        gguf.tensors.values_mut().for_each(|it| it.start = it.start.saturating_add(data));
        Ok(gguf)
    }

    /// A setting as `convert` takes it. Without a default, it must be there.
    pub fn get<'a, T>(
        &'a self,
        key: &str,
        default: Option<T>,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<T> {
        let found = self.settings.get(key).map_or(default, convert);
        found.ok_or_else(|| unfit(format!("it has no usable {key}")))
    }

    /// A setting that is above zero, and small enough to add up.
    pub fn count(&self, key: &str, default: Option<usize>) -> Result<usize> {
        self.get(key, default, |value| {
            value.as_u64().filter(|count| (1..=1 << 24).contains(count)).map(|count| count as usize)
        })
    }
}

/// Reads a header, and believes none of its lengths.
struct Header<R> {
    file: R,
    position: u64,
    room: u64,
}

impl<R: Read> Header<R> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.file.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                unfit("it ends within its header, so it is cut off or damaged")
            }
            _ => error,
        })
    }

    /// Counts one more value against the limit, with so many bytes of its own.
    fn make_room(&mut self, bytes: u64) -> Result<()> {
        let left = self.room.checked_sub(bytes.saturating_add(2 * size_of::<Value>() as u64));
        self.room =
            left.ok_or_else(|| unfit("its header is damaged: it claims to be over 256 MiB"))?;
        Ok(())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Result<String> {
        let length = self.u64()?;
        self.make_room(length)?;
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        String::from_utf8(bytes).map_err(|_| unfit("its header is damaged: a text is not UTF-8"))
    }

    fn value(&mut self, kind: u32) -> Result<Value> {
        const LIST: u32 = 9;
        if kind != LIST {
            return self.single(kind);
        }
        let (kind, length) = (self.u32()?, self.u64()?);
        self.make_room(length.saturating_mul(size_of::<Value>() as u64))?;
        (0..length).map(|_| self.single(kind)).collect()
    }

    fn single(&mut self, kind: u32) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.text()?.into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => return Err(unfit(format!("its header is damaged: a value is of type {kind}"))),
        })
    }
}

pub fn unfit(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("this is no GGUF model that can be run: {cause}"),
    )
}
