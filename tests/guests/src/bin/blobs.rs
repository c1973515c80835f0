use std::io::{Read, Write};
use std::time::Duration;

use lockgate_guest::process::Command;
use lockgate_guest::sync::{Barrier, Channel};
use lockgate_guest::{Blob, BlobWriter, ErrorKind, Result, team};
use lockgate_test_guests::{arg, assert_fails, assert_pattern, byte_at, raw, scenarios};

scenarios!(share, lifecycle, quota, pinned_by_a_page, too_many, abandoned, as_stdin, reverse);

const SIZE: usize = (1 << 20) + 123;

fn pattern(size: usize) -> Vec<u8> {
    Vec::from_iter((0..size as u64).map(byte_at))
}

/// Worker 1 scribbles on a mapping of its own before the others look.
fn share() -> Result<()> {
    let step = Barrier::open("step", team::worker().count)?;
    if team::worker().index == 0 {
        let mut writer = BlobWriter::create("table")?;
        pattern(SIZE).chunks(70_001).try_for_each(|part| writer.write_all(part))?;
        writer.seal()?;
    }
    let blob = Blob::open("table")?;
    if team::worker().index == 1 {
        // SAFETY: it is not safe. A guest can do it anyway.
        unsafe { blob.map()?.as_ptr().cast_mut().write_bytes(0xee, SIZE) };
    }
    step.wait()?;
    let fresh = Blob::open("table")?;
    assert!(fresh.map()?.is_mapped() && fresh.size() == SIZE as u64);
    assert_pattern(fresh.map()?, 0);
    let mut part = [0; 100];
    blob.load_into(5000, &mut part)?;
    assert_pattern(&part, 5000);
    assert_fails!(blob.load_into(SIZE as u64 - 99, &mut part), OutOfRange);
    assert_fails!(blob.load_into(u64::MAX, &mut part), OutOfRange);
    Ok(())
}

fn lifecycle() -> Result<()> {
    assert_fails!(Blob::open_timeout("b", Duration::from_millis(5)), TimedOut);
    assert_fails!(Blob::open("b"), Deadlock);
    let unfinished = BlobWriter::create("b")?;
    assert_fails!(BlobWriter::create("b"), AlreadyExists);
    drop(unfinished);
    let first = Blob::publish("b", &[1u32, 2])?;
    assert_fails!(BlobWriter::create("b"), AlreadyExists);
    Blob::open("b")?.release();
    assert!(Blob::publish::<u8>("b", &[])?.map()?.is_empty());
    assert_eq!(first.map()?.view::<u32>()?, [1, 2]);
    first.release();
    assert_eq!(Blob::open("b")?.size(), 0, "an old handle released the new blob");
    assert_fails!(Channel::open("b", 1, 1), InvalidArgument);
    Ok(())
}

/// The team may share 3 MiB.
fn quota() -> Result<()> {
    let bytes = pattern(2 << 20);
    for _ in 0..5 {
        let blob = Blob::publish("a", &bytes)?;
        assert!(blob.map()?.is_mapped());
        let reader = blob.reader()?;
        assert_fails!(Blob::publish("b", &bytes), LimitExceeded);
        blob.release();
        assert_fails!(Blob::publish("b", &bytes), LimitExceeded);
        drop(reader);
    }
    Ok(())
}

/// A mapping that is never undone keeps the blob in memory, so it must stay charged.
fn pinned_by_a_page() -> Result<()> {
    let bytes = pattern(2 << 20);
    let blob = std::mem::ManuallyDrop::new(Blob::publish("a", &bytes)?);
    assert!(blob.map()?.is_mapped());
    raw::blob::Sealed::open("a", None).unwrap().release();
    let handle = format!("{:?}", *blob)
        .split("handle: ")
        .find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    // SAFETY: the SDK's owner of this handle is never dropped.
    drop(unsafe { raw::blob::Sealed::from_handle(handle.unwrap()) });
    assert_fails!(Blob::publish("b", &bytes), LimitExceeded);
    Ok(())
}

fn too_many() -> Result<()> {
    (0..256).try_for_each(|n| Blob::publish(&n.to_string(), b"").map(drop))?;
    assert_fails!(BlobWriter::create("more"), LimitExceeded);
    Blob::open("7")?.release();
    BlobWriter::create("more").map(drop)
}

/// Worker 0 keeps dropping drafts until worker 1 has been told of one.
fn abandoned() -> Result<()> {
    let told = Barrier::open("told", 2)?;
    if team::worker().index == 1 {
        println!("{}", Blob::open("b").unwrap_err());
        return told.wait().map(drop);
    }
    while told.wait_timeout(Duration::from_millis(5)).is_err() {
        BlobWriter::create("b")?;
    }
    Ok(())
}

fn as_stdin() -> Result<()> {
    let blob = Blob::publish("text", b"one\ntwo\n")?;
    let mut skipped = blob.reader()?;
    skipped.read_exact(&mut [0; 4])?;
    for reader in [blob.reader()?, skipped] {
        Command::shell(arg::<String>(1)).stdin(reader).status()?;
    }
    assert_eq!(**blob.map()?, *b"one\ntwo\n");
    Ok(())
}

fn reverse() -> Result<()> {
    let reversed = Vec::from_iter(Blob::open("question")?.map()?.iter().rev().copied());
    Blob::publish("answer", &reversed).map(drop)
}
