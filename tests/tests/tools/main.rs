//! The board against real peers: signify, libmodbus and socat.

mod bus;
mod gateway;
mod signatures;
mod with_std;
