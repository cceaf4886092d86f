//! Descriptors and large values reach every kind of module and client, and nothing of them stays behind.

use crate::values::{MIB, carrier, memory};
use modreg_linux::sys::{self, Fd, closer, peer, socket};
use modreg_linux::{Mapping, SealedBuffer};
use modreg_tests::*;
use std::collections::VecDeque;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// Every way for a value to go to a module and back: as the start of a command.
const ROUTES: [&str; 12] = [
    "near.echo",
    "near.later",
    "near.threaded",
    "far.echo",
    "far.later",
    "far.threaded",
    "near.relay far.echo",
    "far.relay near.echo",
    "far.relay far.echo",
    "near.start far.later",
    "far.start near.later",
    "far.start far.echo",
];

/// A board with `near` in its own process and `far` isolated.
fn serve(scratch: &Scratch, keys: &[&str]) -> Server {
    carrier(scratch, "near");
    carrier(scratch, "far");
    let grants = [
        "call=near.*",
        "emit=*",
        "subscribe=*",
        "hold_timeout=0",
        "restarts=1000000",
        "restart_delay=0",
    ];
    let mut board = scratch.board();
    isolate(board.args(["-l", "near"]), "far", &[&grants, keys].concat());
    Server::start(&mut board, "s".into())
}

/// A client that sends and receives descriptors.
struct Client {
    stream: UnixStream,
    terminator: u8,
    bytes: Vec<u8>,
    files: VecDeque<Fd>,
}

impl Client {
    fn new(socket: &str, terminator: u8) -> Self {
        Self {
            stream: UnixStream::connect(socket).unwrap(),
            terminator,
            bytes: Vec::new(),
            files: VecDeque::new(),
        }
    }

    fn send(&mut self, command: impl std::fmt::Display, files: &[i32]) -> &mut Self {
        let bytes = [command.to_string().as_bytes(), &[self.terminator]].concat();
        let sent = peer::send_with_files(self.stream.as_raw_fd(), &bytes, files, true);
        assert!(socket::send_all(self.stream.as_raw_fd(), &bytes[sent.ok().unwrap()..]).is_ok());
        self
    }

    fn reply(&mut self) -> Value {
        let mut chunk = vec![0; 1 << 16];
        let mut searched = 0;
        while !self.bytes[searched..].contains(&self.terminator) {
            searched = self.bytes.len();
            let is_ready = sys::wait(
                [self.stream.as_raw_fd()],
                Some(std::time::Duration::from_secs(300)),
            );
            assert!(is_ready[0], "no reply came");
            let received = peer::receive_with_files(self.stream.as_raw_fd(), &mut chunk, true)
                .ok()
                .unwrap();
            assert!(received.length > 0, "the service hung up");
            self.bytes.extend(&chunk[..received.length]);
            self.files.extend(received.files);
        }
        let end = searched
            + self.bytes[searched..]
                .iter()
                .position(|&byte| byte == self.terminator)
                .unwrap();
        let rest = self.bytes.split_off(end + 1);
        serde_json::from_slice(&std::mem::replace(&mut self.bytes, rest)[..end]).unwrap()
    }

    #[track_caller]
    fn ok(&mut self, command: impl std::fmt::Display, files: &[i32]) -> Value {
        let mut reply = self.send(command, files).reply();
        assert!(reply.get("error").is_none(), "{reply}");
        reply["result"].take()
    }

    /// The text in the sealed buffer that came next.
    fn text(&mut self) -> String {
        let mapping = Mapping::new(self.files.pop_front().unwrap().lend(), MIB).unwrap();
        String::from_utf8(mapping.to_vec()).unwrap()
    }

    fn runner(&mut self) -> u32 {
        self.ok("far.length x", &[]);
        let list = self.ok("list", &[]);
        let mut modules = list["modules"].as_array().unwrap().iter();
        let far = modules.find(|module| module["name"] == "far").unwrap();
        far["isolated"]["process"].as_u64().unwrap() as u32
    }
}

fn number(buffer: &SealedBuffer) -> i32 {
    buffer.lend().number().unwrap()
}

fn open_files(process: u32) -> usize {
    std::fs::read_dir(format!("/proc/{process}/fd"))
        .unwrap()
        .count()
}

