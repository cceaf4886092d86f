//! What other threads leave for the registry's thread: replies, and word that a future can go on.
//!
//! Unsafe: threads write replies into one static, without a lock. Each first reserves words that
//! no other has, and those are given out again only once every reply has been read.
#![allow(unsafe_code)]

use crate::declare::abi::{self, RawAlarm, RawValue};
use crate::declare::descriptor::IS_HOSTED;
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::doorbell::Doorbell;
use crate::error::ErrorKind;
use crate::linked;
use crate::memory::loans;
use crate::memory::rc::ArenaRc;
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::SeqCst};

/// The unit of a mailbox's memory.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Word([MaybeUninit<u8>; 8]);

/// `Queue::usage` counts the replies above these bits, and the words that they take in them.
const WORD_BITS: u32 = 20;
const MAX_WORDS: u32 = (1 << WORD_BITS) - 1;
const ONE_REPLY: u32 = 1 << WORD_BITS;
/// How many pauses a thread waits for room.
const MAX_PAUSES: usize = 2000;

/// Returns the counter's old value. A core that cannot do this in one step has no mailbox.
fn update(_counter: &AtomicU32, _next: impl FnMut(u32) -> Option<u32>) -> Option<u32> {
    #[cfg(target_has_atomic = "32")]
    return _counter.fetch_update(SeqCst, SeqCst, _next).ok();
    #[cfg(not(target_has_atomic = "32"))]
    None
}

/// What every waker of a registry's futures points to. It starts as [`RawAlarm`] does.
#[repr(C)]
pub(crate) struct Alarm {
    ring: AtomicPtr<c_void>,
    count: AtomicU32,
    bell: AtomicPtr<Doorbell>,
}

/// The alarm of hosts that have no mailbox. A job that would wait for it fails instead.
static SILENT: Alarm = Alarm::new(ring as *mut c_void);

unsafe extern "C" fn ring(alarm: *const RawAlarm) {
    // SAFETY: only an `Alarm`, which is static, holds this function.
    let alarm = unsafe { &*alarm.cast::<Alarm>() };
    if update(&alarm.count, |count| Some(count.wrapping_add(1))).is_none() {
        // Such a core has one thread, which reads the count between interrupts.
        alarm.count.store(alarm.count().wrapping_add(1), SeqCst);
    }
    alarm.notify_loop();
}

impl Alarm {
    const fn new(ring: *mut c_void) -> Self {
        Self {
            ring: AtomicPtr::new(ring),
            count: AtomicU32::new(0),
            bell: AtomicPtr::new(null_mut()),
        }
    }

