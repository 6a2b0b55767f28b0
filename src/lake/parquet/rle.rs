//! Parquet's hybrid of repeated runs and bit-packed groups, for dictionary keys and definition levels.

use super::bit_pack::{GROUP, bits_for, pack, put_varint};

/// A shorter run saves less than the two headers that it costs.
const SHORTEST_RUN_BYTES: usize = 6;

/// Appends the values of a page that refer to a dictionary of `entries` values.
pub(super) fn encode_keys(keys: &[u32], entries: usize, out: &mut Vec<u8>) {
    let width = key_width(entries);
    out.push(width as u8);
    let put_packed = |keys: &[u32], out: &mut Vec<u8>| {
        if !keys.is_empty() {
            put_packed_header(keys.len().div_ceil(GROUP), out);
            pack(keys, width, out);
        }
    };
    // Packed stretches hold whole groups, so a run can only begin a multiple of eight keys after the last one ended.
    let shortest_run = (SHORTEST_RUN_BYTES * 8 / width as usize).max(GROUP);
    let (mut written, mut at) = (0, 0);
    while let Some(group) = keys[at..].first_chunk::<GROUP>() {
        let run = if is_all(group, group[0]) { run_length(&keys[at..], group[0]) } else { 0 };
        if run >= shortest_run {
            put_packed(&keys[written..at], out);
            put_run(run, group[0], width, out);
            at += run;
            written = at;
        } else {
            at += GROUP;
        }
    }
    put_packed(&keys[written..], out);
}

/// Appends the values of a page that repeats one key `count` times.
pub(super) fn encode_repeated_key(key: u32, count: usize, entries: usize, out: &mut Vec<u8>) {
    let width = key_width(entries);
    out.push(width as u8);
    put_run(count, key, width, out);
}

/// Appends the definition levels of `rows` rows, `present` of them not null. `validity` has a bit for each.
pub(super) fn encode_levels(validity: &[u8], rows: usize, present: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    if present == rows || present == 0 {
        put_run(rows, u32::from(present > 0), 1, out);
    } else {
        // A bitmap is already packed: each byte is one group.
        let put_packed = |groups: &[u8], out: &mut Vec<u8>| {
            if !groups.is_empty() {
                put_packed_header(groups.len(), out);
                out.extend_from_slice(groups);
            }
        };
        let whole = &validity[..rows / GROUP];
        let (mut written, mut at) = (0, 0);
        while let Some(&next) = whole[at..].first_chunk::<SHORTEST_RUN_BYTES>() {
            if next == [0; SHORTEST_RUN_BYTES] || next == [u8::MAX; SHORTEST_RUN_BYTES] {
                let run = whole[at..].iter().take_while(|&&byte| byte == next[0]).count();
                put_packed(&whole[written..at], out);
                put_run(run * GROUP, u32::from(next[0] & 1), 1, out);
                at += run;
                written = at;
            } else {
                at += SHORTEST_RUN_BYTES / 2;
            }
        }
        put_packed(&validity[written..], out);
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Never zero, which not every reader accepts.
fn key_width(entries: usize) -> u32 {
    bits_for(entries.saturating_sub(1) as u64).max(1)
}

/// Free of branches, which keys of few distinct values would make unpredictable.
fn is_all(group: &[u32; GROUP], key: u32) -> bool {
    group.iter().fold(0, |differences, &other| differences | (other ^ key)) == 0
}

fn run_length(keys: &[u32], key: u32) -> usize {
    let in_groups = keys.as_chunks().0.iter().take_while(|group| is_all(group, key)).count() * GROUP;
    in_groups + keys[in_groups..].iter().take_while(|&&other| other == key).count()
}

fn put_run(count: usize, value: u32, width: u32, out: &mut Vec<u8>) {
    put_varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

fn put_packed_header(groups: usize, out: &mut Vec<u8>) {
    put_varint((groups as u64) << 1 | 1, out);
}