/// Whether every copy of the pipe's other end is closed, once that has happened.
#[track_caller]
fn await_end(what: &str, reading: &Fd) {
    wait_for(what, || {
        sys::read(reading.raw(), &mut [0]).is_ok_and(|count| count == 0)
    });
}

#[test]
fn a_descriptor_comes_back_by_every_route_and_is_then_closed() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut client = Client::new(&server.socket, b'\n');
    let buffer = SealedBuffer::new(b"frame").unwrap();
    let padding = "x".repeat(200_000);
    for route in ROUTES {
        let (reading, writing) = Fd::pipe().ok().unwrap();
        assert_eq!(
            client.ok(format!("{route} &0"), &[writing.raw()]),
            json!({"$fd": 0}),
            "{route}"
        );
        drop(writing);
        assert!(sys::write(client.files.pop_front().unwrap().raw(), b"!") == Ok(1));
        assert!(sys::read(reading.raw(), &mut [0]) == Ok(1));
        await_end(route, &reading);
        for text in ["", &padding] {
            let command = format!("{route} [data: &1, more: ['{text}', &0]]");
            let expected = json!({"data": {"$fd": 0}, "more": [text, {"$fd": 1}]});
            assert!(
                client.ok(command, &[reading.raw(), number(&buffer)]) == expected,
                "{route}"
            );
            assert_eq!(client.text(), "frame", "{route}");
            assert_eq!(client.files.drain(..).count(), 1);
        }
    }
}

#[test]
fn a_descriptor_is_closed_after_an_error_a_cancellation_a_crash_and_a_reload() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut client = Client::new(&server.socket, b'\n');
    for (command, cause) in [
        ("near.regret [&0]", "regretted"),
        ("far.regret [&0]", "regretted"),
        ("far.relay near.regret &0", "regretted"),
        ("far.crash &0", "exited with status 3"),
        ("near.relay far.crash &0", "exited with status 3"),
        ("near.unseal &0", "Invalid argument"),
        ("near.pass &1", "there is no descriptor 1"),
        ("near.repeat &0 65", "more than 64 descriptors"),
        ("far.repeat &0 65", "at most 64 descriptors"),
        ("near.repeat &0 300", "holds at most 256"),
        ("near.absent &0", "no function"),
    ] {
        let (reading, writing) = Fd::pipe().ok().unwrap();
        assert_has!(
            client.send(command, &[writing.raw()]).reply()["error"],
            cause
        );
        drop(writing);
        await_end(command, &reading);
    }
    for module in ["near", "far"] {
        let (reading, writing) = Fd::pipe().ok().unwrap();
        Client::new(&server.socket, b'\n')
            .send(format!("{module}.later &0 1000000000"), &[writing.raw()]);
        drop(writing);
        await_end("a cancellation", &reading);

        let (reading, writing) = Fd::pipe().ok().unwrap();
        let mut waiting = Client::new(&server.socket, b'\n');
        waiting.send(format!("{module}.later &0 100000"), &[writing.raw()]);
        drop(writing);
        client.ok(format!("reload {module}"), &[]);
        waiting.reply();
        waiting.files.clear();
        await_end("a reload", &reading);
    }
    assert!(client.files.is_empty());
}

/// A socket whose last close waits for an hour, and the listener that keeps it waiting.
fn lingering() -> (TcpStream, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    stream.set_nonblocking(true).unwrap();
    while socket::send(stream.as_raw_fd(), &[0; 1 << 16]).is_ok() {}
    let linger = [1, 3600];
    let (level, name) = (libc::SOL_SOCKET, libc::SO_LINGER);
    // SAFETY: the length is the array's, which is laid out as a `struct linger`.
    let set =
        unsafe { libc::setsockopt(stream.as_raw_fd(), level, name, linger.as_ptr().cast(), 8) };
    assert_eq!(set, 0);
    (stream, listener)
}

