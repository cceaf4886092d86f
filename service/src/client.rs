//! `board --socket PATH COMMAND`.

use crate::attached::{self, Attached};
use crate::doc::{Doc, MAX_TEXT};
use crate::plain::{PLAIN, PLAIN_FAILED};
use crate::request::Request;
use crate::verbs::Verb;
use crate::words::{MAX_WORDS, Word};
use modreg::{Error, error};
use modreg_linux::sys::{self, PageVec, Path, socket, streams};
use modreg_update::Offer;

/// The message of a service that is full, which answers in JSON before it knows what was asked for.
pub(crate) fn refusal(reply: &[u8]) -> Option<&str> {
    let (_, rest) = core::str::from_utf8(reply.strip_prefix(b"{")?)
        .ok()?
        .rsplit_once(':')?;
    rest.split('"').nth(1)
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
    doc.bytes(if json { b"" } else { PLAIN });
    let (file_at, offer) = offer_for(words)?.unzip();
    for (at, word) in words.iter().enumerate() {
        if let Some(offer) = offer.as_ref().filter(|_| file_at == Some(at)) {
            let file = match offer.path.as_str() {
                "-" => offer.path.clone(),
                _ => offer.path.clone().absolute(),
            };
            doc.print(format_args!(
                "\"{}\" ",
                file.as_str().as_bytes().escape_ascii()
            ));
            continue;
        }
        // Quoting makes a word text, so only what the service would misread is quoted.
        let special = |byte: &u8| !byte.is_ascii_graphic() || b"\"'[#".contains(byte);
        let is_array = word.bytes.starts_with(b"[")
            && word.bytes.ends_with(b"]")
            && !word.bytes.iter().any(u8::is_ascii_control);
        let is_one_word = || {
            let mut copy = PageVec::new();
            copy.extend(word.bytes).is_ok()
                && crate::words::split(&mut copy).is_ok_and(|words| words.len() == 1)
        };
        let is_plain = || !(word.bytes.is_empty() || word.bytes.iter().any(special));
        if !word.quoted && (is_array && is_one_word() || is_plain()) {
            doc.bytes(word.bytes);
        } else {
            doc.print(format_args!("\"{}\"", word.bytes.escape_ascii()));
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
    let socket = socket::connect(&Path::new(path)?, 0).map_err(|errno| errno.about(path))?;
    // A service that is full has replied and hung up already, and its reply says so.
    let _ = match &offer {
        Some(offer) => attached::send(socket.raw(), &line, offer),
        None => attached.send(socket.raw(), &line),
    };
    socket::end_sending(socket.raw());
    let mut chunk = [0; 32 << 10];
    let mut succeeded = None;
    loop {
        let mut reply = match (sys::read(socket.raw(), &mut chunk), succeeded) {
            (Ok(count @ 1..), _) => &chunk[..count],
            (_, Some(succeeded)) => return Ok(succeeded),
            (_, None) => {
                return Err(error!(
                    System,
                    "{path}: the service hung up without a reply"
                ));
            }
        };
        if let Some(message) = refusal(reply).filter(|_| !json && succeeded.is_none()) {
            return Err(error!(Full, "{message}"));
        } else if succeeded.is_none() {
            succeeded = Some(!reply.starts_with(b"{\"ok\":false") && reply[0] != PLAIN_FAILED);
            reply = &reply[usize::from(reply[0] != b'{')..];
        }
        let written = if json || succeeded == Some(true) {
            streams::output(reply)
        } else {
            streams::error(reply)
        };
        written.map_err(|errno| errno.about("standard output"))?;
    }
}