    pub(crate) fn of(mailbox: Option<&'static Mailbox>) -> &'static Self {
        let opened = |alarm: &&Self| !alarm.ring.load(SeqCst).is_null();
        let own = mailbox.map(|mailbox| &mailbox.queue.alarm);
        own.filter(opened).unwrap_or(&SILENT)
    }

    /// Changes with each ring.
    pub(crate) fn count(&self) -> u32 {
        self.count.load(SeqCst)
    }

    pub(crate) fn as_raw(&'static self) -> *const RawAlarm {
        core::ptr::from_ref(self).cast()
    }

    /// Returns false if the mailbox is closed.
    fn notify_loop(&self) -> bool {
        // SAFETY: it is null, or came from a `&'static Doorbell`.
        unsafe { self.bell.load(SeqCst).as_ref() }
            .inspect(|bell| bell.notify_loop())
            .is_some()
    }
}

/// The copies of the value's text and items follow this struct.
#[repr(C)]
struct Reply {
    /// One more than the place of the next reply on its list, or zero.
    next: u32,
    status: i32,
    id: u64,
    value: RawValue,
}

/// The tag of a reply's value that points to a copy outside the mailbox, which the reply owns.
const OUTSIDE: u32 = u32::MAX;

/// In place of the newest reply's link while the mailbox is closed. So one exchange either lists a
/// reply or finds the mailbox closed, and no reply can slip in behind [`Mailbox::close`].
const CLOSED: u32 = u32::MAX;

/// All of a mailbox but its words, so that a thin pointer leads to it.
struct Queue {
    alarm: Alarm,
    words: AtomicPtr<Word>,
    length: AtomicUsize,
    pause: AtomicPtr<c_void>,
    usage: AtomicU32,
    /// Like [`Reply::next`], or [`CLOSED`].
    newest: AtomicU32,
}

/// Where modules' own threads leave the replies to deferred calls. It is `'static`, so that a late
/// reply is harmless even after the registry is gone. An unused one is all zeros.
///
/// `modreg_dynload::Reactor` has one. A platform of your own returns it from
/// [`Platform::mailbox`](crate::Platform::mailbox), after [`Mailbox::open`].
pub struct Mailbox<W: ?Sized = [Word]> {
    queue: Queue,
    words: UnsafeCell<W>,
}

// SAFETY: the head of this file says how the words are shared.
unsafe impl<const N: usize> Sync for Mailbox<[Word; N]> {}
// SAFETY: as above.
unsafe impl Sync for Mailbox {}

impl<const N: usize> Mailbox<[Word; N]> {
    /// One with room for `N` words of eight bytes. A reply takes four, and its text and items.
    #[allow(clippy::new_without_default, reason = "it is of use only in a static")]
    pub const fn new() -> Self {
        Self {
            queue: Queue {
                alarm: Alarm::new(null_mut()),
                words: AtomicPtr::new(null_mut()),
                length: AtomicUsize::new(0),
                pause: AtomicPtr::new(null_mut()),
                usage: AtomicU32::new(0),
                newest: AtomicU32::new(0),
            },
            words: UnsafeCell::new([Word([MaybeUninit::uninit(); 8]); N]),
        }
    }
}

impl Mailbox {
    /// Lets the mailbox take replies. Each rings `bell`. A thread that finds no room calls `pause`, which
    /// should take about a millisecond, up to 2,000 times.
    pub fn open(&'static self, bell: &'static Doorbell, pause: fn()) {
        let queue = &self.queue;
        let words = self.words.get();
        let length = words.len().min(MAX_WORDS as usize);
        queue.words.store(words.cast(), SeqCst);
        queue.length.store(length, SeqCst);
        queue.pause.store(pause as *mut c_void, SeqCst);
        update(&queue.newest, |newest| (newest == CLOSED).then_some(0));
        let bell = core::ptr::from_ref(bell).cast_mut();
        queue.alarm.ring.store(ring as *mut c_void, SeqCst);
        queue.alarm.bell.store(bell, SeqCst);
    }

    /// Drops the replies that are unread, on their way or yet to come, with their pages and
    /// descriptors. Call it when the registry has ended.
    pub fn close(&self) {
        self.queue.alarm.bell.store(null_mut(), SeqCst);
        drop(self.queue.take_list(CLOSED));
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.queue.alarm.bell.load(SeqCst).is_null()
    }

    /// What [`post`] takes.
    pub(crate) fn address(&'static self) -> *const c_void {
        (&raw const self.queue).cast()
    }

    /// Shows `read` the id, status and value of each reply, oldest first.
    pub(crate) fn collect(&self, read: &mut dyn FnMut(u64, i32, Value<'_>)) {
        if self.queue.newest.load(SeqCst) != 0 {
            for taken in self.queue.take_list(0) {
                read(taken.reply.id, taken.reply.status, taken.value());
            }
        }
    }
}

/// A reply that is on no list. Dropping it gives back its words, pages and descriptors.
struct Taken<'a> {
    queue: &'a Queue,
    reply: Reply,
    outside: Option<ArenaRc>,
}

impl<'a> Taken<'a> {
    /// # Safety
    /// `reply` is a whole one of `queue`, which nothing else takes.
    unsafe fn new(queue: &'a Queue, reply: NonNull<Reply>) -> Self {
        // SAFETY: the caller's promise, and only `send` writes that tag.
        unsafe {
            let reply = reply.read();
            let is_outside = IS_HOSTED && reply.value.kind == OUTSIDE;
            Self {
                queue,
                outside: is_outside.then(|| ArenaRc::from_raw(reply.value.data.text)),
                reply,
            }
        }
    }

