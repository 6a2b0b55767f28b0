//! `parse_url`. Like Java's `URI`, and unlike a browser, it gives each part just as it is written.

use std::sync::LazyLock;

use regex::Regex;

use super::{Function, function};
use crate::rules::batch::{Fault, Outcome};
use crate::rules::call::Call;
use crate::rules::node::Bound;
use crate::rules::types::TEXT;

pub(super) const FUNCTIONS: &[Function] = &[
    function("parse_url", "string, string, string?", parse_url),
    function("try_parse_url", "string, string, string?", |call| call.leniently(parse_url)),
];

static VALID: LazyLock<Regex> = LazyLock::new(|| {
    let rest = r#"(?:[^\s\p{Cc}"<>\\^`{|}%\#]|%[0-9A-Fa-f]{2})*"#;
    Regex::new(&format!("^{rest}(?:#{rest})?$")).expect("the pattern is valid")
});

fn parse_url(call: Call) -> Bound {
    call.returns(TEXT, |batch| {
        let (urls, parts) = (batch.text(0), batch.text(1));
        batch.strings(|row| {
            let found = part(urls.at(row), parts.at(row))?.ok_or(Fault::Null)?;
            if batch.arguments.len() == 2 {
                return Ok(found);
            }
            let (key, mut pairs) = (batch.text(2).at(row), found.split('&').filter(|_| parts.at(row) == "QUERY"));
            pairs.find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')).ok_or(Fault::Null)
        })
    })
}

fn part<'a>(url: &'a str, name: &str) -> Outcome<Option<&'a str>> {
    let cut =
        |text: &'a str, at: char| text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)));
    let (rest, fragment) = cut(url, '#');
    let scheme = rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?']));
    let is_scheme = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    if !VALID.is_match(url) || scheme.is_some_and(|(scheme, rest)| !is_scheme(scheme) || rest.is_empty()) {
        return Err("the text is not a valid URL".into());
    }
    let (scheme, rest) = scheme.map_or((None, rest), |(scheme, rest)| (Some(scheme), rest));
    let (authority, file) =
        match rest.strip_prefix("//").map(|rest| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()))) {
            Some((authority, file)) => (Some(authority).filter(|authority| !authority.is_empty()), Some(file)),
            // What follows the scheme of `mailto:a@b` has no parts.
            None => (None, Some(rest).filter(|rest| scheme.is_none() || rest.starts_with('/'))),
        };
    let server = authority.and_then(server);
    Ok(match name {
        "PROTOCOL" => scheme,
        "AUTHORITY" => authority,
        "USERINFO" => server.and_then(|(user, _)| user),
        "HOST" => server.map(|(_, host)| host),
        "FILE" => file,
        "PATH" => file.map(|file| cut(file, '?').0),
        "QUERY" => file.and_then(|file| cut(file, '?').1),
        "REF" => fragment,
        _ => None,
    })
}

/// The user and the host of an authority, if it has a host's name or address.
fn server(authority: &str) -> Option<(Option<&str>, &str)> {
    let (user, rest) = authority.split_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
    let (host, port) = rest.rsplit_once(':').filter(|_| !rest.ends_with(']')).unwrap_or((rest, ""));
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_host = host.starts_with('[') || host.strip_suffix('.').unwrap_or(host).split('.').all(is_label);
    (is_host && port.bytes().all(|byte| byte.is_ascii_digit())).then_some((user, host))
}
