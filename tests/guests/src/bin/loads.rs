use std::io::{Read, Seek, SeekFrom};

use lockgate_guest::sync::Barrier;
use lockgate_guest::{ErrorKind, Loader, Result, team};
use lockgate_test_guests::{arg, assert_fails, assert_pattern, byte_at, pause, scenarios};

scenarios!(
    alignment,
    ranges,
    agreement,
    cursor,
    shrinking,
    changed_while_mapped,
    private_writes,
    sum,
    huge,
    no_room,
    hold_mapped,
    many_mappings,
    swapped_link,
);

fn open(align: usize) -> Result<Loader> {
    Loader::open(&arg::<String>(1), align)
}

fn memory_pages() -> usize {
    cfg_select! {
        target_arch = "wasm32" => { std::arch::wasm32::memory_size::<0>() }
        _ => { unreachable!() }
    }
}

fn alignment() -> Result<()> {
    for align in (0..=16).map(|power| 1 << power) {
        let file = open(align)?;
        for (offset, size) in [(0, 0), (0, 1), (3, 100), (4096, 70_000), (14_291, 70_000)] {
            for buffer in [file.load(offset, size)?, file.map(offset, size)?] {
                assert_eq!(buffer.as_ptr() as usize % align, 0);
                assert_pattern(&buffer, offset);
            }
        }
    }
    for align in [0, 3, 17, 1 << 17] {
        assert_fails!(open(align), InvalidArgument);
    }
    let word = u32::from_le_bytes([5, 6, 7, 8].map(byte_at));
    assert_eq!(open(4)?.map(1, 8192)?.view::<u32>()?[1], word);
    assert_eq!(open(4)?.load(5, 4)?.view::<f32>()?[0].to_bits(), word);
    assert_fails!(open(1)?.map(1, 8192)?.view::<u32>(), InvalidArgument);
    assert_fails!(open(4)?.load(0, 7)?.view::<u32>(), InvalidArgument);
    assert_fails!(open(1)?.load(0, 7)?.view_unaligned::<u32>(), InvalidArgument);
    let shared = open(1)?.map(1, 1 << 18)?;
    assert_eq!((shared.view_unaligned::<u32>()?[1].get(), shared.is_mapped()), (word, true));
    assert!(!open(4)?.map(1, 1 << 18)?.is_mapped() && !open(1)?.load(0, 1 << 18)?.is_mapped());
    Ok(())
}

fn ranges() -> Result<()> {
    let file = open(8)?;
    let (end, pages) = (file.size(), memory_pages());
    assert!(file.load(end, 0)?.is_empty() && file.map(end, 0)?.is_empty());
    file.load_into(end, &mut [])?;
    for (offset, size) in [(end, 1), (end + 1, 0), (u64::MAX, 2), (0, 1 << 30), (0, usize::MAX)] {
        assert_fails!(file.load(offset, size), OutOfRange);
        assert_fails!(file.map(offset, size), OutOfRange);
    }
    let mut untouched = [7; 2];
    assert_fails!(file.load_into(end - 1, &mut untouched), OutOfRange);
    assert_fails!(file.load_into(u64::MAX, &mut untouched), OutOfRange);
    // A list of two bytes, which must not land in the buffer that was just on offer.
    assert_eq!(wasip2::random::random::get_random_bytes(2).len(), 2);
    assert_eq!(untouched, [7; 2]);
    assert!(memory_pages() <= pages + 1);
    Ok(())
}

fn agreement() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(team::worker().index.into());
    let mut kept = Vec::new();
    for _ in 0..arg::<u32>(2) {
        let align = 1 << random.u32(0..=16);
        let file = open(align)?;
        let offset = random.u64(0..=file.size()) & !((1 << random.u32(0..=16)) - 1);
        let size = random.u64(0..=(file.size() - offset) >> random.clone().u32(0..12)) as usize;
        let mut into = vec![0; size];
        file.load_into(offset, &mut into)?;
        assert_pattern(&into, offset);
        let (loaded, mapped) = (file.load(offset, size)?, file.map(offset, size)?);
        assert!(*loaded == *into && *mapped == *into);
        assert_eq!((loaded.as_ptr() as usize | mapped.as_ptr() as usize) % align, 0);
        kept.push((offset, mapped));
        if kept.len() > 8 {
            let (offset, older) = kept.swap_remove(random.usize(0..8));
            assert_pattern(&older, offset);
        }
    }
    Ok(())
}