    fn value(&self) -> Value<'_> {
        match &self.outside {
            Some(copy) => copy.value(),
            // SAFETY: its text and items lie in the reply's words, which stay until this is dropped.
            None => unsafe { Value::from_raw(self.reply.value) },
        }
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.queue.release();
    }
}

/// A list of replies that is this thread's, oldest first. Those that are not read are dropped with it.
struct Unread<'a> {
    queue: &'a Queue,
    first: u32,
}

impl<'a> Iterator for Unread<'a> {
    type Item = Taken<'a>;

    fn next(&mut self) -> Option<Taken<'a>> {
        // SAFETY: each reply on the list is whole, and leaves it here.
        let taken = unsafe { Taken::new(self.queue, self.queue.reply(self.first)?) };
        self.first = taken.reply.next;
        Some(taken)
    }
}

impl Drop for Unread<'_> {
    fn drop(&mut self) {
        self.for_each(drop);
    }
}

impl Queue {
    fn reply(&self, link: u32) -> Option<NonNull<Reply>> {
        let place = link.checked_sub(1)? as usize;
        NonNull::new(self.words.load(SeqCst).wrapping_add(place).cast())
    }

    /// Takes all replies, and leaves `rest` as the newest. A closed mailbox has none, and stays closed.
    fn take_list(&self, rest: u32) -> Unread<'_> {
        let list = update(&self.newest, |newest| (newest != CLOSED).then_some(rest));
        let mut newest = list.unwrap_or(0);
        let mut first = 0;
        while let Some(mut reply) = self.reply(newest) {
            // SAFETY: each reply on the list is whole, and the exchange has made the list this thread's.
            let earlier = core::mem::replace(unsafe { &mut reply.as_mut().next }, first);
            (first, newest) = (newest, earlier);
        }
        Unread { queue: self, first }
    }

    fn release(&self) {
        let without_one = |usage| match usage < 2 * ONE_REPLY {
            true => Some(0),
            false => Some(usage - ONE_REPLY),
        };
        update(&self.usage, without_one);
    }

    /// Gives the link of a reply with `size` bytes after it. One that has any leaves an eighth of
    /// the words free, so that there is room to say that a result was lost.
    fn reserve(&self, size: usize) -> Option<u32> {
        let length = self.length.load(SeqCst);
        let limit = if size == 0 {
            length
        } else {
            length - length / 8
        };
        let needed = size
            .checked_add(size_of::<Reply>())?
            .div_ceil(size_of::<Word>());
        let left = limit.checked_sub(needed)? as u32;
        let take = |usage: u32| {
            usage
                .checked_add(ONE_REPLY + needed as u32)
                .filter(|_| usage & MAX_WORDS <= left)
        };
        for _ in 0..MAX_PAUSES {
            if let Some(usage) = update(&self.usage, take) {
                return Some((usage & MAX_WORDS) + 1);
            }
            self.alarm.notify_loop().then_some(())?;
            // SAFETY: `open` stored a `fn()` there before it stored the bell.
            unsafe { core::mem::transmute::<*mut c_void, fn()>(self.pause.load(SeqCst))() };
        }
        None
    }

    fn send(&self, id: u64, status: i32, value: Value<'_>) -> Option<()> {
        let mut size = Out::measure(&[value]);
        let mut outside = None;
        if IS_HOSTED && (size > loans::LARGE && loans::system().is_some() || has_descriptors(value))
        {
            outside = Some(ArenaRc::outside(value).ok()?);
            size = 0;
        }
        let link = self.reserve(size)?;
        let reply = self.reply(link)?;
        // SAFETY: the words are this thread's, and hold a reply and `size` bytes. It writes to
        // them only until the exchange has put them on the list, and takes them back if that fails.
        unsafe {
            let value = match outside {
                Some(copy) => RawValue {
                    kind: OUTSIDE,
                    length: 0,
                    data: abi::Payload {
                        text: copy.into_raw(),
                    },
                },
                None => Out::over(reply.add(1).as_ptr().cast(), size)
                    .copy(value)
                    .raw(),
            };
            let listed = update(&self.newest, |next| {
                reply.write(Reply {
                    next,
                    status,
                    id,
                    value,
                });
                (next != CLOSED).then_some(link)
            });
            if listed.is_none() {
                drop(Taken::new(self, reply));
            }
        }
        self.alarm.notify_loop();
        Some(())
    }
}

