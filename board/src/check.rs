//! `board check`.

use crate::log::complain;
use crate::shell::Shell;
use core::fmt::Display;
use modreg::{Error, Registry, error};
use modreg_service::releases::Releases;

fn find_problems(
    registry: &mut Registry<'_>,
    releases: &Releases,
    addons: &[&str],
    problem: &mut dyn FnMut(&dyn Display),
) {
    if let Err(error) = releases.start(registry, addons, Some(&mut |error| problem(error))) {
        problem(&error);
    }
    for module in registry.modules().filter(|it| !it.fallback().is_empty()) {
        problem(&module.fallback());
    }
    for module in registry.modules() {
        // The start has reported the one for which the module was skipped.
        module
            .denials()
            .filter(|denial| denial.message() != module.reason())
            .for_each(|denial| problem(&denial));
    }
    let config = registry.config();
    let report = &mut |error: &Error| problem(error);
    modreg_service::access::check(Default::default(), config, report);
    let _ = crate::links::check(config).inspect_err(&mut *report);
    #[cfg(feature = "dlopen")]
    {
        modreg_dynload::check_keys(Default::default(), config, report);
        let _ = modreg_dynload::check_state_dir(config).inspect_err(report);
    }
}

/// Starts everything, and answers with what went wrong.
#[inline(never)]
pub(crate) fn run(registry: &mut Registry<'_>, addons: &[&str], shell: &Shell) {
    shell.answer(&mut |doc, _| {
        let mut count = 0;
        doc.bytes(if doc.json { b"{" } else { b"" });
        doc.list(if doc.json { "problems" } else { "" }, |doc| {
            find_problems(registry, &shell.releases, addons, &mut |text| {
                count += 1;
                if doc.json {
                    doc.show("", text)
                } else {
                    complain(text)
                }
            });
        });
        let modules = registry.modules().count();
        let instances = registry.instances().count();
        match (doc.json, count) {
            (true, _) => doc.print(format_args!(",\"ok\":{}}}\n", count == 0)),
            (false, 0) => doc.print(format_args!(
                "ok: {modules} modules, {instances} instances\n"
            )),
            (false, _) => {}
        }
        match count {
            0 => Ok(()),
            1 => Err(error!(Failed, "check found 1 problem")),
            _ => Err(error!(Failed, "check found {count} problems")),
        }
    });
}
