//! The `saltus` command.

mod classes;
mod commands;
mod compare;
#[cfg(feature = "pictures")]
mod detection;
mod diagram;
mod engine;
mod feed;
mod files;
#[cfg(feature = "hub")]
mod hub;
mod listing;
mod literal;
mod profile;
mod summary;
mod text;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use commands::{bench, inspect, run, test};

/// What a shell reports for a program whose reader went away.
const CLOSED_PIPE: u8 = 141;

/// Run, inspect, time and test ONNX models.
#[derive(Parser)]
#[command(name = "saltus", version, max_term_width = 110)]
#[command(after_help = "Exit status: 0 on success, 1 on a failure or a mismatch, 2 on a wrong command line.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    #[cfg(feature = "pictures")]
    Detect(commands::detect::Args),
    Inspect(inspect::Args),
    Bench(bench::Args),
    Test(test::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(saltus completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let result = match Cli::parse().command {
        Command::Run(args) => args.execute(out),
        #[cfg(feature = "pictures")]
        Command::Detect(args) => args.execute(out),
        Command::Inspect(args) => args.execute(out),
        Command::Bench(args) => args.execute(out),
        Command::Test(args) => args.execute(out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "saltus", &mut script);
            out.write_all(&script).map_err(Into::into)
        }
    };
    match result.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) => {
            CLOSED_PIPE.into()
        }
        Err(error) => {
            text::report("error", format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
