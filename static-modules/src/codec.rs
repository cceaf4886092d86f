use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use modreg::{Bytes, Context, Output, Result};

modreg::module! {
    /// Encoders between bytes and text.
    pub Codec {
        name: "codec",
        version: "1.0.0",
        flags: [threads],
        classes: {
            /// Two hexadecimal digits for each byte.
            hex: Hex {
                kind: "encoder",
                settings: {
                    /// Whether to write A to F as capitals.
                    upper: bool = "Off",
                },
                methods: { encode(cx, data), decode(text) },
            },
            /// Base64 with padding, as in RFC 4648.
            base64: Base64 {
                kind: "encoder",
                methods: { encode(data), decode(text) },
            },
        },
    }
}

#[derive(Default)]
pub struct Hex;

impl Hex {
    fn encode(cx: &Context<Self>, data: &[u8]) -> impl Output {
        let digits = if cx.settings().upper.get() {
            b"0123456789ABCDEF"
        } else {
            b"0123456789abcdef"
        };
        Bytes(data.iter().flat_map(move |byte| {
            [
                digits[usize::from(byte >> 4)],
                digits[usize::from(byte & 15)],
            ]
        }))
    }

    fn decode(text: &[u8]) -> Result<impl Output> {
        if !text.len().is_multiple_of(2) || !text.iter().all(u8::is_ascii_hexdigit) {
            return Err("expected pairs of hexadecimal digits".into());
        }
        let digit = |byte: u8| char::from(byte).to_digit(16).unwrap_or(0) as u8;
        Ok(Bytes(
            text.chunks_exact(2)
                .map(move |pair| digit(pair[0]) << 4 | digit(pair[1])),
        ))
    }
}

#[derive(Default)]
pub struct Base64;

impl Base64 {
    fn encode(data: &[u8]) -> impl Output {
        Bytes(data.chunks(3).flat_map(|group| {
            let mut text = [0; 4];
            let length = STANDARD.encode_slice(group, &mut text).unwrap_or(0);
            text.into_iter().take(length)
        }))
    }

    fn decode(text: &[u8]) -> Result<impl Output> {
        let groups = text.chunks(4).map(|group| {
            let mut data = [0; 3];
            STANDARD
                .decode_slice(group, &mut data)
                .map(|length| data.into_iter().take(length))
        });
        if text[..text.len().saturating_sub(4)].contains(&b'=')
            || groups.clone().any(|group| group.is_err())
        {
            return Err("expected base64 with padding".into());
        }
        Ok(Bytes(groups.flatten().flatten()))
    }
}
