//! Seeded input files, written when they are first needed and then read from the page cache.

use std::fs::File;
use std::io::Write;

use fastrand::Rng;
use lockgate_tests::{Dir, pattern};

pub const DATA_BYTES: usize = 512 << 20;
pub const TEXT_BYTES: usize = 300 << 20;
const VOCABULARY: usize = 100_000;
const TENSORS: usize = 32;
const VALUES_EACH: usize = 2 << 20;

#[derive(Default)]
pub struct Inputs {
    pub dir: Dir,
}

impl Inputs {
    fn path(&self, name: &str, contents: impl FnOnce() -> Vec<u8>) -> String {
        let path = self.dir.path(name);
        if let Ok(mut file) = File::create_new(&path) {
            file.write_all(&contents()).unwrap();
            // Or the kernel would write it back in the middle of a measurement.
            file.sync_all().unwrap();
        }
        path.display().to_string()
    }

    pub fn data(&self) -> String {
        self.path("data", || pattern(0, DATA_BYTES))
    }

    /// Words whose frequencies fall with their rank, as in natural text.
    pub fn text(&self, bytes: usize) -> String {
        self.path(&format!("text-{bytes}"), || {
            let mut random = Rng::with_seed(9);
            let word = |rank: usize| {
                let length = random.usize(1..=3) + (rank + 1).ilog2() as usize / 3;
                Vec::from_iter((0..length).map(|_| random.lowercase() as u8))
            };
            let words: Vec<Vec<u8>> = (0..VOCABULARY).map(word).collect();
            let mut text = Vec::with_capacity(bytes + 100);
            while text.len() < bytes {
                text.extend(&words[(VOCABULARY as f64).powf(random.f64()) as usize - 1]);
                text.push(if random.u8(0..12) == 0 { b'\n' } else { b' ' });
            }
            text
        })
    }

    /// 256 MiB of F32 tensors.
    pub fn model(&self) -> String {
        self.path("model.safetensors", || {
            let entry = |index: usize| {
                let offsets = [index, index + 1].map(|edge| edge * VALUES_EACH * 4);
                let fields = serde_json::json!({ "dtype": "F32", "shape": [VALUES_EACH], "data_offsets": offsets });
                (format!("layer.{index}"), fields)
            };
            let header = serde_json::Value::from_iter((0..TENSORS).map(entry)).to_string();
            let mut random = Rng::with_seed(9);
            let values = (0..TENSORS * VALUES_EACH).flat_map(|_| (random.f32() - 0.5).to_le_bytes());
            (header.len() as u64).to_le_bytes().into_iter().chain(header.bytes()).chain(values).collect()
        })
    }
}
