//! Writes GGUF files.

use serde_json::{Map, Value};

const ALIGNMENT: usize = 32;

#[derive(Clone, Default)]
pub struct Gguf {
    pub settings: Map<String, Value>,
    pub tensors: Vec<Tensor>,
}

#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    /// The length of a row comes first.
    pub shape: Vec<usize>,
    /// 0 is F32, 1 is F16, 2 is Q4_0 and 8 is Q8_0.
    pub format: u32,
    pub bytes: Vec<u8>,
}

impl Gguf {
    /// Sets each key of a JSON object, or removes it if its value is null.
    pub fn set(&mut self, settings: Value) {
        self.settings.extend(settings.as_object().unwrap().clone());
        self.settings.retain(|_, value| !value.is_null());
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut file = b"GGUF\x03\0\0\0".to_vec();
        file.extend([self.tensors.len(), self.settings.len()].into_iter().flat_map(long));
        for (key, value) in &self.settings {
            let (kind, bytes) = encode(value);
            file.extend([text(key), kind.to_le_bytes().into(), bytes].concat());
        }
        let mut offset = 0;
        for Tensor { name, shape, format, bytes } in &self.tensors {
            file.extend(text(name));
            file.extend((shape.len() as u32).to_le_bytes());
            file.extend(shape.iter().copied().flat_map(long));
            file.extend(format.to_le_bytes().into_iter().chain(long(offset)));
            offset += bytes.len().next_multiple_of(ALIGNMENT);
        }
        for tensor in &self.tensors {
            file.resize(file.len().next_multiple_of(ALIGNMENT), 0);
            file.extend_from_slice(&tensor.bytes);
        }
        file
    }
}

fn long(number: usize) -> [u8; 8] {
    (number as u64).to_le_bytes()
}

fn text(text: &str) -> Vec<u8> {
    [&long(text.len()), text.as_bytes()].concat()
}

/// A value's type and bytes. As llama.cpp wants it, a whole number is signed only in a list.
fn encode(value: &Value) -> (u32, Vec<u8>) {
    const UNSIGNED: u32 = 4;
    const SIGNED: u32 = 5;
    match value {
        Value::Number(number) => match number.as_u64() {
            Some(whole) => (UNSIGNED, (whole as u32).to_le_bytes().into()),
            None => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
        },
        Value::Bool(is_so) => (7, vec![u8::from(*is_so)]),
        Value::String(string) => (8, text(string)),
        Value::Array(items) => {
            let kind = items.first().map_or(8, |item| encode(item).0);
            let kind = if kind == UNSIGNED { SIGNED } else { kind };
            let head = kind.to_le_bytes().into_iter().chain(long(items.len()));
            (9, head.chain(items.iter().flat_map(|item| encode(item).1)).collect())
        }
        Value::Null | Value::Object(_) => panic!("GGUF has no type for {value}"),
    }
}