#[test]
fn a_descriptor_whose_close_would_wait_holds_nothing_up_and_leaves_nothing_behind() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut other = Client::new(&server.socket, b'\n');
    other.runner();
    let board = server.child.id();
    let threads = || {
        std::fs::read_dir(format!("/proc/{board}/task"))
            .unwrap()
            .count()
    };
    let before = (open_files(board), threads());
    let mut listeners = Vec::new();
    let filler = SealedBuffer::new(b"frame").unwrap();
    for (earlier, command, fillers) in [
        ("", "near.absent &0", 0),
        ("", "near.later [&0] 1000000000", 0),
        ("", "near.regret [&0]", 0),
        ("", "list", peer::MAX_FILES - 1),
        // The board stops reading, so the descriptor is in flight when it hangs up.
        (&*format!("exit\n{}", "#".repeat(20_000)), "list", 0),
    ] {
        let (stream, listener) = lingering();
        listeners.push(listener);
        let mut files = vec![number(&filler); fillers];
        files.push(stream.as_raw_fd());
        // The board is stopped until it has the only reference.
        server.child.signal("STOP");
        wait_for("the board to stop", || {
            let status = std::fs::read_to_string(format!("/proc/{board}/status"));
            status.unwrap().contains("State:\tT")
        });
        Client::new(&server.socket, b'\n')
            .send(earlier, &[])
            .send(command, &files);
        drop(stream);
        server.child.signal("CONT");
        // Connections are accepted in order, so the board has seen the one above.
        Client::new(&server.socket, b'\n').ok("list", &[]);
        wait_for(command, || (open_files(board), threads()) == before);
        assert_eq!(other.ok("near.length abc", &[]), 3);
    }
}

#[test]
fn a_wary_read_gives_each_byte_and_descriptor_once() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (reading, writing) = Fd::pipe().ok().unwrap();
    assert!(peer::send_with_files(theirs.as_raw_fd(), b"one", &[writing.raw()], true) == Ok(3));
    assert!(socket::send(theirs.as_raw_fd(), b"four") == Ok(4));
    drop(writing);
    for expected in [
        Ok((3, 1, false)),
        Ok((4, 0, false)),
        Err(sys::Errno(libc::EAGAIN)),
    ] {
        let read = closer::receive_warily(ours.as_raw_fd(), &mut [0; 16]);
        assert_eq!(
            read.map(|(got, is_stuck)| (got.length, got.files.len(), is_stuck)),
            expected
        );
    }
    await_end("the pipe", &reading);
}

#[test]
fn a_wary_read_that_fills_its_buffer_gives_no_later_descriptor() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    assert!(socket::send(theirs.as_raw_fd(), b"four") == Ok(4));
    assert!(peer::send_with_files(theirs.as_raw_fd(), b"five", &[2], true) == Ok(4));
    for expected in [0, 1] {
        let read = closer::receive_warily(ours.as_raw_fd(), &mut [0; 4]);
        assert_eq!(read.map(|(got, _)| got.files.len()), Ok(expected));
    }
}

#[test]
fn results_of_one_callback_are_taken_or_run_out_and_none_stays() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut client = Client::new(&server.socket, b'\n');
    let processes = [server.child.id(), client.runner()];
    let before = processes.map(open_files);
    for (caller, callee) in [
        ("near", "near"),
        ("near", "far"),
        ("far", "near"),
        ("far", "far"),
    ] {
        assert_eq!(
            client.ok(format!("{caller}.gather {callee}.seal 300 true"), &[]),
            300
        );
        client.ok(format!("{caller}.gather {callee}.seal 200 false"), &[]);
        let command = format!("{caller}.gather {callee}.seal 300 false");
        assert_has!(client.send(command, &[]).reply(), "at most 256");
    }
    wait_for("all to be closed", || processes.map(open_files) == before);
}

