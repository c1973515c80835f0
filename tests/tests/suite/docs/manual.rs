//! The manual names only what exists.

use std::fs;

use lockgate_tests::{Dir, repository};

use super::files_beneath;

fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

#[test]
fn each_test_that_the_security_page_cites_exists() {
    let page = page("security.md");
    let cited = Vec::from_iter(page.split('`').filter_map(|code| code.split_once("::")));
    assert!(cited.len() > 20);
    for (module, test) in cited {
        let module = repository().join("tests/tests/suite").join(module);
        let files = files_beneath(&module).into_iter();
        let source: String = files.map(|file| fs::read_to_string(file).unwrap()).collect();
        let test = test.rsplit("::").next().unwrap();
        assert!(source.contains(&format!("fn {test}()")), "{}::{test}", module.display());
    }
}

#[test]
fn each_flag_of_run_is_documented() {
    let (help, page) = (Dir::new().lockgate("run -h").ok(), page("cli.md"));
    let words = help.split_whitespace().map(|word| word.trim_end_matches([';', ',', '.']));
    let flags = words.filter(|word| word.starts_with("--") && *word != "--help");
    assert_eq!(Vec::from_iter(flags.filter(|flag| !page.contains(&format!("`{flag}")))), [""; 0]);
}

#[test]
fn the_example_policy_meets_its_own_expectations() {
    let (dir, page) = (Dir::new(), page("policy.md"));
    let policy = page.split("```").find_map(|block| block.strip_prefix("toml\n")).unwrap();
    dir.file("p.toml", policy).file("model.safetensors", "").folder("data").folder("out");
    assert!(dir.lockgate("check --policy p.toml").ok().contains("4 passed, 0 failed"));
}
