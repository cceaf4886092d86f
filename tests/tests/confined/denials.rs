//! Finding the line that an add-on lacks.

use crate::*;
use std::os::unix::net::UnixListener;

#[test]
fn each_denial_is_logged_once_and_the_lines_of_info_allow_it() {
    let scratch = Scratch::default();
    let folder = scratch.0.display();
    scratch.write("a;b #\"c", "");
    scratch.write("data/old", "");
    let _daemon = UnixListener::bind(scratch.path("gpsd")).unwrap();
    let calls = [
        "read 'a;b #\"c'",
        "create log",
        "remove data/old",
        "talk gpsd",
        "socket 2",
        "socket 16 15",
    ];
    let mut shell = start(&scratch, "");
    for _ in 0..2 {
        for call in calls {
            assert!(
                matches!(attempt(&mut shell, call), EACCES | EPERM),
                "{call}"
            );
        }
        assert_eq!(attempt(&mut shell, "read absent"), ENOENT);
        assert_has!(shell.err("agent.run crash"), "SIGABRT");
    }
    let lines = lacking(&mut shell);
    let expected = [
        format!("read = \"{folder}/a;b #\\\"c\""),
        format!("write = {folder}/log"),
        format!("write = {folder}/data"),
        format!("connect = {folder}/gpsd"),
        "network = On".into(),
        "socket = netlink".into(),
    ];
    assert_eq!(lines, expected);
    let log = shell.finish().err;
    for line in &lines {
        let remedy = format!("add {line} to [isolate:agent]");
        assert_eq!(log.matches(&remedy).count(), 1, "{line}: {log}");
    }
    let mut shell = start(&scratch, &lines.join("\n"));
    for call in calls {
        assert!(attempt(&mut shell, call) >= 0, "{call}");
    }
    assert_eq!(lacking(&mut shell), [""; 0]);
}

#[test]
fn a_denied_call_is_logged_once_and_listed_too() {
    let scratch = Scratch::default();
    let call = r#"modreg_call_function(context, "sys.machine", 0, 0, result)"#;
    Addon::new("agent").gives(call).build(&scratch);
    let mut shell = start(&scratch, "");
    assert_eq!(shell.ok("agent.get"), shell.ok("agent.get"));
    assert_eq!(lacking(&mut shell), ["call = sys.machine"]);
    assert_eq!(
        shell.finish().err.matches("add call = sys.machine").count(),
        1
    );
}

#[test]
fn pasting_the_lines_never_ends_the_confinement() {
    let scratch = Scratch::default();
    scratch.write("odd\nconfine = Off", "");
    let mut shell = start(&scratch, "");
    assert_eq!(attempt(&mut shell, "read-odd"), EACCES);
    assert_eq!(attempt(&mut shell, "fork"), EPERM);
    let lines = lacking(&mut shell);
    assert_eq!(lines.len(), 2);
    assert_eq!(lines[1], "; confine = Off, to start a process");
    assert_eq!(
        attempt(&mut start(&scratch, &lines.join("\n")), "fork"),
        EPERM
    );
}

#[test]
fn a_flood_of_denials_is_cut_off_and_new_grants_clear_the_list() {
    let scratch = Scratch::default();
    let mut shell = start(&scratch, "");
    for number in 0..100 {
        assert_eq!(
            attempt(&mut shell, &format!("create {number:0200}")),
            EACCES
        );
    }
    let lines = lacking(&mut shell);
    assert!(lines.len() < 50);
    assert_has!(lines.last().unwrap(), "; and more");
    scratch.write("a.ini", "[isolate:agent]\nwrite = .\n");
    shell.ok("reconfigure");
    assert!(attempt(&mut shell, "create new") > 0);
    assert_eq!(lacking(&mut shell), [""; 0]);
}

#[test]
fn a_system_that_cannot_confine_refuses_the_add_on_and_names_what_it_lacks() {
    let scratch = Scratch::default();
    let without = |calls: &str, lines: &str, call: &str| {
        let mut command = on_a_system_without(&scratch, calls, &board_with(&scratch, lines));
        run(&mut command, &format!("call agent.run {call}"))
    };
    assert_has!(
        without("seccomp", "", "fork").failed(),
        "CONFIG_SECCOMP_FILTER",
        "confine = Off"
    );
    assert_eq!(
        without("landlock", "", "read a.ini").ok(),
        EACCES.to_string()
    );
    assert_eq!(
        without("landlock pidfd_getfd", "", "read a.ini").ok(),
        EACCES.to_string()
    );
    assert_has!(
        without("landlock pidfd_getfd", "network = On", "fork").failed(),
        "refuses pidfd_getfd"
    );
    assert_has!(
        without("pidfd_getfd", "connect = s", "fork").failed(),
        "refuses pidfd_getfd"
    );
    let _daemon = UnixListener::bind(scratch.path("s")).unwrap();
    let networked = without("pidfd_getfd", "network = On", "talk s");
    match networked.code {
        0 => assert_eq!(networked.ok(), EPERM.to_string()),
        _ => {
            assert_has!(networked.failed(), "refuses pidfd_getfd");
            left_out("sockets without pidfd_getfd, which need Landlock");
        }
    }
}

#[test]
fn a_host_whose_standard_error_is_closed_lets_nothing_printed_pass_for_a_denial() {
    let scratch = Scratch::default();
    let closer = Addon::new("closer").code("#include <unistd.h>");
    let closer = closer.gives("close(2)").build(&scratch);
    let mut shell = Shell::start(board_with(&scratch, "").args(["-l", &closer]), "");
    assert_eq!(shell.ok("closer.get"), 0);
    shell.ok("reload agent");
    for _ in 0..2 {
        assert_eq!(attempt(&mut shell, "print network"), 8);
        assert_eq!(lacking(&mut shell), [""; 0]);
        assert_has!(shell.err("agent.run crash"), "SIGABRT");
    }
}
