//! Work that would hold up the loop, on a thread of its own.

use super::descriptor::{Fd, read, write};
use super::errno::Errno;
use super::pages::Pages;
use super::thread;
use core::ffi::c_void;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicBool, Ordering};

struct Shared<T> {
    value: T,
    work: fn(&mut T),
    /// The descriptor of [`Background::fd`].
    done: i32,
    is_done: AtomicBool,
}

/// A value that is lent to a thread for a while. Dropping it waits for that thread.
pub struct Background<T: Send + 'static> {
    /// While there is a thread, nothing else touches this, but for `is_done`.
    shared: NonNull<Shared<T>>,
    thread: Option<usize>,
    done: Fd,
}

extern "C" fn enter<T>(shared: *mut c_void) -> *mut c_void {
    let shared = shared.cast::<Shared<T>>();
    // SAFETY: `Background::run` lent it, and takes it back only after joining this thread.
    unsafe {
        ((*shared).work)(&mut (*shared).value);
        (*shared).is_done.store(true, Ordering::Release);
        let _ = write((*shared).done, &1u64.to_ne_bytes());
    }
    null_mut()
}

impl<T: Send + 'static> Background<T> {
    pub fn new(value: T) -> Result<Self, Errno> {
        let done = Fd::event()?;
        let shared = Pages::new(Shared {
            value,
            work: |_| (),
            done: done.raw(),
            is_done: AtomicBool::new(false),
        })?;
        Ok(Self {
            shared: shared.into_raw(),
            thread: None,
            done,
        })
    }

    /// It is readable from the end of the work until the next work starts, whoever looks at the value meanwhile.
    pub fn fd(&self) -> i32 {
        self.done.raw()
    }

    /// Starts `work` on a thread that takes no signals, after waiting for any earlier work.
    pub fn run(&mut self, work: fn(&mut T)) -> Result<(), Errno> {
        self.wait();
        let _ = read(self.done.raw(), &mut [0; 8]);
        // SAFETY: there is no thread.
        let shared = unsafe { self.shared.as_mut() };
        shared.work = work;
        *shared.is_done.get_mut() = false;
        let argument = self.shared.as_ptr().cast();
        // SAFETY: `enter` takes a `Shared<T>`, which stays until the thread is joined, and `T` is `Send`.
        self.thread = Some(unsafe { thread::create(enter::<T>, argument, &[]) }?);
        Ok(())
    }

    /// The value, unless work is still running.
    pub fn get(&mut self) -> Option<&mut T> {
        // SAFETY: this field is atomic, and no reference to the others is made.
        let is_done = unsafe { &(*self.shared.as_ptr()).is_done };
        (self.thread.is_none() || is_done.load(Ordering::Acquire)).then(|| self.wait())
    }

    /// The value, once the work has ended.
    pub fn wait(&mut self) -> &mut T {
        if let Some(thread) = self.thread.take() {
            // SAFETY: `run` made the thread, and `take` lets it be joined once.
            unsafe { thread::join(thread) };
        }
        // SAFETY: there is no thread.
        unsafe { &mut self.shared.as_mut().value }
    }
}

impl<T: Send + 'static> Drop for Background<T> {
    fn drop(&mut self) {
        self.wait();
        // SAFETY: it is from `into_raw`, and there is no thread.
        drop(unsafe { Pages::from_raw(self.shared) });
    }
}
