//! Clients that run as another user. Becoming one takes root, or sudo.

use modreg_tests::*;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

pub const USER: u32 = 60_123;
pub const GROUP: u32 = 60_456;

pub fn can_be_another_user() -> bool {
    let can = xtask::setup::can_be_root();
    if !can {
        left_out("all of it, since it needs root, or sudo without a password");
    }
    can
}

pub fn set_mode(path: &str, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

/// Runs its further arguments as `user`, whose own group has the same number.
pub fn as_user(user: u32, groups: &[u32]) -> Command {
    let groups = match Vec::from_iter(groups.iter().map(u32::to_string)).join(",") {
        none if none.is_empty() => "--clear-groups".into(),
        some => format!("--groups={some}"),
    };
    let mut command = xtask::setup::as_root().unwrap();
    command.args([
        "setpriv",
        &format!("--reuid={user}"),
        &format!("--regid={user}"),
        &groups,
    ]);
    command
}

/// Connects to `socket` as `user`, for whoever connects to the path that this gives.
pub fn relay(scratch: &Scratch, socket: &str, user: u32, groups: &[u32]) -> (Child, String) {
    let relayed = scratch.path(&format!("open/relay-{user}"));
    set_mode(&scratch.path("open"), 0o777);
    let relay = Child::spawn(as_user(user, groups).args([
        "socat",
        &format!("UNIX-LISTEN:{relayed},fork,mode=666,backlog=128"),
        &format!("UNIX-CONNECT:{socket}"),
    ]));
    wait_for("the relay", || UnixStream::connect(&relayed).is_ok());
    (relay, relayed)
}
