//! `modreg`: the workstation's tool for module authors and image builders.
#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod bind;
mod bundle;
mod check;
mod compare;
mod firmware;
mod inspect;
mod links;
mod names;
mod new;
mod object;
mod output;
mod report;
mod root;

use clap::{CommandFactory, Parser, Subcommand};
use modreg_service::doc::Doc;
use output::{Result, emit, print};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// Makes, inspects and checks modreg modules and firmware images.
#[derive(Parser)]
#[command(name = "modreg", version)]
struct Cli {
    /// Prints one line of JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Makes a new module, with a test and build files
    New(new::Options),
    /// Prints all that an add-on or a program's built-ins declare, without running anything
    Inspect {
        /// An add-on, a bundle, a program or a firmware, for any architecture
        file: PathBuf,
        /// Writes a reference page
        #[arg(long, conflicts_with_all = ["against", "json"])]
        markdown: bool,
        /// Lists what FILE would break for the callers of this older version, and then exits 1
        #[arg(long, value_name = "OLD")]
        against: Option<PathBuf>,
    },
    /// Judges a Linux image or a microcontroller's firmware offline, and exits 1 on any problem
    Check(check::Options),
    /// Makes a bundle of a release's folder, and signs it
    Pack(bundle::pack::Options),
    /// Prints typed callers for the functions and methods that a file declares
    Bind(bind::Options),
    /// Runs the stock board on this machine, with these arguments
    #[command(disable_help_flag = true)]
    Board {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Prints completions for a shell
    Completions { shell: clap_complete::Shell },
}

modreg_dynload::watch_threads!();

#[allow(unsafe_code)]
fn board(args: Vec<OsString>) -> Result<ExitCode> {
    let mut pointers = Vec::new();
    for arg in [OsString::from("board")].into_iter().chain(args) {
        pointers.push(std::ffi::CString::new(arg.into_encoded_bytes())?.into_raw());
    }
    let registry = || modreg::Registry::new(modreg::storage!(modreg_board::Storage));
    // SAFETY: the strings are never freed, this is the only thread, and the user names the add-ons.
    Ok(ExitCode::from(unsafe {
        modreg_board::__run(pointers.len().try_into()?, pointers.as_mut_ptr(), registry)
    } as u8))
}

fn run(Cli { json, command }: Cli) -> Result<ExitCode> {
    let passed = match command {
        Command::New(options) => new::run(&options, json).map(|()| true),
        Command::Inspect {
            file,
            against: Some(old),
            ..
        } => compare::run(&old, &file, json),
        Command::Inspect { file, markdown, .. } if bundle::opened::is_bundle(&file) => {
            bundle::inspect::run(&file, markdown, json).map(|()| true)
        }
        Command::Inspect { file, markdown, .. } => {
            inspect::run(&file, markdown, json).map(|()| true)
        }
        Command::Check(options) => match &options.file {
            Some(file) if options.root.is_none() && bundle::opened::is_bundle(file) => {
                Err("a bundle is checked on an image: name that with --root".into())
            }
            Some(file) if options.root.is_none() => {
                firmware::check::run(file, options.config.as_deref(), options.dot, json)
            }
            _ => check::run(&options, json),
        },
        Command::Pack(options) => bundle::pack::run(&options, json).map(|()| true),
        Command::Bind(options) => bind::run(&options, json).map(|()| true),
        Command::Board { args } => {
            return board(
                json.then(|| "--json".into())
                    .into_iter()
                    .chain(args)
                    .collect(),
            );
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "modreg", &mut script);
            print(&script).map(|()| true)
        }
    };
    Ok(if passed? {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let json = cli.json;
    run(cli).unwrap_or_else(|error| {
        let as_json = |doc: &mut Doc<'_>| {
            doc.plain("ok", &false);
            doc.object("error", |doc| doc.show("message", &error));
        };
        if !json || emit(true, as_json).is_err() {
            eprintln!("modreg: {}", modreg::text::OneLine(&error));
        }
        ExitCode::FAILURE
    })
}
