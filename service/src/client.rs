//! `board --socket PATH COMMAND`.

use crate::attached::Attached;
use crate::doc::{Doc, MAX_TEXT};
use crate::remote::{self, Connection, quote};
use crate::request::Request;
use crate::verbs::Verb;
use crate::words::{MAX_WORDS, Word};
use modreg::{Error, error};
use modreg_linux::sys::{Fd, PageVec, peer, socket};
use modreg_update::Offer;

/// Whether the service reads a word of the command line as that one word. Quotes would make it text.
fn needs_no_quotes(word: &[u8]) -> bool {
    let is_special = |byte: &u8| !byte.is_ascii_graphic() || b"\"'[#".contains(byte);
    if !(word.starts_with(b"[") && word.ends_with(b"]")) {
        return !word.is_empty() && !word.iter().any(is_special);
    }
    let mut copy = PageVec::new();
    !word.iter().any(u8::is_ascii_control)
        && copy.extend(word).is_ok()
        && crate::words::split(&mut copy).is_ok_and(|words| words.len() == 1)
}

/// For an `install`: the place of its file among the words, and the files to send with it. The
/// service may see other files than this process does, and must not open them for it.
fn offer_for(words: &[Word<'_>]) -> Result<Option<(usize, Offer)>, Error> {
    if words.first().is_none_or(|verb| verb.bytes != b"install") {
        return Ok(None);
    }
    let texts = words.iter().map(|word| core::str::from_utf8(word.bytes));
    let texts: heapless::Vec<_, MAX_WORDS> = (texts.collect::<Result<_, _>>())
        .map_err(|_| error!(Arguments, "an argument is not UTF-8"))?;
    let verb = Verb::named("install")?;
    let request = Request::parse(verb, &texts[1..])?;
    request.check(verb)?;
    let offer = match request.subject {
        "-" => Offer::of_input(),
        file => Offer::open(file),
    }?;
    let mut places = texts.iter();
    let at = places.position(|&text| core::ptr::eq(text, request.subject));
    Ok(at.map(|at| (at, offer)))
}

/// Sends one command and passes its reply on. Gives whether the command succeeded.
#[inline(never)]
pub fn run(path: &str, words: &[Word<'_>], attached: &Attached, json: bool) -> Result<bool, Error> {
    let mut line = PageVec::new();
    let mut doc = Doc::new(&mut line, false);
    let (file_at, offer) = offer_for(words)?.unzip();
    for (at, word) in words.iter().enumerate() {
        match offer.as_ref().filter(|_| file_at == Some(at)) {
            Some(offer) if offer.path.as_str() != "-" => {
                quote(&mut doc, offer.path.clone().absolute().as_str().as_bytes())
            }
            _ if !word.quoted && needs_no_quotes(word.bytes) => doc.bytes(word.bytes),
            _ => quote(&mut doc, word.bytes),
        }
        doc.bytes(b" ");
    }
    doc.bytes(b"\n");
    if doc.overflowed {
        return Err(error!(
            Arguments,
            "the command is longer than {MAX_TEXT} bytes"
        ));
    }
    let absent;
    let files: heapless::Vec<_, { peer::MAX_FILES }> = match &offer {
        Some(offer) => {
            absent = Fd::event()?;
            let files = offer.files.iter();
            files
                .map(|file| file.get().unwrap_or(absent.raw()))
                .collect()
        }
        None => attached.files.iter().map(Fd::raw).collect(),
    };
    let mut connection = Connection::open(path, json)?;
    // A service that is full has replied and hung up already, and its reply says so.
    let _ = peer::send_with_files(connection.fd(), &line, &files, true)
        .and_then(|sent| socket::send_all(connection.fd(), &line[sent..]));
    socket::end_sending(connection.fd());
    let mut succeeded = None;
    let mut written = Ok(());
    // Events may follow the reply, until the service hangs up.
    loop {
        let received = connection.receive(&mut |is_done, text| {
            succeeded = succeeded.or(is_done);
            written = written.and(remote::print(json, is_done, text));
        });
        written.map_err(|errno| errno.about("standard output"))?;
        if let Err(error) = received {
            return succeeded.ok_or(error);
        }
    }
}
