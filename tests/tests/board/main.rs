//! The stock board and real add-ons, on each target that can load them.

mod abi;
mod c_hosts;
mod command_line;
mod configuration;
mod dependencies;
mod loading;
mod recovery;
mod serving;
mod stock_modules;
mod updating;
