//! A driver: each instance of `port` polls one device, and never blocks.
//!
//! Readings go out on the topic `modbus.NAME` as an array of integers, and faults on `fault.modbus.NAME`.
#![no_std]
#![deny(unsafe_code)]

mod bus;
mod fault;
mod frame;
mod serial;

use bus::Buses;
use core::cell::{Cell, RefCell};
use core::fmt::Write;
use core::time::Duration;
use fault::Fault;
use frame::{Answer, LONGEST_FRAME, REQUEST_SIZE, Registers, Request};
use modreg::{
    Context, Event, Field, Item, Level, List, Map, Output, Ready, Result, Setup, Subscription,
    Value, Wake,
};
use serial::Format;

modreg::module! {
    /// Polls holding registers over Modbus RTU.
    pub Modbus {
        name: "modbus",
        version: "1.1.0",
        local: Buses,
        classes: {
            /// One device on a serial port. Several may share the port, and then take turns.
            port: Port {
                configure: Port::start,
                destructor: Port::stop,
                settings: {
                    /// The serial port. No other program may use it. It is waited for while it is absent.
                    device: path = "/dev/ttyS0",
                    /// Bits a second.
                    baud: int(1200, 230400) = "9600",
                    /// The parity bit.
                    parity: choice(none, even, odd) = "none",
                    /// The stop bits.
                    stop_bits: int(1, 2) = "1",
                    /// The device's address.
                    unit: int(1, 247) = "1",
                    /// The first register, counted from zero.
                    register: int(0, 65535) = "0" [runtime] => Port::check_register,
                    /// How many registers to read.
                    count: int(1, 125) = "1",
                    /// Milliseconds between polls.
                    period: int(1, 86400000) = "1000",
                    /// Milliseconds to wait for the first byte of an answer, and for each further one.
                    timeout: int(1, 60000) = "500" [runtime],
                },
                methods: {
                    /// The registers from the last poll. Fails if that poll did.
                    read(self, cx),
                    /// How many polls gave readings, and how many gave faults.
                    status(self),
                },
            },
        },
    }
}

/// How far a poll has come.
#[derive(Clone, Copy, Default)]
enum Step {
    #[default]
    Idle,
    /// Another port has the bus.
    Queued,
    /// It waits for the bus to be silent, but not past this time.
    Listening(Duration),
    Asked(Request),
}

#[derive(Default)]
pub struct Port {
    step: Cell<Step>,
    /// While it has the bus.
    watch: Cell<Option<Subscription>>,
    timer: Cell<Option<Subscription>>,
    wake: Cell<Option<Wake>>,
    /// Room for an echo, another unit's frame and the answer.
    received: RefCell<heapless::Vec<u8, { REQUEST_SIZE + 2 * LONGEST_FRAME }>>,
    registers: RefCell<Registers>,
    fault: Cell<Option<Fault>>,
    readings: Cell<i64>,
    faults: Cell<i64>,
}

fn format(cx: &Setup<Port>) -> Format {
    let settings = cx.settings();
    Format {
        baud: settings.baud.get() as u32,
        parity: settings.parity.get(),
        stop_bits: settings.stop_bits.get() as u32,
    }
}

fn check_range(first: i64, count: i64) -> Result {
    if first + count - 1 > u16::MAX.into() {
        Err("register and count go past register 65535".into())
    } else {
        Ok(())
    }
}

fn millis(setting: i64) -> Duration {
    Duration::from_millis(setting as u64)
}

fn publish<'v>(cx: &Setup<Port>, prefix: &str, value: impl Into<Value<'v>>) -> Result {
    let mut topic = heapless::String::<64>::new();
    let _ = write!(
        topic,
        "{prefix}.{}",
        if cx.instance_name().is_empty() {
            "port"
        } else {
            cx.instance_name()
        }
    );
    cx.emit(&topic, value)
}

impl Port {
    fn check_register(cx: &Setup<Self>, new: &Field<i64>) -> Result {
        check_range(new.get(), cx.settings().count.get())
    }

    fn start(&self, cx: &Context<Self>) -> Result {
        let settings = cx.settings();
        check_range(settings.register.get(), settings.count.get())?;
        if let Some(fault) = Self::open(cx).err().filter(|&fault| fault != Fault::Absent) {
            return Err(cx.fail(format_args!("{}: {fault}", settings.device.get())));
        }
        cx.after(Duration::ZERO, Self::poll)?;
        cx.every(millis(settings.period.get()), Self::poll)
            .map(drop)
    }

    fn stop(cx: &Setup<Self>, port: Self) {
        port.watch.take().inspect(|&watch| cx.cancel(watch));
        cx.try_local()
            .inspect(|buses| buses.release(cx.handle(), true));
    }

    fn open(cx: &Context<Self>) -> Result<(), Fault> {
        cx.local()
            .join(cx.handle(), cx.settings().device.c_str(), format(cx))
    }

    fn poll(cx: &Context<Self>, event: &Event) -> Result {
        let port = cx.this();
        match port.step.get() {
            Step::Idle => match Self::open(cx) {
                Ok(()) => port.step.set(Step::Queued),
                Err(fault) => return port.conclude(cx, Err(fault)),
            },
            Step::Queued => {}
            _ => return Ok(()),
        }
        Self::take_turn(cx, event)
    }

