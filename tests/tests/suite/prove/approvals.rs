//! What an embedder's hook can allow, and what still holds when it does.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lockgate::{
    Approval, CallError, CancelToken, Output, Policy, PolicyBuilder, PolicyDraft, Request, Run,
    RunRule, Trace,
};
use lockgate_tests::{Dir, guest, guest_path};

use super::{learned, project};
use crate::library::plugins::{Notes, UnrulyImports, builder, perform, words};

fn nothing() -> Policy {
    Policy::builder().build().unwrap()
}

/// A run of the guest `name`. In `line`, `%` stands for the path of `dir`.
fn run_of(name: &str, policy: &Policy, dir: &Dir, line: &str) -> Run {
    let words = shell_words::split(line).unwrap();
    let folder = dir.path("").display().to_string();
    Run::new(&guest(name), policy).args(words.iter().map(|word| word.replace("%/", &folder)))
}

/// All that the guest and its children print while `answer` is the hook.
fn printed(run: Run, answer: impl Fn(Request) -> Approval + Send + Sync + 'static) -> String {
    let output = Output::capture(10_000);
    let run = run.approve_with(move |request| std::future::ready(answer(request)));
    let report = run.stdout(&output).stderr(&output).run().unwrap();
    let text = String::from_utf8(output.take()).unwrap();
    assert!(report.success(), "{text}");
    text
}

/// Grants all of the project, less its secret if `excludes`.
fn project_grants(dir: &Dir, excludes: bool) -> Policy {
    let mut grants = Policy::builder().write(dir.path(""));
    if excludes {
        grants = grants.deny_read(dir.path(".env")).deny_write(dir.path("data"));
    }
    grants.build().unwrap()
}

#[test]
fn a_hook_is_asked_once_and_what_it_approves_is_still_confined() {
    let dir = Dir::new();
    let [yes, no] = ["yes", "no"].map(|name| dir.file(name, name).path(name).display().to_string());
    let (asked, output) = (Arc::new(Mutex::new(Vec::new())), Output::capture(10_000));
    let questions = asked.clone();
    let attempts = format!("repeat 2 load {yes} then try load {no} then try run cat {no}");
    let run = Run::new(&guest("probe"), &nothing())
        .args(attempts.split(' '))
        .stdout(&output)
        .stderr(&output);
    let run = run.approve(move |request| {
        questions.lock().unwrap().push(request.to_string());
        async move { !matches!(request.words()[..], ["read", path] if path.ends_with("no")) }
    });
    assert!(run.run().unwrap().success());
    assert_eq!(
        *asked.lock().unwrap(),
        [format!("read {yes}"), format!("read {no}"), format!("run cat {no}")]
    );
    let printed = String::from_utf8(output.take()).unwrap();
    assert!(
        printed.starts_with("yesyesdenied: ") && printed.contains(&format!("cat: {no}: ")),
        "{printed}"
    );
}

#[test]
fn the_exclusions_of_an_approval_hold_for_what_it_approves() {
    for approval in [Approval::Once, Approval::Always] {
        for (name, line, sign) in [
            ("probe", "try load %/.env", "canary"),
            ("probe", "try run cat %/.env", "canary"),
            ("probe", "try shell 'cat %/.env'", "canary"),
            ("probe", "try shell ': > %/data/a.txt && echo changed'", "changed"),
            ("job", "read %/.env", "read"),
            ("job", "write %/data/a.txt", "write"),
            ("job", "remove %/data/b.txt", "remove"),
        ] {
            for excludes in [true, false] {
                let dir = project();
                let grants = project_grants(&dir, excludes);
                let run = run_of(name, &nothing(), &dir, line);
                let text = printed(run, move |_| approval(grants.clone()));
                assert_eq!(
                    text.lines().any(|it| it.contains(sign)
                        && !it.contains("denied")
                        && !it.contains(": ")),
                    !excludes,
                    "{line}: {text}"
                );
            }
        }
    }
}

#[test]
fn a_listing_that_is_approved_once_leaves_out_what_the_approval_excludes() {
    for excludes in [true, false] {
        let dir = project();
        let mut grants = Policy::builder();
        if excludes {
            grants = grants.deny_read(dir.path("data/b.txt"));
        }
        let (grants, asked) = (grants.build().unwrap(), Arc::new(Mutex::new(String::new())));
        let questions = asked.clone();
        printed(run_of("job", &nothing(), &dir, "read-all %/data"), move |request| {
            *questions.lock().unwrap() += &format!("{request}\n");
            Approval::Once(grants.clone())
        });
        let asked = asked.lock().unwrap();
        assert!(asked.contains("a.txt") && asked.contains("b.txt") != excludes, "{asked}");
    }
}

