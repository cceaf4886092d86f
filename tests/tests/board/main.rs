//! The stock board and real add-ons, on each target that can load them.

mod abi;
mod blame;
mod c_hosts;
mod changes;
mod clients;
mod command_line;
mod configuration;
mod deferred;
mod dependencies;
mod grants_model;
mod installing;
mod isolation;
mod linking;
mod loading;
mod machines;
mod recovery;
mod releases;
mod rights;
mod saving;
mod seeing;
mod serving;
mod sharing;
mod stalls;
mod stock_modules;
mod updating;
mod varlink;
