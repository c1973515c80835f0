/// The `lockgate:sys` WIT package and its dependencies, as relative paths and their contents.
#[doc(hidden)]
pub const WIT_FILES: &[(&str, &str)] = &[
    ("types.wit", include_str!("../../wit/types.wit")),
    ("pipes.wit", include_str!("../../wit/pipes.wit")),
    ("sync.wit", include_str!("../../wit/sync.wit")),
    ("team.wit", include_str!("../../wit/team.wit")),
    ("cpu-info.wit", include_str!("../../wit/cpu-info.wit")),
    ("data-loader.wit", include_str!("../../wit/data-loader.wit")),
    ("collective.wit", include_str!("../../wit/collective.wit")),
    ("blob.wit", include_str!("../../wit/blob.wit")),
    ("matrix.wit", include_str!("../../wit/matrix.wit")),
    ("worlds.wit", include_str!("../../wit/worlds.wit")),
    ("deps/io/poll.wit", include_str!("../../wit/deps/io/poll.wit")),
    ("deps/cli/run.wit", include_str!("../../wit/deps/cli/run.wit")),
];