    fn take_turn(cx: &Context<Self>, _: &Event) -> Result {
        let port = cx.this();
        if !matches!(port.step.get(), Step::Queued) {
            return Ok(());
        } else if !cx.local().ask(cx.handle(), port.wake.get()) {
            // Only a port that shares its bus ever needs one.
            port.wake.set(Some(
                port.wake
                    .get()
                    .map_or_else(|| cx.waker(Self::take_turn), Ok)?,
            ));
            cx.local().ask(cx.handle(), port.wake.get());
            return Ok(());
        }
        let listen = || {
            let fd = cx
                .local()
                .with(cx.handle(), |serial| Ok(serial.fd()))
                .unwrap_or(-1);
            port.watch
                .set(Some(cx.watch(fd, Ready::READABLE, Self::receive)?));
            port.step.set(Step::Listening(
                cx.now()? + millis(cx.settings().timeout.get()) + format(cx).silence(),
            ));
            port.set_timer(cx, format(cx).silence())
        };
        listen().inspect_err(|_| port.leave_bus(cx, false))
    }

    fn set_timer(&self, cx: &Context<Self>, delay: Duration) -> Result {
        self.timer.take().inspect(|&timer| cx.cancel(timer));
        let timer = cx
            .after(delay, Self::expire)
            .inspect_err(|_| self.leave_bus(cx, false))?;
        self.timer.set(Some(timer));
        Ok(())
    }

    fn expire(cx: &Context<Self>, _: &Event) -> Result {
        let (port, settings) = (cx.this(), cx.settings());
        // The loop may have been busy while bytes came.
        if port.take_input(cx)? {
            return Ok(());
        }
        if let Step::Asked(request) = port.step.get() {
            // An answer can start like the request, and have been taken for its echo.
            let received = core::mem::take(&mut *port.received.borrow_mut());
            let answer = request
                .find(&received)
                .filter(|_| received != request.bytes());
            return port.conclude(cx, answer.unwrap_or(Err(Fault::Late)));
        }
        let request = Request {
            unit: settings.unit.get() as u8,
            first: settings.register.get() as u16,
            count: settings.count.get() as u8,
        };
        if let Err(fault) = cx
            .local()
            .with(cx.handle(), |serial| serial.send(&request.bytes()))
        {
            return port.conclude(cx, Err(fault));
        }
        port.received.borrow_mut().clear();
        port.step.set(Step::Asked(request));
        port.set_timer(
            cx,
            format(cx).character() * REQUEST_SIZE as u32 + millis(settings.timeout.get()),
        )
    }

    fn receive(cx: &Context<Self>, _: &Event) -> Result {
        cx.this().take_input(cx).map(drop)
    }

    /// Reads what has come. Gives whether that ended the poll or set its timer anew.
    fn take_input(&self, cx: &Context<Self>) -> Result<bool> {
        let mut chunk = [0; LONGEST_FRAME];
        let moved_on = match (
            cx.local()
                .with(cx.handle(), |serial| serial.receive(&mut chunk)),
            self.step.get(),
        ) {
            (Err(fault), _) => self.conclude(cx, Err(fault)),
            (Ok(0), _) | (_, Step::Idle | Step::Queued) => return Ok(false),
            (_, Step::Listening(until)) if cx.now()? > until => {
                self.conclude(cx, Err(Fault::Noisy))
            }
            (_, Step::Listening(_)) => self.set_timer(cx, format(cx).silence()),
            (Ok(count), Step::Asked(request)) => {
                let overrun = self
                    .received
                    .borrow_mut()
                    .extend_from_slice(&chunk[..count])
                    .is_err();
                let answer = if overrun {
                    Answer::Whole(Err(Fault::Noisy))
                } else {
                    request.parse(&self.received.borrow())
                };
                match answer {
                    Answer::Absent => return Ok(false),
                    Answer::Begun => self.set_timer(
                        cx,
                        millis(cx.settings().timeout.get()) + format(cx).silence(),
                    ),
                    Answer::Whole(outcome) => self.conclude(cx, outcome),
                }
            }
        };
        moved_on.map(|()| true)
    }

    /// With `close`, the next poll opens the port again.
    fn leave_bus(&self, cx: &Context<Self>, close: bool) {
        [self.watch.take(), self.timer.take()]
            .into_iter()
            .flatten()
            .for_each(|listener| cx.cancel(listener));
        self.step.set(Step::Idle);
        cx.local().release(cx.handle(), close);
    }

    /// Ends a poll. No borrow is held across `publish`, since a subscriber may call back in.
    fn conclude(&self, cx: &Context<Self>, outcome: Result<Registers, Fault>) -> Result {
        let (fault, device) = (outcome.as_ref().err().copied(), cx.settings().device.get());
        self.leave_bus(cx, fault == Some(Fault::Gone));
        match (self.fault.replace(fault) == fault, fault) {
            (true, _) => {}
            (false, Some(fault)) => cx.log(Level::Warning, format_args!("{device}: {fault}")),
            (false, None) => cx.log(Level::Info, format_args!("{device}: answering again")),
        }
        match outcome {
            Ok(registers) => {
                let items: heapless::Vec<Item<'_>, 125> =
                    registers.iter().map(|&value| Item::new(value)).collect();
                self.registers.replace(registers);
                self.readings.set(self.readings.get() + 1);
                publish(cx, "modbus", items.as_slice())
            }
            Err(fault) => {
                let mut text = heapless::String::<96>::new();
                let _ = write!(text, "{fault}");
                self.faults.set(self.faults.get() + 1);
                publish(cx, "fault.modbus", text.as_str())
            }
        }
    }

    fn read(&self, cx: &Context<Self>) -> Result<impl Output + use<>> {
        match (self.fault.get(), self.readings.get()) {
            (Some(fault), _) => Err(cx.fail(fault)),
            (None, 0) => Err("no reading yet".into()),
            (None, _) => Ok(List(self.registers.borrow().clone())),
        }
    }

    fn status(&self) -> impl Output {
        Map([
            ("readings", self.readings.get()),
            ("faults", self.faults.get()),
        ])
    }
}
