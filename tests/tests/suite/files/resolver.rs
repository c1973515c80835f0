//! The resolver against the kernel's own, over random trees, links and grants.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use fastrand::Rng;
use lockgate::{Output, Policy, Request, Run, Verdict};
use lockgate_tests::{Dir, guest};

const SEEDS: u64 = 60;
const PATHS_PER_TREE: usize = 80;
const NAMES: [&str; 3] = ["a", "b", "c"];

/// Each file holds its own real path, so that a read tells which file it reached.
fn grow(rng: &mut Rng, root: &Path, folder: &Path, made: &mut Vec<PathBuf>) {
    fs::create_dir(folder).unwrap();
    made.push(folder.into());
    let depth = folder.strip_prefix(root).unwrap().iter().count();
    for path in NAMES.map(|name| folder.join(name)) {
        match rng.usize(0..10) + depth * 2 {
            0..6 => grow(rng, root, &path, made),
            _ if rng.usize(0..5) < 2 => {
                let target = if rng.bool() { root.join(wander(rng, 3)) } else { wander(rng, 3) };
                std::os::unix::fs::symlink(target, &path).unwrap();
            }
            _ => {
                fs::write(&path, path.to_str().unwrap()).unwrap();
                made.push(path);
            }
        }
    }
}

fn wander(rng: &mut Rng, most: usize) -> PathBuf {
    let steps = (0..rng.usize(1..=most))
        .map(|_| *rng.choice(&["a", "b", "c", "a", "b", "c", "..", "."]).unwrap());
    Vec::from_iter(steps).join("/").into()
}

/// The real path of every name that the kernel looks up on the way, found one step at a time.
fn lookups(path: &Path, found: &mut BTreeSet<PathBuf>) {
    for step in path.ancestors() {
        if let (Some(Component::Normal(name)), Some(parent)) =
            (step.components().next_back(), step.parent())
        {
            let real = parent.canonicalize().unwrap().join(name);
            if found.insert(real.clone())
                && let Ok(target) = real.read_link()
            {
                lookups(&real.with_file_name(target), found);
            }
        }
    }
}

#[test]
fn a_read_succeeds_exactly_where_the_kernel_would_get_there_through_the_grants() {
    let (guests, mut counts) = ([guest("files"), guest("files_p1")], [0; 2]);
    for seed in 0..SEEDS {
        let (mut rng, dir, mut made) = (Rng::with_seed(seed), Dir::new(), Vec::new());
        let root = dir.path("").canonicalize().unwrap().join("tree");
        grow(&mut rng, &root, &root, &mut made);
        let mut pick =
            |count: usize| Vec::from_iter((0..count).map(|_| rng.choice(&made).unwrap().clone()));
        let (grants, exclusions) = (pick(1 + seed as usize % 5), pick(seed as usize % 3 / 2));
        let policy = grants.iter().fold(Policy::builder(), |builder, path| builder.read(path));
        let policy = exclusions
            .iter()
            .fold(policy, |builder, path| builder.deny_read(path))
            .build()
            .unwrap();

        let starts = Vec::from_iter(made.iter().filter(|path| path.is_dir()));
        let paths =
            (0..PATHS_PER_TREE).map(|_| rng.choice(&starts).unwrap().join(wander(&mut rng, 4)));
        let paths = Vec::from_iter(paths);
        let args = Vec::from_iter(
            paths.iter().flat_map(|path| ["then", "read", path.to_str().unwrap()]).skip(1),
        );
        let stdout = Output::capture(1 << 20);
        let run = Run::new(&guests[seed as usize % 2], &policy).args(args).stdout(&stdout);
        assert!(run.run().unwrap().success());
        let printed = String::from_utf8(stdout.take()).unwrap();
        assert_eq!(printed.lines().count(), paths.len());

        for (path, got) in paths.iter().zip(printed.lines()) {
            let is_granted = |real: &Path| {
                grants.iter().any(|it| real.starts_with(it))
                    && !exclusions.iter().any(|it| real.starts_with(it))
            };
            let is_on_the_way = |real: &Path| {
                grants.iter().any(|it| it.starts_with(real))
                    && !exclusions.iter().any(|it| real.starts_with(it))
            };
            let context = format!("seed {seed}: {path:?} under {grants:?} less {exclusions:?}");
            let Ok(reached) = fs::read_to_string(path) else {
                assert!(!got.starts_with('/'), "{context} read {got}");
                continue;
            };
            let mut passed = BTreeSet::new();
            lookups(path, &mut passed);
            let allowed = is_granted(reached.as_ref())
                && passed.iter().all(|it| is_granted(it) || is_on_the_way(it));
            assert_eq!(
                got.starts_with('/').then_some(got),
                allowed.then_some(&*reached),
                "{context}"
            );
            let checked = policy.check(&Request::Read(path.to_str().unwrap().into()));
            assert_eq!(checked.verdict == Verdict::Allow, allowed, "{context}");
            counts[usize::from(allowed)] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count > 100), "too few denials or allowances: {counts:?}");
}
