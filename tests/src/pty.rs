//! A terminal, with a test at its keyboard.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::event::{PollFd, PollFlags};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::eventually;

pub struct Pty {
    master: File,
    /// The side that programs get.
    pub device: File,
    /// What has been written to it, and not yet expected.
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Default for Pty {
    fn default() -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let (device, screen) =
            (ioctl_tiocgptpeer(&master, flags).unwrap().into(), Arc::<Mutex<Vec<u8>>>::default());
        let (mut reader, shown) = (master.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut chunk) {
                shown.lock().unwrap().extend(&chunk[..count]);
            }
        });
        let pty = Self { master, device, screen };
        pty.resize(24, 80);
        pty
    }
}

impl Pty {
    /// Starts `command` as a terminal emulator starts a shell.
    #[expect(unsafe_code)]
    pub fn start(&self, command: &mut Command) -> Child {
        let device = || self.device.try_clone().unwrap();
        command.stdin(device()).stdout(device()).stderr(device());
        if !command.get_envs().any(|(name, _)| name == "TERM") {
            command.env("TERM", "xterm");
        }
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: it only makes system calls.
        let child = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();
        command
            .stdin(std::process::Stdio::null())
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null());
        child
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Types until neither the terminal nor whoever reads it has taken anything for a while.
    pub fn press_while_it_fits(&self, keys: &str) {
        let pause = rustix::event::Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
        let has_room = || {
            rustix::event::poll(&mut [PollFd::new(&self.master, PollFlags::OUT)], Some(&pause))
                == Ok(1)
        };
        keys.as_bytes()
            .chunks(64)
            .take_while(|_| has_room())
            .for_each(|keys| (&self.master).write_all(keys).unwrap());
    }

    /// Waits until `text` is shown, and returns what came before it.
    #[track_caller]
    pub fn expect(&self, text: &str) -> String {
        let shown = || String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        let started = std::time::Instant::now();
        eventually(text, || shown().contains(text) || started.elapsed() > crate::PATIENCE / 2);
        let mut screen = self.screen.lock().unwrap();
        let found = screen.windows(text.len()).position(|it| it == text.as_bytes());
        let start = found
            .unwrap_or_else(|| panic!("no {text:?} in {:?}", String::from_utf8_lossy(&screen)));
        let before = String::from_utf8_lossy(&screen[..start]).into();
        screen.drain(..start + text.len());
        before
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(
            &self.master,
            Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.device).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    /// How many bytes wait to be read by a program.
    pub fn unread(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.device).unwrap()
    }
}