#[test]
fn varlink_and_the_command_line_name_a_descriptor_by_its_place() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut client = Client::new(&server.socket, 0);
    let mut call = |method: &str, parameters: Value, files: &[i32]| {
        let message = json!({"method": method, "parameters": parameters});
        let reply = client.send(message, files).reply();
        (reply["parameters"].clone(), client.files.pop_front())
    };
    let about = json!({"interface": "modreg.module.far"});
    let (description, _) = call("org.varlink.service.GetInterfaceDescription", about, &[]);
    assert_has!(description, "method Pass(file: int) -> (result: int)");
    let (reply, buffer) = call("modreg.module.far.Seal", json!({"bytes": "frame"}), &[]);
    assert_eq!(reply, json!({"result": 0}));
    let buffer = buffer.unwrap();
    let (_, back) = call(
        "modreg.module.near.Pass",
        json!({"file": 0}),
        &[buffer.raw()],
    );
    let back = back.unwrap();
    let (reply, _) = call(
        "modreg.module.far.Unseal",
        json!({"buffer": 1}),
        &[0, back.raw()],
    );
    assert_eq!(reply["result"], "frame");
    let nested = json!({"value": [{"$fd": 0}, {"$hex:246664": 0}]});
    let (reply, back) = call("modreg.module.far.Echo", nested.clone(), &[buffer.raw()]);
    assert_eq!((&reply["result"], back.is_some()), (&nested["value"], true));

    let path = format!("/proc/{}/fd/{}", std::process::id(), buffer.raw());
    let remote = format!(
        "--socket {} --attach {path} call far.unseal &0",
        server.socket
    );
    assert_eq!(run(&mut bare_board(), &remote).ok(), "frame");
    let local = format!("-l near --attach {path} call near.unseal &0");
    assert_eq!(run(&mut scratch.board(), &local).ok(), "frame");
}

#[test]
fn events_carry_both_to_a_runner_and_a_watcher_and_a_deaf_one_holds_few() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let [mut client, mut watcher] = [(); 2].map(|()| Client::new(&server.socket, b'\n'));
    watcher.ok("watch heard", &[]);
    let buffer = SealedBuffer::new(b"frame").unwrap();
    let text = "x".repeat(2 * MIB);
    client.ok(format!("near.shout [&0, '{text}']"), &[number(&buffer)]);
    assert!(watcher.reply()["value"] == json!([{"$fd": 0}, text]));
    assert_eq!(watcher.text(), "frame");
    for _ in 0..200 {
        client.ok("far.shout &0", &[number(&buffer)]);
    }
    let mut heard = 0;
    while heard < 200 {
        heard += watcher.reply()["dropped"].as_u64().unwrap_or(1);
    }
    assert_eq!(watcher.files.len(), 128);
}

#[test]
fn large_values_take_every_route_and_are_refused_past_the_limits() {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut client = Client::new(&server.socket, b'\n');
    let arena = client.ok("info", &[])["usage"]["arena"]["capacity"]
        .as_u64()
        .unwrap();
    let text = "x".repeat(arena as usize + 1);
    let rows = json!(
        (0..5000)
            .map(|row| json!([row, "a", 0.5, true, null]))
            .collect::<Vec<_>>()
    );
    for route in ROUTES {
        assert!(
            client.ok(format!("{route} '{text}'"), &[]) == text,
            "{route}"
        );
    }
    assert!(client.ok(format!("far.start near.threaded {rows}"), &[]) == rows);
    let longest = client.ok(format!("far.start near.fill {}", 16 * MIB), &[]);
    assert_eq!(longest.as_str().unwrap().len(), 16 * MIB);
    let most = client.ok("far.repeat 7 100000", &[]);
    assert_eq!(most.as_array().unwrap().len(), 100_000);
    for command in [
        "far.fill 16777217",
        "far.fill 30000000",
        "far.repeat 7 100001",
        "far.relay near.fill 16777217",
    ] {
        let reply = client.send(command, &[]).reply();
        assert!(
            ["Full", "BufferTooSmall"].contains(&reply["error"]["kind"].as_str().unwrap()),
            "{reply}"
        );
    }
    assert_eq!(
        client
            .ok("list", &[])
            .to_string()
            .matches("\"restarts\":0")
            .count(),
        1
    );
}

#[test]
fn a_runner_without_room_for_a_value_fails_only_that_call() {
    if target() != Target::Native {
        return left_out("the key memory, which qemu does not enforce");
    }
    let scratch = Scratch::default();
    let server = serve(&scratch, &["memory=12M"]);
    let mut client = Client::new(&server.socket, b'\n');
    let runner = client.runner();
    for command in [
        "far.relay near.fill 12000000",
        "far.start near.fill 12000000",
    ] {
        assert_has!(client.send(command, &[]).reply(), "the key memory");
    }
    let command = format!("far.length '{}'", "x".repeat(12 * MIB));
    assert_has!(client.send(command, &[]).reply(), "the key memory");
    assert_eq!(
        client.ok("far.fill 2000000", &[]).as_str().unwrap().len(),
        2_000_000
    );
    assert_eq!(client.runner(), runner);
}

