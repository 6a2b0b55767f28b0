use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, Decimal128Array, Int64Array, StringViewArray};
use arrow::datatypes::{Date32Type, Decimal128Type, Int64Type};
use fpe::ff1::{FF1, FlexibleNumeralString};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::permutation::{Permutations, Ranked};
use super::{MaskKey, apply};
use crate::model::Mask;

fn masked(mask: Mask, column: impl Array + 'static) -> ArrayRef {
    apply(mask, Some(&MaskKey::new(b"test")), &(Arc::new(column) as ArrayRef)).unwrap()
}

fn texts<S: AsRef<str>>(mask: Mask, values: &[S]) -> Vec<String> {
    masked(mask, StringViewArray::from_iter_values(values))
        .as_string_view()
        .iter()
        .flatten()
        .map(String::from)
        .collect()
}

fn integers(mask: Mask, values: &[i64]) -> Vec<i64> {
    masked(mask, Int64Array::from(values.to_vec())).as_primitive::<Int64Type>().values().to_vec()
}

fn distinct<T: Eq + std::hash::Hash>(values: &[T]) -> usize {
    values.iter().collect::<HashSet<_>>().len()
}

#[test]
fn our_ff1_gives_what_the_fpe_crate_does() {
    let (key, mut random) = ([7; 32], StdRng::seed_from_u64(1));
    let ours = Permutations::new(&key, &key);
    let (mut values, mut expected) = (Vec::new(), Vec::new());
    for (radix, lengths) in [(10_u128, 6..=38), (2, 20..=126)] {
        let theirs = FF1::<aes::Aes256>::new(&key, radix as u32).unwrap();
        for (len, tweak_bytes) in lengths.flat_map(|len| (0..=16).map(move |bytes| (len, bytes))) {
            let (size, tweak) =
                (radix.pow(len), (random.random::<u128>() | 1 << 127).unbounded_shr(128 - 8 * tweak_bytes));
            let rank = random.random_range(0..size);
            let numerals: Vec<u16> = (0..len).rev().map(|at| (rank / radix.pow(at) % radix) as u16).collect();
            let written = &tweak.to_be_bytes()[16 - tweak_bytes as usize..];
            let numerals = theirs.encrypt(written, &FlexibleNumeralString::from(numerals)).unwrap();
            expected.push(Vec::from(numerals).into_iter().fold(0, |sum, numeral| sum * radix + u128::from(numeral)));
            values.push(Ranked { rank, size, tweak });
        }
    }
    ours.permute(&mut values);
    for (value, expected) in values.iter().zip(expected) {
        assert_eq!(value.rank, expected, "size {}, tweak {}", value.size, value.tweak);
    }
}

#[test]
fn short_values_all_move_and_never_collide() {
    let numbers: Vec<i64> = (-120..1100).collect();
    let moved = integers(Mask::PreserveFormat, &numbers);
    assert_eq!(distinct(&moved), numbers.len());
    for (number, moved) in numbers.iter().zip(moved) {
        assert!(*number != moved && number.to_string().len() == moved.to_string().len(), "{number} {moved}");
    }
    let codes: Vec<String> = ('A'..='Z').flat_map(|letter| (0..10).map(move |n| format!("{letter}-{n}"))).collect();
    let mut moved = texts(Mask::PreserveFormat, &codes);
    assert!(codes.iter().zip(&moved).all(|(code, moved)| code != moved));
    moved.sort();
    assert_eq!(moved, codes);
}

#[test]
fn numbers_keep_their_sign_their_digits_and_their_width() {
    let edges = [i16::MAX.into(), i16::MIN.into(), i32::MAX.into(), i32::MIN.into(), 1_000_000, -9_999_999];
    let mut numbers: Vec<i64> = edges.iter().flat_map(|edge: &i64| edge - 20..edge + 20).collect();
    numbers.extend((0..20).flat_map(|step| [i64::MAX - step, i64::MIN + step]));
    let moved = integers(Mask::PreserveFormat, &numbers);
    assert_eq!(distinct(&moved), numbers.len());
    let shape = |n: i64| (n < 0, n.to_string().len(), i16::try_from(n).is_ok(), i32::try_from(n).is_ok());
    numbers.iter().zip(moved).for_each(|(number, moved)| assert_eq!(shape(*number), shape(moved), "{number}"));
    assert_eq!(distinct(&integers(Mask::Hash, &Vec::from_iter(-600..600))), 1200);

    let widest = Decimal128Array::from(vec![10_i128.pow(38) - 1]).with_precision_and_scale(38, 2).unwrap();
    assert_eq!(masked(Mask::PreserveFormat, widest).as_primitive::<Decimal128Type>().value(0).to_string().len(), 38);
}

