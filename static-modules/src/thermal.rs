use crate::os;
use modreg::{Context, Map, Output, Result};

modreg::module! {
    /// Temperatures, through sysfs.
    pub Thermal {
        name: "thermal",
        version: "1.0.0",
        flags: [threads],
        settings: {
            /// The folder that has the thermal_zoneN folders.
            root: path = "/sys/class/thermal",
            /// The unit of readings.
            unit: choice(celsius, fahrenheit) = "celsius" [runtime],
            /// Degrees Celsius to add to each reading.
            offset: double = "0" [runtime],
        },
        functions: {
            /// The type of each of up to 64 zones, by its number.
            zones(cx),
            /// The temperature of a zone, by default zone 0.
            read(cx, zone),
        },
    }
}

fn zones(cx: &Context<Thermal>) -> Result<impl Output> {
    let root = cx.settings().root.get();
    let mut numbers = heapless::Vec::<i64, 64>::new();
    let mut fits = true;
    let mut add = |name: &[u8]| {
        if let Some(number) = core::str::from_utf8(name)
            .ok()
            .and_then(|name| modreg::parse_int(name.strip_prefix("thermal_zone")?))
        {
            fits &= numbers
                .insert(numbers.partition_point(|&other| other < number), number)
                .is_ok();
        }
    };
    os::list(cx, format_args!("{root}"), &mut add)?;
    let kind = move |zone: i64| -> Result<heapless::String<32>> {
        Ok(os::read(
            cx,
            format_args!("{root}/thermal_zone{zone}/type"),
            &mut [0; 32],
        )?
        .try_into()
        .unwrap_or_default())
    };
    if fits {
        Ok(Map(numbers.into_iter().map(move |zone| (zone, kind(zone)))))
    } else {
        Err("more than 64 zones".into())
    }
}

fn read(cx: &Context<Thermal>, zone: Option<u32>) -> Result<f64> {
    let settings = cx.settings();
    let millidegrees = os::read_int(
        cx,
        format_args!(
            "{}/thermal_zone{}/temp",
            settings.root.get(),
            zone.unwrap_or(0)
        ),
    )?;
    let celsius = millidegrees as f64 / 1000.0 + settings.offset.get();
    Ok(if settings.unit.get() == 0 {
        celsius
    } else {
        celsius * 9.0 / 5.0 + 32.0
    })
}
