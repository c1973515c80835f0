//! `feeder URI...`: the trusted half of `host/examples/mixed_team.rs`. It holds the files, and sends
//! each of their lines to `parser`.

use std::io::{BufRead, BufReader};

use lockgate_guest::sync::Channel;
use lockgate_guest::{Reader, Result};

fn main() -> Result<()> {
    let lines = Channel::open("lines", 64, 1)?;
    for uri in std::env::args().skip(1) {
        for line in BufReader::new(Reader::open(&uri)?).split(b'\n') {
            lines.send(&line?)?;
        }
    }
    lines.finish()
}