#[test]
fn text_of_any_script_and_length_keeps_its_shape_and_nothing_else() {
    let long = "Lorem ipsum dolor 12 sit amet. ".repeat(9);
    let values = ["4111-1111-1111-1111", "Zoë Müller", "Иван Петров", "山田 太郎", "김민준", "ओम 🙂🚀", "-", &long];
    let shape = |text: &str| -> Vec<_> {
        let kind =
            |c: char| (c.is_ascii_digit(), c.is_uppercase(), c.len_utf8(), c.is_ascii_punctuation().then_some(c));
        text.chars().map(kind).collect()
    };
    for (value, masked) in values.iter().zip(texts(Mask::PreserveFormat, &values)) {
        assert_eq!(shape(value), shape(&masked), "{value} {masked}");
        assert!(value.split(' ').all(|word| word.len() < 4 || !masked.contains(word)), "{value} {masked}");
    }
    // A change at either end of a long text changes both ends of its mask.
    let variants: Vec<String> = (10..60).flat_map(|n| [format!("{n}{long}00"), format!("00{long}{n}")]).collect();
    let masks = texts(Mask::PreserveFormat, &variants);
    assert_eq!(distinct(&masks.iter().map(|mask| &mask[..20]).collect::<Vec<_>>()), 100);
    assert_eq!(distinct(&masks.iter().map(|mask| &mask[long.len() - 20..]).collect::<Vec<_>>()), 100);

    let characters: Vec<String> = ('\u{80}'..'\u{480}').chain('\u{D790}'..='\u{E010}').map(String::from).collect();
    assert_eq!(distinct(&texts(Mask::PreserveFormat, &characters)), characters.len());
}

#[test]
fn a_fake_is_never_the_value_itself() {
    let names = texts(Mask::FakeFirstName, &Vec::from_iter((0..2000).map(|n| n.to_string())));
    assert!(distinct(&names) > 100);
    assert!(names.iter().zip(texts(Mask::FakeFirstName, &names)).all(|(name, fake)| *name != fake));

    let leap_year: Vec<i32> = (19_723..19_723 + 366).collect();
    let fakes = masked(Mask::FakeDate, Date32Array::from(leap_year.clone()));
    let mut fakes = fakes.as_primitive::<Date32Type>().values().to_vec();
    assert!(leap_year.iter().zip(&fakes).all(|(day, fake)| day != fake));
    fakes.sort_unstable();
    assert_eq!(fakes, leap_year);
}

#[test]
fn partial_shows_at_most_half() {
    assert_eq!(texts(Mask::Partial, &["7", "åbc", "1234", "123-45-6789"]), ["*", "**c", "**34", "*******6789"]);
}

#[test]
fn sealed_bytes_open_only_unaltered_and_with_their_key() {
    let key = MaskKey::new(b"test");
    let sealed = key.seal(b"secret").unwrap();
    assert_eq!(key.unseal(&sealed).unwrap(), b"secret");
    assert_eq!(MaskKey::new(b"other").unseal(&sealed), None);
    assert_eq!(key.unseal(&sealed[..sealed.len() - 4]), None);
}

/// Masked keys must still join after an upgrade.
#[test]
fn no_mask_ever_changes() {
    use Mask::*;
    let fakes = [FakeName, FakeFirstName, FakeLastName, FakeEmail, FakePhone, FakeAddress, FakeCity, FakeCompany];
    let mut outputs: Vec<_> =
        [Hash, Redact].into_iter().chain(fakes).flat_map(|mask| texts(mask, &["Ab-12"])).collect();
    outputs.extend(texts(PreserveFormat, &["Ab-12", "078-05-1120", "Zoë, of 12 Long Street in the Old Town"]));
    outputs.extend(
        [Hash, PreserveFormat].iter().flat_map(|mask| integers(*mask, &[42, 12_345_678])).map(|n| n.to_string()),
    );
    outputs.push(format!("{:x}", MaskKey::new(b"test").fingerprint()));
    assert_eq!(
        outputs,
        [
            "40955d71d71a61366fea20ccfdba47ff",
            "REDACTED",
            "Idris Marcroft",
            "Idris",
            "Marcroft",
            "idris.marcroft.auqr7yopocyz@example.com",
            "+1-374-555-0105",
            "294 Marcroft Close",
            "Marchester",
            "Marcroft Foods Co",
            "Ds-30",
            "284-28-7320",
            "Twí, da 33 Tfgj Qplcxz kp skb Oqv Bxjv",
            "-7309342853315738874",
            "5766493998531324631",
            "24",
            "23730477",
            "73cf4a18fef6cb89"
        ]
    );
}
