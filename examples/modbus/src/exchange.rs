//! One request and its answer.

use crate::fault::Fault;
use crate::frame::{Answer, LONGEST_FRAME, REQUEST_SIZE, Registers, Request};
use crate::serial::Format;
use crate::{Port, millis};
use core::time::Duration;
use modreg::{Context, Handle, Ready, Setup, Task};

/// Room for an echo, another unit's frame and the answer.
type Received = heapless::Vec<u8, { REQUEST_SIZE + 2 * LONGEST_FRAME }>;

#[derive(Clone, Copy)]
pub struct Question {
    pub first: u16,
    pub count: u8,
}

fn format(cx: &Setup<Port>) -> Format {
    let settings = cx.settings();
    Format {
        baud: settings.baud.get() as u32,
        parity: settings.parity.get(),
        stop_bits: settings.stop_bits.get() as u32,
    }
}

/// Opens the port, unless it is open.
pub fn open(cx: &Context<Port>) -> Result<(), Fault> {
    cx.local()
        .join(cx.handle(), cx.settings().device.c_str(), format(cx))
}

pub async fn ask(cx: &Task<Port>, question: Question) -> Result<Registers, Fault> {
    let (buses, port) = (cx.local(), cx.with(|cx| cx.handle()));
    cx.with(open)?;
    let turn = buses.turn(port).await?;
    // A late answer to a request that was cancelled would be taken for this one's.
    if let Some(rest) = buses.settled_at(&turn).checked_sub(cx.now()?) {
        cx.sleep(rest).await?;
    }
    let outcome = converse(cx, port, question).await;
    buses.expect_answer(port, Duration::ZERO);
    if outcome == Err(Fault::Gone) {
        // The next request opens it again.
        buses.close(port);
    }
    outcome
}

async fn converse(
    cx: &Task<Port>,
    port: Handle,
    Question { first, count }: Question,
) -> Result<Registers, Fault> {
    let format = cx.with(|cx| format(cx));
    let (unit, timeout) =
        cx.settings(|settings| (settings.unit.get() as u8, millis(settings.timeout.get())));
    let (request, mut received) = (Request { unit, first, count }, Received::new());

    let give_up = cx.now()? + timeout + format.silence();
    while receive(cx, port, cx.now()? + format.silence(), &mut received).await? {
        received.clear();
        if cx.now()? > give_up {
            return Err(Fault::Noisy);
        }
    }

    cx.local()
        .with(port, |serial| serial.send(&request.bytes()))?;
    let mut deadline = cx.now()? + format.character() * REQUEST_SIZE as u32 + timeout;
    cx.local().expect_answer(port, deadline);
    while receive(cx, port, deadline, &mut received).await? {
        match request.parse(&received) {
            Answer::Whole(outcome) => return outcome,
            Answer::Begun => deadline = cx.now()? + timeout + format.silence(),
            Answer::Absent if cx.now()? > deadline => break,
            Answer::Absent => {}
        }
    }
    // An answer can start like the request, and have been taken for its echo.
    let answer = request
        .find(&received)
        .filter(|_| received != request.bytes());
    answer.unwrap_or(Err(Fault::Late))
}

/// Waits for more bytes. Gives false if none have come by `deadline`.
async fn receive(
    cx: &Task<Port>,
    port: Handle,
    deadline: Duration,
    received: &mut Received,
) -> Result<bool, Fault> {
    let fd = cx.local().with(port, |serial| Ok(serial.fd()))?;
    loop {
        let limit = deadline.saturating_sub(cx.now()?);
        let is_late = match cx.timeout(limit, cx.ready(fd, Ready::READABLE)).await {
            Ok(ready) => ready.map(|_| false)?,
            Err(failure) if failure.kind() == modreg::ErrorKind::TimedOut => true,
            Err(failure) => return Err(failure.into()),
        };
        // Even then, since the loop may have been busy while bytes came.
        let mut chunk = [0; LONGEST_FRAME];
        let count = cx.local().with(port, |serial| serial.receive(&mut chunk))?;
        received
            .extend_from_slice(&chunk[..count])
            .map_err(|_| Fault::Noisy)?;
        if count > 0 || is_late {
            return Ok(count > 0);
        }
    }
}
