//! The seccomp filter: which system calls the runner makes itself. Any other goes to its broker.
//!
//! A filter sees numbers and no memory. So a call passes here only if its numbers prove it harmless.

use crate::calls;
use alloc::vec::Vec;
use core::ffi::c_long;
use core::mem::offset_of;
use core::ops::Range;
use libc::*;

const ALLOW: u32 = SECCOMP_RET_ALLOW;
const BROKER: u32 = SECCOMP_RET_USER_NOTIF;

const fn fail(errno: i32) -> u32 {
    SECCOMP_RET_ERRNO | errno as u32
}

/// What differs between the filters of two runners.
pub struct Plan<'a> {
    /// From [`calls::architecture`].
    pub architecture: u32,
    pub process: i32,
    pub network: bool,
    /// The address families of the key `socket`.
    pub families: &'a [u32],
    /// The broker can act on the runner's sockets, and so sees each address.
    pub brokers_sockets: bool,
    /// Landlock keeps signals inside the process.
    pub scopes_signals: bool,
}

/// An argument, a mask for it, and the values of which it must then be one.
struct Test<'a>(usize, u32, &'a [u32]);

impl Test<'_> {
    /// Its instructions: the load, the mask if that hides anything, and a comparison for each value.
    fn length(&self) -> usize {
        1 + usize::from(self.1 != u32::MAX) + self.2.len()
    }
}

fn is(argument: usize, values: &[u32]) -> Test<'_> {
    Test(argument, u32::MAX, values)
}

/// Between rules, the call's number is loaded.
struct Filter(Vec<sock_filter>);

impl Filter {
    fn push(&mut self, code: u32, k: u32, (jt, jf): (usize, usize)) {
        let jump = |length| match u8::try_from(length) {
            Ok(length) => length,
            Err(_) => panic!("a rule has under 256 instructions"),
        };
        self.0.push(sock_filter {
            code: code as u16,
            jt: jump(jt),
            jf: jump(jf),
            k,
        });
    }

