//! Between text and bytes: character codes, character sets, hexadecimal, Base64 and URLs.

use std::fmt::Write;

use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use datafusion_spark::function::url;

use super::conditional::searched_case;
use super::{Function, function, library};
use crate::rules::RuleError;
use crate::rules::batch::{Batch, Computed, Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::node::{Bound, Node};
use crate::rules::types::{BINARY, TEXT};

pub(super) const FUNCTIONS: &[Function] = &[
    function("ascii", "string", |call| {
        call.returns(DataType::Int32, |batch| {
            let text = batch.text(0);
            batch.fill(|row| Ok(text.at(row).chars().next().map_or(0, |first| first as i32)))
        })
    }),
    function("chr,char", "bigint", |call| {
        call.returns(TEXT, |batch| {
            let codes = batch.values::<i64>(0);
            batch.write(|row, out| {
                out.extend((codes.at(row) >= 0).then(|| char::from(codes.at(row) as u8)));
                Ok(())
            })
        })
    }),
    function("hex", "any", hexadecimal),
    function("unhex", "string", |call| call.leniently(|call| to_bytes(call, from_hex))),
    function("base64", "bytes", |call| to_text(call, to_base64)),
    function("unbase64", "string", |call| to_bytes(call, |text, out| from_base64(text, false, out))),
    function("to_binary", "string, string = 'hex'", to_binary),
    function("try_to_binary", "string, string = 'hex'", |call| {
        call.leniently(|call| to_binary(call).or_else(|_| Ok(Node::null(&BINARY))))
    }),
    function("encode", "string, string", |call| {
        let charset = call.prepare(1, Charset::named)?;
        call.returns(BINARY, move |batch| {
            let (text, mut charset) = (batch.text(0), charset.read(batch));
            batch.write_bytes(|row, out| charset.at(row)?.encode(text.at(row), out))
        })
    }),
    function("decode", "any, any, any...", decode),
    function("is_valid_utf8", "string|binary", |call| {
        call.returns(DataType::Boolean, |batch| batch.test(|row| Ok(str::from_utf8(batch.bytes(0).at(row)).is_ok())))
    }),
    function("make_valid_utf8", "string", |call| Ok(call.argument(0))),
    function("validate_utf8", "string|binary", validate_utf8),
    function("try_validate_utf8", "string|binary", |call| call.leniently(validate_utf8)),
    function("url_encode", "string", |call| library::bind(call, url::url_encode())),
    function("url_decode", "string", |call| library::bind(call, url::url_decode())),
    function("try_url_decode", "string", |call| call.leniently(|call| library::bind(call, url::url_decode()))),
];

fn to_text(call: Call, write: fn(&[u8], &mut String) -> Outcome<()>) -> Bound {
    call.returns(TEXT, move |batch| {
        let bytes = batch.bytes(0);
        batch.write(|row, out| write(bytes.at(row), out))
    })
}

fn to_bytes(call: Call, write: fn(&str, &mut Vec<u8>) -> Outcome<()>) -> Bound {
    call.returns(BINARY, move |batch| {
        let text = batch.text(0);
        batch.write_bytes(|row, out| write(text.at(row), out))
    })
}

fn hexadecimal(call: Call) -> Bound {
    if matches!(*call.type_of(0), TEXT | BINARY) {
        return to_text(call, |bytes, out| Ok(out.write_str(&hex::encode_upper(bytes))?));
    }
    let wanted =
        if call.type_of(0).is_temporal() || *call.type_of(0) == DataType::Boolean { TEXT } else { DataType::Int64 };
    match call.coerce(0, &wanted)? {
        call if wanted == TEXT => hexadecimal(call),
        call => call.returns(TEXT, |batch| {
            let values = batch.values::<i64>(0);
            batch.write(|row, out| Ok(write!(out, "{:X}", values.at(row))?))
        }),
    }
}

/// An odd number of digits is read as if it began with a zero.
pub(super) fn from_hex(digits: &str, out: &mut Vec<u8>) -> Outcome<()> {
    for pair in digits.as_bytes().rchunks(2).rev() {
        let byte = pair.iter().try_fold(0, |byte, digit| Some(byte * 16 + char::from(*digit).to_digit(16)?));
        out.push(byte.ok_or("the text is not hexadecimal")? as u8);
    }
    Ok(())
}

/// MIME's Base64, in lines of 76 characters.
fn to_base64(bytes: &[u8], out: &mut String) -> Outcome<()> {
    for line in bytes.chunks(57) {
        out.push_str(if out.is_empty() { "" } else { "\r\n" });
        STANDARD.encode_string(line, out);
    }
    Ok(())
}

/// MIME's decoder skips whatever is not in its alphabet; a `strict` one skips only white space.
fn from_base64(text: &str, strict: bool, out: &mut Vec<u8>) -> Outcome<()> {
    const TOLERANT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    const DECODER: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, TOLERANT);
    let counts =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte) || (strict && !byte.is_ascii_whitespace());
    let symbols: Vec<u8> = text.bytes().filter(counts).collect();
    let is_padded_in_part = symbols.ends_with(b"=") && !symbols.len().is_multiple_of(4);
    DECODER.decode_vec(symbols, out).ok().filter(|()| !is_padded_in_part).ok_or_else(|| "the text is not Base64".into())
}

