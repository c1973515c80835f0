//! WASI 0.3. The tests of `files` run a guest for it too, and those of `network` have a module for it.

mod commands;
mod limits;
mod plugins;
