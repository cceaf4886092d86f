//! Links to microcontrollers. Only a host that asks for them links them.

use crate::host::{Host, Tend};
use core::mem::MaybeUninit;
use modreg::{Registry, error};
use modreg_isolate::Links;

impl Tend for Links {
    fn tend(&self, registry: &mut Registry<'static>) {
        Links::tend(self, registry);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_add_links(host: &Host) -> i32 {
    host.change(&mut |registry, borrowed| {
        let place = modreg_linux::once!(MaybeUninit<Links> = MaybeUninit::uninit());
        let place = place.ok_or_else(|| error!(Busy, "links serve one registry in a process"))?;
        let links = &*place.write(Links::new());
        registry.add_source(links)?;
        borrowed.links.set(Some(links));
        Ok(())
    })
}
