//! A phase-fair lock: newcomers queue behind a waiting writer, and all queued readers enter together.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::{Error, ErrorKind, Result, fail};
use crate::sync::core::object::{Logic, Object, Queue, Step, fail_all};
use crate::sync::{Member, check_message_size};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Read,
    Write,
}

pub(crate) struct RwLock {
    object: Arc<Object<State>>,
    member: Member,
    held: Option<Mode>,
}

struct State {
    readers: usize,
    has_writer: bool,
    broken: Option<Error>,
    bytes: Vec<u8>,
}

impl State {
    fn admits(&self, mode: Mode) -> bool {
        !self.has_writer && (mode == Mode::Read || self.readers == 0)
    }

    fn enter(&mut self, mode: Mode) -> Mode {
        match mode {
            Mode::Read => self.readers += 1,
            Mode::Write => self.has_writer = true,
        }
        mode
    }

    fn range(&self, offset: u32, size: usize) -> Result<Range<usize>> {
        check_message_size(size)?;
        let range = offset as usize..offset as usize + size;
        if range.end > self.bytes.len() {
            fail!(
                OutOfRange,
                "the lock guards {} bytes, so {range:?} is out of range",
                self.bytes.len()
            );
        }
        Ok(range)
    }
}

impl Logic for State {
    const KIND: &str = "rw-lock";
    type Ask = Mode;
    type Answer = Mode;

    fn settle(&mut self, queue: &mut Queue<Self>) {
        let Some(first) = queue.pop_front_if(|first| self.admits(first.ask)) else { return };
        let mode = first.ask;
        first.answer(Ok(self.enter(mode)));
        if mode == Mode::Read {
            for waiter in std::mem::take(queue) {
                match waiter.ask {
                    Mode::Read => drop(waiter.answer(Ok(self.enter(Mode::Read)))),
                    Mode::Write => queue.push_back(waiter),
                }
            }
        }
    }

    fn undo(&mut self, mode: Mode) {
        match mode {
            Mode::Read => self.readers -= 1,
            Mode::Write => self.has_writer = false,
        }
    }
}

impl RwLock {
    pub fn open(member: &Member, name: &str, size: u32) -> Result<Self> {
        let (shape, size) = (format!("a rw-lock of {size} bytes"), size as usize);
        let state = || State { readers: 0, has_writer: false, broken: None, bytes: vec![0; size] };
        Ok(Self {
            object: member.open(name, shape, size, || Object::new(name, state()))?,
            member: member.clone(),
            held: None,
        })
    }

    /// False wherever [`lock`](Self::lock) has more to do than enter.
    #[inline]
    pub fn try_lock(&mut self, mode: Mode) -> bool {
        let enter = |state: &mut State, queue: &mut Queue<State>| {
            let is_free = state.broken.is_none() && queue.is_empty() && state.admits(mode);
            is_free.then(|| state.enter(mode))
        };
        if self.held.is_some() {
            return false;
        }
        self.held = self.object.update(enter);
        self.held.is_some()
    }

    pub async fn lock(&mut self, mode: Mode, timeout: Option<Duration>) -> Result<()> {
        match self.held {
            None => {}
            Some(held) if held == mode => return Ok(()),
            Some(_) => fail!(
                InvalidArgument,
                "this handle holds {} in the other mode: unlock it first",
                self.object.describe()
            ),
        }
        let attempt = |state: &mut State, queue: &mut Queue<State>| match &state.broken {
            Some(error) => Err(error.clone()),
            None if queue.is_empty() && state.admits(mode) => Ok(Step::Done(state.enter(mode))),
            None => Ok(Step::Wait(mode)),
        };
        self.held = Some(self.object.wait(&self.member, timeout, attempt).await?);
        Ok(())
    }

    #[inline]
    pub fn unlock(&mut self) {
        if let Some(mode) = self.held.take() {
            self.object.update(|state, _| state.undo(mode));
        }
    }

    pub fn get(&self, offset: u32, size: u32) -> Result<Vec<u8>> {
        if self.held.is_none() {
            fail!(InvalidArgument, "lock {} before reading its bytes", self.object.describe());
        }
        self.object.update(|state, _| Ok(state.bytes[state.range(offset, size as usize)?].to_vec()))
    }

    pub fn set(&self, offset: u32, bytes: &[u8]) -> Result<()> {
        if self.held != Some(Mode::Write) {
            fail!(
                InvalidArgument,
                "lock {} for writing before changing its bytes",
                self.object.describe()
            );
        }
        self.object.update(|state, _| {
            let range = state.range(offset, bytes.len())?;
            state.bytes[range].copy_from_slice(bytes);
            Ok(())
        })
    }
}

impl Drop for RwLock {
    /// A handle that is still writing here was left behind by its worker.
    fn drop(&mut self) {
        if self.held == Some(Mode::Write) && !self.member.has_succeeded() {
            let message =
                format!("{} failed while writing to {}", self.member.id(), self.object.describe());
            let error = Error::new(ErrorKind::Broken, message);
            self.object.update(|state, queue| fail_all(queue, state.broken.insert(error)));
        }
        self.unlock();
    }
}
