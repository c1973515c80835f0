//! Whole guests: hostile ones, the examples, and those of other toolchains.

mod boundaries;
mod examples;
mod exhaustion;
pub mod generate;
mod languages;
mod llama;
mod matrices;
