//! A driver: each instance of `port` polls one device, and never blocks.
//!
//! Readings go out on the topic `modbus.NAME` as an array of integers, and faults on `fault.modbus.NAME`.
#![no_std]
#![deny(unsafe_code)]

mod frame;
mod serial;

use core::cell::{Cell, RefCell};
use core::fmt::Write;
use core::time::Duration;
use frame::{Answer, Registers, Request};
use modreg::{
    Context, Event, Item, Level, List, Map, Output, Ready, Result, Setup, Subscription, Value,
};
use serial::{Fault, Serial};

modreg::module! {
    /// Polls holding registers over Modbus RTU.
    pub Modbus {
        name: "modbus",
        version: "1.0.0",
        classes: {
            /// One device on one serial port.
            port: Port {
                configure: Port::start,
                settings: {
                    /// The serial port. It is held exclusively, and waited for while it is absent.
                    device: path = "/dev/ttyS0",
                    /// Bits a second.
                    baud: int(1200, 230400) = "9600",
                    /// The parity bit.
                    parity: choice(none, even, odd) = "none",
                    /// The device's address.
                    unit: int(1, 247) = "1",
                    /// The first register, counted from zero.
                    register: int(0, 65535) = "0" [runtime],
                    /// How many registers to read.
                    count: int(1, 125) = "1",
                    /// Milliseconds between polls.
                    period: int(1, 86400000) = "1000",
                    /// Milliseconds to wait for an answer.
                    timeout: int(1, 60000) = "500" [runtime],
                },
                methods: {
                    /// The registers from the last poll. Fails if that poll did.
                    read(self),
                    /// How many polls gave readings, and how many gave faults.
                    status(self),
                },
            },
        },
    }
}

#[derive(Default)]
pub struct Port {
    line: RefCell<Option<(Serial, Subscription)>>,
    /// The request that awaits its answer, with its time-out.
    waiting: Cell<Option<(Request, Subscription)>>,
    received: RefCell<heapless::Vec<u8, 256>>,
    registers: RefCell<Registers>,
    fault: Cell<Option<&'static str>>,
    readings: Cell<i64>,
    faults: Cell<i64>,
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
    fn start(&self, cx: &Context<Self>) -> Result {
        match self.open(cx)? {
            Ok(()) | Err(Fault::Absent) => {}
            Err(fault) => {
                return Err(cx.fail(format_args!(
                    "{}: {}",
                    cx.settings().device.get(),
                    fault.text()
                )));
            }
        }
        cx.after(Duration::ZERO, Self::poll)?;
        cx.every(millis(cx.settings().period.get()), Self::poll)
            .map(drop)
    }

    fn open(&self, cx: &Context<Self>) -> Result<Result<(), Fault>> {
        let settings = cx.settings();
        if self.line.borrow().is_none() {
            let serial = match Serial::open(
                settings.device.c_str(),
                settings.baud.get(),
                settings.parity.get(),
            ) {
                Ok(serial) => serial,
                Err(fault) => return Ok(Err(fault)),
            };
            let watch = cx.watch(serial.fd(), Ready::READABLE, Self::receive)?;
            self.line.replace(Some((serial, watch)));
        }
        Ok(Ok(()))
    }

    fn poll(cx: &Context<Self>, _: &Event) -> Result {
        let (port, settings) = (cx.this(), cx.settings());
        if port.waiting.get().is_some() {
            return Ok(());
        }
        let request = Request {
            unit: settings.unit.get() as u8,
            first: settings.register.get() as u16,
            count: settings.count.get() as u8,
        };
        let send = |()| {
            port.line
                .borrow()
                .as_ref()
                .map_or(Err(Fault::Gone), |(serial, _)| {
                    serial.send(&request.bytes())
                })
        };
        if let Err(fault) = port.open(cx)?.and_then(send) {
            return port.hang_up(cx, fault);
        }
        port.received.borrow_mut().clear();
        let timeout = cx.after(millis(settings.timeout.get()), |cx, _| {
            cx.this().conclude(cx, Err("no answer in time"))
        })?;
        port.waiting.set(Some((request, timeout)));
        Ok(())
    }

    fn receive(cx: &Context<Self>, _: &Event) -> Result {
        let (port, mut chunk) = (cx.this(), [0; 256]);
        let read = port
            .line
            .borrow()
            .as_ref()
            .map_or(Ok(0), |(serial, _)| serial.receive(&mut chunk));
        let (count, request) = match (read, port.waiting.get()) {
            (Err(fault), _) => return port.hang_up(cx, fault),
            (Ok(count), Some((request, _))) => (count, request),
            // A late answer, or noise.
            (Ok(_), None) => return Ok(()),
        };
        let overrun = port
            .received
            .borrow_mut()
            .extend_from_slice(&chunk[..count])
            .is_err();
        let answer = if overrun {
            Answer::Bad("the answer is too long")
        } else {
            request.parse(&port.received.borrow())
        };
        match answer {
            Answer::Incomplete => Ok(()),
            Answer::Bad(fault) => port.conclude(cx, Err(fault)),
            Answer::Good(registers) => port.conclude(cx, Ok(registers)),
        }
    }

    /// Closes the port. The next poll opens it again.
    fn hang_up(&self, cx: &Context<Self>, fault: Fault) -> Result {
        if let Some((serial, watch)) = self.line.take() {
            cx.cancel(watch);
            drop(serial);
        }
        self.conclude(cx, Err(fault.text()))
    }

    /// Ends a poll. No borrow is held across `publish`, since a subscriber may call back in.
    fn conclude(&self, cx: &Context<Self>, outcome: Result<Registers, &'static str>) -> Result {
        if let Some((_, timeout)) = self.waiting.take() {
            cx.cancel(timeout);
        }
        let fault = outcome.as_ref().err().copied();
        if self.fault.replace(fault) != fault {
            let level = if fault.is_some() {
                Level::Warning
            } else {
                Level::Info
            };
            cx.log(
                level,
                format_args!(
                    "{}: {}",
                    cx.settings().device.get(),
                    fault.unwrap_or("answering again")
                ),
            );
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
                self.faults.set(self.faults.get() + 1);
                publish(cx, "fault.modbus", fault)
            }
        }
    }

    fn read(&self) -> Result<impl Output> {
        match (self.fault.get(), self.readings.get()) {
            (Some(fault), _) => Err(fault.into()),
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
