//! What the guests for WASI 0.3 share. It is no part of the library, which guests of 0.2 link too.
#![allow(dead_code, reason = "each guest uses a part of it")]

pub mod fs;

/// Exports `wasi:cli/run` 0.3, which awaits `$main`.
macro_rules! command {
    ($main:expr) => {
        struct Command;
        wasip3::cli::command::export!(Command);
        impl wasip3::exports::cli::run::Guest for Command {
            async fn run() -> ::std::result::Result<(), ()> {
                $main.await;
                Ok(())
            }
        }
    };
}

/// Makes a command that awaits the function named by its first argument.
#[allow(unused_macros)]
macro_rules! async_scenarios {
    ($($name:ident),+ $(,)?) => {
        command!(async {
            match &*lockgate_test_guests::arg::<String>(0) {
                $(stringify!($name) => $name().await,)+
                other => panic!("there is no scenario {other}"),
            }
        });

        fn main() {
            panic!("the host chose the export of 0.2");
        }
    };
}
