#![no_main]

#[path = "../../host/src/machine/list.rs"]
mod list;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for ids in [list::parse_list(text), list::parse_mask(text)].into_iter().flatten() {
        assert!(ids.is_sorted_by(|a, b| a < b) && ids.last().is_some_and(|&id| id < 1 << 16));
        let first = &ids[..ids.len().min(100)];
        let spelled_out: Vec<String> = first.iter().map(u32::to_string).collect();
        assert_eq!(list::parse_list(&spelled_out.join(",")).unwrap(), first);
    }
});