#[test]
fn an_approval_for_one_use_leaves_nothing_behind() {
    let dir = project();
    let (grants, policy) =
        (project_grants(&dir, false), Policy::builder().shell().build().unwrap());
    let line = "run cat %/data/b.txt then try shell 'cat %/.env' then try load %/.env";
    let text = printed(run_of("probe", &policy, &dir, line), move |request| match request {
        Request::Run { .. } => Approval::Once(grants.clone()),
        _ => Approval::Deny,
    });
    assert!(text.starts_with("unused") && !text.contains("canary"), "{text}");
}

#[test]
fn an_exclusion_that_comes_with_a_later_stage_holds_for_the_earlier_ones() {
    for excludes in [true, false] {
        let dir = project();
        let policy = Policy::builder().read(dir.path("")).run(RunRule::new("cat")).build().unwrap();
        let (grants, output) = (project_grants(&dir, excludes), Output::capture(10_000));
        let run = run_of("pipe", &policy, &dir, "cat %/.env '|' sort").stdout(&output);
        let run = run.approve_with(move |_| std::future::ready(Approval::Always(grants.clone())));
        assert_eq!(run.run().unwrap().success(), !excludes);
        assert_eq!(output.take() == b"TOKEN=canary\n", !excludes);
    }
}

#[test]
fn an_approval_attaches_grants_once_or_for_the_plugins_life() {
    let dir = Dir::new();
    let script = dir.file("b.py", "pass").path("b.py");
    let cat = format!("run cat {}", script.display());
    let questions = |answer: fn(Policy) -> Approval| {
        let asked = Notes::default();
        let (own, grants) =
            (asked.clone(), Policy::builder().read(&script).run(RunRule::new("cat")));
        let grants = grants.build().unwrap();
        let plugin = builder(Policy::builder()).approve_with(move |request| {
            own.clone().note(request.to_string());
            let approval = answer(grants.clone());
            async {
                tokio::time::sleep(Duration::from_millis(1)).await;
                approval
            }
        });
        let mut plugin = plugin.load(guest_path("unruly")).unwrap();
        for _ in 0..2 {
            assert_eq!(perform(&mut plugin, &cat), Ok(Ok("pass".into())));
            assert_eq!(perform(&mut plugin, &cat), Ok(Ok("pass".into())));
            assert!(perform(&mut plugin, "panic").is_err());
        }
        asked.0.lock().unwrap().len()
    };
    assert_eq!([questions(Approval::Once), questions(Approval::Always)], [4, 1]);

    let mut bare =
        builder(Policy::builder()).approve(async |_| true).load(guest_path("unruly")).unwrap();
    assert_ne!(perform(&mut bare, &cat), Ok(Ok("pass".into())));
}

#[test]
fn a_prompt_that_is_cancelled_is_audited() {
    let (events, token) = (Notes::default(), CancelToken::new());
    let (own_events, own_token) = (events.clone(), token.clone());
    let plugin = builder(Policy::builder())
        .approve(move |_| {
            own_token.cancel();
            std::future::pending()
        })
        .audit(move |event| {
            own_events.clone().note(event.to_json().to_string());
            Ok(())
        });
    let mut plugin = plugin.load(guest_path("unruly")).unwrap();
    let call = plugin.next_call().cancel_token(&token);
    let result = call.call(|unruly, store| unruly.call_perform(store, &words("run true")));
    assert_eq!(result, Err(CallError::Cancelled));
    let events = events.0.lock().unwrap();
    assert!(
        matches!(&events[..], [only] if only.contains("cancelled") && only.contains("deny")),
        "{events:?}"
    );
}

#[test]
fn what_only_an_approval_allowed_is_not_learned() {
    let (dir, listener) = (project(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap().to_string();
    let grants = |builder: PolicyBuilder| {
        let builder = builder.read(dir.path("data")).net(&address).cpu_info();
        builder.run(RunRule::new("uname")).build().unwrap()
    };
    let learn = |given: Policy| {
        let draft = PolicyDraft::open(dir.file("p.toml", "").path("p.toml")).unwrap();
        let trace = Trace::new(&given);
        for (name, line) in [
            ("probe", "load %/data/a.txt then cpu-info then run uname".into()),
            ("job", format!("read %/data/a.txt connect {address}")),
        ] {
            let extra = grants(Policy::builder());
            let run = run_of(name, &given, &dir, &line).trace(&trace);
            printed(run, move |_| Approval::Always(extra.clone()));
        }
        draft.save(&trace, false).unwrap();
        learned(&dir)
    };
    assert_eq!(learn(nothing()), "");
    let policy = learn(grants(Policy::builder()));
    assert!(
        ["a.txt", &address, "cpu-info", "uname"].iter().all(|it| policy.contains(it)),
        "{policy}"
    );
}
