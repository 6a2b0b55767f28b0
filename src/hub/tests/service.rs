//! A service on loopback, for `http` steps.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;

use serde_json::{Value, json};

/// It gives a `size` that depends on the whole question, and rejects Rupert.
pub(super) static URL: LazyLock<String> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
    url
});

fn serve(mut stream: TcpStream) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let questions: Vec<Value> = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
    let answer = |question: &Value| match question["name"].as_str() {
        Some("Rupert") => json!({"_error": "unknown"}),
        _ => json!({"size": question.to_string().bytes().map(usize::from).sum::<usize>() % 5}),
    };
    let body = questions.iter().map(answer).collect::<Value>().to_string();
    let reply = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(reply.as_bytes()).unwrap();
}
