//! A console that a test starts, and its answers.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use regex::Regex;
use serde_json::Value;

use crate::project::Project;

/// A console that a test started, and that ends with it.
pub(crate) struct Console {
    process: Child,
    pub host: String,
    pub token: String,
}

pub(crate) struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    /// What a person reads.
    pub(crate) fn text(&self) -> String {
        let bare = unescaped(&Regex::new("<[^>]*>").unwrap().replace_all(&self.body.replace("</t", " </t"), ""));
        bare.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub(crate) fn says(&self, words: &str) -> &Self {
        assert!(self.text().contains(words), "no {words:?} in: {}", self.text());
        self
    }
}

fn unescaped(html: &str) -> String {
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#x27;", "'"), ("&#x2f;", "/"), ("&amp;", "&")];
    entities.iter().fold(html.into(), |text, (entity, character)| text.replace(entity, character))
}

pub(crate) fn encoded(fields: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

impl Console {
    pub(crate) fn of(project: &Project) -> Self {
        let mut process = project.command(&["serve", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let told: Value = serde_json::from_str(&line).unwrap();
        Self { process, host: format!("127.0.0.1:{}", told["port"]), token: told["token"].as_str().unwrap().into() }
    }

    /// Sends exactly these headers, and `Host` unless it is among them.
    pub(crate) fn send(&self, request: &str, headers: &[&str], form: &str) -> Answer {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let host = (!headers.iter().any(|header| header.starts_with("Host"))).then(|| format!("Host: {}", self.host));
        let headers: String = headers.iter().copied().chain(host.as_deref()).flat_map(|line| [line, "\r\n"]).collect();
        let length = form.len();
        let sent =
            format!("{request} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{form}");
        stream.write_all(sent.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub(crate) fn bearer(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Answer {
        let answer = self.send(&format!("GET {path}"), &[&self.bearer()], "");
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
        answer
    }

    /// Sends a form, and returns the page that it leads to.
    #[track_caller]
    pub(crate) fn post(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let answer = self.send(&format!("POST {path}"), &[&self.bearer()], &encoded(fields));
        assert!([200, 303].contains(&answer.status), "{path}: {}", answer.text());
        if answer.status == 303 { self.get(answer.header("location")) } else { answer }
    }

    /// One page of each kind that links lead to, as far as its first few numbers and its field names tell them apart.
    pub(crate) fn crawl(&self, starts: &[&str]) -> Vec<(String, Answer)> {
        let link = Regex::new(r##"<a [^>]*href="/[0-9a-f]{12}(/[^"#]*)""##).unwrap();
        let values = Regex::new("=[^&]*").unwrap();
        let (mut queue, mut seen, mut pages) =
            (Vec::from_iter(starts.iter().map(|path| path.to_string())), BTreeSet::new(), Vec::new());
        while let Some(path) = queue.pop() {
            if seen.insert(values.replace_all(&path, "").into_owned()) || starts.contains(&path.as_str()) {
                let page = self.get(&path);
                let links = link.captures_iter(&page.body).map(|found| unescaped(&found[1]));
                queue.extend(links.filter(|link| !starts.contains(&link.as_str())));
                pages.push((path, page));
            }
        }
        pages
    }

    /// Sends the editor's form as a browser would, with the first field that holds each `old` text changed.
    pub(crate) fn edit(&self, editor: &Answer, deed: &str, changes: &[(&str, &str, &str)]) -> Answer {
        let form = editor.body.split("<form id=\"editor\"").nth(1).unwrap().split("</form>").next().unwrap();
        let control = Regex::new(r#"(?s)<(input|textarea|select) [^>]*name="([^"]+)"([^>]*)>"#).unwrap();
        let between =
            |text: &str, start: &str, end: &str| Some(unescaped(text.split_once(start)?.1.split_once(end)?.0));
        let mut fields = vec![("do".to_owned(), deed.to_owned())];
        for found in control.captures_iter(form) {
            let rest = &form[found.get(0).unwrap().end()..];
            let value = match &found[1] {
                "textarea" => between(rest, "\n", "</textarea>"),
                "select" => {
                    let options = rest.split("</select>").next().unwrap();
                    between(
                        options.split("<option").find(|one| one.contains(" selected")).unwrap_or(options),
                        "value=\"",
                        "\"",
                    )
                }
                _ if found[0].contains("checkbox") => found[3].contains("checked").then(|| "on".into()),
                _ => between(&found[3], "value=\"", "\""),
            };
            fields.extend(value.map(|value| (found[2].to_owned(), value)));
        }
        for (name, old, new) in changes {
            fields.iter_mut().find(|(own, value)| own == name && value == old).expect(name).1 = String::from(*new);
        }
        self.post("/draft", &Vec::from_iter(fields.iter().map(|(name, value)| (&**name, &**value))))
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
