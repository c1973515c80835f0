use std::time::Duration;

use lockgate_guest::sync::{Barrier, Channel, Counter};
use lockgate_guest::{ErrorKind, Result, team};
use lockgate_test_guests::{arg, assert_fails, raw, scenarios};

scenarios!(batches, batch_edges, merge, select_edges, select_in_vain);

const BRIEF: Duration = Duration::from_millis(10);

/// Message `n` has `n % 5` copies of its number, so some are empty.
fn message(number: u32) -> Vec<u8> {
    number.to_le_bytes().repeat(number as usize % 5)
}

/// Both sides keep changing the size of their batches, and sometimes use none.
fn batches() -> Result<()> {
    const COUNT: u32 = 20_000;
    let (channel, mut random) = (Channel::open("c", 50, 1)?, fastrand::Rng::with_seed(4));
    let mut next = 0;
    if team::worker().index == 0 {
        while next < COUNT {
            let batch = Vec::from_iter((next..COUNT).take(random.usize(0..120)).map(message));
            match &batch[..] {
                [single] => channel.send(single)?,
                _ => channel.send_batch(&batch)?,
            }
            next += batch.len() as u32;
        }
        return channel.finish();
    }
    while let most = random.u32(1..70)
        && let Some(batch) = channel.receive_batch(most)?
    {
        assert!((1..=most as usize).contains(&batch.iter().len()));
        for received in batch.iter().map(Vec::from).chain(channel.receive()?) {
            assert_eq!(received, message(next));
            next += 1;
        }
    }
    assert_eq!(next, COUNT);
    Ok(())
}

fn batch_edges() -> Result<()> {
    let channel = Channel::open("c", 3, 1)?;
    assert_fails!(channel.receive_batch(0), InvalidArgument);
    assert_fails!(channel.receive_batch_timeout(1, BRIEF), TimedOut);
    assert_fails!(channel.send_batch_timeout(&["a"; 4], BRIEF), InvalidArgument);
    channel.send_batch(&["a", "b"])?;
    assert_fails!(channel.send_batch_timeout(&["c", "d"], BRIEF), TimedOut);
    channel.send_batch_timeout(&[""; 0], BRIEF)?;
    assert_eq!(channel.receive_batch(9)?.unwrap().items(), b"ab");

    let large = vec![7; 9 << 20];
    assert_fails!(channel.send_batch_timeout(&[&large, &large], BRIEF), LimitExceeded);
    channel.send_batch(&[&large, &large])?;
    assert_eq!(channel.receive_batch(9)?.unwrap().iter().len(), 1);

    let plain = raw::sync::Channel::open("plain", u32::MAX, 1).unwrap();
    {
        use raw::types::ErrorKind;
        assert_fails!(plain.send_batch(b"abc", &[1, 1], None), InvalidArgument);
        assert_fails!(plain.send_batch(b"", &[u32::MAX, 1], None), InvalidArgument);
        assert_fails!(plain.send_batch(b"", &vec![0; 5 << 20], None), LimitExceeded);
    }
    Ok(())
}

/// Workers 0 and 1 both receive from the channels of the three others.
fn merge() -> Result<()> {
    let channels = ["a", "b", "c"].map(|name| Channel::open(name, 2, 1).unwrap());
    let sum = Counter::open("sum")?;
    if let Some(own) = team::worker().index.checked_sub(2) {
        (1..=1000u16).try_for_each(|number| channels[own as usize].send(&number.to_le_bytes()))?;
        channels[own as usize].finish()?;
    } else {
        let mut open = Vec::from_iter(&channels);
        while !open.is_empty() {
            match Channel::select(&open)? {
                (_, Some(bytes)) => drop(sum.add(u16::from_le_bytes([bytes[0], bytes[1]]).into())),
                (ended, None) => drop(open.remove(ended)),
            }
        }
    }
    Barrier::open("done", 5)?.wait()?;
    assert_eq!(sum.add(0), 3 * 500 * 1001);
    Ok(())
}

fn select_edges() -> Result<()> {
    let (a, b) = (Channel::open("a", 1, 1)?, Channel::open("b", 1, 1)?);
    assert_fails!(Channel::select(&[]), InvalidArgument);
    assert_fails!(Channel::select(&[&a; 257]), LimitExceeded);
    assert_fails!(Channel::select_timeout(&[&a, &a, &b], BRIEF), TimedOut);
    assert_fails!(Channel::select_timeout(&[&a, &b], Duration::ZERO), TimedOut);
    b.send(b"second")?;
    a.send(b"first")?;
    assert_eq!(Channel::select(&[&a, &b])?, (0, Some(b"first".into())));
    assert_eq!(Channel::select(&[&a, &b])?, (1, Some(b"second".into())));
    b.close()?;
    assert_fails!(Channel::select(&[&a, &b]), Closed);
    Ok(())
}

/// Worker 1 exits with the status given, and sends nothing.
fn select_in_vain() -> Result<()> {
    if team::worker().index == 1 {
        std::thread::sleep(BRIEF);
        lockgate_guest::exit(arg(1));
    }
    let (a, b) = (Channel::open("a", 1, 1)?, Channel::open("b c", 1, 1)?);
    println!("{}", Channel::select(&[&a, &b]).unwrap_err());
    Ok(())
}
