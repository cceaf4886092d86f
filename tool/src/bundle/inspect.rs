//! `modreg inspect` of a bundle.

use super::opened::Opened;
use super::signing;
use crate::inspect::{modules, pages};
use crate::output::{Result, emit, read, texts};
use modreg_elf::Libc;
use modreg_service::doc::Doc;
use modreg_update::bundle::Summary;
use modreg_update::bundle::manifest::SIGNATURE;
use std::path::Path;

pub fn summary(doc: &mut Doc<'_>, summary: &Summary) {
    doc.text("name", &summary.name);
    doc.text("version", &summary.version);
    doc.show("machine", &summary.machine);
    doc.text("libc", summary.machine.libc.map_or("", Libc::name));
    doc.plain("files", &summary.files);
    doc.plain("bytes", &summary.size);
    texts(
        doc,
        "addons",
        summary.addons.iter().map(|name| name.as_str()),
    );
}

pub fn run(path: &Path, markdown: bool, json: bool) -> Result {
    let bundle = Opened::open(path)?;
    let release = &bundle.release;
    if markdown {
        return pages(&release.addons);
    }
    let key = signing::key_number(&read(&bundle.folder.join(SIGNATURE))?);
    emit(json, |doc| {
        summary(doc, &bundle.summary);
        doc.text("signed_by", key.as_deref().unwrap_or("nobody"));
        texts(doc, "probes", release.probes.iter().map(|(call, _)| call));
        // A value may be a secret.
        let keys = release.assignments.iter().map(|line| &line.key);
        texts(
            doc,
            "configured",
            keys.map(|key| key.trim_start_matches(':')),
        );
        modules(doc, &release.addons);
    })
}
