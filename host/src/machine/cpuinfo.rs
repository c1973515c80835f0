//! `/proc/cpuinfo`. Only fields that are asked for by name leave here, so no serial number does.

use std::collections::{BTreeMap, BTreeSet};

use super::list::parse_id;

const MODEL_KEYS: &[&str] = &["model name", "Model Name", "cpu model", "cpu", "uarch", "Processor"];
const FEATURE_KEYS: &[&str] = &["flags", "Features", "features", "cpucaps", "isa"];
/// How the fields of the ID register start, on Arm.
const ARM_ID_PREFIX: &str = "CPU ";

type Fields<'a> = Vec<(&'a str, &'a str)>;

#[derive(Debug, Default)]
pub struct CpuInfo<'a> {
    clauses: BTreeMap<u32, Fields<'a>>,
    /// What is said outside any clause, and so of every CPU.
    shared: Fields<'a>,
}

impl<'a> CpuInfo<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut info = Self::default();
        let mut current = None;
        for line in text.lines() {
            let Some((key, value)) = line.split_once(':') else {
                if line.trim().is_empty() {
                    current = None;
                }
                continue;
            };
            let (key, value) = (key.trim(), value.trim());
            // s390 puts the number before the colon, and says nothing more of that CPU below.
            if let Some(id) = key.strip_prefix("processor ").and_then(parse_id) {
                info.clauses.entry(id).or_default();
            } else if key == "processor"
                && let Some(id) = parse_id(value)
            {
                info.clauses.entry(id).or_default();
                current = Some(id);
            } else if !value.is_empty() {
                current
                    .and_then(|id| info.clauses.get_mut(&id))
                    .unwrap_or(&mut info.shared)
                    .push((key, value));
            }
        }
        info.share_lone_arm_id();
        info
    }

    /// In Arm's old layout, the one part at the end can directly follow the last `processor` line.
    fn share_lone_arm_id(&mut self) {
        let is_old_layout = find(&self.shared, "Processor").is_some() || self.clauses.len() > 1;
        let mut clauses = self.clauses.values_mut().rev();
        if let Some(last) = clauses.next()
            && is_old_layout
            && find(last, "CPU part").is_some()
            && clauses.all(|earlier| find(earlier, "CPU part").is_none())
        {
            self.shared.extend(
                last.extract_if(.., |(key, _)| {
                    key.starts_with(ARM_ID_PREFIX) || *key == "Features"
                }),
            );
        }
    }

    /// The CPUs that it lists. A uniprocessor kernel may describe its CPU without numbering it.
    pub fn ids(&self) -> Vec<u32> {
        if self.clauses.is_empty() && find(&self.shared, "Processor").is_some() {
            return vec![0];
        }
        self.clauses.keys().copied().collect()
    }

    pub fn get(&self, cpu: u32, key: &str) -> Option<&'a str> {
        self.clauses
            .get(&cpu)
            .and_then(|clause| find(clause, key))
            .or_else(|| find(&self.shared, key))
    }

    pub fn model(&self, cpu: u32) -> Option<&'a str> {
        MODEL_KEYS.iter().find_map(|key| self.get(cpu, key))
    }

    /// The features of every CPU in `cpus` that states any.
    pub fn common_features(&self, cpus: &[u32]) -> Vec<String> {
        let stated = cpus.iter().filter_map(|&cpu| {
            FEATURE_KEYS.iter().find_map(|&key| Some((key, self.get(cpu, key)?)))
        });
        let sets = stated.collect::<BTreeSet<_>>().into_iter().map(|(key, line)| {
            let separator = match key {
                "isa" => '_',
                _ if line.contains(',') => ',',
                _ => ' ',
            };
            line.split(separator)
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .collect::<BTreeSet<_>>()
        });
        sets.reduce(|all, one| &all & &one).into_iter().flatten().map(Into::into).collect()
    }

    /// The Arm architecture version that a CPU runs as.
    pub fn arm_version(&self, cpu: u32) -> Option<u32> {
        // ARM11 reports architecture 7, and only its model line gives it away.
        if self.model(cpu).is_some_and(|model| model.starts_with("ARMv6")) {
            return Some(6);
        }
        match self.get(cpu, "CPU architecture")? {
            "AArch64" => Some(8),
            version => version.trim_end_matches(char::is_alphabetic).parse().ok(),
        }
    }

    /// Told from the fields that each architecture's kernel prints.
    pub fn architecture(&self) -> Option<&'static str> {
        let cpu = self.clauses.keys().next().copied().unwrap_or(0);
        let starts = |key: &str, start: &str| {
            self.get(cpu, key).is_some_and(|value| value.starts_with(start))
        };
        if let Some(version) = self.arm_version(cpu) {
            return Some(if version >= 8 { "aarch64" } else { "arm" });
        }
        if let Some(flags) = self.get(cpu, "flags") {
            return Some(if flags.split(' ').any(|flag| flag == "lm") { "x86_64" } else { "i686" });
        }
        let signs = [
            ("isa", "rv64", "riscv64"),
            ("isa", "rv32", "riscv32"),
            ("vendor_id", "IBM/S390", "s390x"),
            ("CPU Family", "Loongson-64", "loongarch64"),
            ("arch", "IA-64", "ia64"),
            ("type", "sun4", "sparc64"),
            ("cpu", "POWER", "ppc64"),
        ];
        signs.iter().find(|(key, start, _)| starts(key, start)).map(|&(.., name)| name)
    }
}

fn find<'a>(fields: &Fields<'a>, wanted: &str) -> Option<&'a str> {
    fields.iter().find(|(key, _)| *key == wanted).map(|&(_, value)| value)
}
