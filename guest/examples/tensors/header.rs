//! A safetensors header. The crate's own parser keeps offsets in `usize`, which here ends at 4 GiB.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use safetensors::Dtype;
use serde_json::{Value, from_value};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

pub struct Tensor {
    pub name: String,
    pub dtype: Dtype,
    /// Where it lies in the file.
    pub bytes: Range<u64>,
}

/// The file's tensors, sorted by name.
pub fn read(file: &mut (impl Read + Seek)) -> io::Result<Vec<Tensor>> {
    let (size, mut length) = (file.seek(SeekFrom::End(0))?, [0; LENGTH_BYTES as usize]);
    file.rewind()?;
    if size >= LENGTH_BYTES {
        file.read_exact(&mut length)?;
    }
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER || LENGTH_BYTES + length > size {
        return Err(malformed("its header does not fit in it"));
    }
    let mut json = vec![0; length as usize];
    file.read_exact(&mut json)?;
    let mut entries: BTreeMap<String, Value> = serde_json::from_slice(&json).map_err(malformed)?;
    entries.remove("__metadata__");
    let data = LENGTH_BYTES + length..size;
    let parse = |(name, entry): (String, Value)| match locate(entry, &data) {
        Ok((dtype, bytes)) => Ok(Tensor { name, dtype, bytes }),
        Err(cause) => Err(malformed(format!("tensor {name:?}: {cause}"))),
    };
    entries.into_iter().map(parse).collect()
}

fn locate(
    entry: Value,
    data: &Range<u64>,
) -> Result<(Dtype, Range<u64>), Box<dyn std::error::Error>> {
    let dtype: Dtype = from_value(entry["dtype"].clone())?;
    let shape: Vec<u64> = from_value(entry["shape"].clone())?;
    let [start, end]: [u64; 2] = from_value(entry["data_offsets"].clone())?;
    if start > end || end > data.end - data.start {
        return Err("it ends past the end of the file, which may have been cut off".into());
    }
    if shape.into_iter().fold(dtype.bitsize() as u64, u64::saturating_mul) != (end - start) * 8 {
        return Err("its shape does not fit its size".into());
    }
    Ok((dtype, data.start + start..data.start + end))
}

fn malformed(cause: impl ToString) -> io::Error {
    let cause = cause.to_string().replace(char::is_control, "?");
    io::Error::new(io::ErrorKind::InvalidInput, format!("this is not a safetensors file: {cause}"))
}
