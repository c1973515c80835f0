//! The modes of the user's terminal. They are changed only while Lockgate is in the foreground.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};

use rustix::process::getpgrp;
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector, Termios, tcflush,
    tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, tcsetwinsize,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// Stdin and stdout are both the terminal. It is made raw, and the program's own does all the work.
    Alone,
    /// Others in a pipeline may use it too, as a pager does. It goes on echoing and editing lines, and
    /// takes on the program's modes only while the program has changed them.
    WithOthers,
}

struct User {
    terminal: BorrowedFd<'static>,
    sharing: Sharing,
    /// What to restore, and what the program's terminal starts with.
    original: Termios,
}

// These are statics because signal handlers restore the terminal too.
static USER: OnceLock<User> = OnceLock::new();
static IS_CHANGED: AtomicBool = AtomicBool::new(false);
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
/// True once the run is over. It is held while the modes are brought up to date.
static HAS_FINISHED: Mutex<bool> = Mutex::new(false);

pub fn remember(terminal: BorrowedFd<'static>, sharing: Sharing) -> io::Result<()> {
    let mut original = tcgetattr(terminal)?;
    if !is_in_foreground(terminal) {
        // These are the modes of the shell's line editor, and not those that it gives a job.
        original.local_modes |= LocalModes::ICANON | LocalModes::ECHO;
        original.input_modes |= InputModes::ICRNL;
    }
    USER.get_or_init(|| User { terminal, sharing, original });
    Ok(())
}

/// A terminal that is not this process's controlling one has no background.
fn is_in_foreground(terminal: BorrowedFd<'_>) -> bool {
    tcgetpgrp(terminal).map_or(true, |group| group == getpgrp())
}

/// Gives the program's terminal the size and the modes of the user's.
pub fn prepare(inner: BorrowedFd<'_>) -> io::Result<()> {
    let Some(user) = USER.get() else { return Ok(()) };
    let mut modes = user.original.clone();
    if user.sharing == Sharing::WithOthers {
        modes.local_modes |= LocalModes::EXTPROC;
        modes.output_modes -= OutputModes::OPOST;
    }
    tcsetattr(inner, OptionalActions::Now, &modes)?;
    copy_size(inner)
}

pub fn copy_size(inner: BorrowedFd<'_>) -> io::Result<()> {
    USER.get().map_or(Ok(()), |user| Ok(tcsetwinsize(inner, tcgetwinsize(user.terminal)?)?))
}

/// Brings the modes up to date, and returns whether what is typed now is for the program. Unless it
/// `has_stdin` there, that is so only while it has changed its terminal's modes.
pub fn update(inner: BorrowedFd<'_>, has_stdin: bool) -> io::Result<bool> {
    let has_finished = HAS_FINISHED.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(user) = USER.get().filter(|user| {
        !*has_finished && !IS_PAUSED.load(SeqCst) && is_in_foreground(user.terminal)
    }) else {
        return Ok(false);
    };
    let now = tcgetattr(user.terminal)?;
    let wanted = match user.sharing {
        Sharing::Alone => user.raw(),
        Sharing::WithOthers => user.mirror_of(inner)?,
    };
    let is_wanted_changed = !are_alike(&wanted, &user.original);
    if !are_alike(&now, &wanted) {
        if !is_wanted_changed && !IS_CHANGED.load(SeqCst) {
            // Another program has the terminal.
            return Ok(false);
        }
        IS_CHANGED.store(is_wanted_changed, SeqCst);
        tcsetattr(user.terminal, OptionalActions::Now, &wanted)?;
    }
    Ok(has_stdin || is_wanted_changed)
}

impl User {
    fn raw(&self) -> Termios {
        let mut modes = self.original.clone();
        modes.make_raw();
        modes.control_modes = self.original.control_modes;
        modes
    }

    /// With `EXTPROC`, the program's terminal leaves echoing and editing to the user's.
    fn mirror_of(&self, inner: BorrowedFd<'_>) -> io::Result<Termios> {
        let mut theirs = tcgetattr(inner)?;
        if !theirs.local_modes.contains(LocalModes::EXTPROC) {
            theirs.local_modes |= LocalModes::EXTPROC;
            tcsetattr(inner, OptionalActions::Now, &theirs)?;
        }
        let chosen = LocalModes::ECHO
            | LocalModes::ECHONL
            | LocalModes::ICANON
            | LocalModes::ISIG
            | LocalModes::IEXTEN;
        let mut modes = self.original.clone();
        modes.local_modes = (modes.local_modes - chosen) | (theirs.local_modes & chosen);
        modes.input_modes = theirs.input_modes;
        Ok(modes)
    }
}

fn are_alike(a: &Termios, b: &Termios) -> bool {
    (a.local_modes, a.input_modes, a.output_modes) == (b.local_modes, b.input_modes, b.output_modes)
}

/// Whether a line needs its carriage return written out.
pub fn is_raw() -> bool {
    IS_CHANGED.load(SeqCst) && USER.get().is_some_and(|user| user.sharing == Sharing::Alone)
}

/// Puts the modes back, and discards input, which may be the terminal's answer to the program's escape
/// sequences. A signal handler may call this.
pub fn restore() {
    if let Some(user) = USER.get().filter(|user| is_in_foreground(user.terminal)) {
        // Both fail only if the terminal has been hung up.
        if IS_CHANGED.swap(false, SeqCst) {
            let _ = tcsetattr(user.terminal, OptionalActions::Drain, &user.original);
        }
        let _ = tcflush(user.terminal, QueueSelector::IFlush);
    }
}

/// Keeps the terminal restored during `work`. A signal handler may call this.
pub fn while_restored(work: impl FnOnce()) {
    IS_PAUSED.store(true, SeqCst);
    restore();
    work();
    IS_PAUSED.store(false, SeqCst);
}

/// Restores the terminal for good.
pub fn finish() {
    *HAS_FINISHED.lock().unwrap_or_else(PoisonError::into_inner) = true;
    restore();
}

/// For the cleaner. A shell that has the terminal back may have set modes of its own, which must stay.
pub fn restore_after_death() {
    if let Some(user) = USER
        .get()
        .filter(|user| user.sharing == Sharing::Alone && !are_alike(&user.raw(), &user.original))
        && tcgetattr(user.terminal).is_ok_and(|now| are_alike(&now, &user.raw()))
    {
        // Unlike `OptionalActions::Flush`, this also discards what the terminal had no room for yet.
        let _ = tcflush(user.terminal, QueueSelector::IFlush);
        let _ = tcsetattr(user.terminal, OptionalActions::Flush, &user.original);
    }
}
