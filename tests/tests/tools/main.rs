//! The board against real peers: signify, libmodbus and socat.

mod gateway;
mod signatures;
