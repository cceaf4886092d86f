//! Moving a link's bytes through a port of `embedded-io` or `embedded-io-async`.
//!
//! An error of the port, such as an overrun, is noise like any other.

use super::end::Link;
use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;
use embedded_io::{Read, ReadReady, Write, WriteReady};
use modreg::Registry;

/// How many bytes move at once.
const CHUNK: usize = 64;
/// How many reads one poll makes, so that a flood cannot hold the loop.
const MAX_READS: usize = 256;

/// Lets the rest of the task run.
async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|context| match core::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await
}

impl Link<'_> {
    /// Reads what has arrived, does what it asks, and writes what the port takes. It never blocks.
    /// Call it in each turn of a plain main loop.
    ///
    /// Returns whether bytes are still waiting to be sent. The loop must then not sleep past the
    /// moment when the port can take more.
    pub fn poll<'a>(
        &'a self,
        registry: &mut Registry<'a>,
        port: &mut (impl Read + ReadReady + Write + WriteReady),
    ) -> bool {
        let mut chunk = [0; CHUNK];
        for _ in 0..MAX_READS {
            let count = match port.read_ready() {
                Ok(true) => port.read(&mut chunk).unwrap_or(0),
                _ => 0,
            };
            let mut rest = chunk.get(..count).unwrap_or(&[]);
            if rest.is_empty() {
                break;
            }
            while !rest.is_empty() {
                rest = self.feed(rest);
                if self.deframer.borrow().is_complete() {
                    self.serve(registry);
                }
            }
        }
        self.serve(registry);
        while self.channel.borrow().has_output() && matches!(port.write_ready(), Ok(true)) {
            let count = self.channel.borrow_mut().output(&mut chunk);
            match port.write(chunk.get(..count).unwrap_or(&[])) {
                Ok(count @ 1..) => self.channel.borrow_mut().advance(count),
                _ => break,
            }
        }
        self.channel.borrow().has_output()
    }

    /// Takes bytes up to the end of a frame, and returns the rest.
    fn feed<'b>(&self, bytes: &'b [u8]) -> &'b [u8] {
        let count = self.deframer.borrow_mut().feed(bytes);
        bytes.get(count..).unwrap_or(&[])
    }

    /// Moves the link's bytes through the two halves of an asynchronous port, for ever.
    ///
    /// Await it in the same task as the loop that calls [`Link::serve`]. It wakes that task when a
    /// frame has arrived. A read that fails is tried again at once, so the reader of a USB port should
    /// wait for a connection.
    pub async fn carry(
        &self,
        reader: impl embedded_io_async::Read,
        writer: impl embedded_io_async::Write,
    ) -> ! {
        let mut receiving = pin!(self.receive_from(reader));
        let mut sending = pin!(self.send_to(writer));
        poll_fn(|context| {
            let _ = receiving.as_mut().poll(context);
            sending.as_mut().poll(context)
        })
        .await
    }

    async fn receive_from(&self, mut reader: impl embedded_io_async::Read) -> ! {
        let mut chunk = [0; CHUNK];
        loop {
            let count = reader.read(&mut chunk).await.unwrap_or(0);
            let mut rest = chunk.get(..count).unwrap_or(&[]);
            // Once for each frame, and once for a port that is always ready.
            loop {
                rest = self.feed(rest);
                yield_once().await;
                if rest.is_empty() {
                    break;
                }
            }
        }
    }

    async fn send_to(&self, mut writer: impl embedded_io_async::Write) -> ! {
        let mut chunk = [0; CHUNK];
        loop {
            let count = poll_fn(|context| {
                let channel = &mut *self.channel.borrow_mut();
                let count = channel.output(&mut chunk);
                channel.advance(count);
                if count > 0 {
                    return Poll::Ready(count);
                }
                self.carrier.set(Some(context.waker().clone()));
                Poll::Pending
            })
            .await;
            let mut rest = chunk.get(..count).unwrap_or(&[]);
            while !rest.is_empty()
                && let Ok(count @ 1..) = writer.write(rest).await
            {
                rest = rest.get(count..).unwrap_or(&[]);
            }
            // A USB port holds a short packet back until then.
            if !self.channel.borrow().has_output() {
                let _ = writer.flush().await;
            }
        }
    }
}
