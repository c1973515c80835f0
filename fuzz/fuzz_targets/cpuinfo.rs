#![no_main]

#[path = "../../host/src/machine/cpuinfo.rs"]
mod cpuinfo;
#[expect(dead_code)]
#[path = "../../host/src/machine/list.rs"]
mod list;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let info = cpuinfo::CpuInfo::parse(text);
    let ids = info.ids();
    assert!(ids.is_sorted_by(|a, b| a < b));
    let features = info.common_features(&ids);
    assert!(features.is_sorted() && features.iter().all(|name| text.contains(name)));
    for id in ids {
        assert!(info.model(id).is_none_or(|model| !model.is_empty() && !model.contains('\n')));
        std::hint::black_box((info.arm_version(id), info.architecture()));
    }
});