fn cursor() -> Result<()> {
    let mut cursor = open(1)?.into_cursor();
    let (size, mut tail) = (cursor.loader().size(), Vec::new());
    assert_eq!(cursor.seek(SeekFrom::End(-100))?, size - 100);
    assert_eq!(cursor.read_to_end(&mut tail)?, 100);
    assert_pattern(&tail, size - 100);
    cursor.seek(SeekFrom::Current(5))?;
    assert_eq!(cursor.read(&mut tail)?, 0);
    assert!(cursor.seek(SeekFrom::End(i64::MIN)).is_err());
    Ok(())
}

fn shrinking() -> Result<()> {
    let files = [open(1)?, open(1)?];
    let size = files[0].size() as usize;
    assert_pattern(&files[0].load(0, size)?, 0);
    let neighbour = vec![7u8; 1 << 16];
    pause();
    let pages = memory_pages();
    for _ in 0..100 {
        assert_fails!(files[0].load(0, size), Io);
        assert_fails!(files[1].map(0, size), Io);
    }
    assert!(memory_pages() <= pages + 2 * size / (64 << 10), "failed loads leaked");
    assert!(neighbour.iter().all(|&byte| byte == 7));
    assert_pattern(&files[0].load(0, 100)?, 0);
    Ok(())
}

/// Only worker 0 maps.
fn changed_while_mapped() -> Result<()> {
    if team::worker().index > 0 {
        return Ok(());
    }
    let file = open(1)?;
    let mapped = file.map(0, file.size() as usize)?;
    pause();
    std::hint::black_box(mapped.iter().fold(0, |all, byte| all ^ byte));
    Ok(())
}

fn private_writes() -> Result<()> {
    let (file, barrier) = (open(1)?, Barrier::open("b", 2)?);
    let mut mapped = file.map(0, file.size() as usize)?;
    barrier.wait()?;
    if team::worker().index == 0 {
        mapped.fill(0xee);
    }
    barrier.wait()?;
    match team::worker().index {
        0 => assert!(mapped.iter().all(|&byte| byte == 0xee)),
        _ => assert_pattern(&mapped, 0),
    }
    assert_pattern(&file.map(0, mapped.len())?, 0);
    Ok(())
}

fn sum() -> Result<()> {
    const WINDOW: u64 = 16 << 20;
    let (file, mut total) = (open(8)?, 0u64);
    for start in (0..file.size()).step_by(WINDOW as usize) {
        let window = file.map(start, WINDOW.min(file.size() - start) as usize)?;
        total = window.view::<u64>()?.iter().fold(total, |sum, &word| sum.wrapping_add(word));
    }
    assert_fails!(file.load(0, 128 << 20), LimitExceeded);
    println!("{total}");
    Ok(())
}

/// One call for more than 2 GiB, from a file that has its pattern only at both ends of the range.
fn huge() -> Result<()> {
    let (file, offset, size) = (open(1)?, arg::<u64>(2), arg::<usize>(3));
    for load in [Loader::load, Loader::map] {
        let buffer = load(&file, offset, size)?;
        assert_eq!(buffer.len(), size);
        assert_pattern(buffer.window(0..8192), offset);
        assert_pattern(buffer.window(size - 8192..size), offset + size as u64 - 8192);
    }
    Ok(())
}

fn no_room() -> Result<()> {
    let file = open(1)?;
    file.map(0, arg(2)).map(drop)
}

/// Stays, with the file mapped, until native code has crossed a barrier twice.
fn hold_mapped() -> Result<()> {
    let (file, host) = (open(1)?, Barrier::open("host", 2)?);
    let mapped = file.map(0, file.size() as usize)?;
    assert_eq!(mapped.is_mapped(), arg(2));
    host.wait()?;
    host.wait()?;
    assert_pattern(&mapped, 0);
    Ok(())
}

fn many_mappings() -> Result<()> {
    let file = open(1)?;
    let held = (0..arg::<u32>(2)).map(|_| file.map(0, 1 << 16)).collect::<Result<Vec<_>>>()?;
    held.iter().for_each(|buffer| assert_pattern(&buffer[65_000..], 65_000));
    Ok(())
}

/// Opens a path that keeps changing, until it has been both served and denied many times.
fn swapped_link() -> Result<()> {
    let (mut served, mut denied) = (0, 0);
    while served < 2000 || denied < 2000 {
        match open(1) {
            Ok(file) => {
                assert_eq!(*file.load(0, 6)?, *b"inside");
                served += 1;
            }
            Err(error) => denied += u32::from(error.kind() == ErrorKind::Denied),
        }
    }
    Ok(())
}