fn has_descriptors(value: Value<'_>) -> bool {
    let mut has_any = false;
    value.each_descriptor(&mut |_| has_any = true);
    has_any
}

/// `modreg_reply.post`.
///
/// # Safety
/// `mailbox` is null or an [`address`](Mailbox::address), and `value` is well formed.
pub(crate) unsafe extern "C" fn post(
    mailbox: *const c_void,
    id: u64,
    status: i32,
    value: *const RawValue,
) -> i32 {
    // SAFETY: the caller's promise.
    let (queue, value) = unsafe {
        (
            mailbox.cast::<Queue>().as_ref(),
            Value::from_raw(value.read()),
        )
    };
    match linked::DEFERRED.guard(queue) {
        None => ErrorKind::Unsupported as i32,
        Some(queue) if queue.alarm.bell.load(SeqCst).is_null() => 0,
        Some(queue) if queue.send(id, status, value).is_some() => 0,
        Some(queue) => {
            queue.send(id, ErrorKind::Full as i32, Value::NULL);
            ErrorKind::Full as i32
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::vec::Vec;

    fn send(mailbox: &'static Mailbox, id: u64, text: &[u8]) -> i32 {
        linked::DEFERRED.set();
        // SAFETY: both are what `post` asks for.
        unsafe { post(mailbox.address(), id, 0, &Value::from(text).raw()) }
    }

    fn collect(mailbox: &Mailbox) -> Vec<(u64, i32)> {
        let mut read = Vec::new();
        mailbox.collect(&mut |id, status, _| read.push((id, status)));
        read
    }

    static BELL: Doorbell = Doorbell::new(|_| {});

    #[test]
    fn replies_of_many_threads_arrive_whole_and_in_each_threads_order() {
        static SMALL: Mailbox<[Word; 256]> = Mailbox::new();
        let mailbox: &'static Mailbox = &SMALL;
        mailbox.open(&BELL, || {
            std::thread::sleep(core::time::Duration::from_millis(5))
        });
        let mut counts = [0; 4];
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    for at in 0..200 {
                        assert_eq!(send(mailbox, thread, &[at; 200][..at.into()]), 0);
                    }
                });
            }
            while counts != [200; 4] {
                mailbox.collect(&mut |id, _, value| {
                    let at: u8 = counts[id as usize];
                    assert_eq!(value.as_bytes(), Some(&[at; 200][..at.into()]));
                    counts[id as usize] += 1;
                });
            }
        });
        assert_eq!(mailbox.queue.usage.load(SeqCst), 0);
    }

    #[test]
    fn a_result_that_finds_no_room_becomes_a_failure() {
        static SMALL: Mailbox<[Word; 64]> = Mailbox::new();
        let mailbox: &'static Mailbox = &SMALL;
        mailbox.open(&BELL, || {});
        assert_eq!(send(mailbox, 1, &[0; 300]), 0);
        assert_eq!(send(mailbox, 2, &[0; 300]), ErrorKind::Full as i32);
        assert_eq!(collect(mailbox), [(1, 0), (2, ErrorKind::Full as i32)]);
    }

    #[test]
    fn no_reply_outlasts_a_close_even_if_it_was_being_posted() {
        static SMALL: Mailbox<[Word; 64]> = Mailbox::new();
        let mailbox: &'static Mailbox = &SMALL;
        // The second reply has found the mailbox open, and waits for room while it is closed.
        mailbox.open(&BELL, || Mailbox::close(&SMALL));
        for id in 1..=3 {
            assert_eq!(send(mailbox, id, &[0; 300]), 0);
        }
        assert_eq!(mailbox.queue.usage.load(SeqCst), 0);
        mailbox.open(&BELL, || {});
        assert_eq!(send(mailbox, 4, &[0; 300]), 0);
        assert_eq!(collect(mailbox), [(4, 0)]);
    }
}