#[test]
fn a_runners_file_is_refused_unless_it_is_sealed_and_well_formed() {
    // It answers its own call, by hand: a `Done` whose value is in the file.
    let code = r#"#include <sys/mman.h>
        #include <sys/socket.h>
        MODREG_HANDLER(forge) {
            int channel = 3, kind = 0, file = memfd_create("forged", MFD_ALLOW_SEALING);
            for (socklen_t size = sizeof kind; getsockopt(channel, SOL_SOCKET, SO_TYPE, &kind, &size) || kind != SOCK_SEQPACKET;) channel++;
            uint32_t length = args[1].as.integer, counts[] = {1, args[2].as.integer};
            write(file, "\4", 1), write(file, &length, 4), write(file, "ok", 2), write(file, counts, 8);
            if (args[3].as.integer) ftruncate(file, args[3].as.integer);
            fcntl(file, F_ADD_SEALS, (int)args[0].as.integer);
            char done[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0, 1};
            struct { struct cmsghdr head; int fd; } rights = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}, file};
            sendmsg(channel, &(struct msghdr){.msg_iov = &(struct iovec){done, sizeof done}, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights}, 0);
            for (;;) ftruncate(file, 0), pwrite(file, "no", 2, 5), usleep(1000);
        }"#;
    let scratch = Scratch::default();
    let items = r#"X(FUNCTION, forge, forge, "(seals:l, length:l, items:l, size:l) -> s", "")"#;
    Addon::new("liar").code(code).items(items).build(&scratch);
    let mut board = scratch.board();
    let mut shell = Shell::start(
        isolate(&mut board, "liar", &["restarts=100", "restart_delay=0"]),
        "",
    );
    // The seals are 2 against shrinking, 4 against growing, 8 against writing, and 16 against later writers only.
    for args in [
        "0 2 0 0",
        "6 2 0 0",
        "12 2 0 0",
        "22 2 0 0",
        "14 3 0 0",
        "14 1 0 0",
        "14 2 100001 0",
        "14 2 0 1000000000",
    ] {
        assert_has!(shell.err(&format!("liar.forge {args}")), "makes no sense");
    }
    assert_eq!(shell.ok("liar.forge 14 2 0 0"), "ok");
    shell.child().signal("KILL");
}

#[test]
fn a_runners_descriptor_whose_close_blocks_does_not_hold_the_host() {
    // It sends a socket that lingers for an hour, after `ahead` messages that make no sense. The
    // host is stopped until the runner has closed its own copy, so the host's close is the last.
    let code = r#"#include <netinet/in.h>
        #include <sys/socket.h>
        MODREG_HANDLER(linger) {
            int channel = 3, kind = 0, file = socket(AF_INET, SOCK_STREAM, 0);
            for (socklen_t size = sizeof kind; getsockopt(channel, SOL_SOCKET, SO_TYPE, &kind, &size) || kind != SOCK_SEQPACKET;) channel++;
            struct sockaddr_in peer = {AF_INET, htons(args[0].as.integer), {htonl(INADDR_LOOPBACK)}};
            if (connect(file, (void *)&peer, sizeof peer) || setsockopt(file, SOL_SOCKET, SO_LINGER, &(struct linger){1, 3600}, sizeof(struct linger))) return 1;
            static char filler[1 << 16];
            while (send(file, filler, sizeof filler, MSG_DONTWAIT) > 0) {}
            kill(getppid(), SIGSTOP), usleep(50000);
            for (int sent = 0; sent < args[1].as.integer; sent++) write(channel, "?", 1);
            struct { struct cmsghdr head; int fd; } rights = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}, file};
            sendmsg(channel, &(struct msghdr){.msg_iov = &(struct iovec){"?", args[2].as.integer}, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights}, 0);
            close(file), kill(getppid(), SIGCONT);
            for (;;) pause();
        }"#;
    let scratch = Scratch::default();
    let items = r#"X(FUNCTION, linger, linger, "(port:l, ahead:l, length:l)", "")"#;
    Addon::new("slow").code(code).items(items).build(&scratch);
    // It never reads, so what is sent to it stays unsent.
    let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = peer.local_addr().unwrap().port();
    let mut board = scratch.board();
    let keys = ["confine=Off", "restart_delay=0"];
    let mut shell = Shell::start(isolate(&mut board, "slow", &keys), "");
    // The host takes the first two. The others are still in the channel when it closes that.
    for (args, cause) in [
        ("0 1", "makes no sense"),
        ("0 0", "closed its channel"),
        ("1 1", "makes no sense"),
        ("1 0", "makes no sense"),
    ] {
        assert_has!(shell.err(&format!("slow.linger {port} {args}")), cause);
    }
    shell.finish();
}

