//! The reader against a character-at-a-time reading of the same grammar, on random and hostile text.

use arrow::array::{Array, AsArray};
use rand::prelude::*;

use super::*;

const WIDTH: usize = 3;

#[derive(Debug, PartialEq)]
enum Record {
    Fields(Vec<String>),
    Whole(String),
}

/// `None` if a quote is never closed.
fn read_plainly(text: &str) -> Option<Vec<Record>> {
    let (mut records, mut fields, mut raw) = (Vec::new(), Vec::<String>::new(), String::new());
    let (mut inside, mut just_closed) = (false, false);
    for character in text.chars().chain(['\n']) {
        let closes = inside && character == '"';
        if character == '"' {
            inside = !inside && (just_closed || raw.chars().all(|c| c == ' '));
        }
        just_closed = closes;
        if inside || !",\r\n".contains(character) {
            raw.push(character);
            continue;
        }
        fields.push(std::mem::take(&mut raw));
        if character != ',' {
            let fields = std::mem::take(&mut fields);
            let whole = fields.join(",");
            if !whole.contains("\"\"\"") && whole.replace("\"\"", "").chars().all(|c| ", \t".contains(c)) {
                continue;
            }
            let unquoted = |raw: &String| {
                let inner = raw.trim_start_matches(' ').trim_ascii_end().strip_prefix('"')?.strip_suffix('"')?;
                (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\""))
            };
            let holds_records = |raw: &String| raw.contains(['\r', '\n']) && raw.matches(',').count() >= WIDTH - 1;
            if fields.iter().any(|raw| unquoted(raw).is_none() && holds_records(raw)) {
                return None;
            }
            let value = |raw: &String| unquoted(raw).unwrap_or(raw.clone());
            records.push(if fields.len() == WIDTH {
                Record::Fields(fields.iter().map(value).collect())
            } else {
                Record::Whole(whole)
            });
        }
    }
    (!inside).then_some(records)
}

fn split_all(chunks: impl IntoIterator<Item = (Chunk, Vec<u8>)>) -> Option<Vec<Record>> {
    let mapping = Mapping { positions: (0..WIDTH).map(Some).collect(), width: WIDTH, extra: Vec::new() };
    let mut all = Vec::new();
    for (chunk, text) in chunks {
        assert_eq!(chunk.records.start, all.len() as u64 + 1);
        let records = split::split(text, b',', b"", &mapping, chunk.records.start).ok()?;
        records.columns.iter().for_each(|column| column.to_data().validate_full().unwrap());
        for row in 0..records.len {
            all.push(match records.unsplit.iter().find(|unsplit| unsplit.row == row) {
                Some(unsplit) => Record::Whole(unsplit.record.clone()),
                None => Record::Fields(
                    records.columns.iter().map(|column| column.as_string_view().value(row).into()).collect(),
                ),
            });
        }
        assert_eq!(chunk.records.end, all.len() as u64 + 1);
    }
    Some(all)
}

fn read_indexed(text: &[u8], block: usize) -> Option<Vec<Record>> {
    let mut indexer = Indexer::new(b',', 0, 1, 1);
    text.chunks(block).for_each(|block| indexer.fold(index::look(block, b',')));
    let with_text = |chunk: Chunk| (chunk.clone(), text[chunk.bytes.start as usize..chunk.bytes.end as usize].to_vec());
    split_all(indexer.finish().ok()?.into_iter().map(with_text))
}

fn read_streamed(text: &[u8], block: usize) -> Option<Vec<Record>> {
    split_all(stream::Cutter::new(text, b',', 0, 1, block as u64).collect::<Result<Vec<_>, _>>().ok()?)
}

fn random_text(random: &mut StdRng) -> String {
    let noise = ["\"", "\"\"", ",", "\n", "\r\n", "\r", " ", "\t", "é", "x", "\0", "a value that does not fit a view"];
    let noisy = |random: &mut StdRng, most| -> String {
        (0..random.random_range(0..most)).map(|_| *noise.choose(random).unwrap()).collect()
    };
    if random.random_bool(0.3) {
        return noisy(random, 120);
    }
    let mut text = String::new();
    for field in 0..random.random_range(0..30) * WIDTH {
        text += &match random.random_range(0..20) {
            0 => noisy(random, 3),
            1..8 => format!("\"{}\"", noisy(random, 6).replace('"', "\"\"")),
            _ => noisy(random, 4).replace(['"', ',', '\r', '\n'], ""),
        };
        text += if field % WIDTH == WIDTH - 1 { ["\n", "\r\n"].choose(random).unwrap() } else { "," };
    }
    text
}

/// `SLUICEBOX_FUZZ_CASES` makes this a long fuzzing run.
#[test]
fn any_text_reads_the_same_wherever_it_is_cut() {
    let cases = std::env::var("SLUICEBOX_FUZZ_CASES").map_or(600, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let mut random = StdRng::seed_from_u64(seed);
        let text = random_text(&mut random);
        let expected = read_plainly(&text);
        for block in [random.random_range(1..20), random.random_range(20..300), 1 << 20] {
            assert_eq!(read_indexed(text.as_bytes(), block), expected, "indexed, seed {seed}, block {block}: {text:?}");
            assert_eq!(
                read_streamed(text.as_bytes(), block),
                expected,
                "streamed, seed {seed}, block {block}: {text:?}"
            );
        }
    }
}

#[test]
fn quotes_are_text_unless_they_open_a_field() {
    let fields = |values: [&str; WIDTH]| Record::Fields(values.map(String::from).into());
    let text = "5\" nail,\"Big\" Jim, \"a,\"\"b\"\"\nc\" \n,,\nshort\n1,2,\"\"\"\"";
    let expected =
        [fields(["5\" nail", "\"Big\" Jim", "a,\"b\"\nc"]), Record::Whole("short".into()), fields(["1", "2", "\""])];
    assert_eq!(read_indexed(text.as_bytes(), 7).unwrap(), expected);
}
