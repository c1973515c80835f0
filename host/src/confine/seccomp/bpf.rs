//! What is to happen to a system call, given its arguments. The kernel gets this as BPF, and the
//! broker reads it as it is, so the two cannot disagree.

use nix::errno::Errno;
use nix::libc::*;

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

// Offsets into `seccomp_data`. Both architectures are little-endian, so an argument's low half is first.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

/// Whether some bits of one half of an argument have one of some values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Test {
    /// The index of a 32-bit word among the arguments.
    word: usize,
    mask: u32,
    values: Vec<u32>,
    is_negated: bool,
}

impl Test {
    pub fn one_of(argument: usize, values: &[c_int]) -> Self {
        Self::masked(argument, !0, values)
    }

    pub fn masked(argument: usize, mask: c_int, values: &[c_int]) -> Self {
        let values = values.iter().map(|&value| value as u32).collect();
        Self { word: 2 * argument, mask: mask as u32, values, is_negated: false }
    }

    pub fn any_bit(argument: usize, bits: c_int) -> Self {
        Self::masked(argument, bits, &[0]).negated()
    }

    pub fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }

    pub(crate) fn holds(&self, args: &[u64; 6]) -> bool {
        let word = (args[self.word / 2] >> (self.word % 2 * 32)) as u32;
        self.values.contains(&(word & self.mask)) != self.is_negated
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Allow,
    /// The sandbox forbids it.
    Refuse(Errno),
    /// It fails as it would on a system without that feature, which programs expect.
    Lack(Errno),
    /// It succeeds, and does nothing.
    Ignore,
    Notify,
    If(Test, Box<Action>, Box<Action>),
}

impl Action {
    pub fn when(test: Test, then: Self, otherwise: Self) -> Self {
        Self::If(test, then.into(), otherwise.into())
    }

    /// Compares all 64 bits of an argument.
    pub fn when_exactly(argument: usize, value: u64, then: Self, otherwise: Self) -> Self {
        let low = Test::one_of(argument, &[value as c_int]);
        let high =
            Test { word: 2 * argument + 1, values: vec![(value >> 32) as u32], ..low.clone() };
        Self::when(low, Self::when(high, then, otherwise.clone()), otherwise)
    }

    /// The branch that these arguments take.
    pub fn given(&self, args: &[u64; 6]) -> &Self {
        match self {
            Self::If(test, then, _) if test.holds(args) => then.given(args),
            Self::If(_, _, otherwise) => otherwise.given(args),
            settled => settled,
        }
    }

    pub fn can_refuse(&self) -> bool {
        match self {
            Self::Allow | Self::Ignore => false,
            Self::Refuse(_) | Self::Lack(_) | Self::Notify => true,
            Self::If(_, then, otherwise) => then.can_refuse() || otherwise.can_refuse(),
        }
    }

    pub fn notifying_of_refusals(self) -> Self {
        match self {
            Self::Refuse(_) => Self::Notify,
            Self::If(test, then, otherwise) => {
                Self::when(test, then.notifying_of_refusals(), otherwise.notifying_of_refusals())
            }
            other => other,
        }
    }

    /// Instructions that always end by returning a verdict.
    fn compile(&self) -> Vec<sock_filter> {
        let (test, then, otherwise) = match self {
            Self::Allow => return vec![verdict(SECCOMP_RET_ALLOW)],
            Self::Refuse(errno) | Self::Lack(errno) => {
                return vec![verdict(SECCOMP_RET_ERRNO | *errno as u32)];
            }
            Self::Ignore => return vec![verdict(SECCOMP_RET_ERRNO)],
            Self::Notify => return vec![verdict(SECCOMP_RET_USER_NOTIF)],
            Self::If(test, then, otherwise) if test.is_negated => (test, otherwise, then),
            Self::If(test, then, otherwise) => (test, then, otherwise),
        };
        let (then, otherwise) = (then.compile(), otherwise.compile());
        let mut block = vec![
            load(ARGUMENTS_AT + 4 * test.word as u32),
            statement(BPF_ALU | BPF_AND | BPF_K, test.mask),
        ];
        for (later, &value) in (0..test.values.len()).rev().zip(&test.values) {
            block.push(jump(BPF_JEQ, value, later, if later == 0 { then.len() } else { 0 }));
        }
        [block, then, otherwise].concat()
    }
}

/// A filter that allows the calls up to `last_known` that have no action. Later ones, and those of
/// a foreign ABI, which numbers its calls differently, appear not to exist.
pub(crate) fn program(
    actions: impl Iterator<Item = (c_long, Action)>,
    last_known: u32,
) -> Vec<sock_filter> {
    let absent = verdict(SECCOMP_RET_ERRNO | ENOSYS as u32);
    let mut program = vec![
        load(ARCH_AT),
        jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
        absent,
        load(NUMBER_AT),
        jump(BPF_JGT, last_known, 0, 1),
        absent,
    ];
    for (number, action) in actions {
        let block = action.compile();
        program.push(jump(BPF_JEQ, number as u32, 0, block.len()));
        program.extend(block);
    }
    program.push(verdict(SECCOMP_RET_ALLOW));
    program
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn verdict(action: u32) -> sock_filter {
    statement(BPF_RET | BPF_K, action)
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Skips one number of instructions if the test holds, and another if not.
fn jump(test: u32, value: u32, if_true: usize, if_false: usize) -> sock_filter {
    let short = |skip: usize| u8::try_from(skip).expect("every block is short");
    sock_filter {
        jt: short(if_true),
        jf: short(if_false),
        ..statement(BPF_JMP | test | BPF_K, value)
    }
}
