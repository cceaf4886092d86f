//! A driver: each instance of `port` polls one device, and never blocks.
//!
//! Readings go out on the topic `modbus.NAME` as an array of integers, and faults on `fault.modbus.NAME`.
#![no_std]
#![deny(unsafe_code)]

mod bus;
mod exchange;
mod fault;
mod frame;
mod serial;

use bus::Buses;
use core::cell::{Cell, RefCell};
use core::fmt::Write;
use core::time::Duration;
use exchange::Question;
use fault::Fault;
use frame::Registers;
use modreg::{Context, Field, Item, Level, List, Map, Output, Result, Setup, Task, Value};

modreg::module! {
    /// Polls holding registers over Modbus RTU.
    pub Modbus {
        name: "modbus",
        version: "1.2.0",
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
                    /// Asks the device now, in its turn on the bus, and gives the registers.
                    read_now(cx, register, count),
                    /// How many polls gave readings, and how many gave faults.
                    status(self),
                },
            },
        },
    }
}

#[derive(Default)]
pub struct Port {
    registers: RefCell<Registers>,
    fault: Cell<Option<Fault>>,
    readings: Cell<i64>,
    faults: Cell<i64>,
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
        if let Some(fault) = exchange::open(cx)
            .err()
            .filter(|&fault| fault != Fault::Absent)
        {
            return Err(cx.fail(format_args!("{}: {fault}", settings.device.get())));
        }
        cx.spawn(Self::keep_polling).map(drop)
    }

    fn stop(cx: &Setup<Self>, _: Self) {
        cx.try_local().inspect(|buses| buses.close(cx.handle()));
    }

    async fn keep_polling(cx: &Task<Self>) -> Result {
        let (period, mut due) = (
            cx.settings(|settings| millis(settings.period.get())),
            cx.now()?,
        );
        loop {
            let question = cx.settings(|settings| Question {
                first: settings.register.get() as u16,
                count: settings.count.get() as u8,
            });
            let outcome = exchange::ask(cx, question).await;
            cx.with(|cx| {
                if cx.this().conclude(cx, outcome).is_err() {
                    cx.log(Level::Error, cx.last_error());
                }
            });
            // A poll that took longer than the period costs those that it overlapped.
            let now = cx.now()?;
            let missed = (now.saturating_sub(due).as_micros() / period.as_micros()) as u32;
            due += period * missed.saturating_add(1);
            cx.sleep(due.saturating_sub(now)).await?;
        }
    }

    async fn read_now(cx: &Task<Self>, register: u16, count: u8) -> Result<List<Registers>> {
        if !(1..=125).contains(&count) {
            return Err("count must be from 1 to 125".into());
        }
        check_range(register.into(), count.into())?;
        let registers = exchange::ask(
            cx,
            Question {
                first: register,
                count,
            },
        )
        .await;
        registers.map(List).map_err(|fault| cx.fail(fault))
    }

    /// Ends a poll. No borrow is held across `publish`, since a subscriber may call back in.
    fn conclude(&self, cx: &Context<Self>, outcome: Result<Registers, Fault>) -> Result {
        let (fault, device) = (outcome.as_ref().err().copied(), cx.settings().device.get());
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
