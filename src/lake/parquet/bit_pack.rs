//! The two ways Parquet shortens integers: bit packing and variable-length bytes.

/// Values are packed in groups of eight, so that a group always ends on a byte.
pub(super) const GROUP: usize = 8;

/// The bits needed to hold `value`.
pub(super) fn bits_for(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Appends `values` at `width` bits each, lowest bit first, with zeros to fill the last group. Every value must fit.
pub(super) fn pack<T: Copy + Default + Into<u64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let (groups, rest) = values.as_chunks::<GROUP>();
    pack_groups(groups, width, out);
    if !rest.is_empty() {
        let mut last = [T::default(); GROUP];
        last[..rest.len()].copy_from_slice(rest);
        pack_groups(&[last], width, out);
    }
}

fn pack_groups<T: Copy + Into<u64>>(groups: &[[T; GROUP]], width: u32, out: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack_at::<T, $width>(groups, out),)*
                _ => {}
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
        33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64);
}

/// With the width a constant, the loop over a group unrolls into fixed shifts.
fn pack_at<T: Copy + Into<u64>, const WIDTH: usize>(groups: &[[T; GROUP]], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + groups.len() * WIDTH, 0);
    for (group, packed) in groups.iter().zip(out[start..].as_chunks_mut::<WIDTH>().0) {
        let mut words = [0u64; GROUP];
        for (index, &value) in group.iter().enumerate() {
            let (word, shift) = (index * WIDTH / 64, index * WIDTH % 64);
            words[word] |= value.into() << shift;
            if shift + WIDTH > 64 {
                words[word + 1] |= value.into() >> (64 - shift);
            }
        }
        packed.copy_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..WIDTH]);
    }
}

/// Appends `value` as ULEB128.
pub(super) fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends `value` as zigzag ULEB128.
pub(super) fn put_signed_varint(value: i64, out: &mut Vec<u8>) {
    put_varint(((value << 1) ^ (value >> 63)) as u64, out);
}
