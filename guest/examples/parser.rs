//! `parser`: the untrusted half of `host/examples/mixed_team.rs`. It holds nothing, and turns each
//! `KEY = VALUE` line that it is sent into its key.

use lockgate_guest::Result;
use lockgate_guest::sync::Channel;

fn main() -> Result<()> {
    let (lines, keys) = (Channel::open("lines", 64, 1)?, Channel::open("keys", 64, 1)?);
    while let Some(line) = lines.receive()? {
        if let Some(equals) = line.iter().position(|&byte| byte == b'=') {
            keys.send(line[..equals].trim_ascii())?;
        }
    }
    keys.finish()
}
