//! `modreg inspect` of a bundle.

use super::opened::Opened;
use super::signing;
use crate::inspect::{modules, pages};
use crate::output::{Result, emit, read};
use modreg_service::doc::Doc;
use modreg_update::bundle::Summary;
use modreg_update::bundle::manifest::SIGNATURE;
use std::path::Path;

pub fn summary(doc: &mut Doc<'_>, summary: &Summary) {
    let libc = summary.machine.libc.map(|libc| format!("{libc:?}"));
    doc.text("name", &summary.name);
    doc.text("version", &summary.version);
    doc.show("machine", &summary.machine);
    doc.text("libc", &libc.unwrap_or_default().to_lowercase());
    doc.plain("files", &summary.files);
    doc.plain("bytes", &summary.size);
    doc.list("addons", |doc| {
        summary.addons.iter().for_each(|name| doc.text("", name))
    });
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
        doc.list("probes", |doc| {
            (release.probes.iter()).for_each(|(call, _)| doc.text("", call))
        });
        // A value may be a secret.
        doc.list("configured", |doc| {
            let keys = release.assignments.iter().map(|line| &line.key);
            keys.for_each(|key| doc.text("", key.trim_start_matches(':')))
        });
        modules(doc, &release.addons);
    })
}
