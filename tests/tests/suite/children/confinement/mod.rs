//! What a child with a full shell cannot do: as root and as an ordinary user, with and without a
//! private view, and at each Landlock ABI. Each attempt has a control in which it succeeds.

mod attributes;
mod files;
mod processes;
mod sockets;

use crate::children::site::{Site, can_build_attempts};

#[test]
fn every_rule_of_the_filter_stops_a_real_child() {
    if !can_build_attempts() {
        return;
    }
    let sites = Site::at_every_abi();
    for site in &sites {
        assert_eq!(site.attempts("", "filter"), "", "{site}");
    }
    // The kernel itself refuses many of these to an ordinary user.
    if sites[0].user() == 0 {
        assert_eq!(sites[0].attempts("--unconfined-children", "control"), "");
    }
}

#[test]
fn calls_on_its_own_processes_and_files_succeed() {
    if can_build_attempts() {
        Site::at_every_abi()
            .iter()
            .for_each(|site| assert_eq!(site.attempts("", "own"), "", "{site}"));
    }
}

#[test]
fn everyday_tools_work_inside_a_write_grant() {
    let work = "set -e; cd out
        seq 3 | gzip > a.gz; zcat a.gz | tail -n1
        seq 30000 | sort -rn -S 64K | sed -n 1p
        mkdir d e; touch -d '2001-02-03 UTC' d/f; chmod 741 d/f
        tar cf t.tar d; rm -r d; tar xf t.tar; cp -p d/f copy; mv copy e; stat -c '%a %Y' d/f e/copy
        truncate -s 3 d/f; stat -c %s d/f
        cp /bin/true built; ./built; cp built $TMPDIR; $TMPDIR/built
        cd ..; chmod 600 out; chmod 755 out; stat -c %a out
        timeout 0.01 sleep 5 || echo $?
        sh -c 'sleep 300 & kill $!; wait $! || echo $?' 2>/dev/null";
    let printed = "3\n30000\n741 981158400\n741 981158400\n3\n755\n124\n143\n";
    for site in Site::at_every_abi() {
        let ran = site.prepare("mkdir out").shell("--allow-write out", work);
        assert_eq!((&*ran.ok(), &*ran.stderr), (printed, ""), "{site}");
    }
}
