//! The manual names only what exists.

use std::fs;

use lockgate_tests::{Dir, repository};

fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

#[test]
fn each_test_that_the_security_page_cites_exists() {
    let page = page("security.md");
    let cited = Vec::from_iter(page.split('`').filter_map(|code| code.split_once("::")));
    assert!(cited.len() > 20);
    for (module, test) in cited {
        let source =
            fs::read_to_string(repository().join(format!("tests/tests/suite/{module}.rs")));
        assert!(source.unwrap().contains(&format!("fn {test}()")), "{module}::{test}");
    }
}

#[test]
fn each_flag_of_run_is_documented() {
    let (help, page) = (Dir::new().lockgate("run -h").ok(), page("cli.md"));
    let flags = help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help");
    assert_eq!(Vec::from_iter(flags.filter(|flag| !page.contains(&format!("`{flag}")))), [""; 0]);
}

#[test]
fn the_example_policy_meets_its_own_expectations() {
    let (dir, page) = (Dir::new(), page("policy.md"));
    let policy = page.split("```").find_map(|block| block.strip_prefix("toml\n")).unwrap();
    dir.file("p.toml", policy).file("model.safetensors", "").folder("data").folder("out");
    assert!(dir.lockgate("check --policy p.toml").ok().contains("4 passed, 0 failed"));
}
