use std::io::{self, BufWriter, StdoutLock, Write};

/// A buffered stdout for a program that may be piped into `head`.
///
/// WASI has no SIGPIPE, so `println!` panics once stdout's reader has left. A write to this ends the
/// worker quietly instead, with success. Call `flush` at the end, to hear of any other error.
#[derive(Debug)]
pub struct Stdout(BufWriter<StdoutLock<'static>>);

impl Stdout {
    /// Takes the lock on std's stdout.
    pub fn lock() -> Self {
        Self(BufWriter::with_capacity(64 << 10, io::stdout().lock()))
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(exit_if_unread)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect_err(exit_if_unread)
    }
}

fn exit_if_unread(error: &io::Error) {
    if error.kind() == io::ErrorKind::BrokenPipe {
        crate::exit(0);
    }
}
