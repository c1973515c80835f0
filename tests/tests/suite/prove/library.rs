//! The same from a test of one's own.

use lockgate::{Policy, PolicyDraft, Request, Run, Trace};
use lockgate_tests::guest;

use super::project;

#[test]
fn a_test_can_assert_what_a_component_touched_and_learn_from_it() {
    let dir = project();
    let [data, secret] = ["data/a.txt", ".env"].map(|name| dir.path(name).display().to_string());
    let run = |policy: &Policy| {
        let trace = Trace::new(policy);
        let args = ["load", &data, "then", "try", "run", "env", "cat", &secret];
        assert!(
            Run::new(&guest("probe"), policy).args(args).trace(&trace).run().unwrap().success()
        );
        trace
    };
    let generous = Policy::builder().read(dir.path("data")).run(lockgate::RunRule::new("env"));
    let draft = PolicyDraft::open(dir.path("p.toml")).unwrap();
    let trace = run(&generous.build().unwrap());
    let started = Request::parse(&["run", "env", "cat", &secret]).unwrap();
    assert_eq!(
        trace.touched(),
        [Request::Exec("/usr/bin/cat".into()), Request::Read(data.clone()), started]
    );
    let denials = trace.denials();
    let denial = denials.iter().find(|event| event.to_json().contains(".env")).unwrap();
    assert_eq!(denial.child.as_ref().unwrap().program, "cat");

    draft.save(&trace, true).unwrap();
    let replay = run(&Policy::from_file(dir.path("p.toml")).unwrap());
    assert!(replay.denials().is_empty() && replay.touched() == trace.touched(), "{replay:#?}");
}

#[test]
fn a_trace_keeps_a_limited_number_of_denials() {
    let (dir, policy) = (project(), Policy::builder().team_names([""; 0]).build().unwrap());
    let args = (0..1100)
        .flat_map(|index| ["then".into(), "try".into(), "count".into(), index.to_string()]);
    let trace = Trace::new(&policy);
    assert!(
        Run::new(&guest("probe"), &policy)
            .args(args.skip(1))
            .trace(&trace)
            .run()
            .unwrap()
            .success()
    );
    assert_eq!((trace.denials().len(), trace.is_complete()), (1000, false));
    assert!(PolicyDraft::open(dir.path("p.toml")).unwrap().save(&trace, true).is_err());
}

#[test]
fn debug_prints_no_variables_value() {
    let rule = || lockgate::RunRule::new("true").env("FIXED", "canary").guest_env("CHOSEN");
    let builder =
        || Policy::builder().env("GUESTS", "canary").child_env("CHILDS=canary").run(rule());
    let policy = builder().build().unwrap();
    let trace = Trace::new(&policy);
    let args = "run --env CHOSEN canary true then try run --env REFUSED canary true".split(' ');
    assert!(Run::new(&guest("probe"), &policy).args(args).trace(&trace).run().unwrap().success());
    let approval = lockgate::Approval::Once(policy.clone());
    let shown = format!("{:?} {:#?} {policy:?} {approval:?} {trace:?}", rule(), builder());
    assert!(!shown.contains("canary"), "{shown}");
    for name in ["FIXED", "GUESTS", "CHILDS", "CHOSEN", "REFUSED"] {
        assert!(shown.contains(name), "{name} is not in {shown}");
    }
}
