//! The `groupby` example.

use std::collections::BTreeMap;

use lockgate_tests::Dir;

/// A folder with `rows.csv`, and what `groupby` should print for it.
pub fn table() -> (Dir, String) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut groups = BTreeMap::<String, Vec<f64>>::new();
    let mut rows = String::new();
    for _ in 0..20_000 {
        let (key, number) = (format!("key {}", random.u32(0..300)), random.i32(-999..999));
        rows += &format!("{key},{number}\n");
        groups.entry(key).or_default().push(number.into());
    }
    let line = |(key, mut numbers): (String, Vec<f64>)| {
        numbers.sort_by(f64::total_cmp);
        let count = numbers.len();
        let median = (numbers[(count - 1) / 2] + numbers[count / 2]) / 2.0;
        format!("{key},{count},{},{median},{}\n", numbers[0], numbers[count - 1])
    };
    let dir = Dir::new();
    dir.file("rows.csv", rows);
    (dir, groups.into_iter().map(line).collect())
}

#[test]
fn groupby_gives_the_same_result_at_any_number_of_workers() {
    let (dir, expected) = table();
    for workers in [1, 2, 7] {
        let printed = dir.lockgate(&format!("run -w {workers} --allow-read . @groupby rows.csv"));
        assert!(printed.ok() == expected, "at {workers} workers");
    }
}

#[test]
fn groupby_reads_files_as_people_save_them() {
    let dir = Dir::new();
    dir.file("saved", "\u{feff}a,1\r\n\r\n\"b,c\", 2.5\r\na,4").file("empty", "");
    dir.file("titled", "name,size\na,7\n").file("bad", "a,1\nb,\x1b\n");
    for workers in [1, 3, 40] {
        let run =
            |args: &str| dir.lockgate(&format!("run -w {workers} --allow-read . @groupby {args}"));
        assert_eq!(run("saved empty").ok(), "\"b,c\",1,2.5,2.5,2.5\na,2,1,2.5,4\n");
        assert_eq!(run("--header titled empty").ok(), "a,1,7,7,7\n");
        assert_eq!(run("titled").ends(1, "give --header").text(), "");
        assert_eq!(run("bad").ends(1, r#"at byte 4: "b,\u{1b}" is not KEY,NUMBER"#).text(), "");
    }
}
