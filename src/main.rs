//! The `sluicebox` command.

/// Several times quicker than the system's allocator at the large, short-lived buffers of a load.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sluicebox::cli::main()
}