fn to_binary(call: Call) -> Bound {
    match call.constant_text(1)?.to_ascii_lowercase().as_str() {
        "hex" => to_bytes(call, from_hex),
        "base64" => to_bytes(call, |text, out| from_base64(text, true, out)),
        "utf-8" | "utf8" => call.apply("binary", [call.argument(0)]),
        _ => Err(call.error("takes the format 'hex', 'base64' or 'utf-8'")),
    }
}

fn validate_utf8(call: Call) -> Bound {
    to_text(call, |bytes, out| Charset::Utf8.decode(bytes, out))
}

/// With two arguments, reads bytes in a character set. With more, looks a value up as Oracle's `DECODE` does.
fn decode(mut call: Call) -> Bound {
    if call.count() > 2 {
        if !call.count().is_multiple_of(2) {
            call.arguments.push(Node::null(&DataType::Null));
        }
        return searched_case(&call, "<=>", &call.arguments);
    }
    let call = call.coerce(0, &BINARY)?.coerce(1, &TEXT)?;
    let charset = call.prepare(1, Charset::named)?;
    call.returns(TEXT, move |batch: &Batch| -> Computed {
        let (bytes, mut charset) = (batch.bytes(0), charset.read(batch));
        batch.write(|row, out| charset.at(row)?.decode(bytes.at(row), out))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Charset {
    /// The code points up to this one, a byte each.
    UpTo(u8),
    Utf8,
    /// Big-endian after a byte-order mark, unless that says otherwise.
    Utf16,
    Utf16Big,
    Utf16Little,
}

impl Charset {
    const ALL: [(&str, Self); 6] = [
        ("US-ASCII", Self::UpTo(0x7f)),
        ("ISO-8859-1", Self::UpTo(0xff)),
        ("UTF-8", Self::Utf8),
        ("UTF-16", Self::Utf16),
        ("UTF-16BE", Self::Utf16Big),
        ("UTF-16LE", Self::Utf16Little),
    ];

    fn named(name: &str) -> Result<Self, RuleError> {
        let found = Self::ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|(_, charset)| *charset)
            .ok_or_else(|| RuleError::unknown("character set", name, Self::ALL.map(|(name, _)| name)))
    }

    fn encode(self, text: &str, out: &mut Vec<u8>) -> Outcome<()> {
        match self {
            Self::UpTo(last) if text.chars().any(|character| character > char::from(last)) => {
                return Err("the character set lacks a character of the text".into());
            }
            Self::UpTo(_) => out.extend(text.chars().map(|character| character as u8)),
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
            Self::Utf16Little => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf16 | Self::Utf16Big => {
                let mark = (self == Self::Utf16 && !text.is_empty()).then_some(0xFEFF);
                out.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes));
            }
        }
        Ok(())
    }

    fn decode(self, bytes: &[u8], out: &mut String) -> Outcome<()> {
        let malformed = || Fault::from("the bytes are not valid in the character set");
        let (encoding, bytes) = match (self, bytes) {
            (Self::UpTo(last), _) => {
                out.extend(bytes.iter().copied().map(char::from));
                return if bytes.iter().all(|byte| *byte <= last) { Ok(()) } else { Err(malformed()) };
            }
            (Self::Utf8, _) => (encoding_rs::UTF_8, bytes),
            (Self::Utf16, [0xFF, 0xFE, rest @ ..]) | (Self::Utf16Little, rest) => (encoding_rs::UTF_16LE, rest),
            (Self::Utf16, [0xFE, 0xFF, rest @ ..]) | (_, rest) => (encoding_rs::UTF_16BE, rest),
        };
        out.push_str(&encoding.decode_without_bom_handling_and_without_replacement(bytes).ok_or_else(malformed)?);
        Ok(())
    }
}