/// Four clients make `calls` calls between them, while a fifth crashes and reloads the modules.
fn nothing_stays_after(calls: usize) {
    let scratch = Scratch::default();
    let server = serve(&scratch, &[]);
    let mut main = Client::new(&server.socket, b'\n');
    let buffer = SealedBuffer::new(b"frame").unwrap();
    let large = "x".repeat(300_000);
    let race = |seed: u64, calls: usize| {
        let mut random = Random(seed);
        let mut client = Client::new(&server.socket, b'\n');
        let mut whole = 0;
        for _ in 0..calls {
            let route = random.pick(&ROUTES);
            let text = random.pick(&["", &large[..20_000], &large]);
            let command = match random.below(8) {
                0 => format!("near.shout [&0, '{text}']"),
                1 => format!(
                    "{}.later [&0, '{text}'] 2000",
                    random.pick(&["near", "far"])
                ),
                _ => format!("{route} [&0, '{text}']"),
            };
            client.send(command, &[number(&buffer)]);
            if random.below(10) == 0 {
                client = Client::new(&server.socket, b'\n');
            } else if let Some(result) = client.reply()["result"].as_array() {
                assert!(result[1] == text && client.text() == "frame");
                whole += 1;
            }
            assert!(client.files.is_empty());
        }
        whole
    };
    let usage = |process| {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
        (
            open_files(process),
            maps.matches("memfd:modreg ").count(),
            memory(process),
        )
    };
    // The buffers that are used again account for the margin. One leaked value in a hundred would pass it.
    let is_emulated = target() != Target::Native;
    if is_emulated {
        left_out("the memory, of which most is qemu's");
    }
    let is_back = |(files, mapped, bytes), before: (usize, usize, usize)| {
        (files, mapped) == (before.0, 0) && (is_emulated || bytes < before.2 + 3 * MIB)
    };
    let runner_before = usage(main.runner());
    let host_before = usage(server.child.id());
    let mut upsets = 0;
    let whole: usize = std::thread::scope(|scope| {
        let racers = [1, 2, 3, 4].map(|seed| scope.spawn(move || race(seed, calls / 5)));
        while !racers.iter().all(|racer| racer.is_finished()) {
            let upset = ["far.crash &0", "reload far", "reload near"][upsets % 3];
            main.send(upset, &[number(&buffer)]).reply();
            upsets += 1;
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        racers.map(|racer| racer.join().unwrap()).iter().sum()
    });
    // The last runner must have something to show too.
    assert!(whole > 0 && race(5, calls / 5) > 0);
    let runner = main.runner();
    wait_for("the host to be where it began", || {
        is_back(usage(server.child.id()), host_before)
    });
    wait_for("the runner to be where it began", || {
        is_back(usage(runner), runner_before)
    });
    println!(
        "{whole} whole replies in the race, {upsets} upsets; host {host_before:?} to {:?}; runner {runner_before:?} to {:?}",
        usage(server.child.id()),
        usage(runner)
    );
}

#[test]
fn nothing_stays_after_calls_that_race_crashes_cancellation_and_reloads() {
    nothing_stays_after(200);
}

#[test]
#[ignore = "--all: 10,000 calls, a third of them large"]
fn nothing_stays_after_ten_thousand_such_calls() {
    nothing_stays_after(10_000);
}
