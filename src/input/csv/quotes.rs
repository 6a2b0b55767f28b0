//! Other ways of quoting, rewritten as RFC 4180 while they are read. Lines keep their numbers.

use std::io::{self, BufRead, BufReader, Read};

use crate::input::decode::Stream;
use crate::model::Quotes;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// At the start of a field, spaces aside.
    Start,
    Plain,
    Quoted,
    /// In a quoted field, after a backslash.
    Escaped,
    /// Just after a quote that may have closed a field.
    Closed,
}

pub(super) struct Requoted {
    text: BufReader<Stream>,
    quotes: Quotes,
    separator: u8,
    state: State,
    ready: io::Cursor<Vec<u8>>,
}

impl Requoted {
    pub(super) fn new(text: Stream, quotes: Quotes, separator: u8) -> Self {
        let (text, ready) = (BufReader::with_capacity(64 << 10, text), io::Cursor::default());
        Self { text, quotes, separator, state: State::Start, ready }
    }
}

impl Read for Requoted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            let (text, ready) = (self.text.fill_buf()?, self.ready.get_mut());
            let (len, has_quoting) = (text.len(), self.quotes != Quotes::None);
            ready.clear();
            for &byte in text {
                let ends_field = [self.separator, b'\n', b'\r'].contains(&byte);
                let (written, state): (&[u8], _) = match (self.state, byte) {
                    (State::Escaped, b'"') => (b"\"\"", State::Quoted),
                    (State::Escaped, b'\\' | b'\n' | b'\r') => (&[byte], State::Quoted),
                    (State::Escaped, _) => (&[b'\\', byte], State::Quoted),
                    (State::Quoted, b'\\') if has_quoting => (b"", State::Escaped),
                    (State::Quoted, b'"') if has_quoting => (b"\"", State::Closed),
                    (State::Start | State::Closed, b'"') if has_quoting => (b"\"", State::Quoted),
                    // With no quoting, a field that starts with a quote is put in quotes of its own.
                    (State::Start, b'"') => (b"\"\"\"", State::Quoted),
                    (State::Quoted, b'"') => (b"\"\"", State::Quoted),
                    (State::Quoted, _) if ends_field && !has_quoting => (&[b'"', byte], State::Start),
                    (State::Quoted, _) => (&[byte], State::Quoted),
                    _ if ends_field => (&[byte], State::Start),
                    (State::Start, b' ') => (b" ", State::Start),
                    _ => (&[byte], State::Plain),
                };
                ready.extend(written);
                self.state = state;
            }
            if len == 0 && !has_quoting && std::mem::replace(&mut self.state, State::Start) == State::Quoted {
                ready.push(b'"');
            }
            self.text.consume(len);
            self.ready.set_position(0);
            if len == 0 {
                break;
            }
        }
        self.ready.read(buffer)
    }
}