    fn load(&mut self, offset: usize) {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset as u32, (0, 0));
    }

    fn give(&mut self, verdict: u32) {
        self.push(BPF_RET | BPF_K, verdict, (0, 0));
    }

    /// Skips so many instructions unless the loaded word is one of the values, of which there are some.
    fn skip_unless(&mut self, values: impl ExactSizeIterator<Item = u32>, skipped: usize) {
        let count = values.len();
        for (at, value) in values.enumerate() {
            let later = count - 1 - at;
            let otherwise = if later == 0 { skipped } else { 0 };
            self.push(BPF_JMP | BPF_JEQ | BPF_K, value, (later, otherwise));
        }
    }

    /// Gives `verdict` to each of the calls if all the tests hold. The first rule that applies decides.
    fn rule(&mut self, calls: &[c_long], tests: &[Test<'_>], verdict: u32) {
        if calls.is_empty() || tests.iter().any(|test| test.2.is_empty()) {
            return;
        }
        let length = |tests: &[Test<'_>]| tests.iter().map(Test::length).sum::<usize>();
        let reloads = !tests.is_empty();
        let numbers = calls.iter().map(|&call| call as u32);
        self.skip_unless(numbers, length(tests) + 1 + usize::from(reloads));
        for (at, &Test(argument, mask, values)) in tests.iter().enumerate() {
            // Of each argument that is tested, the kernel heeds only the lower half.
            let lower_half = if cfg!(target_endian = "big") { 4 } else { 0 };
            self.load(offset_of!(seccomp_data, args) + size_of::<u64>() * argument + lower_half);
            if mask != u32::MAX {
                self.push(BPF_ALU | BPF_AND | BPF_K, mask, (0, 0));
            }
            self.skip_unless(values.iter().copied(), length(&tests[at + 1..]) + 1);
        }
        self.give(verdict);
        if reloads {
            self.load(offset_of!(seccomp_data, nr));
        }
    }

    /// Passes the calls that need no test, by a binary search. Installing a filter runs it once for
    /// each call that the kernel has, to see which always pass, and a plain list made that slow.
    fn allow_free_calls(&mut self) {
        // The numbers at which the verdict changes. The first is free.
        let mut edges = Vec::new();
        for call in calls::FREE.into_iter().flatten().map(|&call| call as u32) {
            if edges.partition_point(|&edge| edge <= call) % 2 == 0 {
                for edge in [call, call + 1] {
                    match edges.binary_search(&edge) {
                        Ok(at) => _ = edges.remove(at),
                        Err(at) => edges.insert(at, edge),
                    }
                }
            }
        }
        self.search(&edges, 0..edges.len(), self.0.len() + edges.len());
        self.give(ALLOW);
        // The kernel's trial ends at the first look at an argument, so it skips all the other rules.
        self.load(offset_of!(seccomp_data, args));
        self.load(offset_of!(seccomp_data, nr));
    }

    /// Compares the number with the edges in `range`, in one instruction for each. A free call ends
    /// up at the instruction `free`, and any other at the one after that.
    fn search(&mut self, edges: &[u32], range: Range<usize>, free: usize) {
        if range.is_empty() {
            return;
        }
        let middle = range.start.midpoint(range.end);
        let lower = range.start..middle;
        let upper = middle + 1..range.end;
        let to_free = free - self.0.len() - 1;
        // Where no edge is left, the number has passed `start` of them. An odd count means free.
        let jump = |half: &Range<usize>, to_half| match half.is_empty() {
            true => to_free + usize::from(half.start.is_multiple_of(2)),
            false => to_half,
        };
        let jumps = (jump(&upper, lower.len()), jump(&lower, 0));
        self.push(BPF_JMP | BPF_JGE | BPF_K, edges[middle], jumps);
        self.search(edges, lower, free);
        self.search(edges, upper, free);
    }

    /// Passes the calls unless all the tests hold.
    fn allow_unless(&mut self, calls: &[c_long], tests: &[Test<'_>]) {
        self.rule(calls, tests, BROKER);
        self.rule(calls, &[], ALLOW);
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between targets")]
impl Filter {
    fn descriptors(&mut self) {
        const F_SETSIG: u32 = 10;
        const F_SETOWN_EX: u32 = 15;
        // These have signals sent to another process, or hold up its opening of a file.
        let owners = [F_SETOWN as u32, F_SETSIG, F_SETOWN_EX, F_SETLEASE as u32];
        let fcntl = [
            SYS_fcntl,
            #[cfg(any(target_arch = "arm", target_arch = "mips"))]
            SYS_fcntl64,
        ];
        self.allow_unless(&fcntl, &[is(1, &owners)]);

        // A driver's requests are free, since its device was granted. A file system's are not: many
        // change a file through a descriptor that may only read. A request's lower two bytes are its
        // family and its number, on every architecture.
        let request = |values| Test(1, 0xffff, values);
        let harmless = [
            // `FS_IOC_GETFLAGS`, `FS_IOC_FIEMAP` and `FS_IOC_FSGETXATTR` only look.
            0x6601, 0x660b, 0x581f,
            // `FICLONE` and `FICLONERANGE` need a descriptor that may write.
            0x9409, 0x940d,
        ];
        self.rule(&[SYS_ioctl], &[request(&harmless)], ALLOW);
        // On MIPS these are in ext4's family.
        let generic = [FIONBIO, FIOCLEX, FIONCLEX, FIONREAD].map(|request| request as u32);
        self.rule(&[SYS_ioctl], &[is(1, &generic)], ALLOW);
        // Those of ext4 and of all file systems, and those of XFS, Btrfs and F2FS.
        let families = [0x6600, 0x5800, 0x9400, 0xf500];
        self.rule(&[SYS_ioctl], &[Test(1, 0xff00, &families)], BROKER);
        let harmful = [
            // These type into a terminal.
            TIOCSTI as u32 & 0xffff,
            TIOCLINUX as u32 & 0xffff,
            // `FIOSETOWN` and `SIOCSPGRP` have signals sent. MIPS has the second as 0x7308.
            0x8901,
            if cfg!(target_arch = "mips") {
                0x7308
            } else {
                0x8902
            },
            // `FS_IOC_SETVERSION` and `FAT_IOCTL_SET_ATTRIBUTES`.
            0x7602,
            0x7211,
        ];
        self.allow_unless(&[SYS_ioctl], &[request(&harmful)]);
    }

    fn threads(&mut self, plan: &Plan<'_>) {
        const PR_GET_AUXV: i32 = 0x4155_5856;
        const PR_SET_VMA: i32 = 0x5356_4d41;
        const IOPRIO_WHO_PROCESS: u32 = 1;
        let thread = CLONE_THREAD as u32;
        self.rule(&[SYS_clone], &[Test(0, thread, &[thread])], ALLOW);
        let own = [plan.process as u32];
        let signals = [
            SYS_kill,
            SYS_tgkill,
            SYS_tkill,
            SYS_rt_sigqueueinfo,
            SYS_rt_tgsigqueueinfo,
        ];
        self.rule(&signals, &[is(0, &own)], ALLOW);
        if plan.scopes_signals {
            self.rule(&[SYS_tkill], &[], ALLOW);
        }
        // Only the broker can tell whether any other number is that of one of the runner's threads.
        let itself = [0, plan.process as u32];
        let changes = [
            SYS_prlimit64,
            SYS_sched_setaffinity,
            SYS_sched_setparam,
            SYS_sched_setscheduler,
            SYS_sched_setattr,
            SYS_getpgid,
            SYS_getsid,
        ];
        self.rule(&changes, &[is(0, &itself)], ALLOW);
        let process = [PRIO_PROCESS as u32];
        self.rule(
            &[SYS_setpriority],
            &[is(0, &process), is(1, &itself)],
            ALLOW,
        );
        let own_io = [is(0, &[IOPRIO_WHO_PROCESS]), is(1, &itself)];
        self.rule(&[SYS_ioprio_set, SYS_ioprio_get], &own_io, ALLOW);
        // Not among these: a further filter, which could answer calls in the broker's place; staying
        // alive after the broker; hiding from it.
        let options = [
            PR_SET_NAME,
            PR_GET_NAME,
            PR_SET_NO_NEW_PRIVS,
            PR_GET_NO_NEW_PRIVS,
            PR_GET_DUMPABLE,
            PR_GET_SECCOMP,
            PR_CAPBSET_READ,
            PR_SET_TIMERSLACK,
            PR_GET_TIMERSLACK,
            PR_SET_THP_DISABLE,
            PR_GET_THP_DISABLE,
            PR_SET_FP_MODE,
            PR_GET_FP_MODE,
            PR_GET_AUXV,
            PR_SET_VMA,
        ];
        let options = options.map(|option| option as u32);
        self.rule(&[SYS_prctl], &[is(0, &options)], ALLOW);
    }

    fn sockets(&mut self, plan: &Plan<'_>) {
        // A socket that lingers would hold up whoever is given it and closes it last.
        let lingers = [is(1, &[SOL_SOCKET as u32]), is(2, &[SO_LINGER as u32])];
        self.allow_unless(&[SYS_setsockopt], &lingers);
        // A Unix socket for datagrams could be aimed at any name by `sendmsg`, which no broker sees.
        let with_connection = [
            is(0, &[AF_UNIX as u32]),
            Test(
                1,
                !((SOCK_CLOEXEC | SOCK_NONBLOCK) as u32),
                &[SOCK_STREAM as u32, SOCK_SEQPACKET as u32],
            ),
        ];
        self.rule(&[SYS_socketpair], &with_connection, ALLOW);
        self.rule(&[SYS_socket], &[is(0, plan.families)], ALLOW);
        if plan.network {
            let internet = [AF_INET as u32, AF_INET6 as u32];
            self.rule(&[SYS_socket], &[is(0, &internet)], ALLOW);
            // It lists the interfaces. To change one takes a capability.
            let route = [is(0, &[AF_NETLINK as u32]), is(2, &[NETLINK_ROUTE as u32])];
            self.rule(&[SYS_socket], &route, ALLOW);
        }
        // The filter cannot tell which socket a `connect` is for. So if the runner makes that call
        // itself, it must have no Unix socket that is yet to be connected.
        match plan.brokers_sockets {
            true => self.rule(&[SYS_socket], &with_connection, ALLOW),
            false => self.rule(&[SYS_connect, SYS_bind, SYS_listen], &[], ALLOW),
        }
    }
}

pub fn compile(plan: &Plan<'_>) -> Vec<sock_filter> {
    let mut filter = Filter(Vec::with_capacity(512));
    filter.load(offset_of!(seccomp_data, arch));
    filter.push(BPF_JMP | BPF_JEQ | BPF_K, plan.architecture, (1, 0));
    filter.give(fail(ENOSYS));
    filter.load(offset_of!(seccomp_data, nr));
    filter.allow_free_calls();
    filter.descriptors();
    filter.threads(plan);
    filter.sockets(plan);
    for (calls, errno) in calls::OPTIONAL {
        filter.rule(calls, &[], fail(errno));
    }
    filter.give(BROKER);
    filter.0
}
