//! `make bench [ARGS='NAME...']`: real guests, with confinement and deadlines on, against their
//! baselines. A full run also writes `target/bench.json`.

mod baselines;
mod command;
mod downloads;
mod files;
mod generating;
mod growth;
mod inputs;
mod lanes;
mod llama;
mod loading;
mod measure;
mod native;
mod plugins;
mod products;
mod programs;
mod python;
#[cfg(feature = "mpi")]
mod reducing;
mod serving;
mod spawning;
mod teams;
mod watching;

use std::{env, fs};

use inputs::Inputs;
use measure::Finding;

type Benchmark = fn(&Inputs) -> Finding;

/// Each with the ratio that it should reach, if it has a target.
const BENCHMARKS: &[(&str, Option<f64>, Benchmark)] = &[
    ("load_vs_pread", Some(0.9), loading::load_vs_pread),
    ("load_vs_wasi", Some(1.7), loading::load_vs_wasi),
    ("map_vs_wasi", None, loading::map_vs_wasi),
    ("map_sharing", Some(7.0), loading::map_sharing),
    ("files_vs_wasmtime", Some(0.7), files::files_vs_wasmtime),
    ("big_reads_vs_wasmtime", Some(1.2), files::big_reads_vs_wasmtime),
    ("streams_vs_wasmtime", Some(1.0), files::streams_vs_wasmtime),
    ("spawn_vs_posix", Some(0.85), spawning::spawn_vs_posix),
    ("spawn_big_guest", Some(0.9), spawning::spawn_big_guest),
    ("spawn_vs_bwrap", None, spawning::spawn_vs_bwrap),
    ("exec_vs_bwrap", Some(0.6), spawning::exec_vs_bwrap),
    ("sandbox_vs_guest", Some(1.0), spawning::sandbox_vs_guest),
    ("pipe_vs_native", Some(0.9), spawning::pipe_vs_native),
    ("watching", Some(0.33), watching::watching),
    ("tunnel_vs_direct", Some(0.7), downloads::tunnel_vs_direct),
    ("http_table_vs_direct", Some(0.4), downloads::http_table_vs_direct),
    ("socket_vs_direct", None, downloads::socket_vs_direct),
    ("blob_sharing", Some(7.0), loading::blob_sharing),
    ("channel_vs_crossbeam", Some(1.0), |_| teams::channel_vs_crossbeam(64)),
    #[cfg(feature = "mpi")]
    ("reduce_local_vs_mpi", Some(1.0), reducing::reduce_local_vs_mpi),
    #[cfg(feature = "mpi")]
    ("reduce_vs_mpi", Some(0.7), reducing::reduce_vs_mpi),
    ("barrier_vs_pthread", Some(5.0), |_| teams::barrier_vs_pthread(2)),
    ("generate_vs_native", Some(0.9), generating::generate_vs_native),
    ("matmul_vs_native", Some(0.9), products::matmul_vs_native),
    ("matmul_vs_openblas", Some(0.85), products::matmul_vs_openblas),
    ("guest_matmul_vs_native", None, products::guest_matmul_vs_native),
    ("small_matmul_vs_loop", None, products::small_matmul_vs_loop),
    ("decode_q8_vs_llama", Some(0.8), |it| llama::decode_vs_llama(it, "q8_0")),
    ("decode_q4_vs_llama", Some(0.6), |it| llama::decode_vs_llama(it, "q4_0")),
    ("decode_f16_vs_llama", None, |it| llama::decode_vs_llama(it, "f16")),
    ("decode_f32_vs_llama", None, |it| llama::decode_vs_llama(it, "f32")),
    ("prompt_vs_llama", Some(0.6), llama::prompt_vs_llama),
    ("first_token_vs_llama", None, llama::first_token_vs_llama),
    ("memory_vs_llama", None, llama::memory_vs_llama),
    ("error_q8_vs_llama", Some(0.95), |it| llama::error_vs_llama(it, "q8_0")),
    ("error_q4_vs_llama", Some(0.95), |it| llama::error_vs_llama(it, "q4_0")),
    ("scaling", Some(1.8), programs::scaling),
    ("start_vs_wasmtime", Some(0.9), |it| command::start_vs_wasmtime(it, "lockgate", "mapped")),
    ("compute_vs_wasmtime", Some(0.97), command::compute_vs_wasmtime),
    ("plugin_call_vs_wasmtime", Some(0.8), plugins::plugin_call_vs_wasmtime),
    ("serve_vs_wasmtime", Some(0.85), serving::serve_vs_wasmtime),
    ("serve_growth", None, serving::serve_growth),
    ("python_call_vs_wasmtime", Some(5.0), python::call_vs_wasmtime),
    ("python_run_vs_subprocess", Some(0.6), python::run_vs_subprocess),
    ("start_vs_builtin_cache", None, |it| command::start_vs_wasmtime(it, "lockgate", "builtin")),
    #[cfg(feature = "mpi")]
    ("start_with_mpi", None, |it| command::start_vs_wasmtime(it, "lockgate-mpi", "mapped")),
    ("lock_vs_pthread", None, teams::lock_vs_pthread),
    ("barrier_of_8_vs_pthread", Some(0.9), |_| teams::barrier_vs_pthread(8)),
    ("unbatched_vs_crossbeam", None, |_| teams::channel_vs_crossbeam(1)),
    ("wordfreq_vs_native", None, programs::wordfreq_vs_native),
    ("tensors_vs_native", None, programs::tensors_vs_native),
    ("tenfold_input", None, growth::tenfold_input),
    ("tenfold_workers", None, growth::tenfold_workers),
    ("tenfold_idle_workers", None, growth::tenfold_idle_workers),
    ("tenfold_cpus", None, growth::tenfold_cpus),
];

fn main() -> anyhow::Result<()> {
    let wanted: Vec<String> = env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|it| BENCHMARKS.iter().all(|(name, ..)| name != it)) {
        anyhow::bail!("there is no benchmark {unknown:?}");
    }
    let (inputs, mut ratios) = (Inputs::default(), serde_json::Map::new());
    println!("{:<24} {:>6} {:>6}        Lockgate against the baseline", "name", "ratio", "target");
    for &(name, target, run) in BENCHMARKS {
        if !wanted.is_empty() && !wanted.iter().any(|it| it == name) {
            continue;
        }
        let needs_baselines = name.ends_with("_vs_llama") || name.ends_with("_vs_openblas");
        if needs_baselines && !baselines::are_fetched() {
            println!("{name:<24} is left out: `make baselines` fetches what it compares against");
            continue;
        }
        let Finding { ratio, detail } = run(&inputs);
        let missed = if target.is_some_and(|target| ratio < target) { "MISSED" } else { "" };
        let shown = target.map_or(String::new(), |target| target.to_string());
        println!("{name:<24} {ratio:>6.2} {shown:>6} {missed:<6} {detail}");
        ratios.insert(name.into(), ratio.into());
    }
    if wanted.is_empty() {
        let json = serde_json::to_string_pretty(&ratios)?;
        fs::write(lockgate_tests::target_dir().join("bench.json"), json + "\n")?;
    }
    Ok(())
}
